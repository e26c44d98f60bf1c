"""Arrays over the packed triangle, ``[channel, baseline]``."""

import functools
from collections.abc import Iterator
from math import isqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xengine.kernels.device import DeviceArray, array_module, module_of
from xengine.kernels.gpu.launch import address_of, struct
from xengine.kernels.gpu.send import send

# What a CPU's cache holds of each temporary array.
PIECE_VALUES = 2**16


class Rows(NamedTuple):
    """Counts or flags, as small as they are stored.

    values: ``[row, baseline]``, where either axis may have length 1.
    row_of_channel: int32 on the same device. None where there is one row, or one for each channel.
    """

    values: DeviceArray
    row_of_channel: DeviceArray | None = None

    def of(self, channels: slice) -> DeviceArray:
        """An array that broadcasts to those channels' visibilities."""
        if self.row_of_channel is not None:
            return self.values[self.row_of_channel[channels]]
        return self.values if len(self.values) == 1 else self.values[channels]

    def at(self, channels: slice, baselines: NDArray[np.intp]) -> DeviceArray:
        """An array that broadcasts to ``[channel, *baselines.shape]``."""
        values = self.of(channels)
        if values.shape[1] == 1:
            return values.reshape(-1, *[1] * baselines.ndim)
        return values.take(baselines, axis=1)

    def argument(self) -> NDArray[np.void]:
        """Rows in packed.cuh."""
        places = 0 if self.row_of_channel is None else address_of(self.row_of_channel)
        return struct(address_of(self.values), places, *self.values.shape)


def on_gpu(array: DeviceArray) -> bool:
    return module_of(array) is not np


def upload(array: NDArray[np.generic] | None, dtype: type) -> DeviceArray | int:
    """A kernel's argument from a host array. None becomes a null pointer."""
    return 0 if array is None else send(array_module("gpu"), np.asarray(array, dtype))


def inputs_of(vis: DeviceArray) -> int:
    """How many inputs make the triangle."""
    return (isqrt(8 * vis.shape[1] + 1) - 1) // 2


def place(i: NDArray[np.intp], j: NDArray[np.intp]) -> NDArray[np.intp]:
    """The baseline that holds a pair of inputs, or its conjugate where ``i < j``."""
    row = np.maximum(i, j)
    return row * (row + 1) // 2 + np.minimum(i, j)


@functools.lru_cache(maxsize=2)
def triangle(n_inputs: int) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp]]:
    """The two inputs of each baseline, and the baseline of each input with itself."""
    i, j = np.tril_indices(n_inputs)
    return i, j, np.flatnonzero(i == j)


def pieces(rows: int, values_each: int) -> Iterator[slice]:
    """Runs of rows that fit a CPU's cache."""
    length = max(PIECE_VALUES // values_each, 1)
    return (slice(start, min(start + length, rows)) for start in range(0, rows, length))
