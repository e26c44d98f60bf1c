"""A block's voltage ports: large buffers, tags read, ports aligned, and items kept until they are copied."""

import logging
import math
import re
import time
from collections import deque

import numpy as np
from numpy.typing import NDArray

from xengine.blocks.base import STEP_SECONDS, Block, Ending, Port, Ports, block_named
from xengine.blocks.links import Inbox, linked_output, readers_of
from xengine.blocks.voltage_feeds import ChunkFeed, Loan, StreamFeed
from xengine.blocks.wiring import End, Wiring
from xengine.engine.clock_resets import ClockResets
from xengine.engine.lending import CHUNKS_IN_FLIGHT
from xengine.engine.queues import Event
from xengine.engine.ring import PortFormat
from xengine.engine.silence import SILENT_SECONDS, SilenceWatch
from xengine.engine.stragglers import Stragglers, next_index
from xengine.engine.timeline import Aligner, Marks, Step
from xengine.model import Clock

logger = logging.getLogger(__name__)

_MAX_ITEM_BYTES = 2**30
_MAX_BUFFER_ITEMS = 2**24
# They keep the bus busy while the block's thread is held up, and leave the source room to fill the next.
_COPIES_AHEAD = CHUNKS_IN_FLIGHT - 2
# How long a source may take to lend again what it has just got back.
_REFILL_SECONDS = 0.001
# What a few slow radios get on a CPU. More would only push the samples out of the cache.
_SLACK_SECONDS = 0.25
# The stock sources that can wait, and so are never left behind.
_REPLAYS = re.compile(r"file|vector_source|sigmf")


