"""Between WGS84, Earth-centred (ECEF) and local east, north, up coordinates. Lengths are in metres."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xengine.model.telescope import Site

_WGS84 = 1


def geodetic_to_ecef(
    latitude_deg: ArrayLike, longitude_deg: ArrayLike, height_m: ArrayLike
) -> NDArray[np.float64]:
    """``[..., xyz]``."""
    import erfa

    return erfa.gd2gc(_WGS84, np.radians(longitude_deg), np.radians(latitude_deg), height_m)


def site_at(ecef_m: ArrayLike) -> Site:
    import erfa

    longitude, latitude, height_m = erfa.gc2gd(_WGS84, ecef_m)
    return Site(float(np.degrees(latitude)), float(np.degrees(longitude)), float(height_m))


def ecef_to_enu(ecef_m: NDArray[np.float64], site: Site) -> NDArray[np.float64]:
    """``[..., xyz]`` from the Earth's centre as ``[..., east/north/up]`` from the site."""
    latitude, longitude = np.radians([site.latitude_deg, site.longitude_deg])
    east = np.array([-np.sin(longitude), np.cos(longitude), 0.0])
    up = np.array(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    )
    offsets = ecef_m - geodetic_to_ecef(site.latitude_deg, site.longitude_deg, site.height_m)
    return offsets @ np.array([east, np.cross(up, east), up]).T
