"""One dump of the correlator."""

import enum
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.model.band import Band
from xengine.model.baselines import baseline_count
from xengine.model.clock import Clock
from xengine.model.telescope import Telescope


class Flag(enum.IntFlag):
    """The causes in a dump's ``flags``. A visibility with any bit set should not be used."""

    NO_DATA = 1
    MASKED = 2
    LOW_COUNT = 4
    DEAD = 8
    HOT = 16
    SATURATED = 32
    KURTOSIS = 64
    INTERFERENCE = 128
    CALIBRATION = 256
    IMPORTED = 512


ARRAY_TYPES: dict[str, np.dtype[Any]] = {
    "vis": np.dtype("<c8"),
    "counts": np.dtype("<i8"),
    "flags": np.dtype("<u2"),
    "clipped": np.dtype("<i8"),
    "fourth_moment": np.dtype("<f4"),
}


@dataclass(frozen=True, eq=False)
class Visibilities:
    """The mean of ``x_i * conj(x_j)`` over the ``samples`` that start at ``first_sample``.

    vis: complex64 ``[channel, baseline]``.
    counts: int64, the valid samples behind each value. Two axes that broadcast to ``vis``.
    flags: uint16 bits of `Flag`. Two axes that broadcast to ``vis``.
    clipped: int64 ``[channel, input]``, the saturated samples, where known.
    fourth_moment: float32 ``[channel, input]``, the mean of ``|x|**4``, where known.
    phase_centre: ICRS right ascension and declination in degrees; None where no geometric delay is removed.
    channels_averaged: how many of the correlator's channels each channel here combines.

    The arrays may be shared and read-only: make changed dumps with ``dataclasses.replace``.
    """

    vis: NDArray[np.complex64]
    counts: NDArray[np.int64]
    flags: NDArray[np.uint16]
    first_sample: int
    samples: int
    telescope: Telescope
    band: Band
    clock: Clock
    clipped: NDArray[np.int64] | None = None
    fourth_moment: NDArray[np.float32] | None = None
    phase_centre: tuple[float, float] | None = None
    channels_averaged: int = 1

    def __post_init__(self) -> None:
        if self.samples < 1 or self.channels_averaged < 1:
            raise ValueError("a dump spans at least one sample and one channel")
        per_baseline = self.band.channels, baseline_count(self.telescope.n_inputs)
        per_input = self.band.channels, self.telescope.n_inputs
        for name, values in self.arrays().items():
            if values.dtype != ARRAY_TYPES[name]:
                raise ValueError(f"{name} must be {ARRAY_TYPES[name]}, not {values.dtype}")
            shape = per_input if name in ("clipped", "fourth_moment") else per_baseline
            broadcasts = values.ndim == 2 and all(
                n in (1, m) for n, m in zip(values.shape, shape, strict=True)
            )
            if not (broadcasts if name in ("counts", "flags") else values.shape == shape):
                raise ValueError(f"{name} has shape {values.shape}, which does not fit {shape}")

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The arrays that this dump has, by name."""
        return {name: values for name in ARRAY_TYPES if (values := getattr(self, name)) is not None}

    @property
    def full_count(self) -> int:
        """What ``counts`` would be with nothing missing."""
        return self.samples * self.channels_averaged

    def midpoint_ns(self) -> int:
        """Unix time of the middle of the dump."""
        return self.clock.time_ns(self.first_sample + Fraction(self.samples, 2))
