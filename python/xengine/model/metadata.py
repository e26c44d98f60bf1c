"""A dump's description as JSON values, for message headers and files."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from numpy.typing import NDArray

from xengine.model.band import Band
from xengine.model.clock import Clock
from xengine.model.telescope import Site, Telescope
from xengine.model.visibilities import ARRAY_TYPES, Visibilities

T = TypeVar("T")


def describe(dump: Visibilities) -> dict[str, Any]:
    """Everything about a dump but its arrays."""
    telescope = dump.telescope
    return {
        "first_sample": int(dump.first_sample),
        "samples": int(dump.samples),
        "epoch_ns": dump.clock.epoch_ns,
        "sample_rate_hz": dump.clock.sample_rate_hz,
        "band": dict(vars(dump.band)),
        "channels_averaged": dump.channels_averaged,
        "inputs": telescope.n_inputs,
        "phase_centre": dump.phase_centre,
        "telescope": vars(telescope) | {"site": telescope.site and dict(vars(telescope.site))},
    }


def restore(description: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> Visibilities:
    """Undo `describe`, checking every value. Unknown keys and arrays are left for newer readers."""
    try:
        band = description["band"]
        known: dict[str, Any] = {name: arrays[name] for name in ARRAY_TYPES if name in arrays}
        return Visibilities(
            **known,
            first_sample=_integer(description["first_sample"]),
            samples=_integer(description["samples"]),
            telescope=restore_telescope(description["telescope"]),
            band=Band(
                _integer(band["channels"]),
                _optional(_number, band["first_channel_hz"]),
                _optional(_number, band["channel_width_hz"]),
                _integer(band["channel_offset"]),
            ),
            clock=Clock(
                _optional(_integer, description["epoch_ns"]),
                _optional(_number, description["sample_rate_hz"]),
            ),
            phase_centre=_optional(_direction, description["phase_centre"]),
            channels_averaged=_integer(description["channels_averaged"]),
        )
    except KeyError as error:
        raise ValueError(f"the dump's description lacks {error}") from None
    except (TypeError, OverflowError) as error:
        raise ValueError(f"the dump's description is malformed: {error}") from None


def restore_telescope(fields: Mapping[str, Any]) -> Telescope:
    site, positions, delays = fields["site"], fields["positions_m"], fields["cable_delays_s"]
    return Telescope(
        antennas=tuple(map(_text, fields["antennas"])),
        polarizations=tuple(map(_text, fields["polarizations"])),
        name=_text(fields["name"]),
        site=None if site is None else Site(*(_number(site[key]) for key in Site.__dataclass_fields__)),
        positions_m=None if positions is None else tuple((e, n, u) for e, n, u in positions),
        cable_delays_s=_optional(tuple, delays),
        bad_inputs=tuple(map(_integer, fields["bad_inputs"])),
    )


def _optional(convert: Callable[[Any], T], value: Any) -> T | None:
    return None if value is None else convert(value)


def _direction(value: Any) -> tuple[float, float]:
    ra_deg, dec_deg = map(_number, value)
    return ra_deg, dec_deg


def _integer(value: Any) -> int:
    if type(value) is not int or abs(value) >= 2**63:
        raise TypeError(f"{value!r:.40} is not a 64-bit integer")
    return value


def _number(value: Any) -> float:
    if not math.isfinite(value):
        raise TypeError(f"{value} is not finite")
    return float(value)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r:.40} is not text")
    return value
