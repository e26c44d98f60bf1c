"""Dumps from a file."""

import os
from collections.abc import Iterator
from typing import Any

from xengine.blocks.base import Ports
from xengine.blocks.dump_blocks import DumpProducer
from xengine.model import Visibilities
from xengine.writers import read_dumps


class VisibilityReader(DumpProducer):
    """Replay a visibility file as fast as it is taken, and mark its end.

    path: our .npz, or any telescope's .uvh5.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        # Reading one dump refuses a bad file before any work.
        if next(read_dumps(path), None) is None:
            raise ValueError(f"{path} holds no dumps")
        super().__init__("visibility_reader", [])
        self.path = os.fspath(path)
        self._dumps: Iterator[Visibilities] = iter(())

    def open(self) -> None:
        self._dumps = read_dumps(self.path)

    def produce_dumps(self, inputs: Ports) -> None:
        dump = None if self.end_requested else next(self._dumps, None)
        if dump is None:
            self.end_stream()
        else:
            self.emit([dump])

    def close(self) -> None:
        self._dumps = iter(())  # lets go of the file

    def counters(self) -> dict[str, Any]:
        return {"dumps_read": self.dumps_out}
