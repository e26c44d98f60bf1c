"""The base of the blocks that turn a `VoltageReader` into a tagged stream."""

import time
from typing import Any

import numpy as np
import pmt

from xengine.blocks import tags
from xengine.blocks.base import WORK_DONE, Block, Ports
from xengine.model.stream import Span, VoltageReader

# In real time, samples are released in steps of about this long.
_PACE_SECONDS = 0.02


class VoltageSource(Block):
    """One output, whose items are those of the reader's layout. ``real_time`` paces it to the sample rate."""

    def __init__(self, name: str, reader: VoltageReader, *, real_time: bool = False) -> None:
        super().__init__(name, [], [(np.uint8, (reader.layout.item_bytes(reader.array),))])
        self.reader = reader
        self.samples_out = 0
        self._pace_items: int | None = None
        if real_time:
            self._pace_items = max(reader.clock.samples(_PACE_SECONDS) // reader.layout.samples_per_item, 1)
        self._next_sample: int | None = None
        self._retune_hz: float | None = None
        self._opened = 0.0
        self._passed = 0  # samples and gaps so far
        self._ended = False

    def counters(self) -> dict[str, Any]:
        return {"samples_read": self.samples_out}

    def open(self) -> None:
        self._opened = time.monotonic()

    def close(self) -> None:
        self._ended = True
        self.reader.close()

    def step(self, inputs: Ports, outputs: Ports) -> int:
        if self._ended:
            return WORK_DONE
        if self._pace_items and not self.end_requested and self._is_early():
            return 0
        span = self.reader.read_into(outputs[0][: self._pace_items])
        per_item = self.reader.layout.samples_per_item
        items = -(-span.samples // per_item)
        if items:
            self._tag(span)
        self._ended = span.last or self.end_requested
        if self._ended:
            if not items:  # the mark needs an item to sit on
                outputs[0][0] = self.reader.layout.sample.zero_byte
                items = 1
            self._add_tag(tags.END, pmt.from_long(span.samples - (items - 1) * per_item), items - 1)
        self.samples_out += span.samples
        return items

    def _is_early(self) -> bool:
        return time.monotonic() - self._opened < self.reader.clock.seconds(self._passed)

    def _tag(self, span: Span) -> None:
        if span.first_sample != self._next_sample:
            for key, value in tags.start_tags(span, self.reader.clock):
                self._add_tag(key, value)
        if self._next_sample is not None:
            self._passed += max(span.first_sample - self._next_sample, 0)
        self._passed += span.samples
        self._next_sample = span.first_sample + span.samples
        if span.retune_hz != self._retune_hz:
            self._retune_hz = span.retune_hz
            band = self.reader.array.band
            centre_hz = (band.first_channel_hz or 0.0) + (band.channel_width_hz or 0.0) * (
                band.channels - 1
            ) / 2
            self._add_tag(tags.RX_FREQ, pmt.from_double(centre_hz + span.retune_hz))
        if len(span.gaps):
            self._add_tag(tags.GAPS, pmt.init_s64vector(span.gaps.size, span.gaps.ravel().tolist()))

    def _add_tag(self, key: str, value: Any, item: int = 0) -> None:
        self.add_item_tag(0, self.nitems_written(0) + item, pmt.intern(key), value)
