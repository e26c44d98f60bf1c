"""The real sky, where it is known to be."""

import json
import re

import numpy as np
import pytest

from harness import xengine
from xengine.model import Band, Clock, Site, Telescope, Visibilities
from xengine.model.clock import parse_time
from xengine.model.sky import Source
from xengine.process.image import make_image

LWA_SUN = 0.393, -0.141
LWA_TIME = "2024-06-27T17:32:26.999975"


def miss(name, found, true):
    distance = np.hypot(*np.subtract(found, true))
    print(f"{name} is {distance:.4f} from its place")
    return distance


def printed_numbers(text, *names):
    return [float(re.search(rf"\b{name} (?:= )?([-+.\d]+)", text)[1]) for name in names]


@pytest.mark.parametrize("timed", [False, True])
def test_commands_find_the_sun_in_the_lwa_capture(shared_data, tmp_path, timed):
    pytest.importorskip("erfa")
    folder, vis, png = shared_data / "lwa", tmp_path / "x.npz", tmp_path / "x.png"
    flags = ["--array", folder / "array.toml", "--integration-samples", 1, "--out", vis]
    result = xengine("correlate", folder / "lwana_sun.ci8", *flags, *["--start-time", LWA_TIME] * timed)
    assert result.returncode == 0, result.stderr
    result = xengine("image", vis, "--out", png)
    assert result.returncode == 0, result.stderr
    assert miss("the Sun", printed_numbers(result.stdout, "l", "m"), LWA_SUN) < 0.02
    assert png.read_bytes().startswith(b"\x89PNG")
    if timed:
        assert printed_numbers(result.stdout, "RA", "Dec") == pytest.approx([96.76, 23.29], abs=1)
    else:
        assert "RA" not in result.stdout


def test_the_sun_is_placed_by_name():
    pytest.importorskip("erfa")
    toward = Source("Sun").direction(Site(34.247, -107.64, 2133.6), parse_time(LWA_TIME))
    assert toward[:2] == pytest.approx(LWA_SUN, abs=0.001)


def test_lofar_shows_three_sources_with_the_observatory_gains(shared_data, device):
    station = json.loads((shared_data / "lofar" / "rs509.json").read_text())
    matrix = np.fromfile(shared_data / "lofar" / station["file"], "<c16").reshape(96, 96)
    gains = np.array(station["gain_re_im"]) @ [1, 1j]
    dump = Visibilities(
        vis=(matrix / np.outer(gains, gains.conj()))[np.tril_indices(96)][None].astype(np.complex64),
        counts=np.ones((1, 1), np.int64),
        flags=np.zeros((1, 1), np.uint16),
        first_sample=0,
        samples=1,
        telescope=Telescope(
            tuple(map(str, range(48))),
            ("x", "y"),
            positions_m=tuple(map(tuple, station["antenna_enu_m"])),
            bad_inputs=(92, 93),
        ),
        band=Band(1, station["freq_hz"], 195312.5),
        clock=Clock(),
    )
    peaks = make_image(dump, device=device).peaks(3)
    for peak, name, height in zip(peaks, ["CasA", "CygA", "Sun"], [1, 0.74, 0.52], strict=True):
        assert miss(name, (peak.l, peak.m), station["sources_l_m_az_el"][name][:2]) < 0.02
        assert peak.value / peaks[0].value == pytest.approx(height, abs=0.05)
