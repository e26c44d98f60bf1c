"""Kills, full disks, and files that are cut short, corrupt or lying."""

import itertools
import os
import resource
import shutil
import signal
import subprocess
import time
from dataclasses import replace

import numpy as np
import pytest
from dump_samples import assert_same_dumps, plain_dump, read_with_pyuvdata, small_array, varied_dumps, write

from harness import assert_refused, command, xengine
from xengine.model import Flag
from xengine.writers import open_writer, read_dumps

h5py = pytest.importorskip("h5py")


def test_uvh5_survives_a_kill_in_the_middle_of_any_write(tmp_path, monkeypatch):
    """Dump 64 splits HDF5's indexes, and has a new phase centre."""
    path, crashed, pwrite = tmp_path / "a.uvh5", tmp_path / "crashed.uvh5", os.pwrite
    dumps = [plain_dump(index, small_array(2, 2)) for index in range(65)]
    dumps[64] = replace(dumps[64], phase_centre=(1.0, 2.0))
    states = []

    def write_half_and_look(descriptor, data, offset):
        pwrite(descriptor, data[: len(data) // 2], offset)
        states.append(path.read_bytes())
        return pwrite(descriptor, data, offset)

    with open_writer(path) as writer:
        for dump in dumps[:64]:
            writer.write(dump)
        monkeypatch.setattr(os, "pwrite", write_half_and_look)
        writer.write(dumps[64])
    lengths = []
    for state in states[:: len(states) // 30]:
        crashed.write_bytes(state)
        kept = list(read_dumps(crashed))
        assert_same_dumps(kept, dumps[: len(kept)])
        lengths.append(len(kept))
    assert lengths == sorted(lengths)
    assert set(lengths) == {64, 65}


@pytest.fixture(scope="module")
def long_npz(tmp_path_factory):
    array = small_array()
    return write(tmp_path_factory.mktemp("long") / "a.npz", (plain_dump(n, array) for n in range(2000)))


def test_convert_repairs_uvh5_after_kill_9(long_npz, tmp_path):
    path = tmp_path / "a.uvh5"
    with subprocess.Popen(command("convert", long_npz, path)) as process:
        while process.poll() is None and not (path.exists() and path.stat().st_size > 200_000):
            time.sleep(0.01)
        process.kill()
    assert xengine("convert", path, tmp_path / "repaired.uvh5").returncode == 0
    kept = list(read_dumps(tmp_path / "repaired.uvh5"))
    assert 10 < len(kept) < 2000
    assert_same_dumps(kept, map(plain_dump, range(len(kept))))
    assert read_with_pyuvdata(tmp_path / "repaired.uvh5").Ntimes == len(kept)


@pytest.mark.parametrize("suffix", [".uvh5", ".npz", ".uvfits", ".ms"])
def test_a_file_that_cannot_grow(tmp_path, suffix):
    dumps = [plain_dump(index, small_array(8, 256)) for index in range(40)]
    source, path, limit = write(tmp_path / "in.npz", dumps), tmp_path / f"a{suffix}", 4_000_000

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    result = xengine("convert", source, path, preexec_fn=limit_files)
    assert_refused(result, f"{path} could not be written" if suffix == ".ms" else f"{path}: File too large")
    assert result.returncode == 1
    if suffix == ".uvh5":
        count = read_with_pyuvdata(path).Ntimes
        assert limit - path.stat().st_size < 1.1 * path.stat().st_size / count
        assert_same_dumps(read_dumps(path), dumps[:count])
        path.unlink()
    assert list(tmp_path.iterdir()) == [source]


def test_a_measurement_set_stops_before_the_disk_is_full(tmp_path, monkeypatch):
    with pytest.raises(OSError, match="No space left"), open_writer(tmp_path / "a.ms") as writer:
        writer.write(plain_dump(0))
        usage = shutil.disk_usage(tmp_path)._replace(free=1000)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
        writer.write(plain_dump(1))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_conversion_leaves_nothing(long_npz, tmp_path, number):
    with subprocess.Popen(command("convert", long_npz, tmp_path / "a.uvfits")) as process:
        while process.poll() is None and not list(tmp_path.iterdir()):
            time.sleep(0.01)
        process.send_signal(number)
    assert process.returncode == 130
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("suffix", [".npz", ".uvh5"])
def test_truncated_files_are_refused(tmp_path, suffix):
    path = write(tmp_path / f"a{suffix}", varied_dumps(3))
    whole = path.read_bytes()
    for length in np.linspace(0, len(whole) - 1, 20).astype(int):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=path.name):
            list(read_dumps(path))


def test_corrupt_npz_is_refused_or_unharmed(tmp_path):
    dumps, rng = list(varied_dumps(3, small_array(2, 2))), np.random.default_rng(0)
    path = write(tmp_path / "a.npz", dumps)
    whole, refused = path.read_bytes(), 0
    for _ in range(600):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] = rng.integers(256)
        path.write_bytes(damaged)
        try:
            got = list(read_dumps(path))
        except ValueError as error:
            assert path.name in str(error)
            refused += 1
        else:
            assert_same_dumps(got, dumps)
    assert refused > 300


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": np.int64(2)}, "version 2"),
        ({"version": None}, "xengine did not write it"),
        ({"counts": np.array([{}], object)}, "counts must be int64"),
        ({"vis": np.zeros((1, 5, 21), np.complex64)}, "describes more dumps"),
        (
            {"descriptions": np.frombuffer(b'{"shapes": {"flags": [1073741824, 1073741824]}}\n', "u1")},
            "lacks",
        ),
    ],
)
def test_npz_that_lies(tmp_path, changes, cause):
    with np.load(write(tmp_path / "a.npz", [plain_dump(0), plain_dump(1)])) as stored:
        members = {name: values for name, values in ({**stored} | changes).items() if values is not None}
    np.savez(tmp_path / "b.npz", **members)
    with pytest.raises(ValueError, match=cause):
        list(read_dumps(tmp_path / "b.npz"))


