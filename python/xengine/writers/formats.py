"""Choose the format by a file's suffix."""

import os
from collections.abc import Iterator
from pathlib import Path

from xengine.model import Visibilities
from xengine.writers.npz import NpzWriter, read_npz
from xengine.writers.writer import Writer

WRITTEN_SUFFIXES = (".npz",)
READ_SUFFIXES = (".npz",)


def open_writer(path: str | os.PathLike[str], *, overwrite: bool = False) -> Writer:
    """A writer for the format that the suffix names. A bad destination is refused here."""
    path = Path(path).expanduser()
    _suffix(path, WRITTEN_SUFFIXES, "write")
    return NpzWriter(path, overwrite=overwrite)


def read_dumps(path: str | os.PathLike[str]) -> Iterator[Visibilities]:
    """The dumps of a visibility file, one at a time."""
    path = Path(path).expanduser()
    path.stat()
    _suffix(path, READ_SUFFIXES, "read")
    return read_npz(path)


def _suffix(path: Path, known: tuple[str, ...], verb: str) -> str:
    if path.suffix.lower() not in known:
        raise ValueError(f"cannot {verb} visibilities as {path}: the name must end in {', '.join(known)}")
    return path.suffix.lower()
