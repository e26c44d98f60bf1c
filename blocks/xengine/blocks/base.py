"""What all our blocks share: failures that surface, safe lifetimes, and control messages."""

import atexit
import enum
import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar
from weakref import WeakSet

import pmt
from gnuradio import gr
from numpy.typing import NDArray

from xengine.blocks.wiring import End, Wiring, wiring_around
from xengine.model import Visibilities

logger = logging.getLogger(__name__)

WORK_DONE = -1
# A block that waits, or handles many small dumps, still returns this soon, to see controls and stops.
STEP_SECONDS = 0.05
Ports = Sequence[NDArray[Any]]

# GNU Radio holds no Python reference to a connected block, and crashes on one that was freed.
# The runner takes over the blocks of the flowgraphs that it runs.
unowned_blocks: list["Block"] = []
_blocks: WeakSet["Block"] = WeakSet()
_retiring = threading.Lock()


class Ending(enum.Enum):
    """Why a block's thread is ending."""

    RAN_ITS_COURSE = enum.auto()
    FAILED = enum.auto()  # it, or another block
    STOPPED = enum.auto()
    LOCKED = enum.auto()

    @property
    def is_final(self) -> bool:
        """Whether the block ended by itself, while the others may still run."""
        return self in (Ending.RAN_ITS_COURSE, Ending.FAILED)


class Port:
    """A block's inputs or output of one kind. GNU Radio's buffers and item counts are new at each start."""

    def __init__(self, block: "Block") -> None:
        self.block = block
        block.ports.append(self)

    def attach(self, wiring: Wiring) -> None:
        """Called at each start, before any block works."""

    def detach(self, ending: Ending) -> None:
        """Called at each stop."""

    def retire(self) -> None:
        """Called when the block has been taken out of a flowgraph that goes on."""

    def unfinished(self) -> dict[str, int]:
        """The "dumps" or "samples" that wait in it."""
        return {}


PortType = TypeVar("PortType", bound=Port)


