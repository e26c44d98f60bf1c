"""The patch of sky that an image covers, and how its pixels lie as seen from the telescope."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xengine.model import Site
from xengine.model.astrometry import enu_to_icrs, icrs_to_enu

_AXIS_STEP = 1e-3


def unit_vectors(l: ArrayLike, m: ArrayLike) -> NDArray[np.float64]:  # noqa: E741
    """``[..., l/m/n]``, with n toward the centre. Beyond the horizon n is 0."""
    n = np.sqrt(np.clip(1 - np.square(l) - np.square(m), 0, None))
    return np.stack(np.broadcast_arrays(l, m, n), axis=-1)


@dataclass(frozen=True)
class Field:
    """Direction cosines l (east) and m (north) about an ICRS phase centre, or about the zenith."""

    phase_centre: tuple[float, float] | None
    site: Site | None

    def axes(self, time_ns: int | None) -> NDArray[np.float64]:
        """The l, m and n axes as ``[axis, east/north/up]``."""
        if self.phase_centre is None:
            return np.eye(3)
        if self.site is None or time_ns is None:
            raise ValueError("imaging about a phase centre needs the telescope's site and the time")
        # Taking differences keeps the slight stretch that aberration gives the field.
        steps = _AXIS_STEP * np.array([[1, -1, 0, 0, 0], [0, 0, 1, -1, 0]])
        east, west, north, south, centre = icrs_to_enu(*self._icrs(unit_vectors(*steps)), self.site, time_ns)
        return np.array([(east - west) / (2 * _AXIS_STEP), (north - south) / (2 * _AXIS_STEP), centre])

    def position(self, lmn: NDArray[np.float64], time_ns: int | None) -> tuple[float, float] | None:
        """The right ascension and declination of a direction, in degrees, where they can be known."""
        if self.phase_centre is not None:
            ra_deg, dec_deg = self._icrs(lmn)
            return float(ra_deg), float(dec_deg)
        return None if self.site is None or time_ns is None else enu_to_icrs(lmn, self.site, time_ns)

    def _icrs(self, lmn: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        assert self.phase_centre is not None
        ra, dec = map(math.radians, self.phase_centre)
        east, north, along = np.moveaxis(lmn, -1, 0)
        outward = along * math.cos(dec) - north * math.sin(dec)
        poleward = along * math.sin(dec) + north * math.cos(dec)
        return (
            np.degrees(ra + np.arctan2(east, outward)) % 360,
            np.degrees(np.arctan2(poleward, np.hypot(east, outward))),
        )
