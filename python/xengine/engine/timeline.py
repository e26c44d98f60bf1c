"""Where each port's samples lie in time, going by its tags, and how the ports line up.

A position counts the samples that have come through a port; an index places them in time.
"""

import logging
import math
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

from xengine.model.clock import NS_PER_SECOND, Clock
from xengine.model.stream import Gaps, no_gaps

logger = logging.getLogger(__name__)

# From 1990 to 2200. A device whose clock was never set counts from 0, or from when it was switched on.
_PLAUSIBLE_UNIX_SECONDS = 631_152_000, 7_258_118_400
# Receivers round a frequency or a rate that they are asked for.
_SAME_TUNING_HZ = 1.0
_SAME_RATE = 1e-6


def may_be_utc(time_ns: Fraction) -> bool:
    """Whether a source's clock reads as if it had been set to Unix time."""
    earliest, latest = _PLAUSIBLE_UNIX_SECONDS
    return earliest <= time_ns / NS_PER_SECOND < latest


@dataclass
class Marks:
    """What the tags on one item say. ``last_samples`` is how many the item holds if it is the last.

    Where ``time_known`` is stated, so is ``sample_num``, even if it repeats the one before.
    """

    sample_num: int | None = None
    time_ns: Fraction | None = None
    tuning_hz: float | None = None
    rate_hz: float | None = None
    time_known: bool | None = None
    new_epoch: bool | None = None
    gaps: Gaps | None = None
    last_samples: int | None = None


class Timebase:
    """Turns tags into indices and tunings, alike for all ports. An epoch that the user gave is kept."""

    def __init__(self, given: Clock) -> None:
        self._given = given
        self._of_tags: Clock | None = None
        self._tags_are_utc = False
        self._first_tuning_hz: float | None = None
        self._warned = False

    @property
    def clock(self) -> Clock:
        if self._given.epoch_ns is None and self._of_tags is not None and self._tags_are_utc:
            return self._of_tags
        return self._given

    def forget_epoch(self) -> None:
        self._given, self._of_tags = replace(self._given, epoch_ns=None), None

    def follow_rate(self, rate_hz: float, port: int, may_be_decimated: Callable[[int], bool]) -> None:
        """Take a source's rate where none is known, and refuse one that is not the array's."""
        if (known_hz := self._given.sample_rate_hz) is None:
            if may_be_decimated(1):
                self._given = replace(self._given, sample_rate_hz=rate_hz)
            return
        ratio = rate_hz / known_hz
        factor = round(ratio) if math.isfinite(ratio) else 0
        is_whole = factor >= 1 and math.isclose(ratio, factor, rel_tol=_SAME_RATE)
        if not (is_whole and (factor == 1 or may_be_decimated(factor))):
            raise ValueError(
                f"the rx_rate tag on port {port} says {rate_hz:,.10g} samples a second, and the array says "
                f"{known_hz:,.10g}: correct one of them, or put a Tag Gate for rx_rate after a resampler"
            )

    def retune_hz(self, tuning_hz: float, port: int, is_first: bool) -> float:
        """How far a port's tuning lies from the one that all began with."""
        if self._first_tuning_hz is None:
            self._first_tuning_hz = tuning_hz
        shift_hz = tuning_hz - self._first_tuning_hz
        if is_first and abs(shift_hz) > _SAME_TUNING_HZ:
            raise ValueError(
                f"port {port} is tuned to {tuning_hz / 1e6:.9g} MHz and another to "
                f"{self._first_tuning_hz / 1e6:.9g} MHz, by their rx_freq tags: tune them alike"
            )
        return shift_hz if abs(shift_hz) > _SAME_TUNING_HZ or not is_first else 0.0

    def place(self, time_ns: Fraction, index: int, index_is_stated: bool, at_start: bool) -> int:
        """The index of a sample with this time, which would otherwise have ``index``."""
        if self._given.sample_rate_hz is None:
            if not (index_is_stated or self._warned):
                self._warned = True
                logger.warning("rx_time tags are ignored, as the sample rate is unknown")
            return index
        if self._of_tags is not None:
            timed = self._of_tags.sample_at(time_ns)
            if not index_is_stated:
                return timed
            if timed == index or abs(self._of_tags.time_ns(index) - time_ns) <= 2:  # tags are rounded
                return index
        elif at_start and not index_is_stated and self._given.epoch_ns is None:
            # Counting from 1970 puts dumps in the same places for every receiver and every restart.
            index = replace(self._given, epoch_ns=0).sample_at(time_ns)
        epoch_ns = round(time_ns - self._given.seconds(index) * NS_PER_SECOND)
        self._of_tags = replace(self._given, epoch_ns=epoch_ns)
        self._tags_are_utc = index_is_stated or may_be_utc(time_ns)
        if not self._tags_are_utc and self._given.epoch_ns is None:
            logger.warning("rx_time is not UTC, so the date is unknown: set the clock, or give a start time")
        return index


