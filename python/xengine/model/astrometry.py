"""Where a celestial position lies as seen from a site, by ERFA, with no network and no refraction.

UT1-UTC and polar motion come from the IERS table in the ``astropy-iers-data`` package, which predicts
about a year past its release. Outside it the nearest entry is used, and `rotation_error_s` bounds
what that costs.
"""

import functools
import importlib
import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xengine.model.clock import NS_PER_SECOND
from xengine.model.telescope import Site

logger = logging.getLogger(__name__)

SPEED_OF_LIGHT = 299_792_458.0  # m/s
EARTH_ROTATION_RATE = 7.292115146706979e-5  # rad/s
_SECONDS_PER_DAY = 86_400
_UNIX_EPOCH_JD = 2_440_587.5
_UNIX_EPOCH_MJD = 40_587
_ARCSECOND = math.radians(1 / 3600)
_UT1_DRIFT_S_PER_DAY = 0.002
_MOST_UT1_MINUS_UTC_S = 0.9
_AU_M = 149_597_870_700.0
_LIGHT_AU_PER_DAY = SPEED_OF_LIGHT * _SECONDS_PER_DAY / _AU_M
_JULIAN_YEAR_DAYS = 365.25
_J2000_JD = 2_451_545.0

# The numbers that ERFA's planetary theory gives them.
_PLANETS = {"Mercury": 1, "Venus": 2, "Mars": 4, "Jupiter": 5, "Saturn": 6, "Uranus": 7, "Neptune": 8}
BODIES = ("Sun", "Moon", *_PLANETS)


def check_position(ra_deg: float, dec_deg: float) -> None:
    if not (0 <= ra_deg <= 360 and abs(dec_deg) <= 90):
        raise ValueError(
            f"right ascension runs from 0 to 360 degrees and declination from -90 to 90, "
            f"but these are {ra_deg} and {dec_deg}"
        )


def horizon_vector(azimuth: ArrayLike, elevation: ArrayLike) -> NDArray[np.float64]:
    """Unit vectors ``[..., east/north/up]`` from radians, with azimuth from north through east."""
    level = np.cos(elevation)
    return np.stack([level * np.sin(azimuth), level * np.cos(azimuth), np.sin(elevation)], axis=-1)


def icrs_to_enu(ra_deg: ArrayLike, dec_deg: ArrayLike, site: Site, time_ns: int) -> NDArray[np.float64]:
    """Apparent unit vectors ``[..., east/north/up]`` toward ICRS positions, at a Unix time."""
    from erfa import ufunc

    frame = _frame(site, time_ns)
    intermediate = ufunc.atciqz(np.radians(ra_deg), np.radians(dec_deg), frame)
    azimuth, zenith_angle, *_ = ufunc.atioq(*intermediate, frame)
    return horizon_vector(azimuth, math.pi / 2 - zenith_angle)


def enu_to_icrs(direction: ArrayLike, site: Site, time_ns: int) -> tuple[float, float]:
    """The right ascension and declination, in degrees, that lie along one east, north, up vector."""
    from erfa import ufunc

    east, north, up = np.asarray(direction, np.float64)
    frame = _frame(site, time_ns)
    observed = math.atan2(east, north), math.atan2(math.hypot(east, north), up)
    ra, dec = ufunc.aticq(*ufunc.atoiq(b"A", *observed, frame), frame)
    return math.degrees(ra), math.degrees(dec)


def sun_position(site: Site, time_ns: int) -> tuple[float, float]:
    """The Sun's ICRS right ascension and declination in degrees, as seen from the site."""
    x, y, z = -_frame(site, time_ns)["eh"]
    return math.degrees(math.atan2(y, x)) % 360, math.degrees(math.asin(z))


def body_position(name: str, site: Site, time_ns: int) -> tuple[float, float]:
    """The right ascension and declination in degrees of one of `BODIES`, as seen from the site.

    It is where a star would have to lie in the ICRS to appear in the same place. ERFA's analytic theories
    are good to 0.1 arcseconds for the Sun, about 10 for the Moon, and from 5 to 90 for the planets.
    """
    second, nanoseconds = divmod(time_ns, NS_PER_SECOND)
    early, late = _toward_body(name, site, second), _toward_body(name, site, second + 1)
    x, y, z = early + (late - early) * (nanoseconds / NS_PER_SECOND)
    return math.degrees(math.atan2(y, x)) % 360, math.degrees(math.atan2(z, math.hypot(x, y)))


