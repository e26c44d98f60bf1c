"""Faults of single inputs, found from their powers, clip counts and fourth moments.

Arrays here are ``[channel, input]``, or broadcast to that, and are small enough to stay on the host.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# With fewer samples than these, noise alone passes for a fault.
_MIN_POWER_SAMPLES = 32
_MIN_KURTOSIS_SAMPLES = 32
# Voltages weaker than this are mostly 0 and ±1, and far from Gaussian.
_MIN_KURTOSIS_POWER = 2.0
# Requantising moves the kurtosis of clean noise by up to this factor, however long the dump.
_KURTOSIS_TOLERANCE = 1.2
_ROUNDING = 1e-3
# Interference in this share of the channels does not count toward an input's power.
_TRIMMED_SHARE = 0.1
# What is usual across the band is judged from about this many channels.
_ENOUGH_CHANNELS = 256


def dead_and_hot(
    power: NDArray[Any], counts: NDArray[Any], dead_below: float, hot_above: float
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Two masks ``[input]``. Channels with a count of 0 are left out."""
    present = counts > 0
    heard = (present & (power != 0)).any(axis=0)
    dead = present.any(axis=0) & ~heard & (dead_below > 0)
    hot = np.zeros_like(dead)
    power, counts, present = map(_thinned, (power, counts, present))
    judged = (present & (power != 0)).any(axis=0) & (counts.sum(axis=0) >= _MIN_POWER_SAMPLES)
    if judged.sum() >= 3:  # of two inputs that differ, either may be the faulty one
        level = _levels(power[:, judged], present[:, judged])
        dead[judged] = level < dead_below * np.median(level)
        # The upper quartile, so that the working inputs of a mostly unplugged array are not hot.
        usual = np.quantile(level, 0.75, method="lower")
        hot[judged] = (level > hot_above * usual) & (hot_above * usual > 0)
    return dead, hot


def _thinned(values: NDArray[Any]) -> NDArray[Any]:
    return values[:: max(1, len(values) // _ENOUGH_CHANNELS)]


def _levels(power: NDArray[Any], present: NDArray[np.bool_]) -> NDArray[Any]:
    """Each input's power, as a share of the array's in the channels that the input has."""
    usual = np.where(present, power, 0).sum(axis=1, dtype=float) / np.maximum(present.sum(axis=1), 1)
    shares = np.where(present & (usual > 0)[:, None], power / np.where(usual > 0, usual, 1)[:, None], np.nan)
    ranked = np.sort(shares, axis=0)
    kept = np.ceil(np.isfinite(shares).sum(axis=0) * (1 - _TRIMMED_SHARE))
    return np.where(np.arange(len(ranked))[:, None] < kept, ranked, 0).sum(axis=0) / kept


def saturated(clipped: NDArray[Any], counts: NDArray[Any], max_clipped: float) -> NDArray[np.bool_]:
    """Where the share of clipped samples is over the limit by more than chance."""
    allowed = max_clipped * counts
    return clipped > allowed + 3 * np.sqrt(allowed)


def non_gaussian(
    power: NDArray[Any], fourth_moment: NDArray[Any], counts: NDArray[Any], threshold: float
) -> NDArray[np.bool_]:
    """Where the spectral kurtosis, 1 for noise, is high (pulses) or low (carriers)."""
    judged = (counts >= _MIN_KURTOSIS_SAMPLES) & (power >= _MIN_KURTOSIS_POWER)
    n = np.maximum(counts, _MIN_KURTOSIS_SAMPLES)
    kurtosis = np.where(judged, (n + 1) / (n - 1) * (fourth_moment / np.where(judged, power, 1) ** 2 - 1), 1)
    sigma = 2 / np.sqrt(n + 4)
    # The estimator is skewed, and its logarithm much less so.
    factor = np.maximum(np.exp(threshold * sigma), _KURTOSIS_TOLERANCE)
    # Samples of 1 or 2 bits have a low kurtosis in every channel, as a carrier has in one.
    usual = np.minimum(np.median(_thinned(kurtosis), axis=0), 1)
    return judged & ((kurtosis > factor) | (kurtosis < usual / factor - _ROUNDING))
