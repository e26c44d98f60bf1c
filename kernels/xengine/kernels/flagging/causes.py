"""Putting causes into the flags of one dump, before the search for interference and after it."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xengine.kernels.device import DeviceArray, module_of
from xengine.kernels.flagging.compact import Compact
from xengine.kernels.flagging.launch import PlaneProgram
from xengine.kernels.gpu.send import send

PROGRAM = PlaneProgram("causes.cu")


class Bits(NamedTuple):
    """The value of each cause that is set here."""

    no_data: int
    low_count: int
    interference: int


def begin_flags(
    vis: DeviceArray,
    counts: Compact,
    given: Compact,
    input_flags: NDArray[np.uint16] | None,
    deferred: NDArray[np.uint16] | None,
    min_count: float,
    bits: Bits,
) -> tuple[DeviceArray, DeviceArray]:
    """A dump's own flags ``[channel, baseline]``, and its float32 amplitudes with NaN where flagged.

    given: the flags that it came with.
    input_flags: ``[channel, input]`` on the host, which go to each of an input's baselines.
    deferred: likewise, but these only hide amplitudes.
    """
    xp = module_of(vis)
    if xp is not np:
        flags, amplitudes = xp.empty(vis.shape, np.uint16), xp.empty(vis.shape, np.float32)
        per_input = (None if values is None else send(xp, values) for values in (input_flags, deferred))
        fields = vis, *counts.fields(), *given.fields(), *per_input, _input_count(vis), float(min_count)
        PROGRAM.launch("begin_flags", *vis.shape, *fields, bits.no_data, bits.low_count, flags, amplitudes)
        return flags, amplitudes
    amplitudes, valid = np.abs(vis), counts.rows
    scant = (valid <= 0) * np.uint16(bits.no_data) | ((valid > 0) & (valid < min_count)) * np.uint16(
        bits.low_count
    )
    flags = np.multiply(~np.isfinite(amplitudes), np.uint16(bits.no_data), order="C")
    flags |= given.broadcastable() | counts._replace(rows=scant).broadcastable()
    if input_flags is not None:
        flags |= _on_baselines(input_flags)
    np.copyto(amplitudes, np.nan, where=(flags if deferred is None else flags | _on_baselines(deferred)) != 0)
    return flags, amplitudes


def finish_flags(
    flags: DeviceArray,
    marks: DeviceArray | None,
    forced: NDArray[np.bool_],
    heeded: NDArray[np.uint8],
    input_flags: NDArray[np.uint16] | None,
    bits: Bits,
) -> None:
    """Add to ``flags`` what the search found. A mark on two autocorrelations goes on to their baseline too.

    marks: uint8 ``[channel, baseline]``, a bit for each kind of finding.
    forced: ``[channel]``, where every baseline has interference.
    heeded: ``[channel]``, the kinds of mark that count.
    input_flags: more causes ``[channel, input]``, on the host.
    """
    xp, inputs = module_of(flags), _input_count(flags)
    if xp is not np:
        rules = send(xp, np.stack([forced.astype(np.uint8), heeded]))
        more = None if input_flags is None else send(xp, input_flags)
        PROGRAM.launch("finish_flags", *flags.shape, flags, marks, rules, more, inputs, bits.interference)
        return
    if marks is not None:
        i, j = _pairs(inputs)
        heeded = heeded * ~forced
        places = np.flatnonzero(marks != 0)
        places = places[marks.ravel()[places] & heeded[places // len(i)] != 0]
        flags.ravel()[places] |= np.uint16(bits.interference)
        in_autos = marks.take(np.flatnonzero(i == j), axis=1) & heeded[:, None] != 0
        shared = np.flatnonzero(np.bincount(np.flatnonzero(in_autos) // inputs) > 1)
        both = in_autos[shared].take(i, axis=1) & in_autos[shared].take(j, axis=1)
        flags[shared] |= both * np.uint16(bits.interference)
    flags[forced] |= np.uint16(bits.interference)
    if input_flags is not None:
        flags |= _on_baselines(input_flags)


def _on_baselines(input_flags: NDArray[np.uint16]) -> NDArray[np.uint16]:
    i, j = _pairs(input_flags.shape[1])
    rows = input_flags[:1] if (input_flags == input_flags[0]).all() else input_flags
    return rows.take(i, axis=1) | rows.take(j, axis=1)


def _input_count(plane: DeviceArray) -> int:
    return math.isqrt(2 * plane.shape[1])


@functools.lru_cache(maxsize=1)
def _pairs(inputs: int) -> tuple[NDArray[np.intp], ...]:
    return np.tril_indices(inputs)
