"""The antenna table of an array file: names, positions, cable delays and broken inputs."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from xengine.model import geodesy
from xengine.model.table import Row, read_table
from xengine.model.telescope import Site, Telescope

_ENU = ("east_m", "north_m", "up_m")
_ECEF = ("x_m", "y_m", "z_m")
_GEODETIC = ("latitude_deg", "longitude_deg", "height_m")
_GOOD = {"", "0", "no", "false", "-"}
_ALL_BAD = {"1", "yes", "true", "all", "both"}
_EARTH_RADII_M = (6.3e6, 6.4e6)


def read_antennas(path: Path, polarizations: tuple[str, ...], site: Site | None) -> Telescope:
    """Where positions are ECEF or geodetic and there is no site, the site is their centre."""
    delay_columns = [f"delay_{pol}_ns" for pol in polarizations]
    rows = read_table(
        path, required=["name"], optional=[*_ENU, *_ECEF, *_GEODETIC, "delay_ns", *delay_columns, "bad"]
    )
    lines: dict[str, int] = {}
    for row in rows:
        name = row.text("name")
        if lines.setdefault(name, row.line) != row.line:
            raise row.error(f"the antenna name {name!r:.40} is already used on line {lines[name]}")
    site, positions = _positions(rows, site)
    return Telescope(
        antennas=tuple(lines),
        polarizations=polarizations,
        site=site,
        positions_m=None if positions is None else tuple(map(tuple, positions.tolist())),
        cable_delays_s=_delays(rows, delay_columns),
        bad_inputs=tuple(
            antenna * len(polarizations) + pol
            for antenna, row in enumerate(rows)
            for pol in _bad_pols(row, polarizations)
        ),
    )


def _positions(rows: list[Row], site: Site | None) -> tuple[Site | None, NDArray[np.float64] | None]:
    path, present = rows[0].path, rows[0].cells.keys()
    systems = [system for system in (_ENU, _ECEF, _GEODETIC) if present & set(system)]
    if not systems:
        return site, None
    if len(systems) > 1:
        first, second = (", ".join(name for name in system if name in present) for system in systems[:2])
        raise ValueError(f"{path} gives positions both as {first} and as {second}: keep one kind")
    (system,) = systems
    if missing := [column for column in system if column not in present]:
        raise ValueError(f"{path}: the header lacks the column {missing[0]}")
    values = np.array([[row.number(column) for column in system] for row in rows])
    if system == _ENU:
        return site, values
    for row, position in zip(rows, values, strict=True):
        if system == _GEODETIC and not (abs(position[0]) <= 90 and abs(position[1]) <= 360):
            raise row.error(f"latitude {position[0]} and longitude {position[1]} are not on Earth")
        if system == _ECEF and not _EARTH_RADII_M[0] < np.hypot.reduce(position) < _EARTH_RADII_M[1]:
            raise row.error(
                "x_m, y_m and z_m are measured from the Earth's centre, and this is not on its surface; "
                "name local positions east_m, north_m and up_m"
            )
    ecef = values if system == _ECEF else geodesy.geodetic_to_ecef(*values.T)
    site = site or geodesy.site_at(ecef.mean(axis=0))
    return site, geodesy.ecef_to_enu(ecef, site)


def _delays(rows: list[Row], columns: list[str]) -> tuple[float, ...] | None:
    path, present = rows[0].path, rows[0].cells.keys()
    if "delay_ns" in present:
        if present & set(columns):
            raise ValueError(f"{path} has both delay_ns and a delay for each polarisation: keep one kind")
        columns = ["delay_ns"] * len(columns)
    elif not present & set(columns):
        return None
    elif missing := [column for column in columns if column not in present]:
        raise ValueError(f"{path}: the header lacks the column {missing[0]}")
    return tuple(row.number(column) / 1e9 for row in rows for column in columns)


def _bad_pols(row: Row, polarizations: tuple[str, ...]) -> list[int]:
    text = row.text("bad", "").casefold()
    if re.fullmatch(r"[\s,;+/]*", "".join(letter for letter in text if letter not in polarizations)):
        return [index for index, pol in enumerate(polarizations) if pol in text]
    if text in _GOOD:
        return []
    if text in _ALL_BAD:
        return list(range(len(polarizations)))
    raise row.error(
        f"bad is {text!r:.40}: name the broken polarisations ({', '.join(polarizations)}), "
        "write yes, or leave it empty"
    )
