"""Cuts the stream into chunks and dumps, and keeps the device fed without waiting for it."""

import bisect
import logging
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xengine.engine.accumulator import Accumulator
from xengine.engine.beam_products import takes_tiles
from xengine.engine.beam_weights import check_beams
from xengine.engine.beamformer import Beamformer
from xengine.engine.gaps import Counts
from xengine.engine.queues import Event, create_queues
from xengine.engine.ring import Chunk, PortFormat, VoltageRing
from xengine.engine.sizing import Sizes
from xengine.engine.steering import Steering
from xengine.model import Band, Clock, Flag, Visibilities
from xengine.model.layout import SampleType
from xengine.model.stream import Gaps

logger = logging.getLogger(__name__)


class _Pending(NamedTuple):
    dump: Visibilities
    downloaded: Event
    on_device: list[Any]


class Integrator:
    """Samples up to ``ring.stop`` are written, and those up to ``_cursor`` are summed. One thread drives it.

    The cursor, ``band`` and ``clock`` are those of what is summed. Here that is the samples themselves,
    and the methods from `_summed_axes` on are where a subclass makes it something else.
    """

    def __init__(
        self,
        form: PortFormat,
        sizes: Sizes,
        length: int,
        clock: Clock,
        steering: Steering,
        device: str,
        kernel: str,
        beam_samples: int,
    ) -> None:
        self.form, self.sizes, self.input_clock = form, sizes, clock
        self.band, self.clock = self._summed_axes(form.array.band, clock)
        self.queues = create_queues(device)
        self._length = length
        self._pending: deque[_Pending] = deque()
        self._changes: list[tuple[int, Mapping[str, Any]]] = []
        self._cursor = self._first_from(0)
        self._dump_start: int | None = None
        self._counts = self._new_counts()
        self._shifts = np.zeros(form.array.telescope.n_inputs, np.int64)
        self.beams: Beamformer | None = None
        with self.queues.computing():
            self._ring, sample = self._allocate()
            self._accumulator = Accumulator(steering.array, sample, sizes.chunk, device, kernel)
            if steering.beams:
                tiles = self._accumulator.tiles if takes_tiles(sample, device, kernel) else None
                self.beams = Beamformer(steering, beam_samples, sample, sizes.chunk, tiles, self.queues)
            self._steer(steering)
            if device == "gpu":
                self._warm_up()
        self.queues.computed().synchronize()

    @property
    def kernel(self) -> str:
        return self._accumulator.kernel

    @property
    def next_sample(self) -> int:
        return self._ring.stop

    @property
    def unpublished_samples(self) -> int:
        return self._counts.samples + max(self._first_beyond(self._ring.stop) - self._cursor, 0)

    @property
    def backlog(self) -> bool:
        """Whether work waits for dumps to be collected. Writing now would lift the bound on memory."""
        return self._chunk_stop() <= self._first_beyond(self._ring.stop - self._reach)

    @property
    def busy(self) -> bool:
        return bool(self._pending or (self.beams and self.beams.busy)) or self.backlog

    def write(
        self, ports: Sequence[NDArray[np.uint8] | None], first_sample: int, samples: int, gaps: Gaps
    ) -> None:
        """Start the upload of at most ``sizes.write`` samples. The bytes are in use until it ends."""
        self._advance(bounded=False)
        if first_sample != self._ring.stop or (first_sample - self._ring.start) % self.form.unit_samples:
            self._jump(first_sample)
        if len(gaps):
            self._ring.lose(gaps)
        self._ring.write(ports, samples)
        self._advance(bounded=True)

    def retune(self, band: Band, clock: Clock) -> None:
        """Close the dump, and describe the samples that follow differently."""
        self.close_dump()
        self.input_clock = clock
        self.band, self.clock = self._summed_axes(band, clock)
        self._steer(self._steering)

    def close_dump(self) -> None:
        """End the dump under way with the samples that it has."""
        self._drain()
        self._finish(self._cursor)
        if self.beams:
            self.beams.close_row()

    def collect(self, wait: bool) -> list[Visibilities]:
        """The dumps that are ready, after waiting for the first if asked to."""
        self._advance(bounded=True)
        if wait and self._pending:
            self._pending[0].downloaded.synchronize()
        dumps = []
        while self._pending and self._pending[0].downloaded.done:
            dumps.append(self._pending.popleft().dump)
        return dumps

    def wait_until_idle(self) -> None:
        self.queues.uploaded().synchronize()
        self.queues.computed().synchronize()
        for pending in self._pending:
            pending.downloaded.synchronize()
        if self.beams:
            self.beams.wait_until_idle()

    def prepare_change(self, request: Mapping[str, Any]) -> Callable[[], None]:
        """Check a request from any thread, and return what schedules it."""
        at_sample, request = request.get("at_sample"), dict(request)
        if at_sample is not None and (not isinstance(at_sample, Integral) or at_sample < self._ring.stop):
            raise ValueError(f"at_sample must be a whole number from {self._ring.stop}, the next to arrive")
        steering = self._steering.changed(request)
        if "phase_centre" in request and steering.delays.phase_centre:
            self.clock.time_ns(0)
        if parsed := {key: getattr(steering, key) for key in request.keys() & {"beams", "gains"}}:
            request |= parsed
            checked = replace(steering, gains=parsed.get("gains"))
            check_beams(
                checked, self.band, len(self._steering.beams), self.clock if "beams" in parsed else None
            )
        if (reach := steering.reach(self.input_clock, self.band)) > self.sizes.reach:
            raise ValueError(
                f"a delay of {reach} samples is more than the {self.sizes.reach} that the ring holds"
            )

        def schedule() -> None:
            sample = self._ring.stop if at_sample is None else int(at_sample)
            due = self._index_at(sample)
            if due < self._cursor and sample < self._ring.stop:
                logger.warning("a change for sample %d came late, and applies from %d", due, self._cursor)
            bisect.insort(self._changes, (due, request), key=lambda change: change[0])

        return schedule

    def _steer(self, steering: Steering) -> None:
        self._steering, self._masks = steering, steering.masks()
        self._reach = steering.reach(self.input_clock, self.band)
        steady = steering.delays.steady_samples(self.clock, self.band) if steering.has_delays() else None
        self._chunk = min(self.sizes.chunk, max(steady or self.sizes.chunk, 1))
        self._delays_are_stale = True
        if self.beams:
            self.beams.steer(steering, self.clock, self.band)
            self._chunk = min(self._chunk, self.beams.steady_samples or self._chunk)

    def _dump_stop(self) -> int:
        return (self._cursor // self._length + 1) * self._length

    def _chunk_stop(self) -> int:
        stop = min(self._cursor + self._chunk, self._dump_stop())
        return min(stop, max(self._changes[0][0], self._cursor)) if self._changes else stop

    def _advance(self, bounded: bool) -> None:
        while self.backlog and not (bounded and self._is_full()):
            self._integrate(self._chunk_stop())

    def _is_full(self) -> bool:
        return len(self._pending) >= self.sizes.pending or bool(self.beams and self.beams.full)

    def _drain(self) -> None:
        while self._cursor < (stop := self._first_beyond(self._ring.stop)):
            self._integrate(min(self._chunk_stop(), stop))

    def _jump(self, first_sample: int) -> None:
        self._drain()
        first = self._first_from(first_sample)
        if first_sample < self._ring.stop:
            self._finish(self._cursor)
        elif first >= self._dump_stop():
            self._finish(self._dump_stop())
        if not self._counts.samples and not self._cursor <= first < self._dump_stop():
            self._dump_start = None
        self._ring.restart(first_sample)
        self._cursor = first

    def _integrate(self, stop: int) -> None:
        start, dump_stop = self._cursor, self._dump_stop()
        if stop == start:  # a change is due
            steering = self._steering.changed(self._changes.pop(0)[1])
            if steering.delays.phase_centre != self._steering.delays.phase_centre:
                self._finish(start)
            self._steer(steering)
            return
        with self.queues.computing():
            self._apply_delays((start + stop) / 2)
            one_item = self._accumulator.needs_one_item or bool(self.beams and self.beams.needs_one_item)
            chunk = self._read(start, stop - start, one_item)
            self._accumulator.add(chunk, whole_dump=chunk.samples == self._length)
            if self.beams:
                self.beams.add(chunk, start, self._restoring_factors())
        self._ring.release(self._first_sample(start) - self.sizes.reach)
        self._counts.add(chunk.samples, chunk.gaps)
        if self._dump_start is None:
            self._dump_start = dump_stop - self._length
        self._cursor = stop
        if stop == dump_stop:
            self._finish(stop)

    def _apply_delays(self, midpoint: float) -> None:
        if not self._delays_are_stale:
            return
        model, delays_s = self._steering.delays, None
        self._shifts = np.zeros_like(self._shifts)
        if self._steering.has_delays():
            delays_s = model.delays_s(self.clock, midpoint)
            self._shifts = np.rint(delays_s * float(1 / self.input_clock.seconds(1))).astype(np.int64)
        self._set_delays(delays_s)
        self._delays_are_stale = model.phase_centre is not None

    def _finish(self, stop: int) -> None:
        if not self._counts.samples or self._dump_start is None:
            return
        counts, self._counts = self._counts.total(), self._new_counts()
        with self.queues.computing():
            on_device = self._results(counts)
            (vis, clipped, fourth_moment), downloaded = self.queues.download(on_device)
        empty = counts == 0
        dump = Visibilities(
            vis=vis,
            counts=counts,
            flags=empty * np.uint16(Flag.NO_DATA) if empty.any() else np.zeros((1, 1), np.uint16),
            first_sample=self._dump_start,
            samples=stop - self._dump_start,
            telescope=self.form.array.telescope,
            band=self.band,
            clock=self.clock,
            clipped=clipped,
            fourth_moment=fourth_moment,
            phase_centre=self._steering.delays.phase_centre,
        )
        self._pending.append(_Pending(dump, downloaded, on_device))
        # A dump that is closed early leaves the rest of its period to the next.
        self._dump_start = stop if stop % self._length else None

    def _new_counts(self) -> Counts:
        return Counts(self.band.channels, self.form.array.telescope.n_inputs)

    def _warm_up(self) -> None:
        """Take each path once with a missing sample, so that nothing compiles when real ones come."""
        accumulator, inputs = self._accumulator, len(self._shifts)
        accumulator.compile(self._length if self._length <= self.sizes.chunk else None)
        for delays_s in [np.zeros(inputs), None] if self._steering.has_delays() else [None]:
            for shape in (1, 1), (1, inputs * (inputs + 1) // 2):
                self._set_delays(delays_s)
                accumulator.add(self._read(0, 1, True), whole_dump=False)
                on_device = self._results(np.ones(shape, np.int64))
                _, downloaded = self.queues.download(on_device)
                downloaded.synchronize()
        if self.beams:
            for samples in {1, self.sizes.chunk}:
                self.beams.warm_up(self._read(0, samples, True), self._restoring_factors())

    def _summed_axes(self, band: Band, clock: Clock) -> tuple[Band, Clock]:
        return band, clock

    def _first_from(self, sample: int) -> int:
        """The first index that needs nothing before a sample of the ring."""
        return sample

    def _first_beyond(self, sample: int) -> int:
        """The first index that needs this sample or a later one."""
        return sample

    def _first_sample(self, index: int) -> int:
        """The earliest sample that an index needs."""
        return index

    def _index_at(self, sample: int) -> int:
        """The first index that is no earlier in time than a sample."""
        return sample

    def _allocate(self) -> tuple[VoltageRing, SampleType]:
        """The ring, and the type that chunks have."""
        ring = VoltageRing(self.form, self.sizes.capacity, self.sizes.chunk, self.queues)
        return ring, self.form.layout.sample

    def _set_delays(self, delays_s: NDArray[np.float64] | None) -> None:
        """Remove the phases of delays from now on. ``_shifts`` has their whole samples."""
        turns = None if delays_s is None else np.outer(self.band.frequencies_hz(), delays_s)
        self._accumulator.set_phases(turns, mid_dump=self._counts.samples > 0)

    def _read(self, start: int, samples: int, one_item: bool) -> Chunk:
        return self._ring.read(start, samples, self._shifts, self._masks, one_item)

    def _restoring_factors(self) -> Any:
        """``[channel, input]``: what undoes any scale and phase that the last chunk was given."""
        return None

    def _results(self, counts: NDArray[np.int64]) -> list[Any]:
        return self._accumulator.finish(counts)
