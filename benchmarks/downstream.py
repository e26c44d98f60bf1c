"""Time flag + solve + apply on a stream of dumps, and check that memory stays flat.

Dumps go in and come out as host arrays, so transfers count. They hold a point source behind random
gains, noise, a dead input and interference. The target is under half of a 1 s dump on a GPU at the
default size. Exits 1 if the gains are wrong, memory grows, or a GPU misses the target.
"""

import argparse
import itertools
import logging
import sys
import time
import tracemalloc
from collections.abc import Iterator
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from xengine.kernels.device import DEVICES, array_module, choose_device, gpu_name, to_host
from xengine.model import Array, Visibilities, baseline_inputs
from xengine.model.baselines import auto_baselines
from xengine.process.calibrate import Calibrator, Gains, Solution
from xengine.process.flag import Flagger

SAMPLES = 100_000  # a second of each channel
SOURCE_SHARE = 0.1  # of each input's power
DEAD_INPUT = 5
TARGET_SECONDS = 0.5
MAX_GROWTH = 1.1


def true_gains(inputs: int, channels: int) -> NDArray[np.complex64]:
    """``[channel, input]``: a sloping bandpass, and a phase and a delay for each input."""
    rng, across = np.random.default_rng(1), np.linspace(-0.5, 0.5, channels)[:, None]
    turns = rng.random(inputs) + across * rng.uniform(-5, 5, inputs)
    gains = 20 * rng.uniform(0.8, 1.2, inputs) * (1 + 0.3 * across) * np.exp(2j * np.pi * turns)
    gains[:, DEAD_INPUT] = 0
    return gains.astype(np.complex64)


