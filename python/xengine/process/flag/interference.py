"""The search for interference in a window of dumps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xengine.kernels.device import module_of
from xengine.kernels.flagging.scores import scores
from xengine.kernels.flagging.sum_threshold import dilate, sum_threshold
from xengine.model.baselines import auto_baselines, baseline_inputs, input_count

# Values of each dump searched at a time: few for the CPU's cache, and many to hide the GPU's launches.
_CPU_TILE = 2**15
_GPU_TILE = 2**23
# A baseline votes against a time and channel at this share of the threshold, and this share must agree.
_VOTE_LEVEL = 0.6
_QUORUM = 0.3
_MAX_SCORE = 1e6


def find_interference(amplitudes: Sequence[Any], counts: Sequence[Any], threshold: float) -> Any:
    """Mark interference, as bool ``[time, channel, baseline]``.

    amplitudes: float32 ``[channel, baseline]`` for each time, NaN where already flagged.
    counts: float32 samples behind them, at least 1, on two axes that broadcast to the amplitudes.
    """
    xp = module_of(amplitudes[0])
    times, (channels, baselines) = len(amplitudes), amplitudes[0].shape
    if times == 2:  # of two values, neither is the outlier
        return xp.concatenate(
            [find_interference([a], [n], threshold) for a, n in zip(amplitudes, counts, strict=True)]
        )
    width = min(baselines, max(1, (_CPU_TILE if xp is np else _GPU_TILE) // channels // -(-times // 16)))
    found = xp.empty((times, channels, baselines), bool)
    polls = [_Poll(xp, (length, channels, width)) for length in (times, 1, 1)]
    for start in range(0, baselines, width):
        tile = slice(start, start + width)
        with np.errstate(all="ignore"):
            scored = scores(_stack(amplitudes, tile), _stack(counts, tile))
        for poll, score in zip(polls, scored, strict=True):
            poll.add(score, _VOTE_LEVEL * threshold)
        transient, narrow = (sum_threshold(_finite(score), threshold) for score in scored[:2])
        found[:, :, tile] = _merged(transient, narrow, scored.wide > threshold)
    _join_autos(found)
    found |= _merged(*(poll.carried() for poll in polls))
    return found


def _merged(transient: Any, narrow: Any, wide: Any) -> Any:
    return dilate(transient) | dilate(narrow | wide)


class _Poll:
    """Counts the baselines that are disturbed at each time and channel.

    Beside a bright source, interference raises, lowers or keeps a baseline's amplitude according
    to its phase, so no baseline can be sure of seeing it.
    """

    def __init__(self, xp: Any, tile_shape: tuple[int, int, int]) -> None:
        # Summed over a tile's baselines only at the end, since numpy is slow along a short last axis.
        self._votes = xp.zeros(tile_shape, xp.float32)
        self._voters = xp.zeros(tile_shape, xp.float32)

    def add(self, score: Any, level: float) -> None:
        size = abs(score)
        self._votes[:, :, : score.shape[2]] += size > level
        self._voters[:, :, : score.shape[2]] += size >= 0

    def carried(self) -> Any:
        votes, voters = (tally.sum(axis=2, keepdims=True) for tally in (self._votes, self._voters))
        return (votes >= 2) & (votes >= _QUORUM * voters)


def _stack(planes: Sequence[Any], tile: slice) -> Any:
    xp = module_of(planes[0])
    parts = [plane if plane.shape[1] == 1 else plane[:, tile] for plane in planes]
    stacked = xp.empty((len(parts), *np.broadcast_shapes(*(part.shape for part in parts))), xp.float32)
    for time, part in enumerate(parts):
        stacked[time] = part
    return stacked


def _finite(score: Any) -> Any:
    """NaN becomes 0."""
    xp = module_of(score)
    return xp.minimum(xp.fmax(score, 0), _MAX_SCORE) + xp.maximum(xp.fmin(score, 0), -_MAX_SCORE)


def _join_autos(found: Any) -> None:
    """Interference that two inputs both receive is on their baseline too."""
    xp = module_of(found)
    inputs = input_count(found.shape[2])
    i, j = map(xp.asarray, baseline_inputs(inputs))
    autos = xp.asarray(auto_baselines(inputs))
    for plane in found:
        hit = plane.take(autos, axis=1)
        channels = xp.flatnonzero(hit.sum(axis=1) > 1)
        if len(channels):
            hit = hit[channels]
            plane[channels] |= hit.take(i, axis=1) & hit.take(j, axis=1)
