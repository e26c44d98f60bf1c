"""UVH5, Measurement Sets and UVFITS as pyuvdata and WSClean see them."""

import os
import shutil
import socket
import subprocess
import time
from dataclasses import replace

import numpy as np
import pytest
from dump_samples import (
    calibrated_dumps,
    offline,
    plain_dump,
    read_with_pyuvdata,
    run,
    small_array,
    varied_dumps,
    write,
)

from xengine.model import Clock, Flag
from xengine.model.astrometry import body_position
from xengine.model.clock import parse_time
from xengine.writers import ms_tables, read_dumps

pytestmark = pytest.mark.filterwarnings("error:.*(lst_array|uvw_array|UVW orientation|Fixing auto)")


def test_cross_hands_of_a_baseline_and_of_its_reverse(tmp_path):
    inputs = np.array([1, 2j, 3, 4])
    products = np.outer(inputs, inputs.conj())[np.tril_indices(4)]
    dump = replace(plain_dump(array=small_array(2, 1)), vis=products[None].astype(np.complex64))
    data = read_with_pyuvdata(write(tmp_path / "a.uvh5", [dump]))
    ours = {pol: data.get_data(0, 1, pol).item().conjugate() for pol in ("xx", "xy", "yx", "yy")}
    assert ours == {"xx": 3, "xy": 4, "yx": 6j, "yy": 8j}
    assert data.get_data(1, 0, "xy").item().conjugate() == -6j
    assert data.get_data(0, 0, "xy").item().conjugate() == -2j


def test_uvh5_metadata_agrees_with_pyuvdata(tmp_path):
    dumps = list(varied_dumps(6))
    data = read_with_pyuvdata(write(tmp_path / "a.uvh5", dumps))
    assert "gr-xengine" in data.history
    np.testing.assert_allclose(data.telescope.get_enu_antpos(), dumps[0].telescope.positions_m, atol=1e-6)
    for dump, rows in zip(dumps, np.arange(data.Nblts).reshape(6, -1), strict=True):
        counts, flags = (np.broadcast_to(a, dump.vis.shape) for a in (dump.counts, dump.flags))
        # Antennas 0 and 1, yy: inputs 1 and 3, which are baseline 7.
        assert np.array_equal(data.flag_array[rows[1], :, 1], flags[:, 7] != 0)
        np.testing.assert_allclose(data.nsample_array[rows[1], :, 1], counts[:, 7] / dump.samples, rtol=1e-7)
        assert data.integration_time[rows] == pytest.approx(dump.samples / 1e5)
        middle = (
            2460374.5 + (6 * 3600 + 7 * 60 + 8.123457 + (dump.first_sample + dump.samples / 2) / 1e5) / 86400
        )
        assert data.time_array[rows] == pytest.approx(middle, abs=1e-9, rel=0)

    expected = data.copy()
    with offline():
        expected.set_lsts_from_time_array()
        expected._set_app_coords_helper()
        expected.set_uvws_from_antenna_positions()
    np.testing.assert_allclose(data.lst_array, expected.lst_array, atol=1e-8, rtol=0)
    np.testing.assert_allclose(data.uvw_array, expected.uvw_array, atol=1e-3, rtol=0)


@pytest.mark.parametrize("suffix", [".ms", ".uvfits"])
@pytest.mark.parametrize(
    ("polarizations", "width_hz"), [(("x", "y"), 1e5), (("l", "r"), -1e5), (("y",), 1e5)]
)
def test_phased_formats_equal_uvh5_phased_by_pyuvdata(tmp_path, monkeypatch, suffix, polarizations, width_hz):
    monkeypatch.setattr(ms_tables, "_BYTES_A_CALL", 1800)  # so that a dump's rows go in several pieces
    dumps = list(varied_dumps(8, small_array(3, 5, polarizations, width_hz)))
    expected = read_with_pyuvdata(write(tmp_path / "a.uvh5", dumps))
    data = read_with_pyuvdata(write(tmp_path / f"a{suffix}", dumps), ignore_single_chan=False)
    zenith, *tracked = data.phase_center_catalog.values()
    assert np.degrees([(c["cat_lon"], c["cat_lat"]) for c in tracked]) == pytest.approx(
        np.array([(10, 20), (300.25, -5.5)])
    )
    with offline():
        drifting = expected.phase_center_id_array == 0
        expected.phase(lon=zenith["cat_lon"], lat=zenith["cat_lat"], cat_name="zenith", select_mask=drifting)
        expected.reorder_freqs(channel_order="freq")
    assert expected.phase_center_app_ra[0] == pytest.approx(expected.lst_array[0], abs=1e-6)
    assert list(data.telescope.antenna_names) == ["S0", "S1", "S2"]
    assert np.array_equal(data.polarization_array, expected.polarization_array)
    assert np.array_equal(data.flag_array, expected.flag_array)
    assert np.array_equal(data.nsample_array, expected.nsample_array)
    assert np.array_equal(data.ant_2_array - data.ant_1_array.min(), expected.ant_2_array)
    for name, tolerance in {
        "data_array": 1e-4,
        "uvw_array": 1e-3,
        "time_array": 1e-9,
        "freq_array": 1e-3,
        "integration_time": 1e-4,
    }.items():
        np.testing.assert_allclose(getattr(data, name), getattr(expected, name), atol=tolerance, rtol=0)


