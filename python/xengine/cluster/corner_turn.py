"""The all-to-all: each rank reads some antennas in all channels, and gets all antennas in some channels."""

import logging
import math
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from xengine.cluster.job import Job, nap
from xengine.cluster.joint_array import check_alike, side_by_side
from xengine.cluster.launch import consecutive, divide
from xengine.cluster.outbox import Outbox
from xengine.cluster.parcels import Parcels
from xengine.cluster.relay import MOST_APART_SECONDS, Relay
from xengine.cluster.rounds import Offer, Round, Rounds
from xengine.cluster.shuffle import Shuffle
from xengine.engine.gaps import within
from xengine.kernels.cpu.copy_rows import whole_lines
from xengine.model import Clock, Layout, Telescope
from xengine.model.stream import Chunk, Gaps, LendingReader, Span, VoltageReader, no_gaps

logger = logging.getLogger(__name__)

ROUND_BYTES = 2**24
# Live samples wait this long for another rank's, which then count as missing.
LIVE_DEADLINE_SECONDS = 0.5
_ROUNDS_ON_LOAN = 4
_READ_SECONDS = 0.05
_OFFER_SECONDS = 0.02
_PACED_ROUND_SECONDS = 0.1  # a request to end waits for the round under way


class CornerTurn(Relay, LendingReader):
    """A reader of this rank's channels. Every rank makes one, from the reader of its antennas.

    The antennas follow each other in the order of the ranks. ``telescope`` describes them all; by
    default the readers do. Where one rank lacks samples that another has, its antennas have a gap.
    Live input is waited for only briefly, by the clock ``now``. ``paced`` says that the samples are taken
    in real time.

    The samples keep their layout where all ranks share one, since the correlator reorders them at no cost.
    """

    def __init__(
        self,
        job: Job,
        own: VoltageReader,
        *,
        telescope: Telescope | None = None,
        paced: bool = False,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        super().__init__(own)
        described = job.share((own.array, own.clock, own.layout, own.total_samples))
        arrays, clocks, layouts, totals = zip(*described, strict=True)
        check_alike(arrays, clocks, layouts)
        channels = divide(range(own.array.band.channels), job.size)
        antennas = [array.telescope.n_antennas for array in arrays]
        self._job, self._now, self._channels = job, now, channels[job.rank]
        self._inputs = consecutive([array.telescope.n_inputs for array in arrays])
        self.array = replace(
            own.array,
            telescope=telescope or side_by_side([array.telescope for array in arrays]),
            band=own.array.band.select(self._channels.start, self._channels.stop),
        )
        self.layout = own.layout if len(set(layouts)) == 1 else Layout(sample_type=own.layout.sample_type)
        self.clock: Clock = min(clocks, key=lambda clock: clock.epoch_ns or 0)
        self._shift = 0 if own.clock == self.clock else self.clock.sample_at(own.clock.epoch_ns or 0)
        self.total_samples: int | None = None if None in totals else max(totals)

        per_item = self.layout.samples_per_item
        sample_bytes = len(channels[0]) * self.array.telescope.n_inputs * self.layout.sample.size
        paced_samples = self.clock.samples(_PACED_ROUND_SECONDS) if paced else ROUND_BYTES
        round_items = max(min(ROUND_BYTES // sample_bytes, paced_samples) // per_item, 1)
        is_timed = self.is_live and self.clock.sample_rate_hz is not None
        most_apart = self.clock.samples(MOST_APART_SECONDS) if is_timed else math.inf
        self._rounds = Rounds(round_items * per_item, per_item, antennas, most_apart)
        pols = own.array.telescope.n_pols
        self._shuffle = Shuffle(job, self.layout, pols, consecutive(antennas), channels, round_items)
        self._outbox = Outbox(own, max(round_items * per_item // own.layout.samples_per_item, 1))
        self._parcels = Parcels(own.array, own.layout, self.layout)
        self.lent_memory = whole_lines(_ROUNDS_ON_LOAN, round_items, self.layout.item_bytes(self.array))
        self._free = list(self.lent_memory)
        self._own_clock = own.clock
        self._stopping = self._warned_of_epochs = False
        self._late_samples = self._max_items = 0
        self._active_at = time.monotonic()
        self._chunks = self._exchange_all()

    def counters(self) -> dict[str, Any]:
        own = {"exchange_late_samples": self._late_samples, "ranks_absent": len(self._rounds.absent)}
        return super().counters() | own

    def summary(self) -> list[str]:
        return super().summary() + [self._late_words()] * bool(self._late_samples)

    def shortfall(self) -> str | None:
        late = self._late_words() if self._late_samples and not self.is_live else None
        return "; ".join(filter(None, [super().shortfall(), late])) or None

    def request_end(self) -> None:
        # A rank that left on its own would strand the others in a round. Packets are drained first.
        if self.is_live:
            self.own.request_end()
        else:
            self._stopping = True

    def lend(self, max_items: int) -> Chunk:
        self._max_items = max_items
        deadline = time.monotonic() + _READ_SECONDS
        while (chunk := next(self._chunks)) is None:
            if time.monotonic() > deadline:
                self._job.check()
                return Chunk(self.lent_memory[0, :0], Span(0, 0), _keep)
            nap(self._active_at)
        return chunk

    def close(self) -> None:
        self._outbox.close()
        super().close()

    def _late_words(self) -> str:
        return f"{self._late_samples:,} samples of this rank's antennas came too late for the exchange"

    def _exchange_all(self) -> Iterator[Chunk | None]:
        """Yields None while it waits for other ranks, or for its memory to come back."""
        job, waiting_since = self._job, math.inf
        self._outbox.start()
        while True:
            while not self._free:
                yield None
                waiting_since = math.inf
            own = self._offer()
            waiting_since = min(waiting_since, self._now()) if own.samples and self.is_live else math.inf
            own = own._replace(overdue=self._now() - waiting_since > LIVE_DEADLINE_SECONDS)
            table = np.empty((job.size, len(own)), np.int64)
            yield from job.until_done([job.world.Iallgather(np.array(own, np.int64), table)])
            offers = [Offer(*row) for row in table.tolist()]
            turn = self._decide(offers)
            if turn.samples:
                self._active_at = time.monotonic()
                yield from self._exchange(turn, offers)
                waiting_since = math.inf
            elif turn.last:
                yield Chunk(self.lent_memory[0, :0], Span(turn.first_sample, 0, last=True), _keep)
            else:
                self._catch_up(turn)
                yield None

    def _offer(self) -> Offer:
        parcels = self._parcels
        if parcels.head is None and not parcels.ended:
            chunk = self._outbox.take(0 if self._job.rank in self._rounds.absent else _OFFER_SECONDS)
            if chunk is not None:
                self._own_clock = chunk.span.clock or self._own_clock
                parcels.add(replace(chunk, span=replace(chunk.span, clock=self._own_clock)))
        if parcels.head is None:
            return Offer(ended=parcels.ended, stopping=self._stopping)
        span = parcels.head.span
        padding, epoch_ns = -span.samples % self.layout.samples_per_item, self._epoch_of(span)
        return Offer(
            first_sample=span.first_sample + self._shift,
            samples=span.samples + padding,
            boxes=len(span.gaps),
            padding=padding,
            retune_millihertz=round(span.retune_hz * 1000),
            epoch_ns=epoch_ns or 0,
            has_epoch=epoch_ns is not None,
            time_known=span.time_known,
            rewound=parcels.rewound,
            stopping=self._stopping,
        )

    def _epoch_of(self, span: Span) -> int | None:
        """When the job's sample 0 was, by this rank's clock."""
        if span.clock is None or span.clock == self.own.clock:
            return self.clock.epoch_ns
        return span.clock.time_ns(-self._shift) if self._shift else span.clock.epoch_ns

    def _decide(self, offers: list[Offer]) -> Round:
        was_absent = self._job.rank in self._rounds.absent
        turn = self._rounds.decide(offers)
        if not was_absent and self._job.rank in self._rounds.absent:
            logger.warning("this rank's antennas are silent or behind, so the others go on without them")
        elif was_absent and self._job.rank not in self._rounds.absent:
            logger.info("this rank's antennas are back")
        return turn

    def _catch_up(self, turn: Round) -> None:
        """Make ready for the rounds from this one on, of which this rank is no sender."""
        first, head = turn.first_sample - self._shift, self._parcels.head
        if turn.realign and head and first < head.span.first_sample < first + self.layout.samples_per_item:
            self._parcels.realign(first)
        if not turn.undecided:
            self._late_samples += self._parcels.drop_before(first)

    def _exchange(self, turn: Round, offers: list[Offer]) -> Iterator[Chunk | None]:
        per_item, buffer = self.layout.samples_per_item, self._free.pop()
        items = buffer[: -(-turn.samples // per_item)]
        own = self._parcels.head if self._job.rank in turn.senders else None
        yield from self._shuffle.move(own.items[: len(items)] if own else None, items, turn.senders)
        gaps = yield from self._share_gaps(turn, offers, own.span.gaps if own else no_gaps())
        if own:
            self._parcels.rewound = False
            self._parcels.drop_before(turn.first_sample - self._shift + len(items) * per_item)
        else:
            self._catch_up(turn)
        model, done = self._span_of([offers[rank] for rank in turn.senders]), 0
        while done < len(items):
            first, lent = turn.first_sample + done * per_item, items[done : done + self._max_items]
            done += len(lent)
            stop = turn.first_sample + min(done * per_item, turn.samples)
            span = replace(model, first_sample=first, samples=stop - first, gaps=within(gaps, first, stop))
            if done < len(items):
                yield Chunk(lent, span, _keep)
            else:
                yield Chunk(lent, replace(span, last=turn.last), partial(self._free.append, buffer))
        self._active_at = time.monotonic()

    def _share_gaps(self, turn: Round, offers: list[Offer], own_gaps: Gaps) -> Generator[None, None, Gaps]:
        """Returns the gaps of all ranks in this one's channels, with the job's times and inputs."""
        job, width = self._job, len(self._channels)
        numbers = [6 * offer.boxes * (rank in turn.senders) for rank, offer in enumerate(offers)]
        gaps = np.empty((sum(numbers) // 6, 3, 2), np.int64)
        if len(gaps):
            moved = own_gaps + np.array([self._shift, 0, self._inputs[job.rank].start])[:, None]
            yield from job.until_done([job.world.Iallgatherv(np.ascontiguousarray(moved), [gaps, numbers])])
        gaps[:, 1] = (gaps[:, 1] - self._channels.start).clip(0, width)
        unsent = [
            ((turn.first_sample, turn.first_sample + turn.samples), (0, width), (inputs.start, inputs.stop))
            for rank, inputs in enumerate(self._inputs)
            if rank not in turn.senders
        ]
        return np.concatenate(
            [gaps[gaps[:, 1, 0] < gaps[:, 1, 1]], np.array(unsent, np.int64).reshape(-1, 3, 2)]
        )

    def _span_of(self, senders: list[Offer]) -> Span:
        """The tuning and time of a round. The time is known only where all its senders know the same one."""
        first = senders[0]
        epochs = {offer.epoch_ns if offer.has_epoch else None for offer in senders}
        agreed = len(epochs) == 1
        if not agreed and None not in epochs and self.clock.sample_rate_hz:
            spread_ns = max(offer.epoch_ns for offer in senders) - min(offer.epoch_ns for offer in senders)
            agreed = not self.clock.samples(spread_ns / 1e9)
        if not agreed and not self._warned_of_epochs:
            logger.warning("the ranks differ on the time of their samples, which is unknown until they agree")
        self._warned_of_epochs = not agreed
        clock = replace(self.clock, epoch_ns=first.epoch_ns if first.has_epoch else None)
        known = agreed and all(offer.time_known for offer in senders)
        return Span(0, 0, retune_hz=first.retune_millihertz / 1000, clock=clock, time_known=known)


def _keep() -> None:
    """Releases a chunk that is not the last of its round."""
