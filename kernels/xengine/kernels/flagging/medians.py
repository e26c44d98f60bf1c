"""Medians of a few values at a time, by sorting networks. All of them ignore NaN."""

import functools
from collections.abc import Iterable
from typing import Any

from xengine.kernels.device import module_of


def median(planes: Iterable[Any]) -> Any:
    """The elementwise median of arrays of one shape; NaN where they all are."""
    ranked = [plane.copy() for plane in planes]
    xp = module_of(ranked[0])
    spare = xp.empty_like(ranked[0])
    for low, high in _sorting_network(len(ranked)):
        # fmin drops a NaN and maximum keeps it, so NaNs sort last.
        xp.fmin(ranked[low], ranked[high], out=spare)
        xp.maximum(ranked[low], ranked[high], out=ranked[high])
        ranked[low], spare = spare, ranked[low]
    # The middles of n values have the ranks (n - 1) // 2 and n // 2, and rank n - 1 is the last before NaN.
    middles = ranked[0], ranked[0].copy()
    for last in range(1, len(ranked)):
        xp.minimum(ranked[(last + 1) // 2], ranked[last], out=spare)
        xp.fmax(middles[last % 2], spare, out=middles[last % 2])
    return 0.5 * (middles[0] + middles[1])


def running_median(values: Any, reach: int) -> Any:
    """The median of the values within ``reach`` places along the first axis."""
    return median(_neighbours(values, reach))


def running_mean(values: Any, reach: int) -> Any:
    """The mean of the values within ``reach`` places along the first axis; none may be negative."""
    xp = module_of(values)
    return running_sum(values, reach) / running_sum(xp.isfinite(values).astype(values.dtype), reach)


def running_sum(values: Any, reach: int) -> Any:
    """The sum of the values within ``reach`` places along the first axis; none may be negative."""
    xp = module_of(values)
    return sum(_neighbours(xp.fmax(values, 0), reach, beyond=0))


def block_medians(values: Any, size: int) -> Any:
    """The median of each ``size`` places along the first axis. The last block may be short."""
    xp = module_of(values)
    padded = _padded(values, 0, -len(values) % size, xp.nan)
    return median(padded[start::size] for start in range(size))


def _neighbours(values: Any, reach: int, beyond: float = float("nan")) -> list[Any]:
    reach = min(reach, len(values) - 1)
    padded = _padded(values, reach, reach, beyond)
    return [padded[start : start + len(values)] for start in range(2 * reach + 1)]


def _padded(values: Any, before: int, after: int, fill: float) -> Any:
    padded = module_of(values).full((before + len(values) + after, *values.shape[1:]), fill, values.dtype)
    padded[before : before + len(values)] = values
    return padded


@functools.cache
def _sorting_network(size: int) -> list[tuple[int, int]]:
    """The pairs that Batcher's odd-even merge sort compares, in order."""
    pairs = []
    for level in range((size - 1).bit_length()):
        run = 1 << level
        for gap in (run >> shift for shift in range(level + 1)):
            for start in range(gap % run, size - gap, 2 * gap):
                lows = range(start, min(start + gap, size - gap))
                pairs += [(low, low + gap) for low in lows if low // (2 * run) == (low + gap) // (2 * run)]
    return pairs
