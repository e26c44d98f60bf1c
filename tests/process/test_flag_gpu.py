"""The CUDA kernels of the flagger and the averager against their numpy twins, on a GPU or emulated."""

import shutil
import sys

import cuda_on_cpu
import numpy as np
import pytest
from flag_scenes import as_dumps, flags_of, run, scene

from nvrtc import ARCHITECTURES, compile_with_nvrtc
from xengine.kernels import device as devices
from xengine.kernels.flagging import averaging, causes, compact, gpu_search
from xengine.kernels.gpu import send
from xengine.model import Band, Flag
from xengine.model.visibilities import ChannelRuns
from xengine.process import Averager, Flagger

COUNT = 10_000


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request, monkeypatch):
    if request.param == "emulated":
        if not shutil.which("g++"):
            pytest.skip("there is no C++ compiler")
        monkeypatch.setitem(sys.modules, "cupy", cuda_on_cpu.CUPY)
        monkeypatch.setitem(sys.modules, "cupyx", cuda_on_cpu.CUPYX)
        monkeypatch.setattr(devices, "why_no_gpu", lambda: None)
        monkeypatch.setattr(devices, "locked_like", lambda xp, array: None)
        monkeypatch.setattr(send, "_read_across_the_bus", lambda xp, values: xp.asarray(values))
    devices.array_module.cache_clear()
    yield
    devices.array_module.cache_clear()


def troubled(times, channels=136):
    """Interference, a line, lost packets, imported flags, broken values and a dead input."""
    rng = np.random.default_rng(times)
    vis = scene(21, times=times, channels=channels, inputs=6, sigmas=6 * (channels > 16))[0]
    i, j = np.tril_indices(6)
    vis[:, :, (i == 4) | (j == 4)] *= 1e-3
    vis[:, channels // 3] *= 2
    vis[:, channels // 2 : channels // 2 + 12] *= 1.5
    vis[rng.random(vis.shape) < 0.002] = np.nan
    dumps, lengths = [], np.diff(np.unique(np.linspace(0, channels, 5).astype(int)))
    for time, dump in enumerate(as_dumps(vis, COUNT)):
        rows = rng.choice([COUNT, COUNT - 900, COUNT // 5, 0], (len(lengths), 21), p=[0.8, 0.16, 0.02, 0.02])
        dumps.append(
            dump.changed(
                band=Band(channels, 1400e6 + 4e5 * (channels * 2 // 5), -4e5),
                counts=[ChannelRuns(rows, lengths), rows[:1], dump.counts][time % 3],
                flags=(rng.random((channels, 21 ** (time % 2))) < 0.03) * np.uint16(Flag.IMPORTED),
                clipped=rng.integers(0, 132, (channels, 6)),
                input_weights=rng.uniform(0.5, 2, (channels, 6)).astype(np.float32),
            )
        )
    return dumps


@pytest.mark.parametrize(
    ("times", "channels", "window"),
    [(1, 136, 16), (2, 61, 16), (19, 136, 16), (21, 20, 21), (8, 1, 16), (5, 7, 4)],
)
def test_the_gpu_flags_what_the_cpu_does(gpu, monkeypatch, times, channels, window):
    monkeypatch.setattr(gpu_search, "_TILE", channels * 16)
    dumps = troubled(times, channels)
    on_cpu, on_gpu = (Flagger(device=device, window=window) for device in ("cpu", "gpu"))
    on_gpu.warm_up(dumps[0])
    expected, made = flags_of(run(on_cpu, dumps)), run(on_gpu, [dump.on("gpu") for dump in dumps])
    assert {dump.device for dump in made} == {"gpu"}
    flags = flags_of([dump.on("cpu") for dump in made])
    assert (expected & Flag.INTERFERENCE).any() or channels < 8
    # Sums are rounded in another order, which may move a value across a threshold.
    assert (flags != expected).mean() < 2e-4
    assert on_gpu.summary()[0].startswith(f"{(flags != 0).mean():.2%} of")
    assert f"  DEAD: {(flags & Flag.DEAD != 0).mean():.2%}" in on_gpu.summary()


@pytest.mark.parametrize(("dumps", "channels"), [(3, 1), (2, 4)])
def test_the_gpu_averages_as_the_cpu_does(gpu, dumps, channels):
    given = troubled(5, 16)
    on_cpu, on_gpu = (Averager(dumps=dumps, channels=channels, device=device) for device in ("cpu", "gpu"))
    on_gpu.warm_up(given[0])
    for expected, made in zip(
        run(on_cpu, given), run(on_gpu, [dump.on("gpu") for dump in given]), strict=True
    ):
        assert made.device == "gpu"
        for name, values in made.on("cpu").arrays().items():
            np.testing.assert_allclose(values, expected.arrays()[name], rtol=1e-6, err_msg=name)


@pytest.mark.parametrize(("home", "device"), [("cpu", "gpu"), ("gpu", "cpu")])
def test_dumps_go_back_to_the_device_that_they_came_on(gpu, home, device):
    dumps = [dump.on(home) for dump in troubled(2, 16)]
    for stage in Flagger(device=device), Averager(dumps=2, device=device):
        for dump in run(stage, dumps):
            assert dump.on(home) is dump


@pytest.mark.parametrize(
    ("masks", "shape"),
    [
        ({}, (1, 1)),
        ({"flag_channels": 3}, (32, 1)),
        ({"flag_inputs": 1}, (1, 36)),
        ({"flag_inputs": 1, "flag_channels": 3}, (3, 36)),
    ],
)
def test_flags_are_as_small_as_their_causes(gpu, masks, shape):
    dump = as_dumps(scene(1, times=1, channels=32)[0], COUNT)[0]
    made = [run(Flagger(device=device, threshold=0, **masks), [dump])[0] for device in ("cpu", "gpu")]
    np.testing.assert_array_equal(*flags_of(made))
    for flags in (dump.stored_arrays()["flags"] for dump in made):
        assert getattr(flags, "rows", flags).shape == shape


@pytest.mark.parametrize("capability", ARCHITECTURES)
def test_every_source_compiles(capability):
    for program in averaging.PROGRAM, causes.PROGRAM, compact.PROGRAM, gpu_search.SCORES, gpu_search.MARKS:
        compile_with_nvrtc(program.source(), list(program.all_options()), capability)
