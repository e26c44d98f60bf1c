"""Boxes of missing samples, and what they take from each baseline's count."""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xengine.model import Array
from xengine.model.baselines import baseline_inputs
from xengine.model.stream import Gaps, no_gaps

# Counting is put off until this many boxes have gathered, since its cost hardly depends on their number.
_BATCH_BOXES = 4096


def checked_gaps(gaps: ArrayLike, array: Array) -> Gaps:
    """Boxes from outside, without the empty ones."""
    boxes = np.array(gaps, np.int64)
    if boxes.size % 6:
        raise ValueError("a gap is a start and a stop for each of sample, channel and input")
    boxes = boxes.reshape(-1, 3, 2)
    if (boxes[:, 1:] < 0).any() or (boxes[:, 1:] > [[array.band.channels], [array.telescope.n_inputs]]).any():
        raise ValueError("a gap names channels or inputs that the array does not have")
    return boxes[(boxes[..., 0] < boxes[..., 1]).all(axis=1)]


def within(gaps: Gaps, start: int, stop: int) -> Gaps:
    """The parts of the boxes between two sample indices."""
    parts = gaps[(gaps[:, 0, 0] < stop) & (gaps[:, 0, 1] > start)]
    parts[:, 0] = parts[:, 0].clip(start, stop)
    return parts


def moved(gaps: Gaps, samples: int) -> Gaps:
    return gaps + np.array([samples, 0, 0])[:, None]


def after_shifts(gaps: Gaps, shifts: NDArray[np.int64]) -> Gaps:
    """Where the boxes fall once each input is read ``shifts[input]`` samples ahead."""
    edges = [0, *np.flatnonzero(np.diff(shifts)) + 1, len(shifts)]
    parts = []
    for first, stop in pairwise(edges):
        part = moved(gaps[(gaps[:, 2, 0] < stop) & (gaps[:, 2, 1] > first)], -shifts[first])
        part[:, 2] = part[:, 2].clip(first, stop)
        parts.append(part)
    return np.concatenate(parts)


class Counts:
    """The valid samples of each baseline in one dump."""

    def __init__(self, n_channels: int, n_inputs: int) -> None:
        self._channels, self._inputs = n_channels, n_inputs
        self.samples = 0
        self._lost = np.zeros((1, 1), np.int64)
        self._gaps = no_gaps()

    def add(self, samples: int, gaps: Gaps) -> None:
        """Count a chunk, whose boxes lie within it and are measured from its start."""
        if len(gaps):
            self._gaps = np.concatenate([self._gaps, moved(gaps, self.samples)])
        self.samples += samples
        if len(self._gaps) >= _BATCH_BOXES:
            self._settle()

    def total(self) -> NDArray[np.int64]:
        """``[channel, baseline]``, with an axis of 1 wherever no gap tells its members apart."""
        self._settle()
        return self.samples - self._lost

    def _settle(self) -> None:
        gaps, self._gaps = self._gaps, no_gaps()
        if not len(gaps):
            return
        edges = np.union1d(gaps[:, 1], [0, self._channels])
        by_input = (gaps[:, 2] != (0, self._inputs)).any()
        baselines = baseline_inputs(self._inputs if by_input else 1)
        shape = np.broadcast_shapes(
            self._lost.shape, (self._channels if len(edges) > 2 else 1, len(baselines[0]))
        )
        if shape != self._lost.shape:
            self._lost = np.broadcast_to(self._lost, shape).copy()
        for first, stop in pairwise(edges):
            covering = gaps[(gaps[:, 1, 0] < stop) & (gaps[:, 1, 1] > first)]
            if len(covering):
                self._lost[first:stop] += _lost_samples(covering, self._inputs, *baselines)


def _lost_samples(gaps: Gaps, n_inputs: int, i: NDArray[np.intp], j: NDArray[np.intp]) -> NDArray[np.int64]:
    """For each pair of inputs, the samples in which either is missing."""
    times = np.unique(gaps[:, 0])
    inputs = np.union1d(gaps[:, 2], [0, n_inputs])
    # The boxes' edges cut time and inputs into cells that are wholly present or wholly missing.
    depth = np.zeros((len(times), len(inputs)), np.int32)
    corners = np.searchsorted(times, gaps[:, 0, :, None]), np.searchsorted(inputs, gaps[:, 2, None, :])
    np.add.at(depth, corners, np.broadcast_to(np.array([[1, -1], [-1, 1]], np.int32), (len(gaps), 2, 2)))
    missing = (depth.cumsum(axis=0).cumsum(axis=1)[:-1, :-1] > 0).astype(np.float64)
    both = ((missing.T * np.diff(times)) @ missing).astype(np.int64)
    either = both.diagonal()[:, None] + both.diagonal() - both
    cell = np.searchsorted(inputs, np.arange(n_inputs), side="right") - 1
    return either[cell[i], cell[j]]
