"""Dumps into one file, or into a numbered series of them."""

import glob
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from xengine.model import Flag, Visibilities
from xengine.model.clock import NS_PER_SECOND
from xengine.model.stage import Sink
from xengine.storage.destination import Destination
from xengine.writers.base import DumpOutput, FlagTally
from xengine.writers.fields import time_order
from xengine.writers.formats import format_of
from xengine.writers.npz import NpzOutput
from xengine.writers.settings import WriterSettings
from xengine.writers.uvh5 import Uvh5Output
from xengine.writers.uvh5_flags import FlaggedCopy
from xengine.writers.uvh5_reader import is_foreign_uvh5

logger = logging.getLogger(__name__)


def open_writer(
    path: str | os.PathLike[str], *, copy_of: str | os.PathLike[str] | None = None, **options: Any
) -> "Writer":
    """A `Writer` of the format that the suffix names. A bad destination is refused here."""
    return Writer(path, copy_of=copy_of, **options)


class Writer(Sink):
    """Writes dumps. It creates no file before the first dump, so no dumps make no file.

    copy_of: the file that the dumps come from, all of them and changed in their flags alone. Where that
        is another telescope's UVH5 and the output is one UVH5 file, the output is a copy with new flags.
    options: those of `WriterSettings`.

    As a context manager it closes, or after an exception aborts. ``paths`` lists the files begun.

    A dump that cannot follow the others in a file starts the next free numbered name, with a warning:

    - Time steps back or repeats, so that no file holds a time twice.
    - The number of channels or inputs changes.
    - In UVH5, Measurement Sets and UVFITS, the band, the array or the unit changes.
    - A flowgraph is stopped and started again.

    Those three formats need dumps at least 41 µs apart, which is what a Julian date resolves. While a live
    run has lost the date, its dumps go to a numbered ``.npz`` instead.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, copy_of: str | os.PathLike[str] | None = None, **options: Any
    ) -> None:
        self.settings = settings = WriterSettings(**options)
        self.paths: list[Path] = []
        self._path = Path(path).expanduser()
        format = format_of(self._path, "write", settings)
        self._format = format.output
        self._create: Callable[[Destination, WriterSettings], DumpOutput] = self._format
        self._rotates = bool(settings.rotate_bytes or settings.rotate_seconds)
        if copy_of is not None and self._format is Uvh5Output and not self._rotates:
            original = Path(copy_of).expanduser()
            if is_foreign_uvh5(original):
                self._create = partial(FlaggedCopy, original=original)
        self._earlier = self._numbered_files() if self._rotates else []
        for planned in [self._numbered(0), *self._earlier] if self._rotates else [self._path]:
            Destination(planned, overwrite=settings.overwrite)
        format.load()
        self._output: DumpOutput | None = None
        self._in_stand_in = self._closed = False
        self._number = self._start_ns = self._dumps_offered = self._dumps_saved = 0
        self._tally = FlagTally()
        # The latest midpoint in the open file, of dumps with a date and of those without.
        self._latest: dict[bool, int] = {}

    def would_replace(self, path: str | os.PathLike[str]) -> bool:
        """Whether a file that exists is one that this may write over."""
        planned = self._earlier if self._rotates else [self._path]
        return os.path.exists(path) and any(one.exists() and one.samefile(path) for one in planned)

    def write(self, dump: Visibilities) -> None:
        """Add a dump. One that cannot follow the others in a file starts the next of the series."""
        if self._closed:
            raise ValueError(f"the writer of {self._path} is closed")
        dump, lack = dump.on("cpu"), self._format.lacks(dump)
        if lack and not self.paths and not (dump.flags & Flag.TIME_UNKNOWN).any():
            raise ValueError(f"cannot write {self._path}, since {lack}; a .npz needs none of this")
        self._dumps_offered += 1
        undated, midpoint = time_order(dump)
        try:
            reason = self._why_another_file(dump, lack)
            if self._output is None or reason or self._is_full(self._output, dump):
                self._begin_file(dump, reason, in_stand_in=bool(lack))
            assert self._output is not None
            self._output.write(dump)
        except BaseException:
            self.abort()
            raise
        self._latest[undated] = midpoint

    def offer(self, dump: Visibilities) -> bool:
        self.write(dump)
        return True

    def offer_end(self) -> bool:
        if not self.paths:
            logger.warning("no dumps came, so %s was not written", self._path)
        return True

    def counters(self) -> dict[str, Any]:
        return {"dumps_written": self.dumps_written}

    @property
    def dumps_written(self) -> int:
        """How many dumps the files hold."""
        output = self._output
        return self._dumps_saved + (output.dumps if output else 0)

    def summary(self) -> list[str]:
        if not self.paths:
            return []
        count, (first, *others) = self.dumps_written, self.paths
        more = f" and on to {others[-1]}" if others else ""
        lines = [f"wrote {count:,} dump{'s' * (count != 1)} to {first}{more}"]
        if self._tally.flagged:
            lines.append(f"{self._tally.flagged / self._tally.values:.2%} of the values written are flagged")
        return lines

    def shortfall(self) -> str | None:
        lost = self._dumps_offered - self.dumps_written
        return f"{lost:,} of {self._dumps_offered:,} dumps did not reach {self._path}" if lost else None

    def close(self) -> None:
        """Finish the output with the dumps written so far."""
        was_open, self._closed = self._output is not None, True
        self._end_file()
        if was_open and (left := [path for path in self._earlier if path not in self.paths]):
            logger.warning("%d files of an earlier run are still there, from %s on", len(left), left[0])

    def reopen(self) -> None:
        """Go on after `close`, in the next numbered file."""
        self._closed = False

    def abort(self) -> None:
        """Stop after a failure, raising no other. A file keeps its dumps, but a flagged copy is removed."""
        self._closed = True
        with suppress(OSError, ValueError):
            self._end_file()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            self.abort()

    def _why_another_file(self, dump: Visibilities, lack: str | None) -> str | None:
        if lack and not (self._in_stand_in and self._output):
            return lack.partition(": give")[0]
        if self._output is None:
            return "the flowgraph was started again" if self.paths else None
        if self._in_stand_in and not lack:
            return f"the dumps fit a {self._path.suffix} again"
        undated, midpoint = time_order(dump)
        if undated in self._latest and midpoint <= self._latest[undated]:
            return "time stepped back"
        return self._output.misfit(dump)

    def _is_full(self, output: DumpOutput, dump: Visibilities) -> bool:
        most_bytes, most_seconds = self.settings.rotate_bytes, self.settings.rotate_seconds
        if most_bytes and output.size + output.size / output.dumps > most_bytes:
            return True
        if not most_seconds:
            return False
        middle_ns = _time_ns(dump, dump.first_sample + dump.samples // 2)
        return not 0 <= middle_ns - self._start_ns < most_seconds * NS_PER_SECOND

    def _begin_file(self, dump: Visibilities, reason: str | None, *, in_stand_in: bool) -> None:
        """A .npz stands in for a format that cannot hold the dump, so that a live run goes on."""
        if self.settings.rotate_seconds:
            self._start_ns = _time_ns(dump, dump.first_sample)
        self._end_file()
        suffix = ".npz" if in_stand_in else self._path.suffix
        if self._rotates or in_stand_in or self._path in self.paths:
            # Numbered files were not asked for unless they rotate, so then none is replaced.
            replaces = self.settings.overwrite and self._rotates and not in_stand_in
            self._number += bool(self.paths) or not self._rotates
            while not replaces and os.path.lexists(self._numbered(self._number).with_suffix(suffix)):
                self._number += 1
            path = self._numbered(self._number).with_suffix(suffix)
        else:
            path = self._path
        create = NpzOutput if in_stand_in else self._create
        self._output = create(Destination(path, overwrite=self.settings.overwrite), self.settings)
        self._in_stand_in, self._latest = in_stand_in, {}
        self.paths.append(path)
        if reason:
            logger.warning("%s, so the output goes on in %s", reason, path)

    def _end_file(self) -> None:
        if (output := self._output) is None:
            return
        try:
            output.close()
        finally:
            self._output = None
            if output.is_published:
                self._dumps_saved += output.dumps
                self._tally.add(output.tally)
            else:
                self.paths.pop()

    def _numbered(self, number: int) -> Path:
        return self._path.with_stem(f"{self._path.stem}_{number:04d}")

    def _numbered_files(self) -> list[Path]:
        return sorted(
            self._path.parent.glob(f"{glob.escape(self._path.stem)}_{'[0-9]' * 4}{self._path.suffix}")
        )


def _time_ns(dump: Visibilities, sample: int) -> int:
    """Rotating by time needs the sample rate, but not the date."""
    return replace(dump.clock, epoch_ns=dump.clock.epoch_ns or 0).time_ns(sample)
