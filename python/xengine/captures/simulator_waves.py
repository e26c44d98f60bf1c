"""Seeded random signals, and how they reach the inputs."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

# Lags below this many samples change only the phase; ignoring the rest of them errs by under 0.3%.
_NEGLIGIBLE_LAG = 0.02
_HALF_TAPS = 32


def generator(seed: int, *key: int) -> np.random.Generator:
    """A stream of its own for each key, so that any part of a simulation can be made without the rest."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[part % 2**64 for part in key]))


def unit_noise(random: np.random.Generator, *shape: int) -> NDArray[np.complex64]:
    """Circular Gaussian noise of mean power 1."""
    parts = random.standard_normal((*shape, 2), np.float32)
    parts *= np.float32(math.sqrt(0.5))
    return parts.view(np.complex64)[..., 0]


@dataclass(frozen=True)
class Waves:
    """Independent signals, each heard by every input.

    coupling: complex64 ``[channel, wave, input]``, the amplitude and carrier phase.
    lags: ``[wave, input]``, the samples by which the envelope is late.
    """

    coupling: NDArray[np.complex64]
    lags: NDArray[np.float64]

    def received(
        self, signals: Callable[[int, int], NDArray[np.complex64]], start: int, stop: int
    ) -> NDArray[np.complex64]:
        """Their sum ``[channel, time, input]``. ``signals(start, stop)`` gives ``[channel, time, wave]``."""
        if np.abs(self.lags).max(initial=0) < _NEGLIGIBLE_LAG:
            return signals(start, stop) @ self.coupling
        whole = np.rint(self.lags).astype(np.int64)
        latest = int(whole.max())
        sent = signals(start - latest - _HALF_TAPS, stop - int(whole.min()) + _HALF_TAPS)
        windows = sliding_window_view(sent, 2 * _HALF_TAPS + 1, axis=1)
        channels, waves, inputs = self.coupling.shape
        total = np.zeros((channels, stop - start, inputs), np.complex64)
        for wave in range(waves):
            for lag in np.unique(whole[wave]):
                chosen = np.flatnonzero(whole[wave] == lag)
                taps = _interpolator(self.lags[wave, chosen] - lag)
                spans = np.ascontiguousarray(windows[:, latest - lag :, wave][:, : stop - start])
                total[..., chosen] += spans @ (taps * self.coupling[:, wave, None][..., chosen])
        return total


def _interpolator(fractions: NDArray[np.float64]) -> NDArray[np.float32]:
    """Taps ``[tap, input]`` of unit power that delay by a fraction of a sample."""
    taps = np.sinc(np.arange(-_HALF_TAPS, _HALF_TAPS + 1)[:, None] + fractions)
    return (taps / np.linalg.norm(taps, axis=0)).astype(np.float32)
