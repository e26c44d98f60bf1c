"""Voltages from packets, as a `VoltageReader` that lends its memory."""

import logging
import math
import os
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.model.clock import parse_time
from xengine.model.stage import Change
from xengine.model.stream import Chunk, Gaps, LendingReader, Span
from xengine.packets.buffer import allocate_buffer
from xengine.packets.gaps import missing_boxes
from xengine.packets.inputs import protocol_of
from xengine.packets.intake import Intake
from xengine.packets.pcap_transport import PcapTransport
from xengine.packets.preset import described_protocol
from xengine.packets.report import CAUSES
from xengine.packets.settings import PacketSettings, described_array, refuse_unused
from xengine.packets.slots import Loan
from xengine.packets.socket_transport import SocketTransport
from xengine.packets.table import read_packet_format
from xengine.packets.transport import Transport
from xengine.packets.udp_sockets import parse_addresses

logger = logging.getLogger(__name__)

_TICK_SECONDS, _GATHER_SECONDS, _REPORT_SECONDS = 0.004, 0.05, 0.25
_SLOW_TICK_SECONDS, _SLOW_BYTES_A_TICK, _FLOOD_BYTES_A_SECOND = 0.02, 2**19, 12.5e9
# Each chunk costs time in Python, so a fast stream is lent in pieces of this size.
_CHUNK_BYTES = 2**26
FATES = ("used", "late", "wild", "duplicate", "short", "foreign", "skipped", "incomplete", "dropped")
"""Every packet that is received comes to one of these."""


