"""Dumps to a file."""

import logging
import os
from functools import partial
from typing import Any

from xengine.blocks.dump_blocks import DumpSink
from xengine.model import Visibilities
from xengine.writers import open_writer

logger = logging.getLogger(__name__)


class VisibilityWriter(DumpSink):
    """Write dumps to a file, in the format that its suffix names.

    path: ends in .npz, .uvh5, .ms or .uvfits. All but .npz need the array's site and positions, the
        frequencies and the time.
    overwrite: replace a file that exists.
    rotate_bytes, rotate_seconds: write NAME_0000, NAME_0001 and so on, each of about this size or length.
        None writes one file.
    copy_of: the file that the dumps come from, when all of them arrive and only their flags have changed.
        Where that is another telescope's UVH5, a .uvh5 output is a copy of it with the new flags.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        rotate_bytes: int | None = None,
        rotate_seconds: float | None = None,
        copy_of: str | os.PathLike[str] | None = None,
    ) -> None:
        self._open_writer = partial(
            open_writer,
            path,
            overwrite=overwrite,
            rotate_bytes=rotate_bytes,
            rotate_seconds=rotate_seconds,
            copy_of=copy_of,
        )
        self._writer = self._open_writer()  # refuses a bad destination before any work
        super().__init__("visibility_writer")
        self.path = os.fspath(path)

    def open(self) -> None:
        self._writer = self._open_writer()

    def take(self, dump: Visibilities) -> bool:
        self._writer.write(dump)
        return True

    def take_end(self) -> bool:
        if not self.dumps_in:
            logger.warning("no dumps came, so %s was not written", self.path)
        return True

    def close(self) -> None:
        self._writer.close()

    def counters(self) -> dict[str, Any]:
        return {"dumps_written": self.dumps_in}
