"""SumThreshold and dilation, over the first two axes of ``[time, channel, baseline]``."""

from typing import Any

from xengine.kernels.device import module_of

_RUN_LENGTHS = (2, 4, 8)
# Each run length has a threshold this much lower than the last.
_THRESHOLD_RATIO = 1.5
_DILATED_RUN = 4


def sum_threshold(scores: Any, threshold: float) -> Any:
    """Mark the runs along time or frequency whose mean score is too high. Scores must be finite."""
    xp = module_of(scores)
    found = scores > threshold
    for length in _RUN_LENGTHS:
        threshold /= _THRESHOLD_RATIO
        # What is already found adds nothing, or one strong value would condemn its neighbours.
        excess = scores - threshold
        excess *= ~found
        for axis in 0, 1:
            if found.shape[axis] >= length:
                starts = _over_runs(xp.add, excess.swapaxes(0, axis), length) > 0
                marks = found.swapaxes(0, axis)
                for offset in range(length):
                    marks[offset : offset + len(starts)] |= starts
    return found


def dilate(found: Any) -> Any:
    """Lengthen each run of four or more marks by one at both ends, where interference fades in and out."""
    xp = module_of(found)
    grown = found.copy()
    for axis in 0, 1:
        if found.shape[axis] > _DILATED_RUN:
            starts = _over_runs(xp.logical_and, found.swapaxes(0, axis), _DILATED_RUN)
            marks = grown.swapaxes(0, axis)
            marks[:-_DILATED_RUN] |= starts[1:]
            marks[_DILATED_RUN:] |= starts[:-1]
    return grown


def _over_runs(combine: Any, values: Any, length: int) -> Any:
    """Combine every ``length`` neighbours along the first axis, which must be a power of two."""
    span = 1
    while span < length:
        values = combine(values[:-span], values[span:])
        span *= 2
    return values
