"""How late each input's signal is: fixed delays, and the geometric delay toward a phase centre."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from xengine.model import Band, Clock, Telescope
from xengine.model.astrometry import EARTH_ROTATION_RATE, SPEED_OF_LIGHT, check_position, icrs_to_enu
from xengine.model.sky import input_positions

# A phase that runs evenly through x radians keeps sinc(x / 2) of the amplitude: this loses 0.094%.
_STEADY_RADIANS = 0.15
# Precession moves a source up to this many radians from its ICRS declination within a century.
_PRECESSION_MARGIN = 0.01
_PROJECTIONS = 90


@dataclass(frozen=True)
class DelayModel:
    """``fixed_s`` has a delay for each input, and ``phase_centre`` is an ICRS (RA, Dec) in degrees.

    A delay τ is removed by reading the input ``round(τ * rate)`` samples later and multiplying
    it by ``exp(+2πi f τ)``.
    """

    telescope: Telescope
    fixed_s: tuple[float, ...] | None = None
    phase_centre: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        inputs = self.telescope.n_inputs
        if self.fixed_s is not None and not (len(self.fixed_s) == inputs and np.isfinite(self.fixed_s).all()):
            raise ValueError(f"each of the {inputs} inputs needs one finite delay")
        if self.phase_centre is None:
            return
        if len(self.phase_centre) != 2:
            raise ValueError("a phase centre is a right ascension and a declination, in degrees")
        check_position(*self.phase_centre)
        if self.telescope.positions_m is None:
            raise ValueError("tracking needs the antennas' positions: give an array file that lists them")
        if self.telescope.site is None:
            raise ValueError("tracking needs the telescope's site: give an array file with a [site] table")

    def delays_s(self, clock: Clock, sample: float) -> NDArray[np.float64]:
        """Seconds ``[input]`` by which the signal is late at a sample index."""
        if self.phase_centre is None or self.telescope.site is None:
            return self._fixed_s.copy()
        toward = icrs_to_enu(*self.phase_centre, self.telescope.site, clock.time_ns(sample))
        return self._fixed_s - self._positions_s @ toward

    def steady_samples(self, clock: Clock, band: Band) -> int | None:
        """The longest span that loses under 0.1% on every baseline when given its midpoint's phase.

        None where no baseline's phase moves.
        """
        if self.phase_centre is None:
            return None
        from_axis = min(math.cos(math.radians(self.phase_centre[1])) + _PRECESSION_MARGIN, 1)
        delay_rate = EARTH_ROTATION_RATE * self._equatorial_extent_s * from_axis
        phase_rate = 2 * math.pi * float(np.abs(band.frequencies_hz()).max()) * delay_rate
        return max(int(_STEADY_RADIANS / phase_rate / clock.seconds(1)), 1) if phase_rate else None

    def longest_s(self) -> float:
        """A bound on the size of any input's delay, wherever the telescope may point."""
        trackable = self.telescope.positions_m is not None and self.telescope.site is not None
        geometric = np.linalg.norm(self._positions_s, axis=1) if trackable else 0.0
        return float((np.abs(self._fixed_s) + geometric).max())

    @cached_property
    def _fixed_s(self) -> NDArray[np.float64]:
        if self.fixed_s is None:
            return np.zeros(self.telescope.n_inputs)
        return np.array(self.fixed_s, np.float64)

    @cached_property
    def _positions_s(self) -> NDArray[np.float64]:
        return input_positions(self.telescope) / SPEED_OF_LIGHT

    @cached_property
    def _equatorial_extent_s(self) -> float:
        """A close upper bound on the longest baseline seen down the Earth's axis, in linear time."""
        assert self.telescope.site is not None
        latitude = math.radians(self.telescope.site.latitude_deg)
        east, north, up = self._positions_s.T
        outward = up * math.cos(latitude) - north * math.sin(latitude)
        angles = np.linspace(0, math.pi, _PROJECTIONS, endpoint=False)[:, None]
        widths = np.ptp(east * np.cos(angles) + outward * np.sin(angles), axis=1)
        return float(widths.max()) / math.cos(math.pi / _PROJECTIONS / 2)
