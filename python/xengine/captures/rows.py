"""Reads many rows of a file at once, on the threads of rows.c.

Python's threads pass the GIL around at every read, which holds sixteen of them to the speed of three.
"""

import ctypes
import functools
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.captures.sample_file import SampleFile, shortened
from xengine.model.decoding import Decoding
from xengine.model.stream import Gaps

logger = logging.getLogger(__name__)

_CORES = len(os.sched_getaffinity(0))
THREADS = min(_CORES - _CORES // 8, 16)  # with every core busy, the thread that feeds a GPU waits its turn


class _Batch(ctypes.Structure):
    _fields_ = (
        ("path", ctypes.c_char_p),
        *((name, ctypes.c_void_p) for name in ("offsets", "places", "memory", "table")),
        *((name, ctypes.c_int64) for name in ("rows", "row_bytes", "widening")),
        ("flipped_bits", ctypes.c_uint64),
        *(
            (name, ctypes.c_int64)
            for name in ("looks_for_zeros", "saw_zeros", "error", "pieces", "taken", "done")
        ),
        ("next", ctypes.c_void_p),
    )


@functools.cache
def _library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(str(resources.files("xengine.captures") / "libxengine_captures.so"))
    except OSError as error:
        logger.info("Reading with Python's threads, which is slower: %s", error)
        return None


def is_quick(decoding: Decoding | None) -> bool:
    """Whether `Rows` has its threads, and can decode these samples."""
    return _library() is not None and (
        not decoding or bool(decoding.flipped_bits) or decoding.table is not None
    )


@dataclass(frozen=True)
class Rows:
    """A job that reads ``row_bytes`` from each of ``offsets`` in a file. It is quickest where they rise.

    places: where each row goes once decoded, in bytes from the first element of ``target``.
    decoding: None, or one for which `is_quick` holds.
    on_zeros: is called once all is read, if 32 or more zero bytes lay side by side, and may be for 16.
    """

    path: Path
    offsets: NDArray[np.int64]
    row_bytes: int
    target: NDArray[Any]
    places: NDArray[np.int64]
    decoding: Decoding | None = None
    on_zeros: Callable[[], Gaps] | None = None

    def __call__(self) -> Gaps | None:
        return self.start()()

    def start(self) -> Callable[[], Gaps | None]:
        """Begin to read. What this returns waits for the end, and must be called whatever happens."""
        if (library := _library()) is None:
            return self._read_here
        offsets, places = (np.ascontiguousarray(values, np.int64) for values in (self.offsets, self.places))
        table = self.decoding.table if self.decoding else None
        batch = _Batch(
            os.fsencode(self.path),
            *(
                None if array is None else array.ctypes.data
                for array in (offsets, places, self.target, table)
            ),
            rows=len(offsets),
            row_bytes=self.row_bytes,
            widening=1 if table is None else table.shape[1],
            flipped_bits=self.decoding.flipped_bits if self.decoding else 0,
            looks_for_zeros=self.on_zeros is not None,
        )
        batch.arrays = offsets, places  # keeps them alive

        def finish() -> Gaps | None:
            library.xengine_rows_wait(ctypes.byref(batch))
            if batch.error:
                number, name = batch.error, str(self.path)
                raise shortened(self.path) if number < 0 else OSError(number, os.strerror(number), name)
            return self.on_zeros() if self.on_zeros and batch.saw_zeros else None

        library.xengine_rows_start(ctypes.byref(batch), THREADS - 1)
        return finish

    def _read_here(self) -> None:
        first = self.target[(slice(1),) * self.target.ndim].reshape(1).view(np.uint8)
        memory = np.lib.stride_tricks.as_strided(first, (int(self.places.max()) + self.row_bytes,), (1,))
        with SampleFile.of(self.path).opened() as file:
            for offset, place in zip(self.offsets.tolist(), self.places.tolist(), strict=True):
                file.read_stored(offset, memory[place : place + self.row_bytes])
