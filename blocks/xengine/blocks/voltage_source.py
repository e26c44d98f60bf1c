"""The base of the blocks that give the voltages of a `VoltageReader`."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pmt
from numpy.typing import NDArray

from xengine.blocks import tags
from xengine.blocks.base import WORK_DONE, Block, Ending, Ports
from xengine.blocks.links import readers_of
from xengine.blocks.voltage_feeds import Loan
from xengine.blocks.voltage_input import VoltageInput, VoltageOutput
from xengine.blocks.wiring import End, Wiring
from xengine.engine.lending import Lender
from xengine.engine.sizing import free_host_bytes, nearest_power_of_two
from xengine.engine.timeline import Marks
from xengine.model.stream import Chunk, Span, VoltageReader

logger = logging.getLogger(__name__)

# In real time, samples are released in steps of about this long.
_PACE_SECONDS = 0.02
_LARGE_LOAN_BYTES, _LEAST_LARGE_LOANS, _LOANS_IN_FREE_MEMORY = 2**28, 64, 32


class VoltageSource(Block):
    """One output, whose items are those of the reader's layout. ``real_time`` paces it to the sample rate.

    Where only our own blocks read it, they borrow the reader's memory and GNU Radio's buffer is not used.
    The reader's controls, counters, summary and shortfall are passed on.
    """

    def __init__(self, name: str, reader: VoltageReader, *, real_time: bool = False) -> None:
        self.controls = reader.controls
        super().__init__(name, [], [(np.uint8, (reader.layout.item_bytes(reader.array),))])
        self.reader = reader
        self.samples_out = 0
        self._output = _Output(self, reader, real_time)
        self._pace_items: int | None = None
        if real_time:
            self._pace_items = max(reader.clock.samples(_PACE_SECONDS) // reader.layout.samples_per_item, 1)
        self._paced_from_s = 0.0
        self._ended = self._was_closed = False

    def counters(self) -> dict[str, Any]:
        return {"samples_read": self.samples_out} | self.reader.counters()

    def summary(self) -> list[str]:
        return self.reader.summary()

    def shortfall(self) -> str | None:
        return self.reader.shortfall()

    def progress(self) -> int:
        return self.samples_out

    def prepare_change(self, request: Mapping[str, Any]) -> Callable[[], object]:
        return self.reader.prepare_change(request)

    def open(self) -> None:
        # What came while the others compile would overflow the buffer, and the run would open with a gap.
        for block in self.downstream():
            block.is_ready.wait()
        if self._was_closed and not self._ended:
            self.reader.reopen()
        self.reader.start()
        self._paced_from_s = time.monotonic() - self._passed_seconds()

    def close(self) -> None:
        self._was_closed = True
        if self.ending is Ending.RAN_ITS_COURSE and not self._ended:  # as after the last scan
            self.reader.skip_the_rest()
        self.reader.close()

    def step(self, inputs: Ports, outputs: Ports) -> int:
        if self._output.owes_a_ring:
            self._output.owes_a_ring = False
            return 1
        if self._ended or self._output.is_abandoned:
            return WORK_DONE
        early_s = self._passed_seconds() - (time.monotonic() - self._paced_from_s)
        if early_s > 0 and not self.end_requested:
            time.sleep(min(early_s, _PACE_SECONDS))  # or GNU Radio would call again each millisecond
            return 0
        span, items = self._output.send(outputs[0], self._pace_items, is_last=self.end_requested)
        if span is not None:
            self._ended = span.last
            self.samples_out += span.samples
        return items

    def _passed_seconds(self) -> float:
        return float(self.reader.clock.seconds(self._output.passed_samples)) if self._pace_items else 0.0


class _Output(VoltageOutput):
    """Sends a reader's samples, with marks wherever they do not simply follow on."""

    def __init__(self, block: Block, reader: VoltageReader, is_paced: bool) -> None:
        super().__init__(block)
        self.is_live = reader.is_live
        self.owes_a_ring = False
        self.passed_samples = 0  # gaps included
        self._reader, self._is_paced = reader, is_paced
        self._readers: list[VoltageInput] = []
        self._lender: Lender | None = None
        self._previous: Span | None = None
        self._must_mark = True

    def attach(self, wiring: Wiring) -> None:
        readers, needs_items = readers_of(wiring, End(self.block.alias(), 0), VoltageInput)
        self._readers = [] if needs_items else readers
        for port in self._readers:
            port.inbox.is_fed = True
        self._must_mark = True
        # A restart empties the buffer, and a reader that still holds chunks is not called without an item.
        self.owes_a_ring = bool(self._readers and self._previous)
        if not self._readers:
            return
        self._lender = self._lender or Lender(self._reader, self._loan_items())
        for port in self._readers:
            port.loan_items = self._lender.chunk_items
        if any(port.pins for port in self._readers):
            try:
                self._lender.pin()
            except RuntimeError as error:
                logger.warning("uploads go through the driver's staging, and are slower: %s", error)

    def _loan_items(self) -> int:
        """A long replay into a GPU repays the time that it takes to lock more memory."""
        usual, reader = max(port.chunk_items for port in self._readers), self._reader
        if self.is_live or self._is_paced or not any(port.pins for port in self._readers):
            return usual
        large_bytes = min(_LARGE_LOAN_BYTES, free_host_bytes() // _LOANS_IN_FREE_MEMORY)
        large = nearest_power_of_two(large_bytes // reader.layout.item_bytes(reader.array))
        if reader.total_samples is not None:
            large = min(large, reader.total_samples // reader.layout.samples_per_item // _LEAST_LARGE_LOANS)
        return max(usual, large)

    def detach(self, ending: Ending) -> None:
        for port in self._readers:
            if ending.is_final:
                port.inbox.close()
            port.inbox.stop_feeding()

    @property
    def is_abandoned(self) -> bool:
        return any(port.inbox.abandoned for port in self._readers)

    def send(self, room: NDArray[np.uint8], max_items: int | None, is_last: bool) -> tuple[Span | None, int]:
        """Send what the reader has, and return its span and the items that GNU Radio is to count."""
        if not (self._readers and self._lender):
            span = self._reader.read_into(room[:max_items])
            span = replace(span, last=span.last or is_last)
            return span, self._tag(span, room)
        if not self._lender.wait_for_room():
            return None, 0
        began_s = time.perf_counter()
        chunk = self._lender.lend(max_items)
        self.block.busy_seconds += time.perf_counter() - began_s
        span = replace(chunk.span, last=chunk.span.last or is_last)
        if not (span.samples or span.last):
            return span, 0
        marks = replace(self._marks(span), last_samples=span.samples if span.last else None)
        loan = Loan(Chunk(chunk.items, span, chunk.release), marks, len(self._readers))
        for port in self._readers:
            port.inbox.put(loan)
        return span, 1

    def _tag(self, span: Span, room: NDArray[np.uint8]) -> int:
        layout = self._reader.layout
        items = -(-span.samples // layout.samples_per_item)
        self._add_tags(self._marks(span), 0)
        if span.last:
            if not items:  # the mark needs an item to sit on
                room[0], items = layout.sample.zero_byte, 1
            self._add_tags(
                Marks(last_samples=span.samples - (items - 1) * layout.samples_per_item), items - 1
            )
        return items

    def _add_tags(self, marks: Marks, item: int) -> None:
        for key, value in tags.tags_of(marks):
            self.block.add_item_tag(0, self.block.nitems_written(0) + item, pmt.intern(key), value)

    def _marks(self, span: Span) -> Marks:
        if not span.samples:
            return Marks()
        previous = self._previous or Span(span.first_sample, 0, retune_hz=span.retune_hz)
        skipped = span.first_sample - previous.first_sample - previous.samples
        clock = span.clock or previous.clock or self._reader.clock
        new_epoch = (clock, span.time_known) != (previous.clock or self._reader.clock, previous.time_known)
        marks = Marks()
        if skipped or new_epoch or self._must_mark:
            marks = tags.start_marks(
                span.first_sample, clock if span.time_known else replace(clock, epoch_ns=None)
            )
            marks.new_epoch = new_epoch or None
            if skipped < 0 or new_epoch or not span.time_known:
                marks.time_known = span.time_known
        if span.retune_hz != previous.retune_hz or self._must_mark:
            band = self._reader.array.band
            centre_hz = (band.first_channel_hz or 0.0) + (band.channel_width_hz or 0.0) * (
                band.channels - 1
            ) / 2
            marks.tuning_hz = centre_hz + span.retune_hz
        marks.gaps = span.gaps if len(span.gaps) else None
        self.passed_samples += max(skipped, 0) + span.samples
        self._previous, self._must_mark = replace(span, clock=clock), False
        return marks
