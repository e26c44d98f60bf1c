"""Join the ranges of channels that several publishers send into dumps of one band."""

import logging
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.model import Band, Flag, Visibilities
from xengine.net.subscription import start_of
from xengine.net.tally import Tally

logger = logging.getLogger(__name__)


def join_channels(parts: Sequence[Visibilities], first_channel: int, channels: int) -> Visibilities:
    """One dump of ``channels`` from ``first_channel`` on. What no part covers is flagged."""
    model = parts[0]
    arrays: dict[str, Any] = {}
    for name in model.arrays():
        pieces: list[NDArray[Any]] = [getattr(part, name) for part in parts]
        if any(piece is None for piece in pieces):
            continue
        arrays[name] = joined = np.zeros((channels, max(piece.shape[1] for piece in pieces)), pieces[0].dtype)
        if name == "flags":
            joined[:] = Flag.NO_DATA
        for part, piece in zip(parts, pieces, strict=True):
            joined[part.band.channel_offset - first_channel :][: part.band.channels] = piece
    band = replace(_band_from(first_channel, model), channels=channels)
    return replace(model, **arrays, band=band, samples=max(part.samples for part in parts))


def _band_from(channel: int, dump: Visibilities) -> Band:
    band = dump.band
    shifted = band.retuned((channel - band.channel_offset) * (band.channel_width_hz or 0.0))
    return replace(shifted, channel_offset=channel)


def _same_observation(one: Visibilities, other: Visibilities) -> bool:
    """A retune or a new pointing can reach one range a dump before another."""
    one_hz, other_hz = (_band_from(0, dump).first_channel_hz or 0.0 for dump in (one, other))
    return one.phase_centre == other.phase_centre and math.isclose(one_hz, other_hz, abs_tol=1e-3)


@dataclass
class _Range:
    endpoint: str
    latest: Visibilities | None = None
    start: int = 0  # of the latest dump
    held: bool = False  # the latest dump is yet to be joined
    rewound: bool = False  # its time has stepped back, and is behind that of the joined dumps
    absent: bool = False  # it missed a deadline, and is not waited for until it is back
    ended: bool = False


class Joiner:
    """Holds a dump from each range, and joins the earliest once the others have come or cannot come.

    Nothing is joined until every range has been heard from, since they tell how wide the band is.
    """

    def __init__(self, endpoints: Sequence[str], deadline_seconds: float) -> None:
        self._ranges = [_Range(endpoint) for endpoint in endpoints]
        self._deadline_seconds = deadline_seconds
        self._waiting_since: float | None = None
        self._said_waiting = False
        # When each dump of about the last deadline was joined, and its start.
        self._joined: deque[tuple[float, int]] = deque()
        self._missing = Tally(logger, "ranges of channels flagged as missing")
        self._late = Tally(logger, "ranges of channels that came too late")

    def counters(self) -> dict[str, int]:
        return {"ranges_missing": self._missing.total, "ranges_late": self._late.total}

    def flush_warnings(self) -> None:
        self._missing.flush()
        self._late.flush()

    def wants(self, index: int) -> bool:
        return not self._ranges[index].held

    def holds(self) -> bool:
        return any(each.held for each in self._ranges)

    def end(self, index: int) -> None:
        self._ranges[index].ended = True

    def add(self, index: int, dump: Visibilities) -> None:
        """Take the next dump of a range that it `wants`. Raises ValueError if the ranges do not fit."""
        each, start = self._ranges[index], start_of(dump)
        previous, behind = each.latest, bool(self._joined) and start <= self._joined[-1][1]
        each.rewound = behind and (each.rewound or start <= each.start)
        each.latest, each.start, each.held = dump, start, True
        if previous is None or (previous.band, previous.telescope) != (dump.band, dump.telescope):
            self._check_fit()
        # A range that is only just behind is waited for again, or it would never catch up.
        each.absent &= behind and start < self._joined[0][1]
        if behind and not each.rewound:
            self._discard(each)

    def pop(self, now: float) -> Visibilities | None:
        """The next joined dump, if it is due at ``now``, in seconds."""
        held = [each for each in self._ranges if each.held]
        if not held:
            return None
        if any(not each.rewound for each in held):
            for each in held:
                if each.rewound:
                    each.absent = True
                    self._discard(each)
        if not self._is_due(now):
            return None
        if all(each.rewound for each in held):  # time itself has stepped back
            self._joined.clear()
            for each in self._ranges:
                each.absent &= not each.held
                each.rewound = False
        return self._join(now)

    def _is_due(self, now: float) -> bool:
        if self._waiting_since is None:
            self._waiting_since = now
        awaited = [each for each in self._ranges if not (each.held or each.ended or each.absent)]
        if awaited and now - self._waiting_since < self._deadline_seconds:
            return False
        if unheard := [each.endpoint for each in awaited if each.latest is None]:
            if not self._said_waiting:
                logger.warning("waiting for the first dump from %s", ", ".join(unheard))
                self._said_waiting = True
            return False
        for each in awaited:
            each.absent = True
        self._waiting_since = None
        return True

    def _join(self, now: float) -> Visibilities:
        start = min(each.start for each in self._ranges if each.held)
        parts: list[Visibilities] = []
        for each in self._ranges:
            due = each.latest if each.held and each.start == start else None
            each.held &= due is None
            if due is not None and (not parts or _same_observation(parts[0], due)):
                parts.append(due)
            else:
                cause = "had no dump in time" if due is None else "has another pointing or frequency"
                self._missing.add(f"{each.endpoint} {cause}")
        self._joined.append((now, start))
        while self._joined[0][0] < now - self._deadline_seconds or len(self._joined) > 2**16:
            self._joined.popleft()
        bands = [each.latest.band for each in self._ranges if each.latest]
        first = min(band.channel_offset for band in bands)
        return join_channels(parts, first, max(band.channel_offset + band.channels for band in bands) - first)

    def _discard(self, each: _Range) -> None:
        each.held = False
        self._late.add(f"from {each.endpoint}")

    def _check_fit(self) -> None:
        heard = [(each.latest, each.endpoint) for each in self._ranges if each.latest]
        heard.sort(key=lambda pair: pair[0].band.channel_offset)
        for (low, low_endpoint), (high, high_endpoint) in pairwise(heard):
            if low.band.channel_offset + low.band.channels > high.band.channel_offset:
                cause = "their channels overlap"
            elif low.telescope != high.telescope:
                cause = "their telescopes differ"
            elif low.band.channel_width_hz != high.band.channel_width_hz:
                cause = "their channel widths differ"
            else:
                continue
            raise ValueError(f"cannot join {low_endpoint} and {high_endpoint}: {cause}")
