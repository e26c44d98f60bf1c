"""Time the CPU correlator against converting to complex64 and calling BLAS cherk.

Both start from random int8 in stream order. Rates are medians in GOPS, at 8 operations for each
sample of each baseline. One-thread rates use the thread's CPU time, and the gains from more
threads use the wall clock. Every timed output is checked against an int64 oracle.
"""

import argparse
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

# BLAS reads these when it is loaded.
os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", OMP_NUM_THREADS="1")

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import cherk

from xengine.kernels.cpu import accumulate, available_paths

# (samples, channels, inputs)
SHAPES = ((2048, 256, 32), (2048, 32, 128), (2048, 4, 512), (1024, 4096, 2), (2**18, 1, 24))
CLIP_LEVEL = 127

Outputs = dict[str, NDArray[Any]]
Seconds = tuple[float, float]


def oracle(voltages: NDArray[np.int8]) -> Outputs:
    """Return sums, clipped and fourth, computed in int64."""
    lower = np.tri(voltages.shape[2], dtype=bool)
    sums, clipped, fourth = [], [], []
    for channel in voltages.transpose(1, 3, 2, 0):
        real, imag = channel.astype(np.int64, order="C")
        cross = np.einsum("it,jt->ij", imag, real)
        # (a + b)(c + d) = ac + bd + ad + bc saves one of these slow products.
        mixed = np.einsum("it,jt->ij", real + imag, real + imag)
        sums.append(np.stack([mixed - cross - cross.T, cross - cross.T], axis=-1)[lower])
        clipped.append((np.maximum(abs(real), abs(imag)) >= CLIP_LEVEL).sum(axis=1))
        fourth.append(((real**2 + imag**2) ** 2).sum(axis=1))
    return {
        "sums": np.array(sums),
        "clipped": np.array(clipped),
        "fourth": np.array(fourth, np.float64),
    }


def timed(run: Callable[[], object]) -> Seconds:
    """Return the seconds of this thread's CPU time and of the wall clock."""
    cpu, wall = time.thread_time(), time.perf_counter()
    run()
    return time.thread_time() - cpu, time.perf_counter() - wall


def time_ours(voltages: NDArray[np.int8], expected: Outputs, threads: int, path: str) -> Seconds:
    """Time one call that makes the outputs named in `expected`."""
    outputs = {name: np.full_like(array, 0) for name, array in expected.items()}
    sums, clipped, fourth = outputs["sums"], outputs.get("clipped"), outputs.get("fourth")
    seconds = timed(
        lambda: accumulate(voltages, sums, clipped=clipped, fourth=fourth, threads=threads, path=path)
    )
    for name, array in expected.items():
        if not np.array_equal(outputs[name], array):
            raise SystemExit(f"{name} differs from the oracle for shape {voltages.shape}")
    return seconds


def time_cherk(voltages: NDArray[np.int8], expected: Outputs) -> Seconds:
    """Time BLAS with no allocation and no copy but the conversion. It is not exact."""
    n_samples, n_channels, n_inputs, _ = voltages.shape
    floats = np.full((n_samples, n_inputs, 2), 0, np.float32)
    matrices = np.full((n_channels, n_inputs, n_inputs), 0, np.complex64).transpose(0, 2, 1)

    def run() -> None:
        for channel, matrix in enumerate(matrices):
            floats[...] = voltages[:, channel]
            cherk(1.0, floats.view(np.complex64)[..., 0].T, c=matrix, lower=1, overwrite_c=1)

    seconds = timed(run)
    error = matrices[:, np.tri(n_inputs, dtype=bool)] - expected["sums"] @ np.array([1, 1j])
    np.testing.assert_array_less(abs(error).max(), 1e-4 * expected["sums"].max())
    return seconds


def measure(shape: tuple[int, int, int], path: str, threads: list[int], repeats: int) -> list[str]:
    """Return the cells of one row of the table."""
    n_samples, n_channels, n_inputs = shape
    voltages = np.random.default_rng(0).integers(-128, 128, (*shape, 2), np.int8)
    everything = oracle(voltages)
    sums = {"sums": everything["sums"]}
    cpu, wall = defaultdict(list), defaultdict(list)
    # The contenders take turns, so that a change of load or clock rate meets them all.
    for _ in range(repeats):
        cpu["cherk"].append(time_cherk(voltages, sums)[0])
        cpu["statistics"].append(time_ours(voltages, everything, 1, path)[0])
        cpu_seconds, wall_seconds = time_ours(voltages, sums, 1, path)
        cpu["sums"].append(cpu_seconds)
        wall[1].append(wall_seconds)
        for count in threads:
            wall[count].append(time_ours(voltages, sums, count, path)[1])

    giga_operations = 4e-9 * n_samples * n_channels * n_inputs * (n_inputs + 1)
    gops = {name: giga_operations / statistics.median(seconds) for name, seconds in cpu.items()}
    cells = [str(n_inputs), str(n_channels), str(n_samples), f"{gops['cherk']:.1f}"]
    for name in ("sums", "statistics"):
        cells += [f"{gops[name]:.1f}", f"{gops[name] / gops['cherk']:.2f}"]
    one_thread = statistics.median(wall[1])
    return cells + [f"{one_thread / statistics.median(wall[count]):.2f}" for count in threads]


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--path", choices=available_paths(), default=available_paths()[0])
    parser.add_argument("--repeats", type=int, default=9)
    arguments = parser.parse_args()
    threads = sorted({2, max(2, len(os.sched_getaffinity(0)))})

    print(f"Path: {arguments.path}. '+ stats' also makes clip counts and fourth moments.")
    heads = ["inputs", "channels", "samples", "cherk", "ours", "x cherk", "+ stats", "x cherk"]
    print("".join(f"{head:>11}" for head in heads + [f"{count} threads" for count in threads]))
    for shape in SHAPES:
        cells = measure(shape, arguments.path, threads, arguments.repeats)
        print("".join(f"{cell:>11}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
