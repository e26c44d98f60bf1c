"""Makes dumps of chunks: their sums, counts and flags, and what they record about the observation."""

import logging
from collections import deque
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xengine.engine.accumulator import Accumulator
from xengine.engine.chunks import AlignedChunk
from xengine.engine.clipping import with_clipping_flagged
from xengine.engine.counts import Counts
from xengine.engine.plan import Plan
from xengine.engine.queues import Event, Queues
from xengine.engine.steering import Steering
from xengine.kernels.device import DeviceArray, module_of, to_host
from xengine.kernels.gpu.send import send
from xengine.model import Band, Clock, Flag, Visibilities, astrometry
from xengine.model.baselines import auto_baselines, baseline_count
from xengine.model.clock import format_time
from xengine.model.fields import PhaseCentre, position_at
from xengine.model.visibilities import ChannelRuns

logger = logging.getLogger(__name__)

# A dump is flagged where an unknown error in the Earth's rotation may turn a baseline by this many radians.
_MOST_ROTATION_PHASE = 1.0


class Conditions(NamedTuple):
    """What holds for the samples being summed. The band and clock are those of dumps."""

    steering: Steering
    band: Band
    clock: Clock
    time_known: bool


class DumpMaker:
    """Finished dumps wait on the device until `collect`. The other methods run within `Queues.computing`."""

    def __init__(self, plan: Plan, kernel: str, is_conjugated: bool, queues: Queues, flag_dc: bool) -> None:
        self._plan, self._is_conjugated, self._queues = plan, is_conjugated, queues
        array, sample = plan.steering.array, plan.summed
        shape = array.band.channels, array.telescope.n_inputs
        self.accumulator = Accumulator(
            shape, sample.part, sample.clip_level, plan.sizes.chunk, plan.device, kernel
        )
        self._counts = Counts(*shape, queues.xp)
        self._channel_flags = None
        if plan.fine:
            flags = plan.fine.edge_channels() * np.uint16(Flag.CHANNEL_EDGE)
            flags |= (plan.fine.dc_channels() & flag_dc) * np.uint16(Flag.DC_SPIKE)
            self._channel_flags = np.tile(flags, plan.form.array.band.channels) if flags.any() else None
        self._pending: deque[tuple[Visibilities, Event, DeviceArray | None]] = deque()
        self._steps: DeviceArray | None = None
        self._below_horizon: PhaseCentre | None = None
        self._warned_of_rotation = False

    @property
    def samples(self) -> int:
        """The samples in the dump under way."""
        return self._counts.samples

    @property
    def waiting(self) -> int:
        """The dumps that are finished and not collected."""
        return len(self._pending)

    def add(self, chunk: AlignedChunk) -> None:
        self.accumulator.add(chunk, chunk.samples == self._plan.dump_samples and not self._is_conjugated)
        self._counts.add(chunk.samples, chunk.gaps)
        self._steps = chunk.scales

    def finish(self, first_sample: int, samples: int, conditions: Conditions) -> None:
        """End the dump under way, as one that spans so many samples."""
        counts, divisors = self._counts.total()
        vis, clipped, fourth_moment = self.accumulator.finish(divisors, self._is_conjugated)
        centre, causes = self._look_at_sky(first_sample + Fraction(samples, 2), conditions)
        flags = self._counts.flags(causes, self._channel_flags)
        self._counts.clear()
        dump = self._dump(
            (vis, counts, flags, clipped, fourth_moment), first_sample, samples, conditions, centre
        )
        steps = None if self._steps is None else self._steps.copy()
        self._pending.append((dump, self._queues.computed(), steps))

    def discard(self) -> None:
        """Do the work of ending the dump under way, and keep nothing."""
        self.accumulator.finish(self._counts.total()[1], self._is_conjugated)
        self._counts.flags(0, self._channel_flags)
        self._counts.clear()

    def collect(self, wait: bool) -> list[Visibilities]:
        """The dumps whose arrays are complete, after waiting for the first if asked to."""
        if wait and self._pending:
            self._pending[0][1].synchronize()
        dumps = []
        while self._pending and self._pending[0][1].done:
            dump, _, steps = self._pending.popleft()
            dumps.append(dump if steps is None else with_clipping_flagged(dump, steps))
        return dumps

    def collect_all(self) -> list[Visibilities]:
        """Every finished dump, after waiting for them."""
        if self._pending:
            self._pending[-1][1].synchronize()
        return self.collect(wait=False)

    def example(self, conditions: Conditions) -> Visibilities:
        """A dump of unit noise, like those of the run in all but its values and its time."""
        channels, inputs = conditions.band.channels, conditions.steering.array.telescope.n_inputs
        baselines, samples = baseline_count(inputs), self._plan.dump_samples
        noise = np.random.default_rng(0).standard_normal(2 * (baselines + channels - 1), np.float32)
        noise = (noise / np.float32((2 * samples) ** 0.5)).view(np.complex64)
        vis = np.lib.stride_tricks.sliding_window_view(noise, baselines).copy()
        vis[:, auto_baselines(inputs)] = abs(1 + vis[:, auto_baselines(inputs)].real)
        flags = np.zeros((1, 1), np.uint16) if self._channel_flags is None else self._channel_flags[:, None]
        statistics = np.zeros((channels, inputs), np.int64), np.full((channels, inputs), 2, np.float32)
        centre, site = conditions.steering.delays.phase_centre, conditions.steering.array.telescope.site
        clock = conditions.clock
        position = position_at(centre, site, clock.epoch_ns) if centre and site and clock.epoch_ns else None
        arrays = vis, np.full((1, 1), samples, np.int64), flags, *statistics
        return self._dump(arrays, 0, samples, conditions, position).on(self._plan.device)

    def _dump(
        self,
        arrays: tuple[Any, ...],
        first_sample: int,
        samples: int,
        conditions: Conditions,
        centre: tuple[float, float] | None,
    ) -> Visibilities:
        vis, counts, flags, clipped, fourth_moment = arrays
        steering, telescope = conditions.steering, conditions.steering.array.telescope
        return Visibilities(
            vis=vis,
            counts=counts,
            flags=flags,
            clipped=clipped,
            fourth_moment=fourth_moment,
            first_sample=first_sample,
            samples=samples,
            telescope=telescope,
            band=conditions.band,
            clock=conditions.clock,
            phase_centre=centre,
            quantisation=self._plan.quantisation,
            fixed_delays_s=steering.delays.cables_s,
            field_name=steering.field_name,
        )

    def _look_at_sky(
        self, midpoint: Fraction, conditions: Conditions
    ) -> tuple[tuple[float, float] | None, int]:
        """Where the phase centre is, and the flags that apply to the whole dump."""
        model, causes = conditions.steering.delays, 0 if conditions.time_known else int(Flag.TIME_UNKNOWN)
        centre, site = model.phase_centre, model.telescope.site
        if centre is None or site is None:
            return None, causes
        time_ns = conditions.clock.time_ns(midpoint)
        position = position_at(centre, site, time_ns)
        below = centre if astrometry.icrs_to_enu(*position, site, time_ns)[2] < 0 else None
        if below and below != self._below_horizon:
            logger.warning(
                "the phase centre, RA %g and Dec %g degrees, is below the horizon at %s: "
                "its dumps are flagged",
                *position,
                format_time(time_ns),
            )
        self._below_horizon = below
        error_s = astrometry.rotation_error_s(time_ns)
        if error_s and error_s * model.fastest_fringe(conditions.band) > _MOST_ROTATION_PHASE:
            if not self._warned_of_rotation:
                logger.warning(
                    "without the Earth's orientation this array cannot track, so its dumps are flagged"
                )
            self._warned_of_rotation, causes = True, causes | Flag.TIME_UNKNOWN
        return position, int(causes | (Flag.BELOW_HORIZON if below else 0))


def input_levels(dump: Visibilities) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each input's mean power over the band, and the share of its samples that were saturated."""
    assert dump.clipped is not None
    xp, stored = module_of(dump.vis), dump.stored_arrays()["counts"]
    autos = send(xp, auto_baselines(dump.telescope.n_inputs))
    rows = stored.rows if isinstance(stored, ChannelRuns) else stored
    counts = to_host(rows.take(autos, axis=1) if rows.shape[1] > 1 else rows)
    power = to_host(dump.vis.take(autos, axis=1)).real
    counts = np.broadcast_to(
        counts.repeat(stored.lengths, 0) if isinstance(stored, ChannelRuns) else counts, power.shape
    )
    valid = np.maximum(counts.sum(axis=0), 1)
    return (power * counts).sum(axis=0) / valid, to_host(dump.clipped).sum(axis=0) / valid
