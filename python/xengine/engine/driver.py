"""Cuts the stream into chunks and dumps, and keeps the device fed without waiting for it."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.engine.alignment import Alignment
from xengine.engine.beam_levels import beam_levels
from xengine.engine.beam_weights import check_beams
from xengine.engine.beamformer import Beamformer, Beams
from xengine.engine.channeliser import SpectrumReader
from xengine.engine.chunks import ChunkReader
from xengine.engine.compiling import compile_kernels
from xengine.engine.delays import Delays, samples_per_second
from xengine.engine.dumps import Conditions, DumpMaker
from xengine.engine.plan import make_plan
from xengine.engine.queues import create_queues
from xengine.engine.ring import PortFormat, VoltageRing
from xengine.engine.sample_reader import SampleReader
from xengine.engine.schedule import Change, Schedule
from xengine.engine.settings import CorrelatorSettings
from xengine.engine.sizing import require_memory, ring_bytes
from xengine.engine.steering import Steering
from xengine.kernels.delay.taps import TAPS_BEFORE
from xengine.kernels.device import DeviceArray
from xengine.model import Clock, Visibilities, astrometry
from xengine.model.stream import Gaps

logger = logging.getLogger(__name__)

# The most samples by which a running correlator lets an input be delayed.
MAX_LAG = 2**24


class Engine:
    """What the correlator's class and its block both drive, from one thread.

    Samples up to ``next_sample`` are written, and those up to the cursor are summed. The cursor counts
    what is summed: the samples themselves, or the channeliser's spectra. Dumps stay on the device.

    scans_ended: whether the last scan is over. ``samples_after_scans`` have come since, and are not used.
    """

    def __init__(
        self, form: PortFormat, clock: Clock, settings: CorrelatorSettings, host_extra_bytes: int = 0
    ) -> None:
        self.plan = plan = make_plan(form, clock, settings, host_extra_bytes)
        self.sizes, self._framing = plan.sizes, plan.framing
        self.queues = create_queues(plan.device)
        self.scans_ended, self.samples_after_scans = False, 0
        self._schedule = Schedule(settings.scans)
        self._stream_clock, self._retune_hz, self._time_known = clock, 0.0, True
        self._cursor = self._framing.first_from(0)
        self._dump_start: int | None = None
        self._has_samples = self._epoch_is_new = False
        self.beams: Beamformer | None = None
        with self.queues.computing():
            self._ring = VoltageRing(plan.form, plan.sizes.capacity, self.queues)
            self._reader = self._make_reader()
            self._dumps = DumpMaker(
                plan, settings.kernel, self._reader.is_conjugated, self.queues, settings.flag_dc
            )
            if plan.steering.beams:
                shape = plan.steering, settings.beam_samples, plan.sizes.chunk, plan.tiles_beams
                levels = beam_levels(self._ring, plan.quantisation, plan.framing)
                self.beams = Beamformer(*shape, self._reader, self.queues, levels)
        self.alignment: Alignment | None = None
        if settings.align:
            self.alignment = Alignment(plan, settings, self._ring, self._steering_at, self._set_offsets)
        self._steer(plan.steering)
        if plan.device == "gpu":
            self._warm_up()
        self.queues.computed().synchronize()

    @property
    def kernel(self) -> str:
        return self._dumps.accumulator.kernel

    @property
    def next_sample(self) -> int:
        return self._ring.stop

    @property
    def unpublished_samples(self) -> int:
        """The samples, or spectra, that have come and are in no finished dump."""
        unsummed = max(self._ready_until(0) - self._cursor, 0) * (not self.scans_ended)
        return self._dumps.samples + unsummed + (self.alignment.flags.held_samples if self.alignment else 0)

    @property
    def scans_left(self) -> int:
        return self._schedule.scans_left(self._framing.first_at(self._ring.stop))

    @property
    def backlog(self) -> bool:
        """Whether work waits for dumps to be collected. Writing now would lift the bound on memory."""
        return not self.scans_ended and self._chunk_stop() <= self._ready_until(self._reach)

    @property
    def busy(self) -> bool:
        """Whether there is more to collect without more samples."""
        is_judged = self.alignment and self.alignment.flags.has_judged_dumps
        return bool(self._dumps.waiting or is_judged or (self.beams and self.beams.busy)) or self.backlog

    def describe_stream(self, clock: Clock, retune_hz: float, time_known: bool) -> None:
        """Say what holds for the samples that follow. A change closes the dump."""
        if (clock, retune_hz, time_known) == (self._stream_clock, self._retune_hz, self._time_known):
            return
        self._close_dump()
        self._epoch_is_new |= clock != self._stream_clock or time_known != self._time_known
        self._stream_clock, self._retune_hz, self._time_known = clock, retune_hz, time_known
        self._jump(self._ring.stop)  # so that no filter or delay mixes the samples of two tunings
        self._steer(self._steering)

    def write(self, ports: Sequence[DeviceArray | None], first_sample: int, samples: int, gaps: Gaps) -> None:
        """Start the upload of at most ``sizes.write`` samples. The bytes are in use until it ends."""
        self._advance(bounded=False)
        ring = self._ring
        if first_sample != ring.stop or (first_sample - ring.start) % self.plan.form.unit_samples:
            self._jump(first_sample)
        if not self._has_samples:
            self._schedule.start_scans(self._framing.first_at(first_sample), self._conditions.clock)
        self._has_samples, self._epoch_is_new = True, False
        if self.scans_ended:
            ring.restart(first_sample + samples)
            self.samples_after_scans += samples
            return
        if len(gaps):
            ring.lose(gaps)
        ring.write(ports, samples)
        if self.alignment:
            with self.queues.computing():
                self.alignment.look(self._stream_clock)
        self._advance(bounded=True)

    def drain(self) -> None:
        """Sum and judge all that has come, without waiting for the samples beyond it."""
        if self.alignment:
            with self.queues.computing():
                self.alignment.settle()
        self._sum_the_rest()

    def close_dump(self) -> None:
        """End the dump under way with the samples that it has."""
        self.drain()
        self._close_dump()

    def _sum_the_rest(self) -> None:
        while not self.scans_ended and self._cursor < (stop := self._ready_until(0)):
            self._step(min(self._chunk_stop(), stop))

    def _close_dump(self) -> None:
        self._sum_the_rest()
        self._finish(self._cursor)
        if self.beams:
            self.beams.close_row()

    def collect(self, wait: bool) -> tuple[list[Visibilities], list[Beams]]:
        """The dumps and beams that are ready, after waiting for the first of each if asked to."""
        self._advance(bounded=True)
        dumps = self._dumps.collect(wait)
        if self.alignment:
            dumps = self.alignment.flags.pass_on(dumps)
        return dumps, self.beams.collect(wait) if self.beams else []

    def wait_until_idle(self) -> None:
        self.queues.uploaded().synchronize()
        self.queues.computed().synchronize()
        if self.beams:
            self.beams.wait_until_idle()

    def example_dump(self) -> Visibilities:
        """A dump of noise with the run's shape and device, on which later stages can compile."""
        return self._dumps.example(self._conditions)

    def prepare_change(self, request: Mapping[str, Any]) -> Callable[[], None]:
        """Check a request from any thread, and return what schedules it."""
        at_sample, request = request.get("at_sample"), dict(request)
        if at_sample is not None and (not isinstance(at_sample, Integral) or at_sample < self._ring.stop):
            raise ValueError(f"at_sample must be a whole number from {self._ring.stop}, the next to arrive")
        if self.alignment and "offsets_ns" in request:
            raise ValueError("offsets_ns cannot be set while align finds them")
        steering, (_, band, clock, time_known) = self._steering.changed(request), self._conditions
        if "phase_centre" in request and steering.delays.phase_centre and time_known:
            clock.time_ns(0)
        if parsed := {key: getattr(steering, key) for key in request.keys() & {"beams", "gains"}}:
            request |= parsed
            checked = replace(steering, gains=parsed.get("gains"))
            check_beams(
                checked, band, len(self._steering.beams), clock if "beams" in parsed and time_known else None
            )
        self._check_lag(steering.longest_lag(self._stream_clock, band))

        def schedule() -> None:
            sample = self._ring.stop if at_sample is None else int(at_sample)
            due = self._framing.first_at(sample)
            if due < self._cursor and sample < self._ring.stop:
                logger.warning("a change for sample %d came late, and applies from %d", due, self._cursor)
            self._schedule.add(Change(due, request))

        return schedule

    def _steering_at(self, sample: int) -> Steering:
        steering = self._steering
        for request in self._schedule.requests_until(self._framing.first_at(sample)):
            steering = steering.changed(request)
        return self._untracked_if_timeless(steering)

    def _untracked_if_timeless(self, steering: Steering) -> Steering:
        if self._time_known:
            return steering
        return replace(steering, delays=replace(steering.delays, phase_centre=None))

    def _set_offsets(self, offsets_s: NDArray[np.float64], sample: int) -> int:
        """Schedule every input's offset, and return the sample from which they hold."""
        request = {"offsets_ns": dict(enumerate(offsets_s * 1e9))}
        self._check_lag(
            self._steering.changed(request).longest_lag(self._stream_clock, self._conditions.band)
        )
        due = max(self._framing.first_at(sample), self._cursor)
        self._schedule.add(Change(due, request))
        return due * self._framing.length

    def _make_reader(self) -> ChunkReader:
        plan = self.plan
        if plan.fine:
            return SpectrumReader(self._ring, plan.fine, plan.sizes.chunk)
        is_lower, has_beams = plan.form.array.band.sideband == "lower", bool(plan.steering.beams)
        return SampleReader(self._ring, plan.sizes.chunk, plan.summed.clip_level, is_lower, has_beams)

    def _check_lag(self, lag: float) -> None:
        if lag + TAPS_BEFORE <= self.sizes.reach:
            return
        if lag > MAX_LAG:
            raise ValueError(
                f"a delay of {lag:,.0f} samples is more than the {MAX_LAG:,} that the ring can hold"
            )
        try:
            needed = ring_bytes(self.plan.form, self.sizes.capacity + 2 * math.ceil(lag))
            require_memory(self.plan.device, needed, f"a delay of {lag:,.0f} samples needs")
        except MemoryError as error:
            raise ValueError(str(error)) from None

    def _steer(self, steering: Steering) -> None:
        self._steering, steering = steering, self._untracked_if_timeless(steering)
        stream_band = self.plan.form.array.band.retuned(self._retune_hz)
        band, clock = self.plan.summed_axes(stream_band, self._stream_clock)
        self._conditions = Conditions(steering, band, clock, self._time_known)
        lag = steering.longest_lag(self._stream_clock, band)
        with self.queues.computing():
            self._reader.steer(steering, self._stream_clock, stream_band)
            if self.beams:
                rate_hz = samples_per_second(self._stream_clock, stream_band)
                self.beams.steer(steering, clock, band, rate_hz, self._time_known)
        self._reach = math.floor(lag + 0.55) + self._reader.margin  # shifts are rounded, nearly alike
        limits = self.sizes.chunk, self._reader.longest, self.beams and self.beams.longest
        self._chunk = min(limit for limit in limits if limit)
        if self._reach > self.sizes.reach:
            self.sizes = replace(self.sizes, reach=self._reach)
            self._ring.grow(self.sizes.capacity)

    def _ready_until(self, reach: int) -> int:
        """The index up to which all the samples have come, if it may need those ``reach`` further on."""
        return self._framing.first_beyond(self._ring.stop - reach)

    def _dump_stop(self) -> int:
        return (self._cursor // self.plan.dump_samples + 1) * self.plan.dump_samples

    def _chunk_stop(self) -> int:
        stop = self._schedule.earliest(min(self._cursor + self._chunk, self._dump_stop()))
        return max(stop, self._cursor)

    def _advance(self, bounded: bool) -> None:
        while self.backlog and not (bounded and self._is_full()):
            self._step(self._chunk_stop())

    def _is_full(self) -> bool:
        return self._dumps.waiting >= self.sizes.pending or bool(self.beams and self.beams.full)

    def _jump(self, first_sample: int) -> None:
        if self.alignment and first_sample < self._ring.stop:
            self.drain()
        self._sum_the_rest()
        first, is_back = self._framing.first_from(first_sample), first_sample < self._ring.stop
        if is_back:
            self._finish(self._cursor)
        elif first >= self._dump_stop():
            self._finish(self._dump_stop())
        if not self._dumps.samples and not self._cursor <= first < self._dump_stop():
            self._dump_start = None
        if is_back or self._epoch_is_new:
            self._schedule.move_scans((first_sample - self._ring.stop) // self._framing.length)
        self._ring.restart(first_sample)
        self._cursor = first
        if self.alignment:
            self.alignment.restart()
            if is_back:
                self.alignment.flags.step_back(self._dumps.collect_all(), first_sample)

    def _step(self, stop: int) -> None:
        """Sum the chunk up to an index, or apply the change that is due at the cursor."""
        start, dump_stop = self._cursor, self._dump_stop()
        if stop == start:
            return self._apply(self._schedule.pop())
        steering, _, clock, _ = self._conditions
        self._ring.forget_before(self._framing.first_sample(start) - self.sizes.reach)
        with self.queues.computing():
            delays = steering.delays.at(clock, start + Fraction(stop - start, 2))
            self._sum(start, stop - start, delays)
        self._ring.release()
        if self._dump_start is None:
            self._dump_start = dump_stop - self.plan.dump_samples
        self._cursor = stop
        if stop == dump_stop:
            self._finish(stop)

    def _sum(self, start: int, samples: int, delays: Delays) -> None:
        accumulator = self._dumps.accumulator
        one_item = accumulator.needs_one_item or bool(self.beams and self.beams.needs_one_item)
        chunk = self._reader.read(start, samples, delays, one_item, accumulator.statistics)
        self._dumps.add(chunk)
        if self.beams:
            self.beams.add(chunk, start)

    def _apply(self, change: Change) -> None:
        steering = self._steering.changed(change.request or {})
        if change.ends_scan or steering.field != self._steering.field:
            self._finish(self._cursor)
        if change.request is not None:
            return self._steer(steering)
        self.scans_ended = True
        self.samples_after_scans = max(self._ring.stop - self._cursor * self._framing.length, 0)
        if self.beams:
            self.beams.close_row()

    def _finish(self, stop: int) -> None:
        if not self._dumps.samples or self._dump_start is None:
            return
        with self.queues.computing():
            self._dumps.finish(self._dump_start, stop - self._dump_start, self._conditions)
            self._reader.end_dump()
        # A dump that is closed early leaves the rest of its period to the next.
        self._dump_start = stop if stop % self.plan.dump_samples else None

    def _warm_up(self) -> None:
        """Take each path once with missing samples, so that nothing compiles when real ones come."""
        plan, steering = self.plan, self._steering
        zeros = np.zeros(steering.array.telescope.n_inputs)
        sample_s = 1 / samples_per_second(self._stream_clock, plan.form.array.band)
        compile_kernels(plan, self._dumps.accumulator, self.queues)
        if steering.array.telescope.site:
            astrometry.load_tables()
        with self.queues.computing():
            for lags in zeros, zeros + 1, np.linspace(0.2, 0.4, len(zeros)):
                delays = Delays(lags * sample_s, zeros)
                self._dumps.add(self._reader.read(0, 1, delays, True, self._dumps.accumulator.statistics))
                if self.beams:
                    for samples in {1, plan.sizes.chunk}:
                        self.beams.warm_up(self._reader.read(0, samples, delays, True, None))
            self._dumps.discard()
            self._reader.end_dump()
