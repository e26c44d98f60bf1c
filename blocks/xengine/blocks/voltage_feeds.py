"""The two ways in which voltages reach a block: in GNU Radio's buffers, or as chunks on loan."""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from xengine.blocks.base import Block, Ports
from xengine.blocks.links import Inbox
from xengine.blocks.tags import read_marks
from xengine.engine import timeline
from xengine.engine.clock_resets import ClockResets
from xengine.engine.pinning import pin, unpin
from xengine.model.stream import Chunk


@dataclass
class Loan:
    """A chunk and what its tags would say. It goes back once each of its ``readers`` has released it."""

    chunk: Chunk
    marks: timeline.Marks
    readers: int
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def release(self) -> None:
        with self._lock:
            self.readers -= 1
            if not self.readers and self.chunk.span.samples:
                self.chunk.release()


class StreamFeed:
    """Items in GNU Radio's buffers, with their tags. Items are counted from the block's first start."""

    def __init__(
        self, block: Block, ports: Sequence[timeline.Port], per_item: int, pins: bool, resets: ClockResets
    ) -> None:
        self._block, self._ports, self._per_item, self._pins = block, ports, per_item, pins
        self._resets = resets
        self._item_at_start = [port.arrived // per_item for port in ports]
        self._consumed = list(self._item_at_start)
        self._inputs: Ports = ()
        self._pinned: list[int] | None = None

    def wait(self, seconds: float) -> bool:
        """Whether more is known to have come, after waiting this long at most. Here GNU Radio waits."""
        return False

    def arrive(self, inputs: Ports) -> int:
        """Tell the ports what has come, and return the most items that wait on one."""
        if self._pins and self._pinned is None:
            self._pinned = pin([items.ctypes.data for items in inputs])
        self._inputs = inputs
        news: list[tuple[int, timeline.Port, timeline.Marks]] = []
        for port, items, consumed, first in zip(
            self._ports, inputs, self._consumed, self._item_at_start, strict=True
        ):
            seen, arrived = port.arrived // self._per_item, consumed + len(items)
            if arrived > seen:
                tagged = read_marks(self._block, port.number, seen - first, arrived - first)
                news += [((first + item) * self._per_item, port, marks) for item, marks in tagged]
                port.arrived = arrived * self._per_item
        # The ports share a timebase, so one's reset must not come before another's earlier tags.
        for position, port, marks in sorted(news, key=lambda each: each[0]):
            marks = self._resets.checked(port.number, position, marks)
            port.mark(position, marks)
            if position == 0 and marks.time_ns is not None and marks.sample_num is None:
                self._start_untimed_ports_at(marks.time_ns)
        return max(map(len, inputs))

    def _start_untimed_ports_at(self, time_ns: Fraction) -> None:
        """They would count from 1970, and never meet the others. A tag of their own still places them."""
        for port in self._ports:
            if not port.is_timed and port.head()[2] == port.arrived - port.taken:
                port.mark(port.taken, timeline.Marks(time_ns=time_ns))
                port.is_timed = False

    def advance(self) -> bool:
        """Whether more has been made to arrive, once all that had is taken."""
        return False

    def items_at_hand(self, port: int) -> tuple[int, NDArray[np.uint8]]:
        """The number of a port's first item that can be read, and ``[item, byte]`` from there."""
        return self._consumed[port], self._inputs[port]

    def give_back(self, stop_items: list[int]) -> None:
        """Each port's items before these have been copied."""
        for number, (now, before) in enumerate(zip(stop_items, self._consumed, strict=True)):
            self._block.consume(number, now - before)
        self._consumed = stop_items

    def close(self) -> None:
        unpin(self._pinned or ())
        self._pinned = None


class ChunkFeed:
    """Chunks that a source of ours lends to the one port. They arrive one at a time."""

    def __init__(self, block: Block, port: timeline.Port, per_item: int, inbox: Inbox[Loan]) -> None:
        self._block, self._port, self._per_item, self._inbox = block, port, per_item, inbox
        self._held: deque[tuple[int, Loan]] = deque()  # each with the number of its first item

    def wait(self, seconds: float) -> bool:
        if self._port.taken >= self._port.arrived:
            self._inbox.wait(seconds)
        return bool(self._inbox.items)

    def arrive(self, inputs: Ports) -> int:
        is_done = self._inbox.is_exhausted and self._port.taken >= self._port.arrived
        self._block.consume(0, max(len(inputs[0]) - (not is_done), 0))  # the rings
        with self._inbox.changed:
            return sum(len(loan.chunk.items) for loan in self._inbox.items)

    def advance(self) -> bool:
        port = self._port
        if port.taken < port.arrived or not self._inbox.items:
            return False
        loan = self._inbox.take()
        items = -(-loan.chunk.span.samples // self._per_item)
        port.mark(port.arrived, loan.marks)
        self._held.append((port.arrived // self._per_item, loan))
        port.arrived += items * self._per_item
        return True

    def items_at_hand(self, port: int) -> tuple[int, NDArray[np.uint8]]:
        first_item, loan = self._held[-1]
        return first_item, loan.chunk.items

    def give_back(self, stop_items: list[int]) -> None:
        while self._held:
            first_item, loan = self._held[0]
            if first_item + -(-loan.chunk.span.samples // self._per_item) > stop_items[0]:
                return
            self._held.popleft()[1].release()

    def close(self) -> None:
        """The chunks are kept, in case the flowgraph goes on."""
