"""`xengine.kernels.beam_power` on the current CUDA stream."""

from typing import Any

from xengine.kernels.gpu.launch import Program, ceil_div, struct

PROGRAM = Program("beam_power/power.cu")
THREADS = 256
SLICE_SAMPLES = 128


def add_power(beams: Any, offset: int, period: int, sums: Any) -> None:
    channels, samples, columns = beams.shape
    slices = ceil_div(min(period, samples), SLICE_SAMPLES)
    shape = struct(channels, samples, columns, offset, period, len(sums), slices)
    grid = ceil_div(len(sums) * slices * channels * columns, THREADS)
    PROGRAM.kernel("add_power")((grid,), (THREADS,), (beams, sums, shape))
