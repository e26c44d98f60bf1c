"""Counts and flags in the smallest shape that holds them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xengine.kernels.device import DeviceArray, module_of, to_host
from xengine.kernels.flagging.launch import PlaneProgram
from xengine.kernels.gpu.send import send

PROGRAM = PlaneProgram("compact.cu")
FLAG_BITS = 16
# Beyond the count of each bit, a tally of flags holds these.
FLAGGED, SET_ASIDE = FLAG_BITS, FLAG_BITS + 1
TALLY_LENGTH = FLAG_BITS + 2


class Compact(NamedTuple):
    """Values that stand for ``[channel, baseline]``.

    rows: contiguous. Either axis may have length 1, and so be broadcast.
    row_of_channel: int32 ``[channel]`` on the same device, where runs of channels share a row.
    """

    rows: DeviceArray
    row_of_channel: DeviceArray | None = None

    def broadcastable(self, channels: slice = slice(None), baselines: slice = slice(None)) -> NDArray[Any]:
        """On the CPU, an array that broadcasts to ``[channel, baseline]``, or to a part of that."""
        rows = self.rows if self.rows.shape[1] == 1 else self.rows[:, baselines]
        if self.row_of_channel is not None:
            return rows[self.row_of_channel[channels]]
        return rows if len(rows) == 1 else rows[channels]

    def fields(self) -> tuple[DeviceArray, DeviceArray | None, int, int]:
        """The CUDA struct of this name."""
        rows, columns = self.rows.shape
        return self.rows, self.row_of_channel, columns * (rows > 1), int(columns > 1)


def gather(values: Compact, channels: DeviceArray, baselines: DeviceArray) -> DeviceArray:
    """``[channel, baseline]`` for some of each, which are int32 on the values' device."""
    xp = module_of(values.rows)
    if xp is np:
        rows = channels if values.row_of_channel is None else values.row_of_channel[channels]
        n_rows, n_columns = values.rows.shape
        rows, columns = rows * (n_rows > 1), baselines * (n_columns > 1)
        if n_rows * len(columns) <= len(rows) * n_columns:
            return values.rows.take(columns, axis=1).take(rows, axis=0)
        return values.rows.take(rows, axis=0).take(columns, axis=1)
    chosen = xp.empty((len(channels), len(baselines)), values.rows.dtype)
    PROGRAM.launch(f"gather_{chosen.itemsize}", *chosen.shape, *values.fields(), channels, baselines, chosen)
    return chosen


def shrink(planes: Sequence[DeviceArray]) -> list[tuple[DeviceArray, NDArray[np.int64] | None]]:
    """The distinct rows of each of some planes ``[channel, baseline]`` of one shape and integer type.

    With each comes the number of channels that share each row, or None where the rows simply broadcast.
    """
    xp, (channels, baselines) = module_of(planes[0]), planes[0].shape
    changes = xp.zeros((len(planes), 2, channels), np.uint8)
    for plane, changed in zip(planes, changes, strict=True):
        if xp is np:
            changed[0] = (plane != plane[:, :1]).any()
            changed[1, 1:] = (plane[1:] != plane[:-1]).any(axis=1)
        else:
            PROGRAM.launch(f"find_changes_{plane.itemsize}", channels, baselines, plane, changed)
    shrunk: list[tuple[DeviceArray, NDArray[np.int64] | None]] = []
    for plane, (along_row, from_last_row) in zip(planes, to_host(changes), strict=True):
        starts = np.concatenate([[0], np.flatnonzero(from_last_row)])
        columns = baselines if along_row.any() else 1
        in_runs = columns > 1 and 1 < len(starts) <= channels // 2
        rows = starts if in_runs or len(starts) == 1 else np.arange(channels)
        if (len(rows), columns) != plane.shape:
            indices = send(xp, rows.astype(np.int32)), send(xp, np.arange(columns, dtype=np.int32))
            plane = gather(Compact(plane), *indices)
        shrunk.append((plane, np.diff(starts, append=channels) if in_runs else None))
    return shrunk


def count_flags(planes: Sequence[DeviceArray], aside_mask: int, aside_bits: int) -> NDArray[np.int64]:
    """How many values of uint16 planes have each bit, then any bit (`FLAGGED`), and then are `SET_ASIDE`.

    Those are the values whose bits under ``aside_mask`` equal ``aside_bits``, which count as nothing else.
    """
    xp = module_of(planes[0])
    totals = xp.zeros(TALLY_LENGTH, np.int64)
    for plane in planes:
        if xp is not np:
            PROGRAM.launch("count_flags", *plane.shape, plane, aside_mask, aside_bits, totals)
            continue
        flags = plane[plane != 0]
        counted = flags[flags & aside_mask != aside_bits]
        totals[FLAGGED] += len(counted)
        totals[SET_ASIDE] += len(flags) - len(counted)
        present = int(np.bitwise_or.reduce(counted))
        for bit in range(FLAG_BITS):
            totals[bit] += present >> bit & 1 and np.count_nonzero(counted & 1 << bit)
    return to_host(totals)
