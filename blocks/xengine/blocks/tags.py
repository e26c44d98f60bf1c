"""The stream tags that describe voltages."""

from collections.abc import Iterator
from typing import Any

import pmt

from xengine.model.clock import NS_PER_SECOND, Clock
from xengine.model.stream import Span

SAMPLE_NUM = "sample_num"  # uint64: the index of the item's first sample
RX_TIME = "rx_time"  # (uint64, double): its Unix time in whole and fractional seconds
RX_FREQ = "rx_freq"  # double: the tuning in Hz; a change moves the band by as much
GAPS = "xengine_gaps"  # int64 vector: flattened boxes of missing samples, from this item on
END = "xengine_end"  # integer: this is the last item, and holds this many samples


def start_tags(span: Span, clock: Clock) -> Iterator[tuple[str, Any]]:
    """The tags that place a span in time."""
    yield SAMPLE_NUM, pmt.from_uint64(span.first_sample)
    if clock.epoch_ns is not None and clock.sample_rate_hz is not None:
        seconds, nanoseconds = divmod(clock.time_ns(span.first_sample), NS_PER_SECOND)
        yield RX_TIME, pmt.make_tuple(pmt.from_uint64(seconds), pmt.from_double(nanoseconds / NS_PER_SECOND))