class Block(gr.basic_block):
    """Subclasses implement `open`, `step` and `close`, and may raise from any of them.

    An exception that reached GNU Radio would hang or abort the process. Here it is logged, ends
    the block, and is kept in ``failure`` for the runner to raise.
    """

    # The keys of the control requests that this block takes.
    controls: frozenset[str] = frozenset()
    # In the whole process, since a block cannot see which others feed it.
    _failures = 0

    def __init__(self, name: str, in_sig: Sequence[Any], out_sig: Sequence[Any]) -> None:
        super().__init__(name, list(in_sig), list(out_sig))
        self.failure: Exception | None = None
        self.end_requested = self.stopped = self.is_open = False
        self.ending: Ending | None = None  # set before `close`
        self.busy_seconds = 0.0  # spent on its own work, and not waiting for a neighbour
        self.is_ready = threading.Event()
        self.ports: list[Port] = []
        self._wiring = Wiring()
        self._failures_at_start = self._n_blocks_upstream = 0
        self._is_paused = False
        self._changes: deque[Callable[[], object]] = deque()
        self.set_tag_propagation_policy(gr.TPP_DONT)
        if not in_sig:
            self.set_blkd_input_timer_value(1)  # or a source with nothing to give sleeps 250 ms
        if self.controls:
            self.message_port_register_in(pmt.intern("control"))
            self.set_msg_handler(pmt.intern("control"), self._on_control_message)
        unowned_blocks.append(self)
        _blocks.add(self)

    def open(self) -> None:
        """Called in the block's thread as the flowgraph starts, and again if it restarts after `close`."""

    def get_ready(self, is_first_start: bool) -> None:
        """After `open`, do what would otherwise hold up the first samples. ``is_ready`` is set afterwards."""

    def step(self, inputs: Ports, outputs: Ports) -> int:
        """GNU Radio's ``general_work``. It must return within a fraction of a second of waiting."""
        raise NotImplementedError

    def save_held(self) -> None:
        """Pass on what the block holds, as it is stopped or taken out and may never run again."""

    def close(self) -> None:
        """Called when the block ends for any reason, a failure in `open` included, but not for ``lock()``."""

    def counters(self) -> dict[str, Any]:
        """Running totals and levels by name, for status lines. Safe to call from any thread."""
        return {}

    def summary(self) -> list[str]:
        """Once the flowgraph has ended, what a command should print about this block's work."""
        return []

    def shortfall(self) -> str | None:
        """Once the flowgraph has ended, what was promised and lost. The run then fails with these words."""
        return None

    def progress(self) -> int:
        """A count that rises for as long as the block advances."""
        return 0

    def unfinished(self) -> dict[str, int]:
        """The "dumps" and "samples" that it holds, which a stop would abandon."""
        return {name: amount for port in self.ports for name, amount in port.unfinished().items()}

    def request_end(self) -> None:
        """Ask a source to mark its end and finish, so that the flowgraph drains."""
        self.end_requested = True

    def end_input(self) -> None:
        """Ask a block that takes voltages to finish with what has come, where its source cannot be asked."""

    def warm_up(self, example: Visibilities) -> None:
        """Compile whatever dumps like this one will need. Called before any block works, from any thread."""

    def downstream(self) -> list["Block"]:
        """Our blocks that this one's output reaches."""
        return [block for alias in self._wiring.downstream(self.alias()) if (block := block_named(alias))]

    @property
    def is_locked(self) -> bool:
        """Whether its flowgraph is. Stream items that are written then are lost as it restarts."""
        return self._wiring.locks > 0

    def port_of(self, kind: type[PortType]) -> PortType | None:
        return next((port for port in self.ports if isinstance(port, kind)), None)

    def prepare_change(self, request: Mapping[str, Any]) -> Callable[[], object]:
        """Check a control request, changing nothing, and return the action that applies it.

        Called from any thread, with keys from ``controls`` only. Raises ValueError to refuse.
        """
        raise NotImplementedError

    def commit_change(self, change: Callable[[], object]) -> None:
        """Have a prepared change applied in the block's thread, before its next step."""
        self._changes.append(change)

    def control(self, **request: Any) -> None:
        """Change a running block from any thread. A bad request raises and changes nothing."""
        if unknown := sorted(request.keys() - self.controls):
            raise ValueError(f"{self.name()} has no control named {unknown[0]!r}")
        self.commit_change(self.prepare_change(request))

    def apply_changes(self) -> None:
        while self._changes:
            self._changes.popleft()()

    def start(self) -> bool:
        is_first_start = self.ending is None
        self.stopped, self.ending, self._failures_at_start = False, None, Block._failures
        with self.guard():
            self._wiring = wiring_around(self.alias())
            self._wiring.after_unlock = _retire_removed_blocks
            _retire_removed_blocks(self._wiring)
            self._is_paused = False
            self._n_blocks_upstream = len(list(self._wiring.upstream(End(self.alias(), 0))))
            was_open, self.is_open = self.is_open, True
            for port in self.ports:
                port.attach(self._wiring)
            if not was_open:
                self.open()
            self.get_ready(is_first_start)
        self.is_ready.set()
        return True

    def general_work(self, inputs: Ports, outputs: Ports) -> int:
        if self.failure is None:
            with self.guard():
                self.apply_changes()
                return self.step(inputs, outputs)
        return WORK_DONE

    def stop(self) -> bool:
        ending = self.ending = self._why_ending()
        if ending is Ending.STOPPED and self.is_open and not (self.failure or self._wiring.abandons):
            with self.guard():
                self.save_held()
        if ending is not Ending.LOCKED:
            self.shut()
        for port in self.ports:
            with self.guard():
                port.detach(Ending.FAILED if self.failure else ending)
        self._is_paused = ending is Ending.LOCKED
        return True

    def retire(self) -> None:
        """Finish a block that was paused by ``lock()``, and will not be started again."""
        self._is_paused, self.ending = False, Ending.STOPPED
        if not self.failure:
            with self.guard():
                self.save_held()
        self.shut()
        for port in self.ports:
            port.retire()

    def shut(self) -> None:
        """Call `close`, keeping any failure. It is for a block that is not running."""
        with self.guard():
            self.close()
        self.end_requested, self.stopped, self.is_open = False, True, False

    def _why_ending(self) -> Ending:
        detail = self.detail()  # None for a block that never ran
        if detail is None or not detail.done():
            return Ending.LOCKED if self._wiring.locks else Ending.STOPPED
        return Ending.RAN_ITS_COURSE if Block._failures == self._failures_at_start else Ending.FAILED

    def _on_control_message(self, message: Any) -> None:
        try:
            self.control(**pmt.to_python(message))
        except Exception as error:  # a bad message must not end an observation
            logger.warning("%s refused a control message: %s", self.name(), error)

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Keeps an exception as the block's failure, where it would otherwise reach GNU Radio."""
        try:
            yield
        except Exception as error:
            logger.error("%s failed: %s", self.name(), error, extra={"raised_later": True})
            self.failure = self.failure or error
            Block._failures += 1


def block_named(alias: str) -> Block | None:
    """Our block with this alias, or None if it is somebody else's."""
    return next((block for block in list(_blocks) if block.alias() == alias), None)


def _retire_removed_blocks(wiring: Wiring) -> None:
    """Those that remain call this as they start, so that what the others held comes before anything new."""
    with _retiring:
        if paused := [block for block in list(_blocks) if block._is_paused and block._wiring is wiring]:
            remaining = wiring.aliases()
            _retire_in_order([block for block in paused if block.alias() not in remaining])


def _retire_in_order(blocks: Sequence[Block]) -> None:
    for block in sorted(blocks, key=lambda block: block._n_blocks_upstream):
        block.retire()


@atexit.register
def _exit_with_unraised_failure() -> None:
    """A script that calls ``top_block.run()`` itself would otherwise exit 0 after a block failed."""
    _retire_in_order([block for block in unowned_blocks if block._is_paused])
    shortfalls = [words for block in unowned_blocks if block.stopped and (words := block.shortfall())]
    for words in shortfalls:
        logger.error("%s", words)
    if shortfalls or any(block.failure for block in unowned_blocks):
        logging.shutdown()
        sys.stdout.flush()
        os._exit(1)
