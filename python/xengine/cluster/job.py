"""The ranks of an MPI job: what they tell each other, and how they end together.

While a rank may still fail, nothing here blocks in MPI, since a blocked call would never hear of it.
"""

import logging
import math
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from xengine.cluster.launch import launched_ranks

logger = logging.getLogger(__name__)

NOTICE_TAG, DUMP_TAG, VOLTAGE_TAG = 1, 2, 3
# After a failure, the other ranks get this long to close their files, or to show that they are at it.
_CLOSE_SECONDS = 20.0
_SIGN_OF_LIFE_SECONDS = 1.0
_SPIN_SECONDS, _LONGEST_NAP_SECONDS = 2e-3, 5e-3
_BUSY_SECONDS, _POLLS_PER_TURN = 0.5, 32


class OtherRankFailed(RuntimeError):
    """Ends this rank's work. It is not itself a cause to report."""


def nap(waiting_since: float) -> None:
    """Sleep between polls, for longer as the wait goes on, so that a waiting rank leaves its core free."""
    waited = time.monotonic() - waiting_since
    if waited < _SPIN_SECONDS:
        os.sched_yield()
    else:
        time.sleep(min(waited / 50, _LONGEST_NAP_SECONDS))


class Job:
    """Starts MPI. A notice is a small value that a rank sends to all, once for each topic."""

    def __init__(self) -> None:
        try:
            import mpi4py

            mpi4py.rc.finalize = False  # at exit it would wait for ranks that may be gone
            from mpi4py import MPI
        except ImportError as error:
            raise OSError(f"running under mpirun or srun needs mpi4py ({error}); --shard does not") from None
        self._mpi = MPI
        self.world = MPI.COMM_WORLD
        self.rank: int = self.world.rank
        self.size: int = self.world.size
        if self.size != launched_ranks():
            raise OSError(
                f"{launched_ranks()} processes were started, but MPI sees {self.size}: use the mpirun "
                "of the MPI that mpi4py was built with, or srun --mpi=pmix"
            )
        if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
            raise OSError("this MPI library was built without MPI_THREAD_MULTIPLE")
        self.ranks_on_host: int = self.world.Split_type(MPI.COMM_TYPE_SHARED).size
        self._lock = threading.Lock()
        self._notices: defaultdict[str, dict[int, Any]] = defaultdict(dict)
        self._shares = 0
        self._showed_life_at = -math.inf
        self._announcements: list[Any] = []
        self._transfers: dict[int, list[Any]] = {}

    def announce(self, topic: str, value: Any = None) -> None:
        with self._lock:
            if self.rank not in self._notices[topic]:
                self._tell_all(topic, value)

    def show_life(self) -> None:
        """After another rank has failed: this one is still saving what it holds, and is to be waited for."""
        with self._lock:
            if (now := time.monotonic()) - self._showed_life_at >= _SIGN_OF_LIFE_SECONDS:
                self._showed_life_at = now
                self._tell_all("life", now)

    def _tell_all(self, topic: str, value: Any) -> None:
        self._notices[topic][self.rank] = value
        others = (rank for rank in range(self.size) if rank != self.rank)
        self._announcements += [self.world.isend((topic, value), to, NOTICE_TAG) for to in others]

    def heard(self, topic: str) -> dict[int, Any]:
        """What has been announced so far, by rank."""
        with self._lock:
            status = self._mpi.Status()
            while (message := self.world.improbe(tag=NOTICE_TAG, status=status)) is not None:
                about, value = message.recv()
                self._notices[about][status.source] = value
            return dict(sorted(self._notices[topic].items()))

    def has_failed(self) -> bool:
        return any(self.heard("outcome").values())

    def check(self) -> None:
        """For a step that waits on other ranks: raises if one has failed."""
        if self.has_failed():
            raise OtherRankFailed

    def share(self, value: Any) -> list[Any]:
        """Every rank's value, once all have given theirs. All ranks make these calls in the same order."""
        self._shares += 1
        topic = f"share {self._shares}"
        self.announce(topic, value)
        started = time.monotonic()
        while len(values := self.heard(topic)) < self.size:
            # A rank that failed after giving its value leaves this one to find its own cause.
            if self.has_failed() and len(self.heard(topic)) < self.size:
                raise OtherRankFailed
            nap(started)
        return list(values.values())

    def until_done(self, requests: list[Any], *, is_moving: bool = False) -> Iterator[None]:
        """Yields while transfers are under way.

        ``is_moving`` says that the other ends have begun too. MPI moves data only while it is polled, so it
        is then polled without a break, unless that takes so long that another rank must have stalled.
        """
        # A request keeps its buffer alive, and MPI goes on using that if the caller gives up.
        self._transfers[id(requests)] = requests
        are_done, polls = self._mpi.Request.Testall, 0
        busy_until = time.monotonic() + _BUSY_SECONDS * is_moving
        while not are_done(requests):
            polls += 1
            if time.monotonic() >= busy_until:
                yield
            elif not polls % _POLLS_PER_TURN:
                os.sched_yield()
        del self._transfers[id(requests)]

    def finish(self, cause: str | None) -> bool:
        """Wait for all ranks to end, with the cause if this one failed. Returns whether all succeeded.

        Rank 0 logs each cause once. If a rank does not answer after a failure, the job is aborted.
        """
        self.announce("outcome", cause)
        started, signs_of_life = time.monotonic(), self.heard("life")
        while len(outcomes := self.heard("outcome")) < self.size:
            if signs_of_life != (signs_of_life := self.heard("life")):
                started = time.monotonic()
            if time.monotonic() - started > (_CLOSE_SECONDS if cause else math.inf):
                logger.error("%s", cause)
                self.world.Abort(1)
            nap(started)
        ranks_by_cause = defaultdict(list)
        for rank, outcome in outcomes.items():
            if outcome:
                ranks_by_cause[outcome].append(str(rank))
        for outcome, ranks in ranks_by_cause.items() if self.rank == 0 else ():
            who = "every rank" if len(ranks) == self.size else f"rank {', '.join(ranks)}"
            logger.error("%s failed: %s", who, outcome, extra={"whole_job": True})
        self._mpi.Request.waitall(self._announcements)
        self.world.Barrier()  # the launcher kills all ranks once one has exited with an error
        if not ranks_by_cause:
            self._mpi.Finalize()
        return not ranks_by_cause
