"""Dumps as GNU Radio stream items.

A dump is one record that takes as many fixed-size items as it needs, so a wire fits any shape and no
block has to be told one. A record is `MAGIC` and then, as uint64, a random token, the number of frames
and each frame's length. The frames of `xengine.net.wire` follow, each starting on a multiple of 64 bytes.
"""

import secrets
from collections import deque
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from xengine.model import Visibilities
from xengine.net import wire

ITEM_BYTES = 65536
ITEM = (np.uint8, ITEM_BYTES)
BUFFER_ITEMS = 256
MAGIC = b"xengine1"
_MAX_FRAMES = 64


def _frame_starts(lengths: list[int]) -> list[int]:
    """Where each frame starts in its record, and where the last one ends."""
    starts = [0]
    for length in [24 + 8 * len(lengths), *lengths]:
        starts.append(starts[-1] + -(-length // 64) * 64)
    return starts[1:]


class _Record:
    def __init__(self, dump: Visibilities | None) -> None:
        self.token = secrets.randbits(64)
        self.frames = wire.encode(wire.Message(dump))
        for frame in self.frames:
            frame.flags.writeable = False
        lengths = [frame.size for frame in self.frames]
        words = np.array([self.token, len(lengths), *lengths], "<u8")
        *starts, self.size = _frame_starts(lengths)
        self.pieces = [
            (0, np.frombuffer(MAGIC + words.tobytes(), np.uint8)),
            *zip(starts, self.frames, strict=True),
        ]


# A reader that meets a record still being written, as a large one always is, shares its arrays at once.
_being_written: WeakValueDictionary[int, _Record] = WeakValueDictionary()


class DumpPacker:
    """Queues dumps, whose arrays must never change again, and writes them out as there is room."""

    def __init__(self) -> None:
        self._records: deque[_Record] = deque()
        self._written = 0

    def __len__(self) -> int:
        return len(self._records)

    def put(self, dump: Visibilities | None) -> None:
        """Queue a dump, or None for the end of the stream."""
        record = _Record(dump)
        _being_written[record.token] = record
        self._records.append(record)

    def write(self, items: NDArray[np.uint8]) -> int:
        """Fill the start of ``[item, byte]``, and return the number of items."""
        used = 0
        while self._records and used < len(items):
            room, record = items[used:].reshape(-1), self._records[0]
            for start, piece in record.pieces:
                part = piece[max(self._written - start, 0) : max(self._written + room.size - start, 0)]
                room[max(start - self._written, 0) :][: part.size] = part
            left = record.size - self._written
            if left > room.size:
                self._written += room.size
                return len(items)
            used += -(-left // ITEM_BYTES)
            self._records.popleft()
            self._written = 0
        return used


class DumpUnpacker:
    """Gathers items into dumps, which stay valid after the items are consumed."""

    def __init__(self) -> None:
        self._copy: NDArray[np.uint8] | None = None  # None while a shared record passes by
        self._lengths: list[int] = []
        self._left = 0

    def read(self, items: NDArray[np.uint8]) -> tuple[int, wire.Message | None]:
        """Read on to the end of one record at most: the items taken, and its message when that is ready."""
        frames = None
        if not self._left:
            _, token, count = items[0, :24].view("<u8").tolist()
            if items[0, :8].tobytes() != MAGIC or not 0 < count <= _MAX_FRAMES:
                raise ValueError("the input is not a whole stream of visibility dumps")
            self._lengths = items[0, 24:].view("<u8")[:count].tolist()
            self._left = _frame_starts(self._lengths)[-1]
            if shared := _being_written.get(token):
                frames = shared.frames
            else:
                self._copy = np.empty(self._left, np.uint8)
        part, copy = items.reshape(-1)[: self._left], self._copy
        if copy is not None:
            copy[copy.size - self._left :][: part.size] = part
            if part.size == self._left:
                spans = zip(_frame_starts(self._lengths), self._lengths, strict=False)
                frames, self._copy = [copy[start : start + length] for start, length in spans], None
        self._left -= part.size
        return -(-part.size // ITEM_BYTES), None if frames is None else wire.decode(frames)
