"""Delivers a capture's samples as stream items, whatever its format."""

import time
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xengine.captures.capture import Capture, Job, Run
from xengine.captures.file_store import FileStore
from xengine.captures.rows import THREADS, Rows
from xengine.model import Array, Clock, Layout
from xengine.model.stream import Gaps, Span, VoltageReader

_MAX_READ_BYTES = 2**30
_MAX_LAP_SECONDS = 0.05


class Track(NamedTuple):
    """The runs of some of the inputs: a file, or files that follow each other.

    ``late_s`` is how far the samples were moved, later in time, to lie on the grid of the other tracks.
    """

    inputs: range
    runs: list[Run]
    late_s: float = 0.0


@dataclass
class _Stretch:
    """Samples that are delivered with no jump. Each track's runs are in order, and may leave holes."""

    start: int
    stop: int
    retune_hz: float
    time_known: bool
    runs: list[list[Run]]


class CaptureReader(VoltageReader):
    """The samples of a capture.

    The array's band starts at ``first_channel`` of the stored one.
    ``loop`` starts again at the end with time running on, until sample ``loop_stop`` if that is given.
    """

    def __init__(
        self,
        array: Array,
        layout: Layout,
        clock: Clock,
        tracks: list[Track],
        captures: list[Capture],
        *,
        first_channel: int = 0,
        loop: bool = False,
        loop_stop: int | None = None,
    ) -> None:
        self.array, self.layout, self.clock = array, layout, clock
        self.tracks = tracks
        self._first_channel = first_channel
        for capture in captures:
            if capture.held:
                weakref.finalize(self, capture.held.close)
        self._max_items = max(_MAX_READ_BYTES // layout.item_bytes(array), 1)
        self._stretches = _stretches(tracks, layout.samples_per_item)
        self._loop, self._loop_stop = loop, loop_stop
        self._lap_samples = max(map(self._padded_stop, self._stretches)) - min(
            s.start for s in self._stretches
        )
        self._lap = self._index = 0
        self._position = self._stretches[0].start
        self.reopen()
        self.total_samples = self._count_samples()

    def read_into(self, items: NDArray[np.uint8]) -> Span:
        """Fill the start of ``[item, byte]`` and say what was put there."""
        items, per_item = items[: self._max_items], self.layout.samples_per_item
        deadline = time.monotonic() + _MAX_LAP_SECONDS
        span = self._read_stretch(items)
        # A short capture that is looped would otherwise give a few samples a call.
        while (
            not span.last
            and span.samples < len(items) * per_item
            and self._next_sample() == span.first_sample + span.samples
            and self._stretches[self._index].retune_hz == span.retune_hz
            and self._stretches[self._index].time_known == span.time_known
            and time.monotonic() < deadline
        ):
            more = self._read_stretch(items[span.samples // per_item :])
            gaps = np.concatenate([span.gaps, more.gaps])
            span = replace(span, samples=span.samples + more.samples, gaps=gaps, last=more.last)
        return span

    def close(self) -> None:
        """Stop the threads. What was unpacked stays until the reader is dropped, for `reopen`."""
        self._pool.shutdown()

    def reopen(self) -> None:
        """Go on from where the reader was closed."""
        self._pool = ThreadPoolExecutor(THREADS, "capture")

    def _padded_stop(self, stretch: _Stretch) -> int:
        return stretch.stop + (stretch.start - stretch.stop) % self.layout.samples_per_item

    def _next_sample(self) -> int:
        return self._position + self._lap * self._lap_samples

    def _count_samples(self) -> int | None:
        lengths = [self._padded_stop(stretch) - stretch.start for stretch in self._stretches]
        if not self._loop:
            return sum(lengths[:-1]) + self._stretches[-1].stop - self._stretches[-1].start
        if self._loop_stop is None:
            return None
        laps = (self._loop_stop - self._position) // self._lap_samples
        stop = self._loop_stop - laps * self._lap_samples
        rest = (
            min(max(stop - s.start, 0), length) for s, length in zip(self._stretches, lengths, strict=True)
        )
        return laps * sum(lengths) + sum(rest)

    def _read_stretch(self, items: NDArray[np.uint8]) -> Span:
        stretch, start, first_sample = self._stretches[self._index], self._position, self._next_sample()
        is_final = not self._loop and self._index == len(self._stretches) - 1
        end = stretch.stop if is_final else self._padded_stop(stretch)
        samples = min(end - start, len(items) * self.layout.samples_per_item)
        if self._loop_stop is not None:
            samples = min(samples, self._loop_stop - first_sample)
        gaps = self._fill(items, stretch, start, start + samples)
        gaps[:, 0] += first_sample - start
        self._position += samples
        last = is_final and self._position == end
        if self._position == end:
            laps, self._index = divmod(self._index + 1, len(self._stretches))
            self._lap += laps
            self._position = self._stretches[self._index].start
        last = last or (self._loop_stop is not None and self._next_sample() >= self._loop_stop)
        return Span(first_sample, samples, gaps, stretch.retune_hz, last, time_known=stretch.time_known)

    def _fill(self, items: NDArray[np.uint8], stretch: _Stretch, start: int, stop: int) -> Gaps:
        view = self.layout.view(items, self.array).view(f"u{self.layout.sample.size}")[..., 0]
        holes: list[tuple[int, int, range]] = []
        found: list[Gaps] = []

        def collect(finish: Callable[[], Gaps | None], sample: int, first_input: int) -> None:
            if (lost := finish()) is not None and len(lost):
                found.append(lost + np.array([[sample], [0], [first_input]]))

        # Every job is waited for, after a failure too, so that nothing still writes to the caller's buffer.
        with ExitStack() as started:
            for (inputs, *_), runs in zip(self.tracks, stretch.runs, strict=True):
                target, reached = _input_view(view, inputs), start
                for index in range(bisect_right(runs, start, key=lambda run: run.stop), len(runs)):
                    run = runs[index]
                    if run.first_sample >= stop:
                        break
                    holes.append((reached, run.first_sample, inputs))
                    reached = min(run.stop, stop)
                    for job, sample in self._jobs(run, target, start, reached):
                        finish = job.start() if isinstance(job, Rows) else self._pool.submit(job).result
                        started.callback(collect, finish, sample, inputs.start)
                holes.append((reached, stop, inputs))
        band = 0, self.array.band.channels
        found.append(np.array([((low, high), band, (i.start, i.stop)) for low, high, i in holes], np.int64))
        boxes = np.concatenate(found)
        return boxes[(boxes[..., 0] < boxes[..., 1]).all(axis=1)]

    def _jobs(self, run: Run, target: NDArray[Any], start: int, stop: int) -> Iterator[tuple[Job, int]]:
        """Jobs, each with its first sample, that put a run into a target which begins at sample ``start``."""
        per_item, store = self.layout.samples_per_item, run.store
        if isinstance(store, FileStore) and store.block_samples == 1:  # so that one job fills many items
            store = store.in_blocks(per_item)
        per_block = store.block_samples
        sample = max(run.first_sample, start)
        while sample < stop:
            stored = run.stored_at + sample - run.first_sample
            item, within = divmod(sample - start, per_item)
            length, left_in_block = min(per_item - within, stop - sample), per_block - stored % per_block
            if length == per_item == per_block:  # each item is the end of a block and the start of the next
                items = target[item : item + (stop - sample) // per_item]
                parts = [items[:, :left_in_block], items[:, left_in_block:]]
            elif left_in_block == per_block <= length:
                whole = target[item, within : within + length - length % per_block]
                parts = [whole.reshape(-1, per_block, *whole.shape[1:])]
            else:
                parts = [target[item : item + 1, within : within + min(length, left_in_block)]]
            for skipped, part in zip((0, left_in_block), parts, strict=False):
                if part.size:
                    jobs = store.jobs(stored + skipped, self._first_channel, part)
                    yield from ((job, sample + skipped) for job in jobs)
            sample += sum(part.shape[0] * part.shape[1] for part in parts)


def _input_view(view: NDArray[Any], inputs: range) -> NDArray[Any]:
    """Whole antennas, or one input, of ``[..., antenna, pol]``."""
    pols = view.shape[-1]
    antenna, pol = divmod(inputs.start, pols)
    return view[..., antenna : -(-inputs.stop // pols), pol : pol + len(inputs)]


def _stretches(tracks: list[Track], per_item: int) -> list[_Stretch]:
    """Join runs that touch. A gap that ends inside an item cannot be a jump, and stays as a hole."""
    placed = [(number, run) for number, track in enumerate(tracks) for run in track.runs]
    if len(tracks) > 1:
        placed.sort(key=lambda pair: pair[1].first_sample)
    stretches: list[_Stretch] = []
    for number, run in placed:
        last = stretches[-1] if stretches else None
        if (
            last is None
            or (run.retune_hz, run.time_known) != (last.retune_hz, last.time_known)
            or run.first_sample > last.stop + (last.start - last.stop) % per_item
            or (last.runs[number] and run.first_sample < last.runs[number][-1].stop)
        ):
            last = _Stretch(run.first_sample, run.stop, run.retune_hz, run.time_known, [[] for _ in tracks])
            stretches.append(last)
        last.runs[number].append(run)
        last.stop = max(last.stop, run.stop)
    return stretches
