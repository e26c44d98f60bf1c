"""The compiled reader, against slices of the file's bytes, and the way round it."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from capture_files import replay, vdif_frames, write_guppi

from oracle import random_voltages
from xengine.captures import rows
from xengine.model.decoding import from_codes, recast

STORED = np.random.default_rng(0).integers(1, 256, 2**21, np.uint8)
DECODINGS = {
    "none": (None, lambda stored: stored),
    "offset bytes": (recast("u1", "i1", 128), lambda stored: (stored.astype(int) - 128).astype("i1")),
    "offset words": (
        recast("<u2", "<i2", 32768),
        lambda b: (b.view("<u2").astype(int) - 32768).astype("<i2"),
    ),
    "floats": (recast("u1", "<f4", 127.5), lambda stored: (stored - 127.5).astype("<f4")),
    "bytes to words": (recast("u1", "<i2", 128), lambda stored: stored.astype("<i2") - 128),
    "two bits": (from_codes((-3, -1, 1, 3), real=False), lambda stored: two_bits(stored, [0, 2, 4, 6])),
    "two bits, high first": (
        from_codes((-3, -1, 1, 3), real=False, high_first=True),
        lambda stored: two_bits(stored, [6, 4, 2, 0]),
    ),
    "one bit": (
        from_codes((-1, 1), real=True),
        lambda stored: 2 * np.unpackbits(stored, bitorder="little").astype("i1") - 1,
    ),
}


def two_bits(stored, shifts):
    parts = (2 * (stored[:, None].astype(int) >> shifts & 3) - 3).ravel() % 16
    return (16 * parts[::2] + parts[1::2]).astype(np.uint8)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    if not rows.is_quick(None):
        pytest.skip("the C library is not built")
    STORED.tofile(path := tmp_path_factory.mktemp("rows") / "a")
    return path


@pytest.mark.parametrize("name", DECODINGS)
def test_rows_of_any_length_and_spacing_from_several_threads(path, name):
    decoding, oracle = DECODINGS[name]

    def check(row_bytes):
        rng = np.random.default_rng(row_bytes)
        offsets = np.cumsum(
            row_bytes + rng.choice([0, 0, 1, 32, 4096, 4097], 3000, p=[0.49, 0.3, 0.1, 0.1, 0.005, 0.005])
        )
        offsets = offsets[offsets + row_bytes <= len(STORED)]
        offsets[[0, -1]] = offsets[[-1, 0]]
        expected = np.array([oracle(STORED[at : at + row_bytes].copy()).view(np.uint8) for at in offsets])
        target = np.full((len(offsets), expected.shape[1] + 3), 7, np.uint8)
        order = rng.permutation(len(offsets))
        rows.Rows(path, offsets, row_bytes, target, order * target.strides[0], decoding)()
        np.testing.assert_array_equal(target[order, :-3], expected)
        assert (target[:, -3:] == 7).all()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check, [2, 250, 8000, 2**18, 600_002]))


def test_failures_are_named(path):
    def read(path, offset):
        rows.Rows(path, np.array([offset]), 2**20, np.empty(2**20, np.uint8), np.array([0]))()

    with pytest.raises(OSError, match="shorter"):
        read(path, os.path.getsize(path) - 2**20 + 1)
    with pytest.raises(FileNotFoundError, match="absent"):
        read(path.with_name("absent"), 0)


def test_captures_are_read_with_no_library_too(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "_library", lambda: None)
    voltages = random_voltages(0, 512, 2, 4) | 1
    vdif_frames(voltages.astype(int) + 128, 8, 64, 4).tofile(tmp_path / "a.vdif")
    np.testing.assert_array_equal(replay(tmp_path / "a.vdif", start=3 / 256).voltages, voltages[3:])
    voltages[130:170, :, 2:] = 0
    got = replay(write_guppi(tmp_path / "a.raw", voltages, 128))
    np.testing.assert_array_equal(got.voltages, voltages)
    np.testing.assert_array_equal(got.valid, voltages[..., 0] != 0)