def body_distance_m(name: str, site: Site, time_ns: int) -> float:
    """How far one of `BODIES` is from the site."""
    return float(np.linalg.norm(_toward_body(name, site, time_ns // NS_PER_SECOND))) * _AU_M


@functools.lru_cache(maxsize=16)
def _toward_body(name: str, site: Site, second: int) -> NDArray[np.float64]:
    """From the site to where the body was when its light left, in au."""
    from erfa import ufunc

    frame = _frame_at_second(site, second)
    days, toward = float(frame["pmt"]) * _JULIAN_YEAR_DAYS, np.zeros(3)
    for _ in range(3):
        then = days - float(np.linalg.norm(toward)) / _LIGHT_AU_PER_DAY
        earth_from_sun, earth, _ = ufunc.epv00(_J2000_JD, then)
        if name == "Moon":
            body = earth["p"] + ufunc.moon98(_J2000_JD, then)["p"]
        else:
            body = earth["p"] - earth_from_sun["p"]
            if name != "Sun":
                body = body + ufunc.plan94(_J2000_JD, then, _PLANETS[name])[0]["p"]
        toward = body - frame["eb"]
    return toward


def _frame(site: Site, time_ns: int) -> Any:
    """ERFA's parameters for an instant. Within a second, only the Earth's rotation matters."""
    second, nanoseconds = divmod(time_ns, NS_PER_SECOND)
    frame = _frame_at_second(site, second).copy()
    frame["eral"] += EARTH_ROTATION_RATE * nanoseconds / NS_PER_SECOND
    return frame


@functools.lru_cache(maxsize=16)
def _frame_at_second(site: Site, second: int) -> Any:
    # The bare ufuncs return a status where the wrappers would warn of years past the leap-second table.
    from erfa import ufunc

    day, of_day = divmod(second, _SECONDS_PER_DAY)
    year, month, date, *_ = ufunc.jd2cal(_UNIX_EPOCH_JD, day)
    # Going by the calendar keeps the time right on a day that has a leap second.
    *utc, _ = ufunc.dtf2d(b"UTC", year, month, date, of_day // 3600, of_day // 60 % 60, of_day % 60)
    ut1_minus_utc, pole_x, pole_y = earth_orientation(_UNIX_EPOCH_MJD + second / _SECONDS_PER_DAY)
    place = math.radians(site.longitude_deg), math.radians(site.latitude_deg), site.height_m
    no_atmosphere = 0.0, 0.0, 0.0, 0.0
    frame, _, status = ufunc.apco13(
        *utc, ut1_minus_utc, *place, pole_x * _ARCSECOND, pole_y * _ARCSECOND, *no_atmosphere
    )
    if status < 0:
        raise ValueError(f"the sky cannot be placed at Unix time {second}")
    return np.array(frame)


def earth_orientation(mjd: float) -> NDArray[np.float64]:
    """UT1-UTC in seconds, and the pole's x and y in arcseconds."""
    first_mjd, rows = _iers_table()
    offset = min(max(mjd - first_mjd, 0), len(rows) - 1)
    if offset != mjd - first_mjd:
        _report_stale_table()
    index = min(int(offset), len(rows) - 2)
    today, tomorrow = (
        np.array([row[58:68], row[18:27], row[37:46]], np.float64) for row in rows[index : index + 2]
    )
    change = tomorrow - today
    change[0] -= round(change[0])  # a leap second is a step at midnight, not a slope
    return today + change * (offset - index)


def rotation_error_s(time_ns: int) -> float:
    """How far UT1 may be from the value that is used, because a Unix time lies outside the table."""
    first_mjd, rows = _iers_table()
    days = _UNIX_EPOCH_MJD + time_ns / NS_PER_SECOND / _SECONDS_PER_DAY - first_mjd
    return min(max(-days, days - len(rows) + 1, 0) * _UT1_DRIFT_S_PER_DAY, 2 * _MOST_UT1_MINUS_UTC_S)


def load_tables() -> None:
    """Read what placing the sky needs, so that the first samples do not wait for that."""
    importlib.import_module("erfa")
    _iers_table()


@functools.cache
def _iers_table() -> tuple[float, list[str]]:
    """The first modified Julian date of finals2000A, and its daily rows that hold values."""
    from astropy_iers_data import IERS_A_FILE

    rows = [row for row in Path(IERS_A_FILE).read_text("ascii").splitlines() if row[58:68].strip()]
    return float(rows[0][7:15]), rows


@functools.cache
def _report_stale_table() -> None:
    logger.warning(
        "the Earth's orientation is not tabulated for this date, so directions may be off by up to "
        "27 arcseconds: upgrade the astropy-iers-data package"
    )
