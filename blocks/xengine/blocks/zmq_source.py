"""Receive dumps from ZeroMQ."""

from collections.abc import Sequence
from typing import Any

from xengine.blocks.base import Ports
from xengine.blocks.dump_blocks import DumpProducer
from xengine.net import Subscriber
from xengine.net.curve import Folder

_WAIT_SECONDS = 0.05


class ZmqSource(DumpProducer):
    """Dumps from a publisher, until its run ends. Messages that are not dumps are skipped and counted.

    endpoints: one such as ``tcp://127.0.0.1:5555``; or several, as a list or with commas between
        them, whose ranges of channels are joined by dump time.
    deadline_seconds: how long a dump waits for a missing range of channels, which is then flagged.
    follow: carry on after the end of a run, with the next run on the same endpoint.
    timeout_seconds: fail after waiting this long for a dump; None waits for ever.
    keys: a folder made by ``xengine keys``, where the publisher has keys; None or "" for none.
    """

    def __init__(
        self,
        endpoints: str | Sequence[str],
        *,
        deadline_seconds: float = 5.0,
        follow: bool = False,
        timeout_seconds: float | None = None,
        keys: Folder | None = None,
    ) -> None:
        self._subscriber = Subscriber(
            endpoints,
            deadline_seconds=deadline_seconds,
            follow=follow,
            timeout_seconds=timeout_seconds,
            keys=keys,
        )
        super().__init__("zmq_source", [])

    def counters(self) -> dict[str, Any]:
        return self._subscriber.counters()

    def produce_dumps(self, inputs: Ports) -> None:
        if self.end_requested or self._subscriber.ended:
            self.end_stream()
        elif (dump := self._subscriber.receive(_WAIT_SECONDS)) is not None:
            self.emit([dump])

    def close(self) -> None:
        self._subscriber.close()
