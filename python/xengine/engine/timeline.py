"""Where each port's samples lie in time, going by its tags, and how the ports line up.

A position counts the samples that have come through a port; an index places them in time.
"""

import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

from xengine.model.clock import NS_PER_SECOND, Clock
from xengine.model.stream import Gaps, no_gaps

logger = logging.getLogger(__name__)


@dataclass
class Marks:
    """What the tags on one item say. ``last_samples`` is how many the item holds if it is the last."""

    sample_num: int | None = None
    time_ns: Fraction | None = None
    tuning_hz: float | None = None
    gaps: Gaps | None = None
    last_samples: int | None = None


class Timebase:
    """Turns time tags into indices, alike for all ports. An epoch that the user gave is kept."""

    def __init__(self, given: Clock) -> None:
        self._given = given
        self._of_tags: Clock | None = None
        self._warned = False

    @property
    def clock(self) -> Clock:
        return self._given if self._given.epoch_ns is not None else self._of_tags or self._given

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
        return index


@dataclass
class Run:
    """Consecutive samples, from ``position`` until the next run's."""

    position: int
    index: int
    clock: Clock
    retune_hz: float = 0.0
    gaps: Gaps = field(default_factory=no_gaps)


class Port:
    """``arrived`` and ``taken`` are positions."""

    def __init__(self, timebase: Timebase) -> None:
        self.arrived = self.taken = 0
        self._timebase = timebase
        self._runs = deque([Run(0, 0, timebase.clock)])
        self._end: int | None = None
        self._sample_num: int | None = None
        self._first_tuning_hz: float | None = None

    def mark(self, position: int, marks: Marks) -> None:
        """Take the tags of the item at a position, in the order of their items."""
        last = self._runs[-1]
        index = expected = last.index + position - last.position
        # gr-ata repeats a packet's number on each of its vectors.
        stated = marks.sample_num is not None and marks.sample_num != self._sample_num
        if stated and marks.sample_num is not None:
            index = self._sample_num = marks.sample_num
        clock, retune_hz = last.clock, last.retune_hz
        if marks.time_ns is not None:
            index = self._timebase.place(marks.time_ns, index, stated, at_start=position == 0)
            clock = self._timebase.clock
        if marks.tuning_hz is not None:
            if self._first_tuning_hz is None:
                self._first_tuning_hz = marks.tuning_hz
            retune_hz = marks.tuning_hz - self._first_tuning_hz
        if marks.gaps is not None or (index, clock, retune_hz) != (expected, last.clock, last.retune_hz):
            self._runs.append(
                Run(position, index, clock, retune_hz, no_gaps() if marks.gaps is None else marks.gaps)
            )
        if marks.last_samples is not None and self._end is None:
            self._end = position + marks.last_samples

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


class Step(NamedTuple):
    """Samples to take together, from a position in each port that has them."""

    first_sample: int
    samples: int
    positions: list[int | None]
    clock: Clock
    retune_hz: float
    gaps: list[Gaps]


class Aligner:
    """Steps through the ports together. ``unit`` is the number of samples that cannot be split."""

    def __init__(self, n_ports: int, clock: Clock, unit: int) -> None:
        timebase = Timebase(clock)
        self.ports: Sequence[Port] = [Port(timebase) for _ in range(n_ports)]
        self.discarded = 0  # samples of one port that lay behind the others
        self.missing = 0  # samples that some port lacked
        self._unit = unit
        self._next: int | None = None

    @property
    def ended(self) -> bool:
        return all(port.ended for port in self.ports)

    def step(self, most: int) -> Step | None:
        """The next samples, or None until every port that goes on has shown where it is."""
        while True:
            heads = {port: port.head() for port in self.ports if not port.ended}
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
        positions = [port.taken if port in present else None for port in self.ports]
        gaps = [
            run.gaps for port, (run, _, _) in present.items() if port.taken == run.position and len(run.gaps)
        ]
        for port in present:
            port.taken += samples
        self.missing += samples * (len(present) < len(self.ports))
        self.missing += 0 if self._next is None else max(first - self._next, 0)
        self._next = first + samples
        # The first port speaks for all, even while it is the one missing.
        leader = next(iter(heads.values()))[0]
        return Step(first, samples, positions, leader.clock, leader.retune_hz, gaps)
