"""Chunks of voltages from any reader, in memory that a GPU can upload from."""

import threading
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from xengine.kernels.cpu.copy_rows import whole_lines
from xengine.kernels.device import array_module
from xengine.model.stream import Chunk, LendingReader, VoltageReader

CHUNKS_IN_FLIGHT = 4
_PORTABLE = 1  # cudaHostRegisterPortable
_WAIT_SECONDS = 0.05


class Lender:
    """Lends what a reader has received. One with no memory of its own reads into a few buffers in turn."""

    def __init__(self, reader: VoltageReader, chunk_items: int) -> None:
        self._reader, self.chunk_items = reader, chunk_items
        self._free: deque[NDArray[np.uint8]] = deque()
        self._has_room = threading.Semaphore(0)
        self._is_pinned = False
        self._own_loans = reader if isinstance(reader, LendingReader) else None
        if self._own_loans:
            self._memory = self._own_loans.lent_memory
            return
        shape = CHUNKS_IN_FLIGHT, chunk_items, reader.layout.item_bytes(reader.array)
        self._memory = whole_lines(*shape)
        for buffer in self._memory:
            self._put_back(buffer)

    def pin(self) -> None:
        """Page-lock the memory, for as long as any chunk is on loan. Raises RuntimeError if CUDA refuses."""
        if not self._is_pinned:
            runtime = array_module("gpu").cuda.runtime
            runtime.hostRegister(self._memory.ctypes.data, self._memory.nbytes, _PORTABLE)
            weakref.finalize(self, _unpin, self._memory).atexit = False
            self._is_pinned = True

    def wait_for_room(self) -> bool:
        """Whether `lend` may be called, after a short wait for a buffer to come back if none is free."""
        return bool(self._own_loans) or self._has_room.acquire(timeout=_WAIT_SECONDS)

    def lend(self, max_items: int | None) -> Chunk:
        """The next chunk, which may be empty."""
        items = min(max_items or self.chunk_items, self.chunk_items)
        if self._own_loans:
            chunk = self._own_loans.lend(items)
            return Chunk(chunk.items, chunk.span, partial(self._give_back, chunk.release))
        buffer = self._free.popleft()
        span = self._reader.read_into(buffer[:items])
        if not span.samples:
            self._put_back(buffer)
        filled = buffer[: -(-span.samples // self._reader.layout.samples_per_item)]
        return Chunk(filled, span, partial(self._put_back, buffer))

    def _put_back(self, buffer: NDArray[np.uint8]) -> None:
        self._free.append(buffer)
        self._has_room.release()

    def _give_back(self, release: Callable[[], None]) -> None:
        """As a method, it keeps the lender alive, and so the memory locked, until the last chunk is back."""
        release()


def _unpin(memory: NDArray[np.uint8]) -> None:
    array_module("gpu").cuda.runtime.hostUnregister(memory.ctypes.data)
