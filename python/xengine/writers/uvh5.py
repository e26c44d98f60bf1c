"""UVH5, in version 1.2 of the format, ordered by time and then by baseline.

- Antennas have the array file's numbers, or else count from 0, and ``ant_1 <= ant_2``. With input i on the
  first antenna and j on the second, the file holds ``conj(V[i,j])`` and ``uvw = r_j - r_i``.
- Times are midpoints. ``nsamples`` is the fraction of the samples that were valid, as the format defines it,
  and not a weight. To give another program the weights of calibrated data, write a Measurement Set or UVFITS.
- A dump with no phase centre is ``unprojected``, with uvw as east, north and up. A field is a ``sidereal``
  entry of the catalogue, or an ``ephem`` entry if it moves, as the Sun does.
- Feeds named ``r`` and ``l`` are circular, and any others are written as ``x`` and ``y``. Feed angles, mounts
  and diameters are written where the array file states them.

The group ``xengine`` holds what the format has no place for: ``descriptions`` as in a .npz, and each dump's
other arrays, flattened and laid end to end. Its version is 1, or 2 if the antennas' numbers do not rise in
input order. Other programs ignore it. If one edits ``Data/flags`` in place, its flags are the ones that are
read.

A writer that is killed while it changes the indexes leaves a journal at the end of the file, which only
xengine reads.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.model import Visibilities
from xengine.model.geometry import julian_date, pointing
from xengine.storage.hdf5 import Hdf5Transactions
from xengine.writers.base import FlagTally
from xengine.writers.descriptions import Describer
from xengine.writers.fields import Field, Fields
from xengine.writers.rows import RowOutput, Rows, history

GROUP = "xengine"
# Version 2 is for antennas whose numbers do not rise, whose rows are in another order than version 1 has.
VERSIONS = 1, 2
_CHUNK_BYTES = 2**20
_FLAT_CHUNK_VALUES, _FLAT_CHUNKS_A_DUMP = (2**12, 2**16), 64
_EPHEMERIS = "cat_times", "cat_lon", "cat_lat"


class Uvh5Output(RowOutput):
    """Each dump is one transaction."""

    def begin(self, first: Visibilities) -> None:
        self._hdf5 = Hdf5Transactions(self.draft, create=True)
        self.resources.callback(self._hdf5.close)
        self._header = self._hdf5.root.create_group("Header")
        _store(self._header, _fixed_header(self.rows))
        self._hdf5.root[f"{GROUP}/version"] = 1 if (np.diff(self.rows.numbers) > 0).all() else 2
        self._describer = Describer()
        self._first_dates: list[float] = []
        self._fields = Fields("unprojected")
        self._stated_unit: str | None = None
        self._datasets: dict[str, Any] = {}

    def append(self, dump: Visibilities) -> None:
        rows, time_ns = self.rows, dump.midpoint_ns()
        aim = pointing(dump.phase_centre, rows.site, time_ns)
        date, flags = float(julian_date(time_ns)), rows.flags(dump)
        columns = {
            "ant_1_array": rows.numbers[rows.first],
            "ant_2_array": rows.numbers[rows.second],
            "time_array": date,
            "integration_time": float(dump.clock.seconds(dump.samples)),
            "lst_array": aim.lst,
            "phase_center_id_array": self._field_number(dump, date),
            "phase_center_app_ra": aim.apparent_ra,
            "phase_center_app_dec": aim.apparent_dec,
            "phase_center_frame_pa": aim.frame_angle,
        }
        for name, values in columns.items():
            self._add_rows(f"Header/{name}", np.full(rows.shape[0], values))
        self._add_rows("Header/uvw_array", rows.uvw(aim.axes))
        self._add_rows("Data/visdata", rows.data(dump))
        self._add_rows("Data/flags", flags, compression="lzf")
        self._add_rows("Data/nsamples", rows.fractions(dump), compression="lzf")
        self._add_values(f"{GROUP}/descriptions", np.frombuffer(self._describer.line(dump), np.uint8))
        for name, values in dump.arrays().items():
            if name != "vis":
                most = dump.vis.size if name in ("counts", "flags") else values.size
                self._add_values(f"{GROUP}/{name}", values.ravel(), most)
        if self.unit != self._stated_unit:
            self._state_unit()
        self._header["Ntimes"][()] = self.dumps + 1
        self._header["Nblts"][()] = (self.dumps + 1) * rows.shape[0]
        self._hdf5.commit()
        self.size = self._hdf5.file.size
        self.tally.add(FlagTally.of(flags))

    def _state_unit(self) -> None:
        for name in "vis_units", "pol_convention":
            self._header.pop(name, None)
        # An unpolarised source of 1 Jy gives 1 in xx and in yy.
        calibrated = {"vis_units": self.unit, "pol_convention": "avg"}
        _store(self._header, calibrated if self.unit in ("Jy", "K str") else {"vis_units": "uncalib"})
        self._stated_unit = self.unit

    def _field_number(self, dump: Visibilities, date: float) -> int:
        """Lists the dump's field. One that turns out to move becomes an ephemeris, with a point a dump."""
        field = self._fields.place(dump)
        entry = f"Header/phase_center_catalog/{field.number}"
        if field.number == len(self._first_dates):
            self._first_dates.append(date)
            _store(self._hdf5.root.create_group(entry), _catalog_entry(field))
            self._header["Nphase"][()] = field.number + 1
        elif field.moves and field.centre and dump.phase_centre:
            points = [(date, *np.radians(dump.phase_centre))]
            if f"{entry}/cat_times" not in self._datasets:
                points.insert(0, (self._first_dates[field.number], *np.radians(field.centre)))
                for name in "cat_type", *_EPHEMERIS:
                    del self._hdf5.root[entry][name]
                _store(self._hdf5.root[entry], {"cat_type": "ephem"})
            for name, values in zip(_EPHEMERIS, np.transpose(points), strict=True):
                self._add_values(f"{entry}/{name}", values)
        return field.number

    def _add_rows(self, name: str, values: NDArray[Any], **filters: Any) -> None:
        if name not in self._datasets:
            # No chunk straddles two dumps, so none is written twice.
            most = min(max(_CHUNK_BYTES // values[0].nbytes, 1), len(values))
            height = next(n for n in range(most, 0, -1) if len(values) % n == 0)
            self._create(name, values, height, filters)
        self._extend(name, values)

    def _add_values(self, name: str, values: NDArray[Any], most_a_dump: int = 0) -> None:
        if name not in self._datasets:
            # Each chunk is a call into Python, and one that a dump leaves unfinished is written again.
            least, most = _FLAT_CHUNK_VALUES
            length = min(max(most_a_dump // _FLAT_CHUNKS_A_DUMP, least), most)
            self._create(name, values, length, {"compression": "lzf", "shuffle": True})
        self._extend(name, values)

    def _create(self, name: str, like: NDArray[Any], height: int, filters: dict[str, Any]) -> None:
        row = like.shape[1:]
        self._datasets[name] = self._hdf5.root.create_dataset(
            name, (0, *row), like.dtype, maxshape=(None, *row), chunks=(height, *row), **filters
        )

    def _extend(self, name: str, values: NDArray[Any]) -> None:
        """Through h5py's low-level calls, since slicing costs more than writing a small dump."""
        from h5py import h5s

        dataset = self._datasets[name].id
        start, *row = dataset.shape
        dataset.set_extent((start + len(values), *row))
        place = dataset.get_space()
        place.select_hyperslab((start, *[0] * len(row)), values.shape)
        dataset.write(h5s.create_simple(values.shape), place, np.ascontiguousarray(values))


def _fixed_header(rows: Rows) -> dict[str, Any]:
    n_antennas, (n_pairs, n_channels, n_products) = rows.telescope.n_antennas, rows.shape
    return {
        "version": "1.2",
        "history": history(),
        "telescope_name": rows.name,
        "instrument": rows.name,
        "telescope_frame": "itrs",
        "latitude": float(rows.site.latitude_deg),
        "longitude": float(rows.site.longitude_deg),
        "altitude": float(rows.site.height_m),
        "antenna_names": np.array([name.encode() for name in rows.telescope.antennas]),
        "antenna_numbers": rows.numbers,
        "antenna_positions": rows.ecef_offsets,
        "freq_array": rows.frequencies,
        "channel_width": rows.channel_widths,
        "spw_array": [0],
        "flex_spw_id_array": np.zeros(n_channels, np.int64),
        "polarization_array": rows.codes,
        "timesys": "UTC",
        "blt_order": "time, baseline",
        "Nants_telescope": n_antennas,
        "Nants_data": n_antennas,
        "Nbls": n_pairs,
        "Nfreqs": n_channels,
        "Npols": n_products,
        "Nspws": 1,
        "Nblts": 0,
        "Ntimes": 0,
        "Nphase": 0,
    } | _stated_hardware(rows)


def _stated_hardware(rows: Rows) -> dict[str, Any]:
    telescope, fields = rows.telescope, dict[str, Any]()
    if telescope.diameters_m is not None:
        fields["antenna_diameters"] = np.array(telescope.diameters_m, np.float64)
    if telescope.mounts is not None:
        fields["mount_type"] = np.array([mount.encode() for mount in telescope.mounts])
    if telescope.feed_angles_deg is not None:
        fields["Nfeeds"] = len(rows.feeds)
        fields["feed_array"] = np.array([list(rows.feeds)] * telescope.n_antennas, "S1")
        fields["feed_angle"] = np.radians(rows.feed_angles_deg)
    return fields


def _catalog_entry(field: Field) -> dict[str, Any]:
    unset = dict.fromkeys(("cat_epoch", "cat_times", "cat_pm_ra", "cat_pm_dec", "cat_vrad", "cat_dist"))
    if field.centre is None:
        place = {"cat_type": "unprojected", "cat_lon": 0.0, "cat_lat": np.pi / 2, "cat_frame": "altaz"}
    else:
        ra, dec = np.radians(field.centre)
        place = {"cat_type": "sidereal", "cat_lon": ra, "cat_lat": dec, "cat_frame": "icrs", "cat_epoch": 2e3}
    return unset | place | {"cat_name": field.name, "info_source": "user"}


def _store(group: Any, fields: dict[str, Any]) -> None:
    import h5py

    for name, value in fields.items():
        if isinstance(value, str):
            group[name] = np.bytes_(value.encode())
        else:
            group[name] = h5py.Empty("f") if value is None else value