def stream(gains: NDArray[np.complex64], xp: ModuleType) -> Iterator[Visibilities]:
    """Endless dumps, each with new noise that is made on the device."""
    channels, inputs = gains.shape
    array = Array.from_shape(inputs, channels, polarizations=2, sample_rate_hz=SAMPLES)
    i, j = map(xp.asarray, baseline_inputs(inputs))
    autos = auto_baselines(inputs)
    products = xp.asarray(gains).take(i, axis=1) * xp.asarray(gains).conj().take(j, axis=1)
    sky = xp.where(i == j, 1.0, SOURCE_SHARE * (i % 2 == j % 2)).astype(np.float32)
    rng = xp.random.default_rng(2)
    for index in itertools.count():
        parts = rng.standard_normal((channels, 2 * len(i)), dtype=np.float32)
        ideal = parts.view(np.complex64) * (2 * SAMPLES) ** -0.5 + sky
        ideal[channels // 3 :: 200] += 0.5
        vis = to_host(ideal * products)
        vis[:, autos] = power = vis[:, autos].real
        yield Visibilities(
            vis=vis,
            counts=np.full((1, 1), SAMPLES, np.int64),
            flags=np.zeros((1, 1), np.uint16),
            first_sample=index * SAMPLES,
            samples=SAMPLES,
            telescope=array.telescope,
            band=array.band,
            clock=array.clock(),
            clipped=np.zeros(gains.shape, np.int64),
            fourth_moment=2 * power**2,
        )


def time_window(
    dumps: Iterator[Visibilities], flagger: Flagger, solver: "TimedCalibrator"
) -> dict[str, float]:
    """Seconds a dump in each stage, over one of the flagger's windows."""
    spent = dict.fromkeys(("flag", "solve", "apply"), 0.0)
    flagged: list[Visibilities] = []
    while not flagged:
        dump, start = next(dumps), time.perf_counter()
        flagged = flagger.push(dump)
        finish_device_work(solver.device)
        spent["flag"] += time.perf_counter() - start
    for dump in flagged:
        start = time.perf_counter()
        (solver.result,) = solver.push(dump)
        spent["solve"] += solver.solved_at - start
        spent["apply"] += time.perf_counter() - solver.solved_at
    return {stage: seconds / len(flagged) for stage, seconds in spent.items()}


class TimedCalibrator(Calibrator):
    result: Visibilities

    def __init__(self, device: str) -> None:
        super().__init__(device=device, on_solution=self._note_time)

    def _note_time(self, _: Solution) -> None:
        self.solved_at = time.perf_counter()


def finish_device_work(device: str) -> None:
    if device == "gpu":
        array_module(device).cuda.runtime.deviceSynchronize()


def results_are_right(true: NDArray[np.complex64], found: Gains, result: Visibilities) -> bool:
    antennas = true.shape[1] // 2
    wanted = (true * SOURCE_SHARE**0.5).reshape(-1, antennas, 2)
    wanted = (wanted * np.exp(-1j * np.angle(wanted[:, :1]))).reshape(true.shape)
    # Where the first antenna is flagged, another is the reference.
    good = ~found.flagged & ~np.tile(found.flagged[:, :2], antennas)
    error = np.sqrt(np.mean(np.abs(found.values[good] / wanted[good] - 1) ** 2))
    expected = (1.5 / (antennas * SAMPLES)) ** 0.5 / SOURCE_SHARE
    i, j = baseline_inputs(true.shape[1])
    flags = np.broadcast_to(result.flags, result.vis.shape)
    level = result.vis[::17][(flags[::17] == 0) & (i != j) & (i % 2 == j % 2)].mean()
    print(
        f"gains: {error:.2%} rms error, where noise gives {expected:.2%}; {found.flagged.mean():.1%} flagged"
    )
    print(f"calibrated source: {level:.4f}")
    dead_found = found.flagged[:, DEAD_INPUT].all()
    return bool(error < 1.5 * expected and good.mean() > 0.85 and dead_found and abs(level - 1) < 0.01)


def peak_bytes(count: int, device: str) -> tuple[int, int]:
    """The most host and device memory in use while a small array's dumps go through."""
    xp = array_module(device)
    pool = xp.get_default_memory_pool() if device == "gpu" else None
    before, on_device = pool.used_bytes() if pool else 0, 0
    tracemalloc.start()
    flagger, calibrator = Flagger(window=3, device=device), Calibrator(device=device)
    for dump in itertools.islice(stream(true_gains(32, 128), xp), count):
        for flagged in flagger.push(dump):
            calibrator.push(flagged)
        on_device = max(on_device, pool.used_bytes() - before if pool else 0)
    on_host = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return on_host, on_device


def memory_is_flat(device: str) -> bool:
    peak_bytes(3, device)  # fills caches
    flat = True
    for where, short, long in zip(
        ("host", "GPU"), peak_bytes(6, device), peak_bytes(60, device), strict=True
    ):
        if short:
            print(f"{where} memory: {short / 1e6:.1f} MB over 6 dumps, {long / 1e6:.1f} MB over 60")
            flat &= long < MAX_GROWTH * short
    return flat


def speed_is_met(inputs: int, channels: int, device: str) -> bool:
    true = true_gains(inputs, channels)
    dumps, flagger, solver = (
        stream(true, array_module(device)),
        Flagger(device=device),
        TimedCalibrator(device),
    )
    time_window(dumps, flagger, solver)  # compiles kernels and fills memory pools
    stages = time_window(dumps, flagger, solver)
    total = sum(stages.values())
    print(f"{inputs} inputs x {channels} channels on {gpu_name() if device == 'gpu' else 'the CPU'}")
    print("seconds a dump:", ", ".join(f"{k} {v:.3f}" for k, v in stages.items()))
    print(
        f"total: {total:.3f} s, or {solver.result.vis.size / total / 1e6:.1f} million visibilities a second"
    )
    assert solver.solution
    right = results_are_right(true, solver.solution.gains, solver.result)
    return right and (device == "cpu" or total < TARGET_SECONDS)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=DEVICES, default="gpu")
    parser.add_argument("--inputs", type=int, default=128, help="an even number, 32 or more")
    parser.add_argument("--channels", type=int, default=4096)
    args = parser.parse_args()
    logging.getLogger("xengine").setLevel(logging.ERROR)
    device = choose_device(args.device)
    passed = speed_is_met(args.inputs, args.channels, device) & memory_is_flat(device)
    print("passed" if passed else "FAILED")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
