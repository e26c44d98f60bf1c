"""Publish dumps on ZeroMQ."""

import time
from typing import Any

from xengine.blocks.dump_blocks import DumpSink
from xengine.model import Visibilities
from xengine.net import Publisher
from xengine.net.curve import Folder
from xengine.net.publisher import CLOSE_SECONDS, QUEUE_BYTES

_WAIT_SECONDS = 0.05


class ZmqSink(DumpSink):
    """Publishes each dump as one ZeroMQ message, and an end message after the last.

    endpoint: where to listen, such as ``tcp://127.0.0.1:5555`` or ``ipc:///tmp/dumps``. It is bound at
        once, and the attribute ``endpoint`` has the port that was chosen for ``*``.
    policy: ``"replay"`` holds the flowgraph back until subscribers have room, and loses nothing.
        ``"live"`` never holds it back: it drops, counts and logs what does not fit the queue.
    subscribers: how many subscribers replay waits for before the first dump.
    queue_bytes: the most that is queued for a subscriber, though two dumps always fit.
    linger_seconds: how long to wait after the end for subscribers to leave; None is 20.
    keys: a folder made by ``xengine keys``, to encrypt and to admit only known clients; None or "" for none.
    """

    def __init__(
        self,
        endpoint: str,
        *,
        policy: str = "replay",
        subscribers: int = 1,
        queue_bytes: int = QUEUE_BYTES,
        linger_seconds: float | None = None,
        keys: Folder | None = None,
    ) -> None:
        self._publisher = Publisher(
            endpoint,
            policy=policy,
            subscribers=subscribers,
            queue_bytes=queue_bytes,
            linger_seconds=linger_seconds,
            keys=keys,
        )
        super().__init__("zmq_sink")
        self.endpoint = self._publisher.endpoint
        self._progress_at = time.monotonic()

    def counters(self) -> dict[str, Any]:
        return self._publisher.counters()

    def take(self, dump: Visibilities) -> bool:
        return self._note(self._publisher.publish(dump, timeout_seconds=_WAIT_SECONDS))

    def take_end(self) -> bool:
        return self._note(self._publisher.end(timeout_seconds=_WAIT_SECONDS))

    def close(self) -> None:
        self._publisher.close()

    def _note(self, progress: bool) -> bool:
        """Once the flowgraph is asked to end, a subscriber that has stalled is no longer waited for."""
        if progress:
            self._progress_at = time.monotonic()
        elif self.end_requested and time.monotonic() - self._progress_at > CLOSE_SECONDS:
            self._publisher.stop_waiting()
        return progress
