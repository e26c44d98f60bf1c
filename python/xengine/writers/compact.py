"""Counts and flags in the smallest shape that broadcasts to the same values."""

from typing import Any

from numpy.typing import NDArray


def compact(values: NDArray[Any]) -> NDArray[Any]:
    """Shrink to length 1 each axis of ``[channel, baseline]`` along which nothing changes."""
    if (values == values[:1]).all():
        values = values[:1].copy()
    if (values == values[:, :1]).all():
        values = values[:, :1].copy()
    return values
