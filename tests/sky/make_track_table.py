"""Prints track.csv. It needs the skyfield and skyfield-data packages, which share no code with ERFA."""

import numpy as np
from skyfield.api import Loader, Star, wgs84
from skyfield.data import iers
from skyfield_data import get_skyfield_data_path

load = Loader(get_skyfield_data_path())
timescale = load.timescale(builtin=False)
with load.open("finals2000A.all") as file:
    iers.install_polar_motion_table(timescale, iers.parse_x_y_dut1_from_finals_all(file))
observer = load("de421.bsp")["earth"] + wgs84.latlon(40.8, -121.5, 1000)
seconds = np.arange(0, 3901, 300)
star = Star(ra_hours=202.785 / 15, dec_degrees=30.509)
elevation, azimuth, _ = (
    observer.at(timescale.utc(2019, 3, 1, 10, 0, seconds)).observe(star).apparent().altaz()
)
print("# Made by make_track_table.py with Skyfield and JPL's DE421.\n# seconds,azimuth_deg,elevation_deg")
for row in zip(seconds, azimuth.degrees, elevation.degrees, strict=True):
    print("{},{:.10f},{:.10f}".format(*row))
