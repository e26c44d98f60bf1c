"""Check the arrays, choose a path and run it."""

from xengine.kernels.cpu.fallback import accumulate_numpy


def available_paths() -> tuple[str, ...]:
    """Return the paths that this machine can run, best first."""
    return ("numpy",)


def accumulate(voltages, sums, *, clipped=None, fourth=None, clip_level=127, threads=None, path=None):
    """Add the sum over time of x_i * conj(x_j) to sums."""
    if voltages.size:
        accumulate_numpy(voltages, sums, clipped, fourth, clip_level)
