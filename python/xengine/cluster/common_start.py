"""Makes live ranks begin at the same sample, since each lays out the scans from its first."""

import time
from collections.abc import Callable
from dataclasses import replace

from xengine.cluster import first_dump
from xengine.cluster.job import Job
from xengine.cluster.relay import MOST_APART_SECONDS, Relay
from xengine.engine.gaps import within
from xengine.model.stream import Chunk, LendingReader, Span

_TOPIC = "first sample"
_NAP_SECONDS = 0.002


class CommonStart(Relay, LendingReader):
    """Leaves out the packets' samples before the latest of the ranks' first.

    A rank that has no packets is waited for only briefly, by the clock ``now``.
    """

    own: LendingReader

    def __init__(self, job: Job, own: LendingReader, now: Callable[[], float] = time.monotonic) -> None:
        super().__init__(own)
        self.array, self.layout, self.clock = own.array, own.layout, own.clock
        self.total_samples, self.lent_memory = own.total_samples, own.lent_memory
        self._job, self._now = job, now
        self._first: Chunk | None = None
        self._deadline_s = 0.0
        self._too_early: range | None = None  # None until the ranks have agreed
        self._left_out = 0

    def request_end(self) -> None:
        self.own.request_end()

    def summary(self) -> list[str]:
        words = f"left out the {self._left_out:,} samples that came before every rank had begun"
        return super().summary() + [words] * bool(self._left_out)

    def lend(self, max_items: int) -> Chunk:
        chunk = self._first or self.own.lend(max_items)
        if not chunk.span.samples:
            return chunk
        if self._too_early is None:
            if self._first is None:
                self._first, self._deadline_s = chunk, self._now() + first_dump.WAIT_SECONDS
                self._job.announce(_TOPIC, chunk.span.first_sample)
            firsts = self._job.heard(_TOPIC)
            if len(firsts) < self._job.size and self._now() <= self._deadline_s:
                time.sleep(_NAP_SECONDS)
                return replace(chunk, items=chunk.items[:0], span=Span(chunk.span.first_sample, 0))
            furthest = chunk.span.first_sample + self.clock.samples(MOST_APART_SECONDS)
            start = max(first for first in firsts.values() if first <= furthest)
            self._first, self._too_early = None, range(chunk.span.first_sample, start)
        if chunk.span.first_sample in self._too_early:
            return self._from(self._too_early.stop, chunk)
        self._too_early = range(0)  # for good, even if the timestamps restart
        return chunk

    def _from(self, start: int, chunk: Chunk) -> Chunk:
        span, per_item = chunk.span, self.layout.samples_per_item
        items = -(-(start - span.first_sample) // per_item)
        stop = span.first_sample + span.samples
        first = min(span.first_sample + items * per_item, stop)
        self._left_out += first - span.first_sample
        if first == stop:
            chunk.release()
        rest = replace(span, first_sample=first, samples=stop - first, gaps=within(span.gaps, first, stop))
        return Chunk(chunk.items[items:], rest, chunk.release)
