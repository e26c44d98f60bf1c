"""Ports that have come back from a silence, and still lie behind the others."""

import logging
from collections.abc import Collection
from dataclasses import dataclass

from xengine.engine.timeline import Aligner, Marks, Port

logger = logging.getLogger(__name__)

# One that has gained less than this share on the others, in this time, has lost samples.
_LEAST_GAIN, _TRIAL_SECONDS = 0.1, 1.0
# One is waited for again once this share of its lag is left.
_NEAR_SHARE = 0.25


@dataclass
class _Return:
    """When a port came back, the sample that the others had reached, and how far behind it was."""

    time_s: float
    front: int
    lag_samples: int
    is_given_up: bool = False


class Stragglers:
    """Waiting for a port that will never catch up would hold up the others, and then pair the wrong samples.

    ``realigns`` says that the ports' offsets are found from their fringes, so that one may rejoin anywhere.
    """

    def __init__(self, aligner: Aligner, realigns: bool) -> None:
        self._aligner, self._ports, self._realigns = aligner, aligner.ports, realigns
        self._returns: dict[int, _Return | None] = {}

    @property
    def numbers(self) -> Collection[int]:
        """The ports that are not to be waited for, the silent ones included."""
        return self._returns.keys()

    def look(self, now_s: float, silent: Collection[int]) -> None:
        self._returns |= dict.fromkeys(silent)
        for number in self._returns.keys() - silent:
            port, front = self._ports[number], max(map(next_index, self._ports))
            lag_samples = front - next_index(port)
            back = self._returns[number] = self._returns[number] or _Return(now_s, front, lag_samples)
            is_gaining = back.lag_samples - lag_samples >= _LEAST_GAIN * (front - back.front)
            if lag_samples <= _NEAR_SHARE * back.lag_samples:
                del self._returns[number]
            elif all(other.ended for other in self._ports if other.number not in self._returns):
                self._discard(port)  # or it would pass for a step back in time
            elif now_s - back.time_s >= _TRIAL_SECONDS and not (is_gaining or back.is_given_up):
                back.is_given_up = True
                self._give_up(port, front)

    def _discard(self, port: Port) -> None:
        self._aligner.discarded += port.arrived - port.taken
        port.taken = port.arrived

    def _give_up(self, port: Port, front: int) -> None:
        if self._realigns:
            self._discard(port)
            port.mark(port.arrived, Marks(sample_num=front, time_known=port.head()[0].time_known))
            del self._returns[port.number]
        else:
            logger.warning(
                "port %d lost samples in its silence and no tag says how many, so it is left out: "
                "turn on align, or start again",
                port.number,
            )


def next_index(port: Port) -> int:
    """That of the sample after those that wait on a port."""
    _, index, available = port.head()
    return index + available
