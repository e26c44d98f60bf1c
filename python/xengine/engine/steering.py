"""Delays, pointing and masks, and the requests that change them at a stated sample."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from xengine.engine.delays import DelayModel
from xengine.model import Array, Band, Clock, Gains
from xengine.model.gains import gains_from_message
from xengine.model.sky import Source, as_sources
from xengine.model.stream import Gaps, no_gaps

CONTROLS = frozenset(
    {"phase_centre", "delays_ns", "mask_inputs", "mask_channels", "beams", "gains", "at_sample"}
)
_ALL_TIME = -(2**63), 2**63 - 1


@dataclass(frozen=True)
class Steering:
    """``mask_channels`` holds start and stop within the correlator's band. ``gains`` are the beams'."""

    array: Array
    delays: DelayModel
    mask_inputs: tuple[int, ...] = ()
    mask_channels: tuple[tuple[int, int], ...] = ()
    beams: tuple[Source, ...] = ()
    gains: Gains | None = None

    def has_delays(self) -> bool:
        return self.delays.phase_centre is not None or any(self.delays.fixed_s or ())

    def reach(self, clock: Clock, band: Band) -> int:
        """A bound on any input's shift in samples. Raises if delays cannot be applied to this stream."""
        if not self.has_delays():
            return 0
        band.frequencies_hz()
        return clock.samples(self.delays.longest_s())

    def masks(self) -> Gaps:
        channels, inputs = (0, self.array.band.channels), (0, self.array.telescope.n_inputs)
        boxes = [[_ALL_TIME, channels, (masked, masked + 1)] for masked in self.mask_inputs]
        boxes += [[_ALL_TIME, span, inputs] for span in self.mask_channels]
        return np.array(boxes, np.int64) if boxes else no_gaps()

    def changed(self, request: Mapping[str, Any]) -> "Steering":
        """Masks and pointing are replaced whole; delays only for the inputs named."""
        try:
            fields: dict[str, Any] = {"delays": self._delays(request)}
            if "mask_inputs" in request:
                names = _sequence(request["mask_inputs"])
                fields["mask_inputs"] = tuple(
                    sorted({n for name in names for n in self.array.telescope.inputs_of(name)})
                )
            if "mask_channels" in request:
                fields["mask_channels"] = tuple(map(self._channels, _sequence(request["mask_channels"])))
            if "beams" in request:
                fields["beams"] = as_sources(request["beams"])
            if "gains" in request:
                fields["gains"] = _gains(request["gains"])
        except (TypeError, AttributeError) as error:
            raise ValueError(f"the request is malformed: {error}") from None
        return replace(self, **fields)

    def _delays(self, request: Mapping[str, Any]) -> DelayModel:
        delays = self.delays
        if "phase_centre" in request:
            delays = replace(delays, phase_centre=checked_direction(request["phase_centre"]))
        if "delays_ns" in request:
            fixed = list(delays.fixed_s or [0.0] * self.array.telescope.n_inputs)
            for name, nanoseconds in request["delays_ns"].items():
                for index in self.array.telescope.inputs_of(name):
                    fixed[index] = _finite(nanoseconds) * 1e-9
            delays = replace(delays, fixed_s=tuple(fixed))
        return delays

    def _channels(self, span: Any) -> tuple[int, int]:
        if len(span) != 2 or not all(isinstance(edge, Integral) for edge in span):
            raise ValueError(f"a range of channels is a start and a stop, not {span!r}")
        self.array.band.select(*span)
        return int(span[0]), int(span[1])


def checked_direction(value: Any) -> tuple[float, float] | None:
    if value is None:
        return None
    if len(_sequence(value)) != 2:
        raise ValueError(f"a phase centre is a right ascension and a declination in degrees, not {value!r}")
    return _finite(value[0]), _finite(value[1])


def _gains(value: Any) -> Gains | None:
    if value is None or isinstance(value, Gains):
        return value
    if not isinstance(value, Mapping):
        raise ValueError(f"gains must be Gains or a calibrator's message, not {value!r:.40}")
    return gains_from_message(value)


def _sequence(value: Any) -> list[Any]:
    if not isinstance(value, list | tuple | np.ndarray):
        raise ValueError(f"{value!r} is not a list: put it in square brackets")
    return list(value)


def _finite(value: Any) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{value!r} is not a finite number")
    return float(value)
