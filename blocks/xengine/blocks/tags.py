"""The stream tags that describe voltages."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np
import pmt

from xengine.engine.timeline import Marks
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


def read_marks(block: Any, port: int, first_item: int, stop_item: int) -> list[tuple[int, Marks]]:
    """What the tags on a range of a port's items say, by item and in order."""
    items: dict[int, Marks] = {}
    for tag in block.get_tags_in_range(port, first_item, stop_item):
        key = pmt.symbol_to_string(tag.key)
        if key not in _READERS:
            continue
        name, read = _READERS[key]
        try:
            setattr(items.setdefault(tag.offset, Marks()), name, read(tag.value))
        except (ValueError, TypeError, OverflowError, RuntimeError) as error:
            raise ValueError(
                f"the {key} tag on item {tag.offset} of port {port} is malformed: {error}"
            ) from None
    return sorted(items.items())


def _time_ns(value: Any) -> Fraction:
    seconds, fraction = (pmt.tuple_ref(value, part) for part in (0, 1))
    return (pmt.to_uint64(seconds) + Fraction(pmt.to_double(fraction))) * NS_PER_SECOND


_READERS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    SAMPLE_NUM: ("sample_num", pmt.to_uint64),
    RX_TIME: ("time_ns", _time_ns),
    RX_FREQ: ("tuning_hz", pmt.to_double),
    GAPS: ("gaps", lambda value: np.array(pmt.s64vector_elements(value), np.int64).reshape(-1, 3, 2)),
    END: ("last_samples", pmt.to_uint64),
}