@pytest.mark.parametrize("suffix", [".uvh5", ".ms", ".uvfits"])
@pytest.mark.parametrize("years", [0, 1, 10])
def test_dates_past_the_iers_tables_need_no_network(tmp_path, monkeypatch, suffix, years):
    attempts = []

    def refuse(*address, **_):
        attempts.append(address)
        raise OSError("no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    dump = plain_dump(epoch_ns=time.time_ns() + years * 366 * 86400 * 10**9)
    assert write(tmp_path / f"a{suffix}", [dump]).exists()
    assert attempts == []


@pytest.mark.parametrize("suffix", [".uvh5", ".ms", ".uvfits"])
def test_names_stay_text(tmp_path, suffix):
    array = small_array()
    telescope = replace(
        array.telescope, name="Nançay'\nEND", antennas=("Ω", "a long name 1", "a long name 2")
    )
    data = read_with_pyuvdata(
        write(tmp_path / f"a{suffix}", [plain_dump(0, replace(array, telescope=telescope))])
    )
    expected = (
        ("Nan?ay'?END", ("ANT1", "ANT2", "ANT3"))
        if suffix == ".uvfits"
        else (telescope.name, telescope.antennas)
    )
    assert (data.telescope.name, tuple(data.telescope.antenna_names)) == expected


@pytest.mark.parametrize("suffix", [".uvh5", ".ms", ".uvfits"])
def test_hardware_fields_units_and_weights(tmp_path, suffix):
    dumps = list(calibrated_dumps())
    dumps[5] = dumps[5].changed(samples=50_000, counts=np.full((1, 1), 50_000))  # the end of a scan
    data = read_with_pyuvdata(write(tmp_path / f"a{suffix}", dumps))
    telescope, order = data.telescope, np.argsort(data.telescope.antenna_numbers)
    assert telescope.name == "Test array"
    assert telescope.antenna_numbers[order].tolist() == [2, 5, 7]
    assert np.array(telescope.antenna_names)[order].tolist() == ["S1", "S2", "S0"]
    assert np.array(telescope.mount_type)[order].tolist() == ["equatorial", "fixed", "alt-az"]
    assert telescope.antenna_diameters[order].tolist() == [6, 13.5, 4.5]
    assert telescope.feed_array.tolist() == [["x", "y"]] * 3
    np.testing.assert_allclose(
        np.degrees(telescope.feed_angle[order]), [[91, 1], [92, 2], [90, 0]], atol=1e-4
    )
    assert (data.ant_1_array <= data.ant_2_array).all()
    assert data.vis_units == "Jy"
    names = [data.phase_center_catalog[number]["cat_name"] for number in data.phase_center_id_array[::6]]
    assert names == ["3C286", "3C286", "target", "target", "3C286", "3C286"]

    # Antenna 7's x feed is input 1, and antenna 2's y feed is input 2, which make baseline 4.
    channel = np.abs(data.freq_array - 60e6).argmin()
    values, weights = data.get_data(2, 7, "yx")[:, channel], data.get_nsamples(2, 7, "yx")[:, channel]
    assert values.tolist() == [dump.vis[0, 4].conjugate() for dump in dumps]
    counts = np.array([np.broadcast_to(dump.counts, dump.vis.shape)[0, 4] for dump in dumps])
    if suffix == ".uvh5":  # where it is a share of the integration time, and not a weight
        assert weights == pytest.approx(counts / [dump.samples for dump in dumps])
    else:
        assert weights == pytest.approx(counts / 1e5 * [dump.input_weights[0, 1:3].prod() for dump in dumps])


@pytest.mark.parametrize("suffix", [".uvh5", ".ms", ".uvfits"])
def test_the_unit_is_that_of_the_first_good_dump(tmp_path, suffix):
    dumps = list(calibrated_dumps(3))
    dumps[0] = dumps[0].changed(unit="", flags=np.full((1, 1), Flag.CALIBRATION, np.uint16))
    dumps[2] = dumps[2].changed(unit="")
    data = read_with_pyuvdata(write(tmp_path / f"a{suffix}", dumps))
    assert (data.vis_units, data.Ntimes) == ("Jy", 2)
    assert [dump.unit for dump in read_dumps(tmp_path / f"a_0001{suffix}")] == [""]


@pytest.mark.parametrize("suffix", [".uvh5", ".ms", ".uvfits"])
def test_the_sun_is_one_field(tmp_path, suffix):
    dumps = [plain_dump(index, samples=10**6) for index in range(5)]
    track = [body_position("Sun", dump.telescope.site, dump.midpoint_ns()) for dump in dumps]
    dumps = [dump.changed(phase_centre=at, field_name="Sun") for dump, at in zip(dumps, track, strict=True)]
    path = write(tmp_path / f"a{suffix}", dumps)
    assert [(dump.field_name, dump.phase_centre) for dump in read_dumps(path)] == [
        ("Sun", at) for at in track
    ]
    (entry,) = read_with_pyuvdata(path).phase_center_catalog.values()
    assert entry["cat_name"] == "Sun"
    listed = np.degrees([entry["cat_lon"], entry["cat_lat"]]).T
    np.testing.assert_allclose(listed, track if suffix == ".uvh5" else track[0], atol=1e-9, rtol=0)


def test_dumps_too_close_for_a_julian_date_are_refused(tmp_path):
    with pytest.raises(ValueError, match="41 microseconds"):
        write(tmp_path / "a.uvh5", [plain_dump(index, samples=1) for index in range(3)])


@pytest.fixture
def wsclean(tmp_path):
    """Images a Measurement Set, and gives each Stokes parameter's pixels and their WCS."""
    if not shutil.which("wsclean"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("wsclean is not installed")
    from astropy.io import fits
    from astropy.wcs import WCS

    def image(path, stokes, pixels, scale_deg):
        words = f"-j 1 -abs-mem 1 -weight natural -size {pixels} {pixels} -scale {scale_deg} -pol {stokes}"
        result = subprocess.run(
            ["wsclean", *words.split(), "-name", "sky", path],
            cwd=tmp_path,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        files = [tmp_path / f"sky{f'-{one}' * (len(stokes) > 1)}-dirty.fits" for one in stokes]
        with offline():
            return [fits.getdata(file)[0, 0] for file in files], WCS(fits.getheader(files[0])).celestial

    return image


def test_wsclean_finds_the_sun_in_the_lwa_capture(shared_data, tmp_path, wsclean):
    from astropy.coordinates import SkyCoord

    lwa, uvh5, ms = shared_data / "lwa", tmp_path / "sun.uvh5", tmp_path / "sun.ms"
    options = "--integration-samples 1 --start-time 2024-06-27T17:32:26.999975 --device cpu"
    assert (
        run(
            "correlate", lwa / "lwana_sun.ci8", "--array", lwa / "array.toml", *options.split(), "--out", uvh5
        )
        == 0
    )
    assert read_with_pyuvdata(uvh5).data_array.shape == (2080, 312, 4)
    assert run("convert", uvh5, ms) == 0
    (image,), wcs = wsclean(ms, "I", 256, 0.3)
    peak = wcs.array_index_to_world(*np.unravel_index(image.argmax(), image.shape))
    assert peak.separation(SkyCoord(96.76, 23.29, unit="deg")).deg < 1


@pytest.mark.parametrize(
    ("polarizations", "width_hz", "phase_centre"),
    [(("x", "y"), 2e5, None), (("x", "y"), -2e5, None), (("r", "l"), -2e5, (150.0, 25.0))],
)
def test_wsclean_finds_a_polarised_source(tmp_path, wsclean, polarizations, width_hz, phase_centre):
    from xengine.captures.simulator import Simulator
    from xengine.engine import Correlator
    from xengine.model.sky import Source

    array, start = small_array(16, 8, polarizations, width_hz, radius_m=100), "2024-03-05T06:07:08"
    source = Source("a", 1.0, ra_deg=156.0, dec_deg=30.0, q=0.2, u=0.5, v=-0.4)
    voltages, _ = Simulator(array, sources=[source], start_time=start, noise=0.1).voltages(0, 8192)
    clock = Clock(parse_time(start), array.sample_rate_hz)
    correlator = Correlator(
        array, integration_samples=4096, clock=clock, device="cpu", phase_centre=phase_centre
    )
    correlator.push(voltages)
    ms = write(tmp_path / "a.ms", correlator.flush())

    (i, q, u, v), wcs = wsclean(ms, "IQUV", 128, 0.3)
    peak = np.unravel_index(i.argmax(), i.shape)
    assert peak == tuple(wcs.world_to_array_index_values(156.0, 30.0))
    assert np.hypot(peak[0] - 64, peak[1] - 64) > 15
    assert np.array([q[peak], u[peak], v[peak]]) / i[peak] == pytest.approx([0.2, 0.5, -0.4], abs=0.03)
