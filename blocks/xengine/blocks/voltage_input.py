"""A block's voltage ports: large buffers, tags read, ports aligned, and items kept until they are copied."""

import math
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.blocks.base import Block, Ports
from xengine.blocks.tags import read_marks
from xengine.engine.pinning import pin, unpin
from xengine.engine.queues import Event
from xengine.engine.ring import PortFormat
from xengine.engine.timeline import Aligner, Marks, Step
from xengine.model import Clock

_MAX_ITEM_BYTES = 2**30
_MAX_BUFFER_ITEMS = 2**24
_STEPS_PER_BUFFER = 4


def buffer_items(form: PortFormat, device: str) -> int:
    """The items that each port's buffer gets. A call costs the same whatever it moves, so they are many."""
    if form.item_bytes > _MAX_ITEM_BYTES:
        raise ValueError(f"an item of {form.item_bytes:,} bytes is more than the {_MAX_ITEM_BYTES:,} allowed")
    # Many ports make a call dear, and a wide stream needs long reads to keep its source's threads busy.
    sample_bytes = form.ports * form.item_bytes // form.layout.samples_per_item
    total = min(max(form.ports * 2**24, sample_bytes * 2**13, 2**28), 2**30) if device == "gpu" else 2**25
    items = min(max(total // form.ports // form.item_bytes, _STEPS_PER_BUFFER), _MAX_BUFFER_ITEMS)
    whole_pages = 4096 // math.gcd(form.item_bytes, 4096)
    return items + -items % whole_pages


class VoltageInput:
    """Use within a step: `begin`, then `next_step` until it gives None, then `release`."""

    def __init__(self, block: Block, form: PortFormat, clock: Clock, device: str) -> None:
        self._block, self._pins = block, device == "gpu"
        self._per_item, self._unit, self._unit_bytes = (
            form.layout.samples_per_item,
            form.unit_samples,
            form.unit_bytes,
        )
        self._buffer_items = buffer_items(form, device)
        self.aligner = Aligner(form.ports, clock, self._unit)
        self.fill = 0.0
        self._inputs: Ports = ()
        self._allowance = 0
        self._ending = False
        self._consumed = [0] * form.ports
        self._copying: deque[tuple[Event, list[int]]] = deque()
        self._pinned: list[int] | None = None
        # GNU Radio sizes the upstream buffers for twice a block's decimation.
        block.set_relative_rate(1, self._buffer_items // 2)

    def open(self) -> None:
        self._block.set_relative_rate(1.0)

    def close(self) -> None:
        """Call once no copy is under way."""
        unpin(self._pinned or ())
        self._pinned = None

    def end(self) -> None:
        """From any thread, end every port with what it holds at the next step."""
        self._ending = True

    def items_needed(self) -> list[int]:
        return [int(not (self._copying or self._ending or port.ended)) for port in self.aligner.ports]

    def begin(self, inputs: Ports) -> None:
        if self._pins and self._pinned is None:
            self._pinned = pin([items.ctypes.data for items in inputs])
        self._inputs = inputs
        self._allowance = self._buffer_items // _STEPS_PER_BUFFER * self._per_item
        self.fill = max(map(len, inputs)) / self._buffer_items
        for number, port in enumerate(self.aligner.ports):
            seen, arrived = port.arrived // self._per_item, self._consumed[number] + len(inputs[number])
            if arrived > seen:
                for item, marks in read_marks(self._block, number, seen, arrived):
                    port.mark(item * self._per_item, marks)
                port.arrived = arrived * self._per_item
            if self._ending:
                port.mark(port.arrived, Marks(last_samples=0))

    def next_step(self, most: int) -> tuple[Step, list[NDArray[np.uint8] | None]] | None:
        """Aligned samples, with the flat bytes of each port that has them."""
        step = self.aligner.step(min(most, self._allowance)) if self._allowance >= self._unit else None
        if step is None:
            return None
        size = -(-step.samples // self._unit) * self._unit_bytes
        self._allowance -= step.samples + -step.samples % self._unit
        data: list[Any] = []
        for position, items, consumed in zip(step.positions, self._inputs, self._consumed, strict=True):
            start = ((position or 0) - consumed * self._per_item) // self._unit * self._unit_bytes
            data.append(None if position is None else items.reshape(-1)[start : start + size])
        return step, data

    def release(self, copied: Event) -> None:
        """Consume what earlier steps took. This step's copy runs on, so that the bus is never idle."""
        taken = [
            (port.arrived if port.ended else port.taken) // self._per_item for port in self.aligner.ports
        ]
        is_new = taken != (self._copying[-1][1] if self._copying else self._consumed)
        if is_new:
            self._copying.append((copied, taken))
        while self._copying and (len(self._copying) > is_new or self._copying[0][0].done):
            event, items = self._copying.popleft()
            event.synchronize()
            for number, (now, before) in enumerate(zip(items, self._consumed, strict=True)):
                self._block.consume(number, now - before)
            self._consumed = items
        self._inputs = ()

    @property
    def copying(self) -> bool:
        return bool(self._copying)
