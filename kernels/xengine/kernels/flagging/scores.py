"""How far each amplitude lies from its background, in standard deviations of the local noise."""

from typing import Any, NamedTuple

from xengine.kernels.device import module_of
from xengine.kernels.flagging.medians import block_medians, median, running_mean, running_median, running_sum

# The bandpass at a channel comes from this many channels on each side.
_REACH = 7
# Noise is measured in blocks of channels, and then averaged with a few blocks on each side.
_BLOCK = 8
_BLOCK_REACH = 2
# Noise over time is pooled with this many channels on each side.
_NOISE_REACH = 4
_SIGMA_PER_MAD = 1.4826
# Gaussian noise cut off at _CLIP standard deviations has an rms that is too low by _CLIPPED_SIGMA.
_CLIP = 2.5
_CLIPPED_SIGMA = 1.05
# The fit to the bandpass is good to about this share of its change from one channel to the next.
_FIT_ERROR = 0.25
# The median of many Gaussian values is this much noisier than their mean.
_MEDIAN_NOISE = 1.25
# Structure finer than this share of the amplitude may be float32 rounding.
_RESOLUTION = 1e-5
# With fewer than these, interference cannot be told from the bandpass.
_MIN_CHANNELS = 8
_MIN_BLOCKS = 16
_ENOUGH_CHANNELS = 32


class Scores(NamedTuple):
    """Each has the axes ``[time, channel, baseline]``, and is NaN where nothing can be said.

    transient: each value against its channel's median over time.
    narrow: those medians against the bandpass, with one time.
    wide: the same against a coarser bandpass, for what the fine one would follow. Never negative.
    """

    transient: Any
    narrow: Any
    wide: Any


def scores(amplitudes: Any, counts: Any) -> Scores:
    """Score float32 amplitudes ``[time, channel, baseline]``.

    counts: float32 samples behind each amplitude, at least 1, on three axes that broadcast to them.
    """
    xp = module_of(amplitudes)
    spectrum = median(amplitudes)
    times = _tally(xp.isfinite(amplitudes))
    usual_counts = median(counts)
    best_counts = usual_counts.max(axis=0)
    transient = _transient_scores(amplitudes - spectrum, spectrum, times, usual_counts)
    transient *= _trust(counts, best_counts)
    spectrum_counts = usual_counts * xp.maximum(times / _MEDIAN_NOISE**2, 1)
    trust = _trust(usual_counts, best_counts) * xp.sqrt(times / times.max(axis=0))
    level, inverse_noise = _bandpass(spectrum, spectrum_counts, _MIN_CHANNELS)
    narrow = (spectrum - level) * inverse_noise * trust
    return Scores(transient, narrow[None], (_wide_scores(spectrum, spectrum_counts) * trust)[None])


def _tally(marks: Any) -> Any:
    """How many times are marked, of at most 255."""
    xp = module_of(marks)
    return marks.view(xp.uint8).sum(axis=0, dtype=xp.uint8).astype(xp.float32)


def _trust(counts: Any, best_counts: Any) -> Any:
    """Discount values with fewer samples than their neighbours, and the long tail of a mean of few."""
    xp = module_of(counts)
    return xp.minimum(counts / best_counts, 1) / (1 + 1.5 / xp.sqrt(counts))


def _transient_scores(residuals: Any, spectrum: Any, times: Any, counts: Any) -> Any:
    xp = module_of(residuals)
    if len(residuals) == 1:
        return xp.full_like(residuals, xp.nan)
    reach = _NOISE_REACH
    sizes = xp.abs(residuals)
    # Deviations from a median of few values come out too small, and vanish for one value.
    # A median of exactly zero shows rounding, not noise.
    correction = xp.where((times > 1) & (spectrum > 0), times / (times - 0.8), xp.float32("nan"))
    rough = _SIGMA_PER_MAD * running_mean(running_median(median(sizes) * correction, reach), reach)
    # Bursts raise even a median, so measure again without them.
    quiet = sizes <= _CLIP * rough + 0 * correction
    sizes = xp.fmin(sizes, _CLIP * rough)
    sizes *= quiet
    sizes *= sizes
    freedom = running_sum(_tally(quiet) - 0.6, reach)
    noise = xp.sqrt(running_sum(sizes.sum(axis=0), reach) / freedom) * (_CLIPPED_SIGMA + 8 / freedom)
    return residuals * (_inverse_noise(noise, spectrum, counts) + 0 * correction)


def _wide_scores(spectrum: Any, counts: Any) -> Any:
    xp = module_of(spectrum)
    blocks = block_medians(spectrum, _BLOCK)
    level, inverse_noise = _bandpass(blocks, counts[::_BLOCK], _MIN_BLOCKS)
    own = xp.maximum((blocks - level) * inverse_noise, 0)
    # The edge of something wide may reach into the next block without moving its median.
    nearby = own.copy()
    nearby[1:] = xp.fmax(nearby[1:], own[:-1])
    nearby[:-1] = xp.fmax(nearby[:-1], own[1:])
    level, inverse_noise, nearby = (_per_channel(x, len(spectrum)) for x in (level, inverse_noise, nearby))
    return xp.minimum(xp.maximum((spectrum - level) * inverse_noise, 0), nearby)


def _per_channel(blocks: Any, channels: int) -> Any:
    return module_of(blocks).repeat(blocks, _BLOCK, axis=0)[:channels]


def _bandpass(spectrum: Any, counts: Any, shortest: int) -> tuple[Any, Any]:
    """The smooth level under ``[channel, baseline]``, and one over the noise about it."""
    xp = module_of(spectrum)
    if len(spectrum) < shortest:
        return spectrum, xp.full_like(spectrum, xp.nan)
    # A running median cannot follow a bandpass that is steep beside the noise, so level it first.
    steps = spectrum[1:] - spectrum[:-1]
    slope = running_median(steps, _REACH)
    levelled = spectrum.copy()
    levelled[1:] -= xp.cumsum(xp.where(xp.isnan(slope), xp.float32(0), slope), axis=0)
    residuals = levelled - running_median(levelled, _REACH)
    # Residuals hold the ripple that the fit misses; second differences hold the noise that it absorbs.
    bends = xp.full_like(spectrum, xp.nan)
    bends[1:-1] = (steps[1:] - steps[:-1]) / 6**0.5
    spread = xp.fmax(block_medians(xp.abs(residuals), _BLOCK), block_medians(xp.abs(bends), _BLOCK))
    noise = _SIGMA_PER_MAD * running_mean(running_median(spread, 1), _BLOCK_REACH)
    # Noise measured on few channels may come out far too low.
    channels = xp.isfinite(spectrum).sum(axis=0).astype(xp.float32)
    noise *= xp.maximum(_ENOUGH_CHANNELS / channels, 1) ** 0.5
    steepness = xp.abs(xp.concatenate([slope, slope[-1:]])[::_BLOCK])
    noise = xp.fmax(noise, _FIT_ERROR * running_mean(steepness, _BLOCK_REACH))
    level = spectrum - residuals
    return level, _inverse_noise(_per_channel(noise, len(spectrum)), level, counts)


def _inverse_noise(noise: Any, level: Any, counts: Any) -> Any:
    xp = module_of(noise)
    # The radiometer equation: no measured power is steadier than this.
    noise = xp.maximum(noise, level * xp.maximum(1 / xp.sqrt(counts), _RESOLUTION))
    return xp.where(noise > 0, 1 / noise, xp.float32("nan"))
