"""The base of the readers that stand between a rank's own reader and its correlator."""

from collections.abc import Mapping
from typing import Any

from xengine.model.stage import Change
from xengine.model.stream import VoltageReader

# Live ranks that are further apart than this do not share a clock.
MOST_APART_SECONDS = 5.0


class Relay(VoltageReader):
    """Passes on the controls, counters and reports of ``own``."""

    def __init__(self, own: VoltageReader) -> None:
        self.own = own
        self.is_live, self.brings_epoch, self.controls = own.is_live, own.brings_epoch, own.controls

    def start(self) -> None:
        self.own.start()

    def request_end(self) -> None:
        """From any thread: end this rank's stream where the other ranks' will end."""
        raise NotImplementedError

    def skip_the_rest(self) -> None:
        self.own.skip_the_rest()

    def prepare_change(self, request: Mapping[str, Any]) -> Change:
        return self.own.prepare_change(request)

    def counters(self) -> dict[str, Any]:
        return self.own.counters()

    def summary(self) -> list[str]:
        return self.own.summary()

    def shortfall(self) -> str | None:
        return self.own.shortfall()

    def close(self) -> None:
        self.own.close()
