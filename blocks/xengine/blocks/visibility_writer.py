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

    path: ends in .npz, .uvh5, .ms or .uvfits.
    overwrite: replace a file that exists.
    """

    def __init__(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        self._open_writer = partial(open_writer, path, overwrite=overwrite)
        self._writer = self._open_writer()  # refuses a bad destination before any work
        super().__init__("visibility_writer")
        self.path = os.fspath(path)

    def open(self) -> None:
        self._writer = self._open_writer()

    def take(self, dump: Visibilities) -> bool:
        self._writer.write(dump)
        return True

    def close(self) -> None:
        self._writer.close()
        if not self.dumps_in and not self.failure:
            logger.warning("no dumps came, so %s was not written", self.path)

    def counters(self) -> dict[str, Any]:
        return {"dumps_written": self.dumps_in}
