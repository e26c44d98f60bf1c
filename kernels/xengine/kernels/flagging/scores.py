"""How far each amplitude lies from its background, in standard deviations of the local noise."""

from typing import Any

from xengine.kernels.device import module_of
from xengine.kernels.flagging.medians import block_medians, median, running_mean, running_median, running_sum

# The bandpass at a channel comes from this many channels on each side.
_REACH = 8
# Noise is measured in blocks of channels, and then averaged with a few blocks on each side.
_BLOCK = 8
_BLOCK_REACH = 2
_SIGMA_PER_MAD = 1.4826
# The median of many Gaussian values is this much noisier than their mean.
_MEDIAN_NOISE = 1.25
# Structure finer than this share of the amplitude may be float32 rounding.
_RESOLUTION = 1e-5
_MIN_TIMES = 3
_MIN_CHANNELS = 8


def scores(amplitudes: Any, counts: Any) -> tuple[Any, Any]:
    """Score each value against its channel's median over time, and those medians against the bandpass.

    amplitudes: float32 ``[time, channel, baseline]``.
    counts: float32 samples behind each amplitude, at least 1, on three axes that broadcast to them.
    Returns ``[time, channel, baseline]`` and ``[1, channel, baseline]``, NaN where nothing can be said.
    """
    xp = module_of(amplitudes)
    spectrum = median(amplitudes)
    times = xp.isfinite(amplitudes).sum(axis=0, dtype=xp.uint8).astype(xp.float32)
    usual_counts = median(counts)
    best_counts = usual_counts.max(axis=0)
    transient = _transient_scores(amplitudes - spectrum, spectrum, times, usual_counts)
    transient *= _trust(counts, best_counts)
    steady = _steady_scores(spectrum, usual_counts * xp.maximum(times / _MEDIAN_NOISE**2, 1))
    steady *= _trust(usual_counts, best_counts) * xp.sqrt(times / times.max(axis=0))
    return transient, steady[None]


def _trust(counts: Any, best_counts: Any) -> Any:
    """Discount values with fewer samples than their neighbours, and the long tail of a mean of few."""
    xp = module_of(counts)
    return xp.minimum(counts / best_counts, 1) / (1 + 1.5 / xp.sqrt(counts))


def _transient_scores(residuals: Any, spectrum: Any, times: Any, counts: Any) -> Any:
    xp = module_of(residuals)
    # Deviations from a median of few values come out too small, and vanish for one value.
    correction = xp.where(times >= _MIN_TIMES, times / (times - 1.4), xp.float32("nan"))
    spread = median(xp.abs(residuals)) * correction
    measured = running_sum(times, _REACH // 2)
    noise = running_mean(running_median(spread, _REACH // 2), _REACH // 2)
    noise *= _SIGMA_PER_MAD * (1 + 8 / measured)
    return residuals * (_inverse_noise(noise, spectrum, counts) + 0 * correction)


def _steady_scores(spectrum: Any, counts: Any) -> Any:
    xp = module_of(spectrum)
    if len(spectrum) < _MIN_CHANNELS:
        return xp.full_like(spectrum, xp.nan)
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
    noise = xp.repeat(noise, _BLOCK, axis=0)[: len(spectrum)]
    return residuals * _inverse_noise(noise, spectrum - residuals, counts)


def _inverse_noise(noise: Any, level: Any, counts: Any) -> Any:
    xp = module_of(noise)
    # The radiometer equation: no measured power is steadier than this.
    noise = xp.maximum(noise, level * xp.maximum(1 / xp.sqrt(counts), _RESOLUTION))
    return xp.where(noise > 0, 1 / noise, xp.float32("nan"))
