"""The search for interference on the GPU. It follows scores.py and sum_threshold.py step by step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.kernels.device import DeviceArray, module_of, to_host
from xengine.kernels.flagging import scores, sum_threshold
from xengine.kernels.flagging.compact import Compact
from xengine.kernels.flagging.launch import PlaneProgram, word
from xengine.kernels.gpu.launch import ceil_div
from xengine.kernels.gpu.send import send

_DEFINITIONS = tuple(
    f"-D{name}={value}{'f' * isinstance(value, float)}"
    for module in (scores, sum_threshold)
    for name, value in vars(module).items()
    if name.isupper() and isinstance(value, int | float)
)
SCORES, MARKS = PlaneProgram("scores.cu", _DEFINITIONS), PlaneProgram("sum_threshold.cu", _DEFINITIONS)
# Values of each of 16 dumps that are searched at a time, which bounds the working arrays.
_TILE = 2**23


def search(
    amplitudes: Sequence[DeviceArray],
    counts: Sequence[Compact],
    lines: NDArray[np.bool_],
    threshold: float,
    vote_level: float,
) -> tuple[DeviceArray, NDArray[np.int64], NDArray[Any]]:
    """The marks, their numbers, and ``[votes or voters, each time and then narrow and wide, channel]``."""
    xp, times, (channels, baselines) = module_of(amplitudes[0]), len(amplitudes), amplitudes[0].shape
    table = [
        list(map(word, (plane, *valid.fields()))) for plane, valid in zip(amplitudes, counts, strict=True)
    ]
    dumps, lines_there = send(xp, np.array(table, np.int64)), send(xp, lines)
    marks = xp.empty((times, channels, baselines), np.uint8)
    tallies = xp.zeros((3, times + 2, channels), np.int64)  # votes, abstentions and marks
    widest = max(1, _TILE // channels // ceil_div(times, 16))
    for first in range(0, baselines, widest):
        width = min(widest, baselines - first)
        window = dumps, times, baselines, first
        scored = _scores(window, (channels, width), lines_there, vote_level, tallies)
        found = xp.zeros(scored.shape, np.uint8)
        for start, length in (0, times), (times, 1):
            part = length, scored[start], found[start]
            for step, run in enumerate((1, *sum_threshold.RUN_LENGTHS)):
                level = threshold / sum_threshold.THRESHOLD_RATIO**step
                MARKS.launch("mark_runs", length * channels, width, *part, run, level)
        place = baselines, first, marks, tallies[2]
        MARKS.launch("merge_marks", channels, width, times, found, scored[-1], float(threshold), *place)
    votes, abstentions, marked = to_host(tallies)
    marked = np.stack(np.broadcast_arrays(marked[:times], marked[times]))
    return marks, marked, np.stack([votes, baselines - abstentions])


def _scores(
    window: tuple[DeviceArray, int, int, int],
    shape: tuple[int, int],
    lines: DeviceArray,
    vote_level: float,
    tallies: DeviceArray,
) -> DeviceArray:
    """``[each time and then narrow and wide, channel, baseline]`` for one tile of baselines."""
    xp, times, (channels, width) = module_of(tallies), window[1], shape
    scored = xp.empty((times + 2, *shape), np.float32)
    planes = xp.empty((8, *shape), np.float32)
    state = *window, planes, xp.zeros((2, width), np.float32), lines, float(vote_level), tallies, scored
    for step in "summarise_times", "smooth_spread", "sum_quiet", "score_transients":
        SCORES.launch(step, *shape, *state)
    spectrum, spectrum_counts = planes[0], planes[1]
    blocks = xp.empty((ceil_div(channels, scores.BLOCK), width), np.float32)
    SCORES.launch("median_of_blocks", *blocks.shape, channels, spectrum, blocks)
    fine = _bandpass(spectrum, spectrum_counts, 1, scores.MIN_CHANNELS)
    coarse = _bandpass(blocks, spectrum_counts, scores.BLOCK, scores.MIN_BLOCKS)
    SCORES.launch("score_steady", *shape, *state, fine, blocks, coarse)
    return scored


def _bandpass(
    spectrum: DeviceArray, counts: DeviceArray, count_step: int, shortest: int
) -> DeviceArray | None:
    """``[level or inverse noise, channel, baseline]``, or None for too few channels."""
    xp, (channels, width) = module_of(spectrum), spectrum.shape
    if channels < shortest:
        return None
    fit, working = xp.empty((2, 2, channels, width), np.float32), xp.zeros(width, np.int32)
    spread = xp.empty((ceil_div(channels, scores.BLOCK), width), np.float32)
    state = channels, spectrum, counts, count_step, fit[1, 0], fit[1, 1], spread, working, fit[0]
    for step in "find_slopes", "find_residuals", "find_spreads", "fit_bandpass":
        SCORES.launch(step, *(spread if step == "find_spreads" else spectrum).shape, *state)
    return fit[0]
