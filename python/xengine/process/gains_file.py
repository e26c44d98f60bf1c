"""Gains in CalH5 files, which pyuvdata's UVCal reads and writes. Memory holds one solution at a time.

pyuvdata's visibilities are the conjugates of ours, and so are its gains.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from xengine.model import Band, Telescope
from xengine.model.clock import NS_PER_SECOND
from xengine.model.gains import Gains
from xengine.process.calh5_header import JONES_FEEDS, read_header, write_header
from xengine.process.calibrate import Solution
from xengine.writers.writer import Destination

__all__ = ["GainsFile", "GainsWriter"]

SUFFIX = ".calh5"
_UNIX_EPOCH_JD = 2440587.5
# Solutions of unknown time are a second apart, from the start of the year 2000.
_STAND_IN_EPOCH_NS = 946_684_800 * NS_PER_SECOND


class GainsWriter:
    """Writes solutions of one array and band. The file appears on `close`, if there was any."""

    def __init__(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        path = Path(path).expanduser()
        if path.suffix.lower() != SUFFIX:
            raise ValueError(f"cannot save gains as {path}: the name must end in {SUFFIX}")
        self._destination = Destination(path, overwrite=overwrite)
        self._open_file = _hdf5_file_type()
        self._file: Any = None
        self._axes: tuple[Telescope, Band] | None = None
        self._count = self._end_ns = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, solution: Solution) -> None:
        gains = solution.gains
        if self._axes and self._file is None:
            raise ValueError(f"{self._destination.path} is closed")
        if self._axes not in (None, (gains.telescope, gains.band)):
            raise ValueError(f"{self._destination.path} holds gains for one array and band, which changed")
        start_ns, end_ns = self._span_ns(solution)
        shape = gains.band.channels, gains.telescope.n_antennas, gains.telescope.n_pols
        rows = {  # each with the place of its time axis
            "Data/gains": (gains.values.conj().reshape(shape).transpose(1, 0, 2), 2),
            "Data/flags": (gains.flagged.reshape(shape).transpose(1, 0, 2), 2),
            "Data/total_qualities": (solution.residual, 1),
            "Header/time_range": (np.array([_julian_date(start_ns), _julian_date(end_ns)]), 0),
            "Header/integration_time": (np.array((end_ns - start_ns) / NS_PER_SECOND), 0),
        }
        with self._discarding_on_failure():
            if self._file is None:
                self._file, self._axes = (
                    self._open_file(self._destination.draft, "x"),
                    (gains.telescope, gains.band),
                )
                write_header(self._file, *self._axes)
            for name, (row, axis) in rows.items():
                self._append(name, np.expand_dims(row, axis), axis)
        self._count, self._end_ns = self._count + 1, end_ns

    def close(self) -> None:
        if self._file is not None:
            with self._discarding_on_failure():
                self._file["Header/Ntimes"] = self._count
                self._file.close()
            self._file = None
            self._destination.publish()

    def _span_ns(self, solution: Solution) -> tuple[int, int]:
        clock = solution.clock
        if clock.epoch_ns is None or clock.sample_rate_hz is None:
            start = _STAND_IN_EPOCH_NS + self._count * NS_PER_SECOND
            return start, start + NS_PER_SECOND
        start, end = (
            clock.time_ns(solution.first_sample),
            clock.time_ns(solution.first_sample + solution.samples),
        )
        # UVCal refuses ranges that overlap, as those of dumps with rounded times may.
        return self._end_ns if start < self._end_ns < end else start, end

    def _append(self, name: str, row: Any, axis: int) -> None:
        if not self._count:
            limits = (*row.shape[:axis], None, *row.shape[axis + 1 :])
            chunks = (*row.shape[:axis], max(4096 // row.nbytes, 1), *row.shape[axis + 1 :])
            self._file.create_dataset(name, row.shape, row.dtype, maxshape=limits, chunks=chunks)
        dataset = self._file[name]
        dataset.resize(self._count + 1, axis)
        dataset[(slice(None),) * axis + (slice(self._count, None),)] = row

    @contextmanager
    def _discarding_on_failure(self) -> Iterator[None]:
        try:
            with self._destination.named_errors():
                yield
        except BaseException:
            file, self._file = self._file, None
            if file is not None:
                with suppress(OSError, RuntimeError):  # closing flushes, which fails again on a full disk
                    file.close()
            self._destination.discard()
            raise


class GainsFile:
    """The solutions of a .calh5 file, ours or pyuvdata's. Antennas named with no gains are flagged."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser()
        self._path.open("rb").close()
        open_file = _hdf5_file_type()
        with self._naming_damage():
            self._file = open_file(self._path, "r")
            self._telescope, self._band = read_header(self._file)
            header = self._file["Header"]
            times = header["time_range"][()] if "time_range" in header else header["time_array"][()][:, None]
            self._starts, self._ends = times[:, 0], times[:, -1]
            numbers = header["antenna_numbers"][()].tolist()
            self._antennas = [numbers.index(number) for number in header["ant_array"][()]]
            self._feeds = np.isin(header["jones_array"][()], list(JONES_FEEDS))
            self._divide = header["gain_convention"].asstr()[()] == "divide"
            self._latest = self._read(int(self._ends.argmax()))

    def nearest(self, time_ns: int | None = None) -> Gains:
        """The solution that covers a Unix time, or else lies nearest to it. With no time, the last."""
        if time_ns is None:
            index = int(self._ends.argmax())
        else:
            date = _julian_date(time_ns)
            index = int(np.maximum(self._starts - date, date - self._ends).argmin())
        latest = self._latest
        if index != latest[0]:
            with self._naming_damage():
                latest = self._latest = self._read(index)
        return latest[1]

    def _read(self, index: int) -> tuple[int, Gains]:
        stored, flagged = (
            self._file["Data"][name][:, :, index][..., self._feeds] for name in ("gains", "flags")
        )
        values = np.zeros((self._band.channels, self._telescope.n_antennas, self._telescope.n_pols), complex)
        with np.errstate(all="ignore"):
            ours = (stored if self._divide else 1 / stored).conj()
        values[:, self._antennas] = np.where(flagged, 0, ours).transpose(1, 0, 2)
        return index, Gains.from_values(values.reshape(len(values), -1), self._telescope, self._band)

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (OSError, LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
            raise ValueError(f"{self._path} is not a {SUFFIX} file of gains: {error}") from None


def _julian_date(time_ns: int) -> float:
    return _UNIX_EPOCH_JD + time_ns / (86400 * NS_PER_SECOND)


def _hdf5_file_type() -> Any:
    try:
        import h5py
    except ModuleNotFoundError:
        raise ModuleNotFoundError("gains files need h5py, which is in gr-xengine's 'formats' extra") from None
    return h5py.File
