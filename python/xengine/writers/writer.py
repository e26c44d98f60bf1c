"""What every format's writer does, and how its output gets its name."""

import errno
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from xengine.model import Visibilities


class Writer:
    """Takes dumps in order. It holds no file until the first one, so no dumps make no file.

    As a context manager it closes, or after an exception aborts.
    """

    def write(self, dump: Visibilities) -> None:
        """Add a dump. One that the file cannot hold raises ValueError and changes nothing."""
        raise NotImplementedError

    def close(self) -> None:
        """Finish the output with the dumps written so far."""
        raise NotImplementedError

    def abort(self) -> None:
        """Drop whatever does not have the output's name yet."""
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            self.abort()


class Destination:
    """An output's name, checked at once, and the draft beside it that takes the name when it is whole."""

    def __init__(self, path: Path, *, overwrite: bool, table: bool = False) -> None:
        self.path = path
        self.draft = path.with_name(f"{path.name[:50]}.{secrets.token_hex(4)}.partial")
        self._overwrite = overwrite
        # Of all folders, only a Measurement Set may be replaced, and only by another.
        if path.is_dir() and not (table and (path / "table.dat").exists()):
            raise IsADirectoryError(errno.EISDIR, "is a folder", str(path))
        if os.path.lexists(path) and not overwrite:
            raise FileExistsError(errno.EEXIST, "already exists; use --overwrite to replace it", str(path))
        if not path.parent.is_dir():
            raise FileNotFoundError(errno.ENOENT, "its folder does not exist", str(path))
        with self.named_errors():
            tempfile.TemporaryFile(dir=path.parent).close()

    @contextmanager
    def named_errors(self) -> Iterator[None]:
        """Make a full disk, say, name the output."""
        try:
            yield
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else str(error)
            raise OSError(error.errno, reason, str(self.path)) from error

    def publish(self) -> None:
        if os.path.lexists(self.path):
            if not self._overwrite:
                raise FileExistsError(f"{self.path} has appeared meanwhile, so the output is in {self.draft}")
            if self.draft.is_dir():
                _remove(self.path)
        os.replace(self.draft, self.path)

    def discard(self) -> None:
        _remove(self.draft)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
