"""What every source of voltages offers: capture files, the simulator and the network alike."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from xengine.model.clock import Clock
from xengine.model.layout import Layout
from xengine.model.stage import Step
from xengine.model.telescope import Array

Gaps = NDArray[np.int64]
"""Boxes of missing samples, ``[box, axis, start/stop]`` over the axes sample index, channel and input.

Stops are exclusive and boxes may overlap. Whatever bytes lie inside a box are ignored.
"""


def no_gaps() -> Gaps:
    return np.empty((0, 3, 2), np.int64)


@dataclass(frozen=True)
class Span:
    """A run of consecutive samples that a reader has just delivered.

    ``samples`` fills whole items, unless the run is the ``last``. ``retune_hz`` is how far the band
    lies from the one in the reader's ``array``. ``clock`` is None while the reader's own holds, and else
    has the epoch of these samples. ``time_known`` is false where their counter has restarted, and nobody
    has said when.
    """

    first_sample: int
    samples: int
    gaps: Gaps = field(default_factory=no_gaps)
    retune_hz: float = 0.0
    last: bool = False
    clock: Clock | None = None
    time_known: bool = True


@dataclass(frozen=True)
class Chunk:
    """Voltages on loan, ``[item, byte]``, which are uploaded from where they lie.

    ``release`` gives their memory back. It is called once, in order, from any thread, unless it is empty.
    """

    items: NDArray[np.uint8]
    span: Span
    release: Callable[[], None]

    def move_into(self, items: NDArray[np.uint8]) -> Span:
        """Copy it to the start of ``items[item, byte]``, and release it."""
        if self.span.samples:
            items[: len(self.items)] = self.items
            self.release()
        return self.span


class VoltageReader(Step):
    """A stream of voltages.

    total_samples: None where it has no known end.
    is_live: whether its samples cannot wait.
    brings_epoch: whether its spans will have an epoch even if ``clock`` has none.
    """

    array: Array
    layout: Layout
    clock: Clock
    total_samples: int | None
    is_live = brings_epoch = False

    def start(self) -> None:
        """Begin to receive, where samples come by themselves. The first read does so too."""

    def read_into(self, items: NDArray[np.uint8]) -> Span:
        """Fill the start of ``[item, byte]`` and say what was put there.

        Returns within about 0.1 s, with no samples if none have come. Not called after the last span.
        """
        raise NotImplementedError

    def request_end(self) -> None:
        """From any thread, to a reader that is live: deliver all that has come, and then the last span."""

    def skip_the_rest(self) -> None:
        """Before `close`: the reader's user has had all that it wants, so what is held is no loss."""


class LendingReader(VoltageReader):
    """One that receives into memory of its own, and so can spare a copy by lending it.

    ``lent_memory`` is the one array in which all chunks lie. It outlives the reader's `close`.
    """

    lent_memory: NDArray[np.uint8]

    def lend(self, max_items: int) -> Chunk:
        """As `read_into`, with no copy. Earlier chunks may still be on loan."""
        raise NotImplementedError

    def read_into(self, items: NDArray[np.uint8]) -> Span:
        return self.lend(len(items)).move_into(items)