def buffer_items(form: PortFormat, device: str) -> int:
    """The items that each port's buffer gets. A call costs the same whatever it moves, so they are many."""
    if form.item_bytes > _MAX_ITEM_BYTES:
        raise ValueError(f"an item of {form.item_bytes:,} bytes is more than the {_MAX_ITEM_BYTES:,} allowed")
    # Many ports make a call dear, and a wide stream needs long reads to keep its source's threads busy.
    sample_bytes = form.ports * form.item_bytes // form.layout.samples_per_item
    total = min(max(form.ports * 2**24, sample_bytes * 2**16, 2**28), 2**30) if device == "gpu" else 2**25
    if device == "cpu" and form.ports > 1 and (rate_hz := form.array.sample_rate_hz):
        total = min(max(int(_SLACK_SECONDS * rate_hz) * sample_bytes, 2**23), total)
    items = min(max(total // form.ports // form.item_bytes, CHUNKS_IN_FLIGHT), _MAX_BUFFER_ITEMS)
    whole_pages = 4096 // math.gcd(form.item_bytes, 4096)
    return items + -items % whole_pages


class VoltageOutput(Port):
    """Marks a source that can lend its chunks. ``is_live`` says that its samples cannot wait."""

    is_live = False


class VoltageInput(Port):
    """Use within a step: `begin`, then `next_step` until it gives None, then `release`.

    ``fill`` is the used share of the buffer, a quarter of which is ``chunk_items``. A source that lends sets
    ``loan_items`` to the most that it sends at a time.
    ``realigns`` says that the block finds the ports' offsets from their fringes.
    """

    def __init__(
        self, block: Block, form: PortFormat, clock: Clock, device: str, realigns: bool = False
    ) -> None:
        super().__init__(block)
        self.pins = device == "gpu"
        self.aligner = Aligner(form.ports, clock, form.unit_samples)
        self.inbox: Inbox[Loan] = Inbox()
        self.fill, self.is_live = 0.0, False
        self._form, self._per_item = form, form.layout.samples_per_item
        self._unit_samples, self._unit_bytes = form.unit_samples, form.unit_bytes
        self._buffer_items = buffer_items(form, device)
        self.chunk_items = self.loan_items = self._buffer_items // CHUNKS_IN_FLIGHT
        self._chunks = ChunkFeed(block, self.aligner.ports[0], self._per_item, self.inbox)
        self._feed: StreamFeed | ChunkFeed = self._chunks
        self._watch: SilenceWatch | None = None
        self._resets = ClockResets(clock)
        self._realigns, self._stragglers = realigns, Stragglers(self.aligner, realigns)
        self._looked_at_s = 0.0
        self._allowance = 0
        self._ending = self._lost_the_rest = self._ran_dry = False
        self._copying: deque[tuple[Event, list[int]]] = deque()
        self._released = [0] * form.ports
        self._ask_for_large_buffers()

    def attach(self, wiring: Wiring) -> None:
        self.block.set_relative_rate(1.0)
        self.inbox.closed = self.inbox.abandoned = False
        ports = self.aligner.ports
        output = linked_output(wiring, self.block, VoltageOutput)
        linked = output is not None and not readers_of(wiring, output, VoltageInput)[1]
        # A reader that is added under lock() may turn a source from chunks to stream items.
        if self._lost_the_rest or (not linked and self.unfinished()["samples"]):
            writers = [wiring.writers.get(End(self.block.alias(), port.number)) for port in ports]
            self._skip_what_was_lost(has_one_writer=len({end and end.alias for end in writers}) == 1)
        self._feed = (
            self._chunks if linked else StreamFeed(self.block, ports, self._per_item, self.pins, self._resets)
        )
        upstream = [list(wiring.upstream(End(self.block.alias(), port.number))) for port in ports]
        for port, aliases in zip(ports, upstream, strict=True):
            channels, is_direct = self._form.array.band.channels, len(aliases) <= 1
            port.may_be_decimated = {channels}.__contains__ if is_direct else lambda factor: True
        self.is_live = all(aliases and _is_live(aliases[-1]) for aliases in upstream)
        is_watched = self.is_live and len(ports) > 1
        self._watch = SilenceWatch(self._form.array.sample_rate_hz) if is_watched else None

    def detach(self, ending: Ending) -> None:
        while self._copying:
            event, items = self._copying.popleft()
            event.synchronize()
            if self._feed is self._chunks:
                self._feed.give_back(items)
        self._feed.close()
        self.inbox.abandoned = ending.is_final
        self._lost_the_rest = self._feed is not self._chunks and ending is not Ending.RAN_ITS_COURSE
        self._ask_for_large_buffers()

    def retire(self) -> None:
        """The source needs its chunks back, to go on for its other readers."""
        if samples := self.unfinished()["samples"]:
            logger.warning("the %s was taken out with %d samples on their way", self.block.name(), samples)
        self._give_all_back()
        self._lost_the_rest = True

    def begin_rest(self) -> bool:
        """In place of `begin` as the flowgraph stops. False once all that was lent has been taken."""
        self._allowance = self.loan_items * self._per_item
        if self._feed is not self._chunks or self.aligner.ended:
            return False
        port = self.aligner.ports[0]
        return port.taken < port.arrived or self.inbox.has_more()

    def end(self) -> None:
        """From any thread, end every port with what it holds at the next step."""
        self._ending = True

    @property
    def copying(self) -> bool:
        return bool(self._copying)

    def unfinished(self) -> dict[str, int]:
        with self.inbox.changed:
            lent = sum(loan.chunk.span.samples for loan in self.inbox.items)
        arrived = max(0 if port.ended else port.arrived - port.taken for port in self.aligner.ports)
        return {"samples": lent + arrived}

    def warn_of_uneven_end(self) -> None:
        """GNU Radio ends a block with the first of its stock sources, whatever the others still have."""
        ports = [port for port in self.aligner.ports if not port.ended]
        dry = [str(port.number) for port in ports if port.taken >= port.arrived]
        if 0 < len(dry) < len(ports):
            logger.warning(
                "the run ended with nothing more on port %s, though others had more", ", ".join(dry)
            )

    def items_needed(self) -> list[int]:
        ports = self.aligner.ports
        if self._copying or self._ending or self.aligner.ended or self._is_time_to_look():
            return [0] * len(ports)
        self._feed.wait(STEP_SECONDS)
        return [int(not (port.ended or port.number in self._stragglers.numbers)) for port in ports]

    def begin(self, inputs: Ports) -> None:
        ports, self._ran_dry = self.aligner.ports, False
        if self._feed is self._chunks:
            room_items, step_items = CHUNKS_IN_FLIGHT * self.loan_items, self.loan_items
        else:  # with no upload under way, a source needs only half of the buffer to work in
            room_items = self._buffer_items
            step_items = self.chunk_items if self.pins else room_items // 2
        self._allowance = step_items * self._per_item
        self.fill = min(self._feed.arrive(inputs) / room_items, 1.0)
        if self._ending:
            for port in ports:
                port.mark(port.arrived, Marks(last_samples=0))
        if self._watch:
            self._looked_at_s = time.monotonic()
            waiting = [None if port.ended else port.arrived - port.taken for port in ports]
            self._watch.look(self._looked_at_s, waiting, max(port.arrived for port in ports))
            self._stragglers.look(self._looked_at_s, self._watch.silent)

    def next_step(self, most: int) -> tuple[Step, list[NDArray[np.uint8] | None]] | None:
        """Aligned samples, with the flat bytes of each port that has them."""
        if self._allowance < self._unit_samples:
            return None
        while (step := self.aligner.step(min(most, self._allowance), self._stragglers.numbers)) is None:
            if self.aligner.ended or not self._feed.advance():
                self._ran_dry = not self.aligner.ended
                return None
        units = -(-step.samples // self._unit_samples)
        self._allowance -= units * self._unit_samples
        return step, [
            None if position is None else self._bytes(port, position, units)
            for port, position in enumerate(step.positions)
        ]

    def release(self, copied: Event) -> None:
        """Give back what has been copied. The latest copies run on, so that the bus is never idle."""
        taken = [
            (port.arrived if port.ended else port.taken) // self._per_item for port in self.aligner.ports
        ]
        most_left = _COPIES_AHEAD
        if taken != self._released:
            self._copying.append((copied, taken))
            self._released = taken
        elif self._copying and not (self._ran_dry and self._feed.wait(_REFILL_SECONDS)):
            most_left = len(self._copying) - 1  # with nothing to take, there is time to wait for the oldest
        while self._copying and (len(self._copying) > most_left or self._copying[0][0].done):
            event, items = self._copying.popleft()
            event.synchronize()
            self._feed.give_back(items)

    def _bytes(self, port: int, position: int, units: int) -> NDArray[np.uint8]:
        first_item, items = self._feed.items_at_hand(port)
        start = (position - first_item * self._per_item) // self._unit_samples * self._unit_bytes
        return items.reshape(-1)[start : start + units * self._unit_bytes]

    def _is_time_to_look(self) -> bool:
        """GNU Radio does not call a block that waits for a port, so a silence must be looked for."""
        self._looked_at_s = self._looked_at_s or time.monotonic()
        return bool(self._watch) and time.monotonic() - self._looked_at_s > SILENT_SECONDS / 4

    def _skip_what_was_lost(self, has_one_writer: bool) -> None:
        """GNU Radio empties its buffers at a restart. Sources that tag their time show how much was lost."""
        ports = self.aligner.ports
        self._give_all_back()
        if any(port.arrived for port in ports):
            for port in ports:
                port.lose_the_rest()
            if not self.aligner.has_time_tags:
                self._level_untagged_ports(is_in_step=has_one_writer or self._realigns)
                logger.warning(
                    "the restart lost the samples that were on their way to the %s", self.block.name()
                )
        self._released = [port.arrived // self._per_item for port in ports]

    def _level_untagged_ports(self, is_in_step: bool) -> None:
        """One block's outputs lose up to the same sample. Those of several slip by unknown amounts."""
        ports = self.aligner.ports
        front = max(map(next_index, ports))
        for port in ports if len(ports) > 1 else ():
            if not port.is_timed:
                time_known = is_in_step and port.head()[0].time_known
                port.mark(port.arrived, Marks(sample_num=front, time_known=time_known))
                port.is_timed = False

    def _give_all_back(self) -> None:
        self._chunks.give_back([2**63])
        while self.inbox.items:
            self.inbox.take().release()

    def _ask_for_large_buffers(self) -> None:
        """GNU Radio sizes the upstream buffers for twice a block's decimation."""
        self.block.set_relative_rate(1, self._buffer_items // 2)


def _is_live(source_alias: str) -> bool:
    if (ours := block_named(source_alias)) and (output := ours.port_of(VoltageOutput)):
        return output.is_live
    return not _REPLAYS.search(source_alias)