@dataclass
class Run:
    """Consecutive samples, from ``position`` until the next run's."""

    position: int
    index: int
    clock: Clock
    retune_hz: float = 0.0
    time_known: bool = True
    gaps: Gaps = field(default_factory=no_gaps)


class Port:
    """``arrived`` and ``taken`` are positions.

    ``may_be_decimated`` says whether the port's rate could be its source's divided by a whole number.
    """

    def __init__(self, number: int, timebase: Timebase) -> None:
        self.number = number
        self.arrived = self.taken = 0
        self.is_tuned = self.is_timed = False
        self.may_be_decimated: Callable[[int], bool] = lambda factor: factor == 1
        self._timebase = timebase
        self._runs = deque([Run(0, 0, timebase.clock)])
        self._end: int | None = None
        self._sample_num: int | None = None

    def mark(self, position: int, marks: Marks) -> None:
        """Take the tags of the item at a position, in the order of their items."""
        last, timebase = self._runs[-1], self._timebase
        expected = replace(last, position=position, index=last.index + position - last.position)
        run = replace(expected, gaps=no_gaps() if marks.gaps is None else marks.gaps)
        # gr-ata repeats a packet's number on each of its vectors.
        stated = marks.sample_num is not None and (
            marks.sample_num != self._sample_num or marks.time_known is not None
        )
        if stated and marks.sample_num is not None:
            run.index = self._sample_num = marks.sample_num
        if marks.new_epoch:
            timebase.forget_epoch()
        if marks.rate_hz is not None:
            timebase.follow_rate(marks.rate_hz, self.number, self.may_be_decimated)
        if marks.time_ns is not None:
            run.index = timebase.place(marks.time_ns, run.index, stated, at_start=position == 0)
        if marks.time_ns is not None or marks.rate_hz is not None or marks.new_epoch:
            run.clock = timebase.clock
        if stated or marks.time_ns is not None:
            self.is_timed, run.time_known = True, marks.time_known is not False
        if marks.tuning_hz is not None:
            run.retune_hz = timebase.retune_hz(marks.tuning_hz, self.number, is_first=not self.is_tuned)
            self.is_tuned = True
        if marks.gaps is not None or _placing(run) != _placing(expected):
            self._runs.append(run)
        if marks.last_samples is not None and self._end is None:
            self._end = position + marks.last_samples

    def lose_the_rest(self) -> None:
        """What has arrived and is not taken is gone, and so is an unknown amount after it."""
        last = self._runs[-1]
        self.taken, self._sample_num = self.arrived, None
        index = last.index + self.arrived - last.position
        time_known = last.time_known and last.clock.epoch_ns is None  # an unknown date cannot be wrong
        self._runs.append(Run(self.arrived, index, last.clock, last.retune_hz, time_known))

    @property
    def ended(self) -> bool:
        return self._end is not None and self.taken >= self._end

    def head(self) -> tuple[Run, int, int]:
        """The run of the next sample, that sample's index, and how many consecutive ones have arrived."""
        while len(self._runs) > 1 and self._runs[1].position <= self.taken:
            self._runs.popleft()
        run = self._runs[0]
        stop = self._runs[1].position if len(self._runs) > 1 else self.arrived
        return run, run.index + self.taken - run.position, min(stop, self._end or stop) - self.taken


