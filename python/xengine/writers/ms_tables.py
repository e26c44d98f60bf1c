"""The layout of a Measurement Set, and the subtables that describe the telescope."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.writers.rows import Rows, history

NOTES_FILE = "XENGINE_NOTES"
# The columns other than data, weights and flags.
ROW_BYTES = 150
# casacore's number for each product, by its code in AIPS Memo 117, in the order that CASA expects.
CORRELATION_TYPES = {-1: 5, -3: 6, -4: 7, -2: 8, -5: 9, -7: 10, -8: 11, -6: 12}
# An antenna's number is its row, so each number that is not in use costs a blank row.
_HIGHEST_NUMBER = 2**15
_TOPOCENTRIC = 5
_MOST_BUCKET_ROWS = 2048
_BYTES_A_CALL = 2**22
_SMALLEST_BUCKET_BYTES, _LARGEST_BUCKET_BYTES = 2**15, 2**20


def open_table(path: Path, *, writable: bool = False) -> Any:
    """A casacore table. Reading takes no lock, so it neither waits for a writer nor holds one up."""
    from casacore import tables

    locking = "auto" if writable else "usernoread"
    return tables.table(str(path), readonly=not writable, ack=False, lockoptions=locking)


def add_rows(table: Any, n_rows: int, columns: dict[str, Any]) -> None:
    """Append rows. A plain number or string fills its column."""
    arrays = {
        name: np.full(n_rows, values) if np.isscalar(values) else np.asarray(values)
        for name, values in columns.items()
    }
    # casacore keeps the GIL, so one long call would stall a correlator in the same process.
    step = max(n_rows * _BYTES_A_CALL // max(sum(each.nbytes for each in arrays.values()), 1), 1)
    for first in range(0, n_rows, step):
        start, count = table.nrows(), min(step, n_rows - first)
        table.addrows(count)
        for name, values in arrays.items():
            table.putcol(name, np.ascontiguousarray(values[first : first + step]), start, count)


def antenna_rows(rows: Rows) -> NDArray[Any]:
    """Each antenna's row in the ANTENNA table."""
    return rows.numbers_from(0, _HIGHEST_NUMBER)