@pytest.mark.parametrize("ours", [True, False])
def test_uvh5_with_any_dataset_missing_or_lying(tmp_path, ours):
    """Each reads as dumps or is refused with a message, quickly and with no other exception."""
    path = write(tmp_path / "a.uvh5", itertools.islice(varied_dumps(4, small_array(2, 2)), 1, 3))
    with h5py.File(path, "r+") as file:
        if not ours:
            del file["xengine"]
        names = []
        file.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
    whole, refused = path.read_bytes(), 0
    for name, lie in itertools.product(names, ["missing", "huge", "text", 2**60, -1, np.nan]):
        if ours and name.startswith("Header") and name != "Header/Ntimes":
            continue
        path.write_bytes(whole)
        with h5py.File(path, "r+") as file:
            shape, dtype = file[name].shape or (), file.pop(name).dtype
            if lie == "huge":
                file.create_dataset(name, (2**50, *shape[1:]), dtype, chunks=(1, *shape[1:]))
            elif lie != "missing":
                file[name] = np.full(shape, b"text" if lie == "text" else lie)
        try:
            dumps = list(read_dumps(path))
        except ValueError as error:
            assert path.name in str(error)
            refused += 1
        else:
            assert dumps, (name, lie)
            assert all(np.isfinite(dump.vis).all() for dump in dumps), (name, lie)
    assert refused > 30


def test_flags_changed_in_place_by_another_program_are_honoured(tmp_path):
    dump = replace(plain_dump(array=small_array(1, 3, ("x",))), flags=np.array([[8], [2], [0]], np.uint16))
    path = write(tmp_path / "a.uvh5", [dump])
    with h5py.File(path, "r+") as file:
        file["Data/flags"][0, :, 0] = [True, False, True]
    assert next(read_dumps(path)).flags.tolist() == [[Flag.DEAD], [0], [Flag.IMPORTED]]