class PacketReader(LendingReader):
    """Binds its sockets at once, and receives from `start`, or the first read, on.

    protocol: "udp" or "spead".
    address: as for `UdpSource`, or a `Transport`.
    options: those of `PacketSettings`.
    """

    controls = frozenset({"start_time"})

    def __init__(self, protocol: str, address: str | int | Sequence[str] | Transport, **options: Any) -> None:
        self.protocol, settings = protocol, PacketSettings(**options)
        addresses = [] if isinstance(address, Transport) else parse_addresses(protocol, address)
        self.is_live = not isinstance(address, Transport) or address.is_live
        refuse_unused(settings, is_live=self.is_live)
        form = read_packet_format(protocol, *described_array(settings))
        if form.epoch_ns is not None and settings.start_time:
            raise ValueError("these packets carry their own time, so give no start time")
        self.clock = form.array.clock(
            parse_time(settings.start_time) if settings.start_time else form.epoch_ns
        )
        self.brings_epoch = form.has_sync_time
        self.total_samples = None if settings.duration is None else self.clock.samples(settings.duration)
        if self.total_samples is not None and self.total_samples < 1:
            raise ValueError(f"the duration must be at least one sample, not {settings.duration} s")
        self._buffer = allocate_buffer(form, settings, self.is_live)
        self.array, self.layout, self.lent_memory = self._buffer.array, form.layout, self._buffer.items
        if not isinstance(address, Transport):
            address = SocketTransport(protocol, addresses, settings, len(form.ids))
        self._transport, self.addresses = address, address.addresses
        self._intake = Intake(form, self._buffer, self._transport, self.clock, settings)
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._error: Exception | None = None
        self._samples_left: float = self.total_samples or math.inf
        self._next_sample = self._used = self._lost = self._overflowed = 0
        self._reported_s = -math.inf
        self._is_started = self._is_closed = self._is_rest_unwanted = False
        # The ``present`` of the items that were still open to packets when the stream was cut off.
        self._last_present: list[NDArray[np.uint8]] = []

    def start(self) -> None:
        if self._is_started:
            return
        self._intake.is_end_wanted &= not self._is_closed
        self._is_started, self._is_closed, self._is_rest_unwanted = True, False, False
        self._intake.start()
        if self._transport.has_threads:
            self._thread = threading.Thread(target=self._supervise, name="packet window", daemon=True)
            self._thread.start()
            logger.info("listening on %s", self._transport.name)

    def reopen(self) -> None:
        """Listen again on the same ports. What was held is kept, and what was missed is a gap."""
        self.start()

    def request_end(self) -> None:
        self._intake.is_end_wanted = True

    def skip_the_rest(self) -> None:
        self._is_rest_unwanted = True

    def prepare_change(self, request: Mapping[str, Any]) -> Change:
        if self._intake.form.epoch_ns is not None:
            raise ValueError("these packets carry their own time")
        if not isinstance(request["start_time"], str):
            raise ValueError(f"start_time must be an ISO 8601 time, not {request['start_time']!r:.40}")
        epoch_ns = parse_time(request["start_time"])
        return lambda: self._intake.set_epoch(epoch_ns)

    def lend(self, max_items: int) -> Chunk:
        self.start()
        deadline = time.monotonic() + _GATHER_SECONDS
        with self._changed:
            wanted = min(max_items, max(_CHUNK_BYTES // self.lent_memory.shape[1], 1))
            if self._transport.has_threads:
                self._changed.wait_for(lambda: self._has_enough(wanted), _GATHER_SECONDS)
            else:
                self._fetch(wanted, deadline)
            if self._error:
                raise self._error
            window = self._intake.window
            if window and (loan := window.slots.lend(wanted)):
                return self._chunk_of(loan)
            if self._intake.is_finished and not (self.is_live or self._used):
                raise ValueError(self._why_empty())
            return Chunk(
                self.lent_memory[:0], Span(self._next_sample, 0, last=self._intake.is_finished), _nothing
            )

    def advance(self) -> None:
        """Take in what has come, and move the window, with nothing read."""
        with self._changed:
            self._intake.step()
            if (now_s := self._transport.now_s()) - self._reported_s >= _REPORT_SECONDS:
                self._reported_s = now_s
                self._log_mishaps()
            self._changed.notify_all()

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_started, self._is_closed = False, True
        if self._thread:
            self._thread.join()
        self._lost -= self._count_cut_short()
        self._transport.close()
        if window := self._intake.window:
            if not self._wants_more:
                window.give_up_strays()
            window.timeline.restarts.flush()
        self._log_mishaps()
        self._intake.report.close()
        if held := self.counters()["packets_dropped"] - self._counters(is_final=False)["packets_dropped"]:
            logger.warning(
                "the source on %s was stopped early, and still holds %d packets", self._transport.name, held
            )

    def counters(self) -> dict[str, Any]:
        return self._counters(is_final=self._is_closed)

    @property
    def _wants_more(self) -> bool:
        return bool(self._samples_left) and not self._is_rest_unwanted

    def _count_cut_short(self) -> int:
        """The packets that are missing from the last items only because a stop came before they did."""
        last_present, self._last_present = self._last_present, []
        if not (last_present and self._intake.window):
            return 0
        # For each sender and cell, the items since its last packet; 0 where it has sent none.
        items_missing = np.argmax(np.concatenate(last_present)[::-1] > 0, axis=0)
        packets = int(items_missing[items_missing <= self._intake.window.ring.reach].sum())
        return packets if packets and self._transport.was_cut_short() else 0

    def _counters(self, *, is_final: bool) -> dict[str, Any]:
        counts = {"used": self._used} | self._intake.counts()
        waiting = max(counts["received"] - sum(counts[fate] for fate in FATES), 0)
        if is_final:  # what is still held lies after the duration, or has been abandoned
            counts["dropped" if self._wants_more else "skipped"] += waiting
        counts |= {"lost": self._lost, "overflowed": self._overflowed}
        window = self._intake.window
        return {
            **{f"packets_{name}": counts[name] for name in ("received", "lost", *FATES, "overflowed")},
            "restarts": window.timeline.restarts.total if window else 0,
            "packet_buffer_fill": window.slots.fill if window else 0.0,
            **self._intake.report.levels(),
        }

    def summary(self) -> list[str]:
        counters = self.counters()
        others = [
            f", {count:,} {name}" for name in (*CAUSES, "skipped") if (count := counters[f"packets_{name}"])
        ]
        return [f"Packets: {counters['packets_received']:,} received, {self._used:,} used{''.join(others)}"]

    def _supervise(self) -> None:
        try:
            received = 0
            while not (self._is_closed or self._intake.is_finished):
                self.advance()
                before, received = received, self._intake.counts()["received"]
                if self._intake.window or not self._transport.backlog().any():
                    time.sleep(self._tick_seconds(received - before))
        except Exception as error:  # raised again in the reading thread
            self._error = error

    def _tick_seconds(self, packets: int) -> float:
        """A slow stream is looked at seldom, if the ring could take a sudden flood meanwhile."""
        window, form = self._intake.window, self._intake.form
        is_slow = packets * form.heap_bytes // form.parts < _SLOW_BYTES_A_TICK
        is_steady = window is not None and window.timeline.current and not self._intake.is_end_wanted
        has_room = self.lent_memory.nbytes >= _SLOW_TICK_SECONDS * _FLOOD_BYTES_A_SECOND
        return _SLOW_TICK_SECONDS if is_slow and is_steady and has_room else _TICK_SECONDS

    def _has_enough(self, items: int) -> bool:
        window = self._intake.window
        is_ready = window is not None and window.slots.closed_items >= min(items, window.slots.most_items)
        return is_ready or self._intake.is_finished or self._error is not None

    def _fetch(self, items: int, deadline: float) -> None:
        """With no threads, packets are taken in only when they are wanted."""
        while not self._has_enough(items):
            self.advance()
            if self.is_live or time.monotonic() > deadline:
                return
            window = self._intake.window
            if window and self._intake.is_waiting_for_room:
                if window.slots.closed_items:
                    return
                time.sleep(0 if window.slots.is_idle else _TICK_SECONDS / 4)

    def _chunk_of(self, loan: Loan) -> Chunk:
        assert self._intake.window
        form, segment, give_back = self._intake.form, loan.segment, self._intake.window.slots.give_back
        first = loan.first_item * form.samples + segment.phase * form.samples // form.timestamp_step
        previous_stop = segment.delivered_stop
        if previous_stop is None and segment.is_fresh:
            self._samples_left = self.total_samples or math.inf
        gap_counts = previous_stop is not None or segment.is_outage
        if previous_stop is None and segment.follows:
            previous_stop, segment.follows = segment.follows.delivered_stop, None
        gap = 0 if previous_stop is None else max(first - previous_stop, 0)
        if gap >= self._samples_left and gap_counts:
            self._lost += int(self._samples_left) // form.samples * loan.present[0].size
            self._samples_left = 0
            return Chunk(loan.items[:0], Span(first, 0, last=True), _nothing)
        if (
            gap < self._samples_left
        ):  # or else it is a leap, which says nothing of how long the run has lasted
            self._samples_left -= gap
        samples = int(min(len(loan.items) * form.samples, self._samples_left))
        count = -(-samples // form.samples)
        present = loan.present[:count]
        self._samples_left -= samples
        segment.delivered_stop = self._next_sample = first + samples
        self._used += int(loan.used_packets[:count].sum())
        self._lost += (gap // form.samples + count) * present[0].size - int(np.count_nonzero(present))
        if self._intake.is_finished and self.is_live:
            self._last_present.append(present)
        self._intake.report.delivered(present.max(axis=(0, 2)) > 0, self._transport.now_s())
        gaps, is_last = self._gaps(first, samples, present), not self._samples_left
        clock = segment.clock if (time_known := segment.time_known) else self.array.clock()
        span = Span(first, samples, gaps, last=is_last, clock=clock, time_known=time_known)
        return Chunk(loan.items[:count], span, give_back)

    def _gaps(self, first_sample: int, samples: int, present: NDArray[np.uint8]) -> Gaps:
        form = self._intake.form
        cell = np.array([[form.samples], [form.channels // form.parts], [form.inputs]])
        boxes: Gaps = missing_boxes(present) * cell
        boxes[:, 0] = boxes[:, 0].clip(0, samples) + first_sample
        boxes[:, 1] = (boxes[:, 1] - self._buffer.first_channel % form.channels).clip(
            0, self.array.band.channels
        )
        boxes[:, 2] = boxes[:, 2].clip(0, self.array.telescope.n_inputs)
        return boxes[boxes[:, 1, 0] < boxes[:, 1, 1]]

    def _log_mishaps(self) -> None:
        self._overflowed = self._transport.overflowed()
        if window := self._intake.window:
            self._intake.report.log_mishaps(self._counters(is_final=False), window.ring.shared)

    def _why_empty(self) -> str:
        assert self._intake.window
        received, shared = self._intake.counts()["received"], self._intake.window.ring.shared
        cause = f": {self._intake.report.oddity(shared)}" if shared.odd_kind else ""
        return (
            f"none of the {received:,} UDP packets in {self._transport.name} fits the [packets] table{cause}"
        )


def _nothing() -> None: ...


def open_packets(inputs: Sequence[str | os.PathLike[str]], /, **options: Any) -> PacketReader:
    """A reader of addresses, all ``udp://`` or all ``spead://``, or of pcap files, merged by their times."""
    protocols = {protocol_of(name) for name in inputs}
    if len(protocols) != 1:
        raise ValueError("the inputs must be all files, all udp:// or all spead://")
    if protocol := protocols.pop():
        return PacketReader(protocol, ",".join(map(str, inputs)), **options)
    settings = PacketSettings(**options)
    array, description = described_array(settings)
    protocol = described_protocol(description)
    form = read_packet_format(protocol, array, description)
    return PacketReader(protocol, PcapTransport(inputs, form, settings.pcap_port), **options)
