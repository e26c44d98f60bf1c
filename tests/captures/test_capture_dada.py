import numpy as np
import pytest
from capture_files import START_NS, replay, write_dada

from oracle import random_voltages
from xengine.captures import open_capture
from xengine.model import Band

VOLTAGES = random_voltages(0, 60, 3, 2)


@pytest.mark.parametrize("dtype", ["i1", "<i2", "<f4"])
def test_samples_band_and_rate(tmp_path, dtype):
    got = replay(write_dada(tmp_path / "a.dada", VOLTAGES.astype(dtype), BW=-1.5))
    np.testing.assert_array_equal(got.voltages, VOLTAGES)
    assert (got.reader.array.band, got.reader.clock.sample_rate_hz) == (Band(3, 1400.5e6, -0.5e6), 0.5e6)


def test_blocks_of_channels_and_antennas(tmp_path):
    voltages = random_voltages(1, 60, 3, 4)
    blocks = voltages.reshape(3, 20, 3, 2, 2, 2).transpose(0, 3, 2, 1, 4, 5)
    shape = {"NANT": 2, "NPOL": 2, "NCHAN": 3, "BW": 1.5, "ORDER": "SFT"}
    np.testing.assert_array_equal(
        replay(write_dada(tmp_path / "a", blocks, RESOLUTION=480, **shape)).voltages, voltages
    )
    with pytest.raises(ValueError, match="--samples-per-item"):
        open_capture(write_dada(tmp_path / "b", blocks, RESOLUTION=1, **shape))


@pytest.mark.parametrize(
    ("fields", "late_ns"),
    [
        ({"OBS_OFFSET": 1200}, 200_000),
        ({"UTC_START": "2023-11-14-22:13:20.123456789"}, 123_456_789),
        ({"PICOSECONDS": 5_000_000}, 5_000),
        ({"MJD_START": "60262.92593"}, 0),
        ({"MJD_START": "60262.925931712962962963"}, 500_000_000),
        ({"UTC_START": "unset", "MJD_START": "60262.925925925925925926"}, 0),
    ],
)
def test_the_start_time(tmp_path, fields, late_ns):
    assert (
        open_capture(write_dada(tmp_path / "a.dada", VOLTAGES, **fields)).clock.epoch_ns == START_NS + late_ns
    )


def test_a_sequence_with_overlap_and_a_lost_file(tmp_path):
    paths = [
        write_dada(
            tmp_path / f"{start}.dada", VOLTAGES[start : start + 15], OBS_OFFSET=12 * start, OBS_OVERLAP=60
        )
        for start in (0, 10, 40)
    ]
    got = replay(paths)
    np.testing.assert_array_equal(np.flatnonzero(~got.valid[:, 0, 0]), range(25, 40))
    np.testing.assert_array_equal(got.voltages[got.valid], VOLTAGES[:55][got.valid])


def test_a_short_file_is_read_with_a_warning(tmp_path, caplog):
    np.testing.assert_array_equal(
        replay(write_dada(tmp_path / "a.dada", VOLTAGES, FILE_SIZE=2**60)).voltages, VOLTAGES
    )
    assert "though FILE_SIZE is" in caplog.text


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"HDR_SIZE": 2**60}, "HDR_SIZE is"),
        ({"HDR_SIZE": 8192}, "no data follows"),
        ({"NCHAN": 2**60}, "number of channels"),
        ({"NCHAN": 0}, "NCHAN is 0"),
        ({"NDIM": 1}, "only complex"),
        ({"NBIT": 2}, "NBIT is 2"),
        ({"ORDER": "TQ"}, "give --order"),
        ({"UTC_START": "yesterday"}, "ISO 8601"),
        ({"HDR_SIZE": None, "NBIT": None}, "no PSRDADA header"),
    ],
)
def test_a_lying_header_is_refused(tmp_path, fields, cause):
    with pytest.raises(ValueError, match=cause):
        open_capture(write_dada(tmp_path / "a.dada", VOLTAGES, **fields))