def create_main_table(path: Path, rows: Rows) -> int:
    """Make an empty set, and return the size in bytes of the pieces in which it grows.

    Every column is under casacore's standard storage manager. Unlike the tiled ones, that never rewrites
    its index in place, so a kill leaves the rows of the last flush.
    """
    from casacore import tables

    n_pairs, n_channels, n_products = rows.shape
    layout, managers, total_bytes = tables.required_ms_desc("MAIN"), {}, 0
    for name in "WEIGHT", "SIGMA":
        layout[name] |= {"shape": [n_products], "option": 5, "_c_order": True}  # fixed, and held directly
    for name, kind, value_bytes in (
        ("DATA", "complex", 8),
        ("WEIGHT_SPECTRUM", "float", 4),
        ("FLAG", "boolean", 1),
    ):
        shape, row_bytes = [n_channels, n_products], n_channels * n_products * value_bytes
        column = tables.makearrcoldesc(name, 0, 2, shape, "StandardStMan", name, 5, valuetype=kind)
        layout[name] = column["desc"]
        wanted = min(max(n_pairs * row_bytes // 4, _SMALLEST_BUCKET_BYTES), _LARGEST_BUCKET_BYTES)
        managers[name] = {"BUCKETSIZE": max(wanted // row_bytes, 1) * row_bytes}
        total_bytes += managers[name]["BUCKETSIZE"]
    layout["FLAG_CATEGORY"]["keywords"] = {"CATEGORY": ["FLAG_CMD"]}
    # A kill during a flush leaves a column with more rows than the table. casacore reads scalar columns a
    # whole bucket at a time, and would overrun its buffer unless each dump ends where a bucket does.
    n_rows = next(n for n in range(_MOST_BUCKET_ROWS, 0, -1) if n_pairs % n == 0)
    managers["StandardStMan"] = {"BUCKETROWS": n_rows}
    with tables.default_ms(str(path), layout, tables.makedminfo(layout, managers)) as main:
        main.putkeyword("pyuvdata_flip_conj", True)  # the sign of the data, which it would otherwise guess
        source = tables.default_ms_subtable("SOURCE", str(path / "SOURCE"), tables.required_ms_desc("SOURCE"))
        with source:
            main.putkeyword("SOURCE", source)
    for name, columns in {
        "FIELD": ("PHASE_DIR", "DELAY_DIR", "REFERENCE_DIR"),
        "SOURCE": ("DIRECTION",),
    }.items():
        with open_table(path / name, writable=True) as table:
            for column in columns:
                table.putcolkeyword(column, "MEASINFO", {"type": "direction", "Ref": "ICRS"})
    return total_bytes + n_rows * ROW_BYTES


def describe_telescope(path: Path, rows: Rows, numbers: NDArray[Any], time_s: float) -> None:
    """Fill the subtables that do not change. ``numbers`` are `antenna_rows`, and the time is the set's."""
    telescope, n_rows, n_feeds = rows.telescope, int(numbers.max()) + 1, len(rows.feeds)

    def by_row(values: Any) -> NDArray[Any]:
        values = np.asarray(values)
        column = np.zeros((n_rows, *values.shape[1:]), values.dtype)
        column[numbers] = values
        return column

    codes = [code for code in CORRELATION_TYPES if code in rows.codes]
    frequencies, widths = np.sort(rows.frequencies)[None], rows.channel_widths[None]
    subtables: dict[str, tuple[int, dict[str, Any]]] = {}
    subtables["ANTENNA"] = (
        n_rows,
        {
            **dict.fromkeys(("NAME", "STATION"), by_row(telescope.antennas)),
            "TYPE": "GROUND-BASED",
            "MOUNT": by_row(telescope.mounts or [""] * telescope.n_antennas),
            "POSITION": by_row(rows.site_ecef + rows.ecef_offsets),
            "OFFSET": np.zeros((n_rows, 3)),
            "DISH_DIAMETER": by_row(np.array(telescope.diameters_m or [0] * telescope.n_antennas, float)),
            "FLAG_ROW": ~by_row([True] * telescope.n_antennas),
        },
    )
    subtables["FEED"] = (
        n_rows,
        {
            "ANTENNA_ID": np.arange(n_rows),
            **dict.fromkeys(("SPECTRAL_WINDOW_ID", "BEAM_ID"), -1),
            "TIME": time_s,
            "INTERVAL": 1e30,
            "NUM_RECEPTORS": n_feeds,
            "BEAM_OFFSET": np.zeros((n_rows, n_feeds, 2)),
            "POLARIZATION_TYPE": np.tile(list(rows.feeds.upper()), (n_rows, 1)),
            "POL_RESPONSE": np.tile(np.eye(n_feeds, dtype=np.complex64), (n_rows, 1, 1)),
            "POSITION": np.zeros((n_rows, 3)),
            "RECEPTOR_ANGLE": by_row(np.radians(rows.feed_angles_deg)),
        },
    )
    subtables["POLARIZATION"] = (
        1,
        {
            "NUM_CORR": len(codes),
            "CORR_TYPE": [[CORRELATION_TYPES[code] for code in codes]],
            "CORR_PRODUCT": [list(np.ndindex(n_feeds, n_feeds))],
        },
    )
    subtables["SPECTRAL_WINDOW"] = (
        1,
        {
            "NAME": "SPW0",
            "NUM_CHAN": frequencies.size,
            "CHAN_FREQ": frequencies,
            **dict.fromkeys(("CHAN_WIDTH", "EFFECTIVE_BW", "RESOLUTION"), widths),
            "TOTAL_BANDWIDTH": widths.sum(),
            "REF_FREQUENCY": frequencies[0, 0],
            "MEAS_FREQ_REF": _TOPOCENTRIC,
            "NET_SIDEBAND": 1,
        },
    )
    subtables["DATA_DESCRIPTION"] = 1, {"SPECTRAL_WINDOW_ID": 0, "POLARIZATION_ID": 0}
    subtables["OBSERVATION"] = 1, {"TELESCOPE_NAME": rows.name, "OBSERVER": rows.name}
    subtables["HISTORY"] = (
        1,
        {
            "TIME": time_s,
            "MESSAGE": history(),
            "PRIORITY": "INFO",
            **dict.fromkeys(("APPLICATION", "ORIGIN"), "gr-xengine"),
            **dict.fromkeys(("APP_PARAMS", "CLI_COMMAND"), np.array([[""]])),
        },
    )
    for name, (count, columns) in subtables.items():
        with open_table(path / name, writable=True) as table:
            add_rows(table, count, columns)
            if name == "FEED":
                table.putkeyword("pyuvdata_has_feed", telescope.feed_angles_deg is not None)
            elif name == "OBSERVATION":
                _add_site(table, rows)


def give_casa_its_own_name(path: Path, name: str) -> None:
    """CASA finds the OBSERVATION table through a keyword, and pyuvdata by its folder, so they can differ."""
    shutil.copytree(path / "OBSERVATION", path / "CASA_OBSERVATION")
    with (
        open_table(path / "CASA_OBSERVATION", writable=True) as table,
        open_table(path, writable=True) as main,
    ):
        table.putcell("TELESCOPE_NAME", 0, name)
        main.putkeyword("OBSERVATION", table)


def _add_site(observation: Any, rows: Rows) -> None:
    from casacore import tables

    observation.addcols(tables.makearrcoldesc("TELESCOPE_LOCATION", 0.0, shape=[3], valuetype="double"))
    observation.putcell("TELESCOPE_LOCATION", 0, rows.site_ecef)
