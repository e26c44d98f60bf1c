"""Directions by routes that share no code with the product's."""

import numpy as np

C = 299_792_458.0


def astropy_enu(ra_deg, dec_deg, site, start, seconds):
    """Unit vectors [time, east/north/up], from astropy's frames and its own copy of the IERS table."""
    from astropy import units
    from astropy.coordinates import AltAz, EarthLocation, SkyCoord
    from astropy.time import Time
    from astropy.utils import iers

    with iers.conf.set_temp("auto_download", False), iers.conf.set_temp("auto_max_age", None):
        place = EarthLocation.from_geodetic(site.longitude_deg, site.latitude_deg, site.height_m)
        frame = AltAz(obstime=Time(start) + np.asarray(seconds) * units.s, location=place)
        seen = SkyCoord(ra_deg, dec_deg, unit="deg").transform_to(frame)
    north, east, up = seen.cartesian.xyz.value
    return np.stack([east, north, up], axis=-1)