def _placing(run: Run) -> tuple[int, Clock, float, bool]:
    return run.index, run.clock, run.retune_hz, run.time_known


class Step(NamedTuple):
    """Samples to take together, from a position in each port that has them."""

    first_sample: int
    samples: int
    positions: list[int | None]
    clock: Clock
    retune_hz: float
    gaps: list[Gaps]
    time_known: bool = True


class Aligner:
    """Steps through the ports together. ``unit`` is the number of samples that cannot be split."""

    def __init__(self, n_ports: int, clock: Clock, unit: int) -> None:
        timebase = Timebase(clock)
        self.ports: Sequence[Port] = [Port(number, timebase) for number in range(n_ports)]
        self.discarded = 0  # samples of one port that lay behind the others
        self.missing = 0  # samples that some port lacked
        self._unit = unit
        self._next: int | None = None

    @property
    def ended(self) -> bool:
        return all(port.ended for port in self.ports)

    @property
    def has_time_tags(self) -> bool:
        """Whether every port has said where it is in time, and so would show a loss."""
        return all(port.is_timed for port in self.ports)

    def step(self, most: int, silent: Collection[int] = ()) -> Step | None:
        """The next samples, or None until every port that goes on has shown where it is.

        The ports numbered in ``silent`` are not waited for.
        """
        while True:
            heads = {port: port.head() for port in self.ports if not port.ended}
            heads = {port: head for port, head in heads.items() if head[2] or port.number not in silent}
            if not heads or not all(available for _, _, available in heads.values()):
                return None
            behind = {
                port: head for port, head in heads.items() if self._next is not None and head[1] < self._next
            }
            if self._next is None or len(behind) in (0, len(heads)):  # all behind is a step back in time
                break
            for port, (_, index, available) in behind.items():
                stale = min(available, self._next - index)
                port.taken += stale
                self.discarded += stale
        first = min(index for _, index, _ in heads.values())
        present = {port: head for port, head in heads.items() if head[1] == first}
        samples = min(most, *(n if index == first else index - first for _, index, n in heads.values()))
        if any(port.taken % self._unit for port in present):
            raise ValueError(f"the ports are out of step by part of an item of {self._unit} samples")
        # The first port speaks for all, even while it is the one missing.
        leader = next(iter(heads.values()))[0]
        retune_hz, astray = _common_tuning({port: run for port, (run, _, _) in present.items()}, leader)
        positions = [port.taken if port in present and port not in astray else None for port in self.ports]
        gaps = [
            run.gaps for port, (run, _, _) in present.items() if port.taken == run.position and len(run.gaps)
        ]
        for port in present:
            port.taken += samples
        self.missing += samples * (None in positions)
        self.missing += 0 if self._next is None else max(first - self._next, 0)
        self._next = first + samples
        time_known = all(run.time_known for run, _, _ in present.values())
        return Step(first, samples, positions, leader.clock, retune_hz, gaps, time_known)


def _common_tuning(runs: dict[Port, Run], leader: Run) -> tuple[float, list[Port]]:
    """The retune that most ports have, and the ports that are tuned elsewhere and so cannot be correlated."""
    shifts_hz = {port: run.retune_hz for port, run in runs.items() if port.is_tuned}

    def astray_from(shift_hz: float) -> list[Port]:
        return [port for port, own_hz in shifts_hz.items() if abs(own_hz - shift_hz) > _SAME_TUNING_HZ]

    candidates = dict.fromkeys(shifts_hz.values()) or [leader.retune_hz]
    common_hz = min(candidates, key=lambda shift_hz: len(astray_from(shift_hz)))
    return common_hz, astray_from(common_hz)
