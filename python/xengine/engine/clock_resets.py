"""Notices in a stock source's tags that its clock or counter was set, as opposed to a gap."""

import logging
from dataclasses import replace
from typing import NamedTuple

from xengine.engine.timeline import Marks, may_be_utc
from xengine.model.clock import NS_PER_SECOND, Clock

logger = logging.getLogger(__name__)

# A shorter step back is taken for samples that are repeated.
_LEAST_RESET_SECONDS = 1.0


class _Reading(NamedTuple):
    """What a port's clock or counter said at a position, and how often it had been set by then."""

    seconds: float
    position: int
    is_utc: bool
    resets: int


class ClockResets:
    """Rewrites marks so that the samples after a reset have the new date, or an unknown time.

    ``given`` is the block's own clock. Marks with both a number and a time, or that say whether the time is
    known, come from a source that keeps track of this itself.
    """

    def __init__(self, given: Clock) -> None:
        self._has_given_epoch, self._rate_hz = given.epoch_ns is not None, given.sample_rate_hz
        self._latest: dict[tuple[int, bool], _Reading] = {}
        self._resets = 0
        self._first_ports: dict[bool, int] = {}  # one that began with UTC, and one that began without

    def checked(self, port: int, position: int, marks: Marks) -> Marks:
        """Take each port's marks in order. Raises ValueError if the ports' clocks cannot be compared."""
        rate_hz = self._rate_hz = self._rate_hz or marks.rate_hz
        is_counter = marks.sample_num is not None
        if is_counter == (marks.time_ns is not None) or marks.time_known is not None or not rate_hz:
            if is_counter:
                self._latest.pop((port, True), None)
            return marks
        seconds = (marks.sample_num or 0) / rate_hz + float(marks.time_ns or 0) / NS_PER_SECOND
        is_utc = marks.time_ns is not None and may_be_utc(marks.time_ns)
        if position == 0 and not (is_counter or self._resets):
            self._check_start(port, is_utc)
        first = _Reading(seconds, position, is_utc, 0 if is_counter else self._resets)
        before = self._latest.setdefault((port, is_counter), first)
        if is_counter and seconds == before.seconds:  # gr-ata repeats a packet's number
            return marks
        back_s = before.seconds + (position - before.position) / rate_hz - seconds
        has_restarted = back_s > _LEAST_RESET_SECONDS and not is_utc and self._has_given_epoch
        resets = before.resets + (has_restarted or is_utc != before.is_utc)
        self._latest[port, is_counter] = _Reading(seconds, position, is_utc, resets)
        if resets < self._resets:  # a reading from before another port's reset no longer places anything
            return replace(marks, time_ns=None)
        if resets > self._resets:
            result = "and dates the samples from there" if is_utc else "so the time is unknown from there"
            logger.warning("the clock of port %d was set after %d samples, %s", port, position, result)
        if resets > (before.resets if is_counter else self._resets):
            marks = replace(marks, new_epoch=True)
        self._resets = resets
        return replace(marks, time_known=False) if resets and not is_utc else marks

    def _check_start(self, port: int, is_utc: bool) -> None:
        self._first_ports.setdefault(is_utc, port)
        if len(self._first_ports) > 1:
            raise ValueError(
                f"the rx_time of port {self._first_ports[True]} is UTC and that of port "
                f"{self._first_ports[False]} is not: set both clocks, or put a Tag Gate before each port"
            )
