"""Reads VDIF frames into their places in time."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xengine.captures.capture import Job
from xengine.captures.rows import Rows, is_quick
from xengine.captures.sample_file import Part, scratch
from xengine.captures.vdif_index import FrameShape
from xengine.model.decoding import Decoding
from xengine.model.stream import Gaps

_JOB_BYTES = 2**22


class _Frames(NamedTuple):
    """Of each frame: its place in the file, its number in a span of time, and its input."""

    offsets: NDArray[np.int64]
    numbers: NDArray[np.int64]
    inputs: NDArray[np.int64]


@dataclass(frozen=True)
class VdifStore:
    """``series`` are sorted by ``frame``, which counts from the capture's first, and ``stream`` is the input.

    ``reach`` is the furthest frame that each series or an earlier one stops at.
    Offsets count through ``parts``.
    """

    parts: tuple[Part, ...]
    shape: FrameShape
    decoding: Decoding | None
    frame_samples: int
    series: NDArray[np.void]
    reach: NDArray[np.int64]
    block_samples = 1

    def jobs(self, sample: int, first_channel: int, target: NDArray[Any]) -> Iterator[Job]:
        """Each job takes some frames' time of every thread. Frames that the target cuts have their own."""
        by_input, per_frame = target[:, 0].transpose(2, 3, 0, 1), self.frame_samples
        length, inputs = len(target), target.shape[3] * target.shape[4]
        first, skipped = divmod(sample, per_frame)
        count = -(-(skipped + length) // per_frame)
        offsets, frames, streams = self._frames_in(first, count)
        sample_bytes = self.shape.channels * target.itemsize
        unit_bytes = self.decoding.decoded_bytes if self.decoding else 1
        is_direct = (
            is_quick(self.decoding)
            and target.shape[2] == self.shape.channels
            and by_input[0, 0].flags.c_contiguous
            and math.gcd(skipped, length) * sample_bytes % unit_bytes == 0
        )
        step = count if is_direct else max(_JOB_BYTES // (inputs * per_frame * sample_bytes), 1)
        edges = sorted({0, *range(skipped > 0, count, step), (skipped + length) // per_frame, count})
        bounds = np.searchsorted(frames, edges).tolist()
        for index, (low, high) in enumerate(pairwise(edges)):
            chosen, start = slice(*bounds[index : index + 2]), low * per_frame - skipped
            if chosen.start == chosen.stop:
                continue
            found = _Frames(offsets[chosen], frames[chosen] - low, streams[chosen])
            span = by_input[:, :, max(start, 0) : high * per_frame - skipped]
            if is_direct:
                frame_bytes = min(span.shape[2], per_frame) * sample_bytes
                yield from self._rows(found, max(-start, 0) * sample_bytes, frame_bytes, span, self.decoding)
            else:
                yield partial(self._read, found, high - low, max(-start, 0), first_channel, span)
        if len(offsets) < count * inputs:
            yield partial(self._missing, frames, streams, count, skipped, target[:, 0].shape)

    def _frames_in(self, first: int, count: int) -> _Frames:
        """The frames in a span, in order of time."""
        low = np.searchsorted(self.reach, first, side="right")
        series = self.series[low : bisect_left(self.series["frame"], first + count)]
        before = np.maximum(first - series["frame"], 0)
        counts = np.maximum(np.minimum(series["count"], first + count - series["frame"]) - before, 0)
        if (counts == count).all():  # as nearly always, and then only the series need sorting
            starts, times = series["offset"] + before * series["stride"], np.arange(count)
            order = np.argsort(starts)
            offsets = starts[order] + times[:, None] * series["stride"][order]
            return _Frames(offsets.ravel(), times.repeat(len(order)), np.tile(series["stream"][order], count))
        steps = np.arange(counts.sum()) + np.repeat(before - np.cumsum(counts) + counts, counts)
        offset, stride, frame, stream = (
            np.repeat(series[name], counts) for name in ("offset", "stride", "frame", "stream")
        )
        frames = frame + steps - first
        order = np.argsort(frames, kind="stable")
        return _Frames((offset + steps * stride)[order], frames[order], stream[order])

    def _rows(
        self, found: _Frames, start: int, size: int, target: NDArray[Any], decoding: Decoding | None
    ) -> Iterator[Rows]:
        """Puts ``size`` bytes of each payload, from ``start`` on, end to end in ``[antenna, pol, ...]``."""
        stored, decoded = (decoding.stored_bytes, decoding.decoded_bytes) if decoding else (1, 1)
        order = np.argsort(found.offsets, kind="stable")
        inputs = np.add.outer(*(np.arange(target.shape[axis]) * target.strides[axis] for axis in (0, 1)))
        places = inputs.ravel()[found.inputs] + found.numbers * size
        offsets = found.offsets[order] + (self.shape.header_bytes + start // decoded * stored)
        bounds = [*np.searchsorted(offsets, [part.start for part in self.parts]).tolist(), len(offsets)]
        for (path, base), (low, high) in zip(self.parts, pairwise(bounds), strict=True):
            if low < high:
                row_bytes, chosen = size // decoded * stored, order[low:high]
                yield Rows(path, offsets[low:high] - base, row_bytes, target, places[chosen], decoding)

    def _read(
        self, found: _Frames, count: int, skipped: int, first_channel: int, target: NDArray[Any]
    ) -> None:
        """Decode ``count`` frames of each input, and copy a part to ``[antenna, pol, time, channel]``."""
        antennas, pols, times, channels = target.shape
        payload_bytes = self.shape.frame_bytes - self.shape.header_bytes
        stored = decoded = scratch("stored", antennas * pols * count * payload_bytes)
        for rows in self._rows(found, 0, payload_bytes, stored.reshape(antennas, pols, -1), None):
            rows()
        if self.decoding:
            decoded = scratch("slab", self.decoding.decoded_size(len(stored)))
            self.decoding.decode(stored, decoded)
        whole = decoded.view(target.dtype).reshape(antennas, pols, -1, self.shape.channels)
        target[...] = whole[:, :, skipped : skipped + times, first_channel : first_channel + channels]

    def _missing(
        self,
        frames: NDArray[np.int64],
        inputs: NDArray[np.int64],
        count: int,
        skipped: int,
        shape: tuple[int, ...],
    ) -> Gaps:
        is_lost = np.ones((shape[2] * shape[3], count), bool)
        is_lost[inputs, frames] = False
        lost_inputs, edges = np.nonzero(np.diff(is_lost, prepend=False, append=False))
        boxes = np.empty((len(edges) // 2, 3, 2), np.int64)
        boxes[:, 0] = (edges.reshape(-1, 2) * self.frame_samples - skipped).clip(0, shape[0])
        boxes[:, 1] = 0, shape[1]
        boxes[:, 2] = lost_inputs[::2, None] + np.arange(2)
        return boxes
