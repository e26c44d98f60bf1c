"""A rank's own voltages, cut into items that begin where the other ranks' do."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from xengine.engine.gaps import within
from xengine.model import Array, Layout
from xengine.model.stream import Chunk, Gaps, Span


def _nothing() -> None:
    pass


@dataclass
class Parcel:
    """Whole items ``[item, byte]``, of which ``span`` says the rest. The stream may end within the last."""

    items: NDArray[np.uint8]
    span: Span
    release: Callable[[], None] = _nothing

    @property
    def stop(self) -> int:
        return self.span.first_sample + self.span.samples


class Parcels:
    """A queue of one rank's samples, which come in ``own_layout`` and leave in ``layout``.

    A chunk is copied only where the layouts differ, or its items do not begin where the rounds need them to.
    ``ended`` says that the last chunk has come. ``rewound`` is set when time steps back.
    """

    def __init__(self, array: Array, own_layout: Layout, layout: Layout) -> None:
        self.ended = self.rewound = False
        self._array, self._own_layout, self._layout = array, own_layout, layout
        self._item_samples = layout.samples_per_item
        self._ready: deque[Parcel] = deque()
        self._partial: Parcel | None = None  # one item, which the next chunk may complete
        self._position: int | None = None

    @property
    def head(self) -> Parcel | None:
        """What is to be sent next."""
        return self._ready[0] if self._ready else None

    def add(self, chunk: Chunk) -> None:
        """Take the next chunk, when there is no `head`."""
        span, partial = chunk.span, self._partial
        self.ended = span.last
        if span.samples:
            self.rewound |= self._position is not None and span.first_sample < self._position
            self._position = span.first_sample + span.samples
            if partial and not self._continues(partial, span):
                self._finish_partial(last=False)
            parcel = Parcel(chunk.items, span, chunk.release)
            if self._partial:
                self._recut(parcel, self._own_layout, self._partial.span.first_sample)
            elif self._own_layout != self._layout:
                self._recut(parcel, self._own_layout, span.first_sample)
            else:
                self._ready.append(self._padded(parcel))
        if span.last:
            self._finish_partial(last=True)

    def realign(self, grid_sample: int) -> None:
        """Make the items of the `head` begin a whole number of items from a sample."""
        head = self.head
        if head is None or not (head.span.first_sample - grid_sample) % self._item_samples:
            return
        later, self._ready = [*self._ready, *filter(None, [self._partial])], deque()
        self._partial = None
        for parcel in later:
            if self._partial and not self._continues(self._partial, parcel.span):
                self._finish_partial(last=False)
            first = parcel.span.first_sample
            lead = (first - grid_sample) % self._item_samples
            self._recut(
                parcel, self._layout, self._partial.span.first_sample if self._partial else first - lead
            )
        if self.ended:
            self._finish_partial(last=True)

    def drop_before(self, sample: int) -> int:
        """Let go of the head's samples before a sample, and return their number."""
        if (head := self.head) is None or (dropped := min(sample, head.stop) - head.span.first_sample) <= 0:
            return 0
        if sample < head.stop:
            self.realign(sample)
            head = self._ready[0]
        if sample >= head.stop:
            self._ready.popleft().release()
        else:
            head.items = head.items[(sample - head.span.first_sample) // self._item_samples :]
            gaps = head.span.gaps[head.span.gaps[:, 0, 1] > sample]
            head.span = replace(head.span, first_sample=sample, samples=head.stop - sample, gaps=gaps)
        return dropped

    def _continues(self, partial: Parcel, span: Span) -> bool:
        before = partial.span
        is_in_item = partial.stop <= span.first_sample < before.first_sample + self._item_samples
        steady = (span.retune_hz, span.clock, span.time_known) == (
            before.retune_hz,
            before.clock,
            before.time_known,
        )
        return is_in_item and steady

    def _finish_partial(self, *, last: bool) -> None:
        partial, self._partial = self._partial, None
        if partial is not None:
            partial = self._padded(partial)
            partial.span = replace(partial.span, samples=partial.span.samples if last else self._item_samples)
            self._ready.append(partial)

    def _padded(self, parcel: Parcel) -> Parcel:
        """With a gap over the rest of its last item."""
        if rest := -parcel.span.samples % self._item_samples:
            gaps = np.concatenate([parcel.span.gaps, self._gap(parcel.stop, parcel.stop + rest)])
            parcel.span = replace(parcel.span, gaps=gaps)
        return parcel

    def _gap(self, start: int, stop: int) -> Gaps:
        box = (start, stop), (0, self._array.band.channels), (0, self._array.telescope.n_inputs)
        return np.array([box], np.int64)[: stop > start]

    def _recut(self, parcel: Parcel, layout: Layout, first_sample: int) -> None:
        """Copy a parcel into items from ``first_sample`` on, after any partial one, and keep the new rest."""
        span, per_item, partial = parcel.span, self._item_samples, self._partial
        samples = parcel.stop - first_sample
        items = np.zeros((-(-samples // per_item), self._layout.item_bytes(self._array)), np.uint8)
        gaps = [self._gap(partial.stop if partial else first_sample, span.first_sample)]
        gaps.append(within(span.gaps, span.first_sample, parcel.stop))
        if partial:
            items[0] = partial.items[0]
            gaps.append(partial.span.gaps)
        source, target = layout.view(parcel.items, self._array), self._layout.view(items, self._array)
        _copy_samples(target, span.first_sample - first_sample, source, span.samples)
        parcel.release()
        all_gaps, whole_items = np.concatenate(gaps), samples // per_item

        def part(start_item: int, stop: int) -> Parcel:
            start = first_sample + start_item * per_item
            inside = within(all_gaps, start, stop)
            return Parcel(
                items[start_item:], replace(span, first_sample=start, samples=stop - start, gaps=inside)
            )

        if whole_items:
            self._ready.append(part(0, first_sample + whole_items * per_item))
        self._partial = part(whole_items, parcel.stop) if samples % per_item else None


def _copy_samples(target: NDArray[np.uint8], offset: int, source: NDArray[np.uint8], samples: int) -> None:
    """Both are ``[item, time, ...]``. The source's first samples go to ``offset`` and on."""
    if target.shape[1] == 1:  # its items are then the time axis, and whole source items go at once
        target, offset = target.swapaxes(0, 1)[:, offset:], 0
    done = 0
    while done < samples:
        from_item, from_time = divmod(done, source.shape[1])
        to_item, to_time = divmod(offset + done, target.shape[1])
        if source.shape[1] == 1:
            count = min(samples - done, target.shape[1] - to_time)
            target[to_item, to_time : to_time + count] = source[done : done + count, 0]
        else:
            count = min(samples - done, source.shape[1] - from_time, target.shape[1] - to_time)
            target[to_item, to_time : to_time + count] = source[from_item, from_time : from_time + count]
        done += count
