"""Dumps as GNU Radio stream items.

A dump is one record that takes as many fixed-size items as it needs, so a wire fits any shape and no
block has to be told one. A record is `MAGIC`, the number of frames and each frame's length as uint64,
then the frames of `xengine.net.wire`, each starting on a multiple of 64 bytes.
"""

from collections import deque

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
    for length in [16 + 8 * len(lengths), *lengths]:
        starts.append(starts[-1] + -(-length // 64) * 64)
    return starts[1:]


class DumpPacker:
    """Queues dumps, and writes them out as there is room."""

    def __init__(self) -> None:
        self._records: deque[list[tuple[int, NDArray[np.uint8]]]] = deque()
        self._written = 0

    def __bool__(self) -> bool:
        return bool(self._records)

    def put(self, dump: Visibilities | None) -> None:
        """Queue a dump, or None for the end of the stream."""
        frames = wire.encode(wire.Message(dump))
        lengths = [frame.size for frame in frames]
        prefix = np.frombuffer(MAGIC + np.array([len(frames), *lengths], "<u8").tobytes(), np.uint8)
        self._records.append([(0, prefix), *zip(_frame_starts(lengths), frames, strict=False)])

    def write(self, items: NDArray[np.uint8]) -> int:
        """Fill the start of ``[item, byte]``, and return the number of items."""
        used = 0
        while self._records and used < len(items):
            room, pieces = items[used:].reshape(-1), self._records[0]
            for start, piece in pieces:
                part = piece[max(self._written - start, 0) : max(self._written + room.size - start, 0)]
                room[max(start - self._written, 0) :][: part.size] = part
            left = pieces[-1][0] + pieces[-1][1].size - self._written
            if left > room.size:
                self._written += room.size
                return len(items)
            used += -(-left // ITEM_BYTES)
            self._records.popleft()
            self._written = 0
        return used


class DumpUnpacker:
    """Gathers items into dumps that own their memory."""

    def __init__(self) -> None:
        self._record = np.empty(0, np.uint8)
        self._lengths: list[int] = []
        self._filled = 0

    def read(self, items: NDArray[np.uint8]) -> tuple[int, wire.Message | None]:
        """Read on to the end of one record at most: the items taken, and the message if it is whole."""
        if self._filled == 0:
            words = items[0].view("<u8")
            if items[0, :8].tobytes() != MAGIC or not 0 < words[1] <= _MAX_FRAMES:
                raise ValueError("the input is not a whole stream of visibility dumps")
            self._lengths = words[2 : 2 + int(words[1])].tolist()
            self._record = np.empty(_frame_starts(self._lengths)[-1], np.uint8)
        part = items.reshape(-1)[: self._record.size - self._filled]
        self._record[self._filled :][: part.size] = part
        self._filled += part.size
        taken = -(-part.size // ITEM_BYTES)
        if self._filled < self._record.size:
            return taken, None
        self._filled = 0
        spans = zip(_frame_starts(self._lengths), self._lengths, strict=False)
        return taken, wire.decode([self._record[start : start + length] for start, length in spans])
