"""A dump's arrays and times, in the forms that calibration works with."""

import math

import numpy as np

from xengine.kernels.calibration.noise import PRIOR_SAMPLES, Noise, input_noise
from xengine.kernels.calibration.packed import Rows
from xengine.kernels.device import DeviceArray, module_of, to_host
from xengine.kernels.gpu.send import send
from xengine.model import Clock, Flag, Visibilities
from xengine.model.clock import NS_PER_SECOND
from xengine.model.visibilities import ChannelRuns

_FEW_SAMPLES, _MOST_NEIGHBOURS, _CHANCE_SIGMAS = 600, 4, 4.5


def packed(dump: Visibilities, device: str) -> Visibilities:
    """The dump on a device, with its arrays in C order."""
    dump = dump.on(device)
    loose = {
        name: module_of(array).ascontiguousarray(array)
        for name, array in dump.stored_arrays().items()
        if not isinstance(array, ChannelRuns) and not array.flags.c_contiguous
    }
    return dump.changed(**loose) if loose else dump


def stored_rows(dump: Visibilities, name: str) -> Rows:
    """The dump's "counts" or "flags", not expanded."""
    stored = dump.stored_arrays()[name]
    if not isinstance(stored, ChannelRuns):
        return Rows(stored)
    xp, runs = module_of(stored.rows), np.arange(len(stored.lengths), dtype=np.int32)
    return Rows(xp.ascontiguousarray(stored.rows), send(xp, np.repeat(runs, stored.lengths)))


def as_flags(rows: Rows, dump: Visibilities) -> DeviceArray | ChannelRuns:
    """Undo `stored_rows`, for flags that were made from the dump's."""
    stored = dump.stored_arrays()["flags"]
    if rows.row_of_channel is not None and isinstance(stored, ChannelRuns):
        return ChannelRuns(rows.values, stored.lengths)
    return rows.values


def noise_of(dump: Visibilities) -> Noise:
    """Each input's power and weight."""
    noise = input_noise(dump.vis, stored_rows(dump, "counts"), dump.input_weights)
    # Only our correlator's dumps are known to hold as few samples as they say.
    if dump.full_count >= _FEW_SAMPLES or dump.band.channels == 1 or dump.fixed_delays_s is None:
        return noise
    return noise._replace(weights=_from_neighbours(noise, dump.full_count))


def _from_neighbours(noise: Noise, samples: int) -> DeviceArray:
    """Weights from the channels on either side, wherever those agree with a channel's own.

    A power of N samples rises and falls with the source's signal in them, so its weight would lose 2/N of
    the flux.
    """
    xp, known = module_of(noise.power), noise.power > 0
    variances = xp.where(known, 1 / noise.weights, 0).astype(np.float32)
    totals, counts = xp.zeros_like(variances), xp.zeros_like(variances)
    for lag in range(1, min(_MOST_NEIGHBOURS, math.ceil(_FEW_SAMPLES / 4 / samples), len(known) - 1) + 1):
        for sums, values in (totals, variances), (counts, known):
            sums[lag:] += values[:-lag]
            sums[:-lag] += values[lag:]
    nearby = xp.where(counts > 0, totals, 1) / xp.maximum(counts, 1)
    by_chance = math.exp(_CHANCE_SIGMAS / math.sqrt(samples + PRIOR_SAMPLES))
    alike = (counts > 0) & (variances < nearby * by_chance) & (variances * by_chance > nearby)
    return xp.where(alike, 1 / nearby, noise.weights).astype(np.float32)


def is_dated(clock: Clock) -> bool:
    return clock.epoch_ns is not None and clock.sample_rate_hz is not None


def has_lost_time(dump: Visibilities) -> bool:
    """Whether the dump's stream has lost its date, as it does when a sample counter restarts."""
    if is_dated(dump.clock):
        return False
    return bool(to_host(stored_rows(dump, "flags").values[0])[0] & Flag.TIME_UNKNOWN)


def span_ns(clock: Clock, first_sample: int, samples: int) -> tuple[int, int]:
    """Unix times. With no date they count from sample 0, and with no rate a sample lasts 1 ns."""
    timed = Clock(clock.epoch_ns or 0, clock.sample_rate_hz or NS_PER_SECOND)
    return timed.time_ns(first_sample), timed.time_ns(first_sample + samples)


def dump_span_ns(dump: Visibilities) -> tuple[int, int]:
    return span_ns(dump.clock, dump.first_sample, dump.samples)
