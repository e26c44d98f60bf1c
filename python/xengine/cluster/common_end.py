"""Makes the ranks of a replay end at the same sample when they are asked to stop."""

import time
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from xengine.cluster.job import Job
from xengine.cluster.relay import Relay
from xengine.engine.gaps import within
from xengine.model.stream import Span, VoltageReader

_TOPIC = "position at the stop"
_WAIT_SECONDS = 0.01


class CommonEnd(Relay):
    """Reads on to where the furthest rank had come, so that all their dumps join."""

    def __init__(self, job: Job, own: VoltageReader) -> None:
        super().__init__(own)
        self.array, self.layout, self.clock = own.array, own.layout, own.clock
        self.total_samples = own.total_samples
        self._job = job
        self._position = 0
        self._is_asked_to_end = False

    def request_end(self) -> None:
        self._is_asked_to_end = True

    def read_into(self, items: NDArray[np.uint8]) -> Span:
        if not self._is_asked_to_end:
            return self._noted(self.own.read_into(items))
        self._job.announce(_TOPIC, self._position)
        if len(positions := self._job.heard(_TOPIC)) < self._job.size:
            self._job.check()
            time.sleep(_WAIT_SECONDS)
            return Span(self._position, 0)
        stop = max(positions.values())
        if self._position >= stop:
            return Span(self._position, 0, last=True)
        span = self.own.read_into(items[: -(-(stop - self._position) // self.layout.samples_per_item)])
        if span.first_sample + span.samples > stop:
            samples, gaps = max(stop - span.first_sample, 0), within(span.gaps, span.first_sample, stop)
            span = replace(span, samples=samples, gaps=gaps, last=True)
        return self._noted(span)

    def _noted(self, span: Span) -> Span:
        if span.samples:
            self._position = span.first_sample + span.samples
        if span.last:
            self._job.announce(_TOPIC, self._position)
        return span
