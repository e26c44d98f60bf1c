"""Reads boxes of samples from a file straight into place, in pieces that threads can share."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.captures.capture import Job
from xengine.model import Array, Layout
from xengine.model.layout import AXES

_JOB_BYTES = 2**22
# Below this, a system call for each stretch costs more than reading a slab and copying from the cache.
_MIN_DIRECT_BYTES = 2**15
_SLAB_BYTES = 2**19


@dataclass(frozen=True)
class FileStore:
    """Blocks from byte ``offset`` on. ``strides`` are in bytes, for block, time, channel, antenna and pol."""

    path: Path
    offset: int
    block_samples: int
    strides: tuple[int, ...]

    @classmethod
    def packed(cls, path: Path, offset: int, array: Array, layout: Layout) -> "FileStore":
        """Blocks that are a layout's items, with nothing between them."""
        shape = layout.item_shape(array)
        strides = [math.prod(shape[layout.axes.index(axis) + 1 :]) * layout.sample.size for axis in AXES]
        return cls(path, offset, layout.samples_per_item, (layout.item_bytes(array), *strides))

    def jobs(self, sample: int, first_channel: int, target: NDArray[Any]) -> Iterator[Job]:
        corner = (*divmod(sample, self.block_samples), first_channel)
        offset = self.offset + sum(
            index * stride for index, stride in zip(corner, self.strides, strict=False)
        )
        target, strides = _fewest_axes(target, self.strides)
        for part_offset, part in _split(offset, strides, target, _JOB_BYTES):
            yield partial(_read, self.path, part_offset, strides, part)


def _fewest_axes(target: NDArray[Any], strides: tuple[int, ...]) -> tuple[NDArray[Any], tuple[int, ...]]:
    """Put the axes in the file's order, and join those that run on both in the file and in memory."""
    axes = [(1, target.itemsize, target.itemsize)]
    for length, stored, held in sorted(
        zip(target.shape, strides, target.strides, strict=True), key=lambda a: a[1]
    ):
        inner_length, inner_stored, inner_held = axes[0]
        if (stored, held) == (inner_length * inner_stored, inner_length * inner_held):
            axes[0] = (length * inner_length, inner_stored, inner_held)
        elif length > 1:
            axes.insert(0, (length, stored, held))
    shape, file_strides, memory_strides = zip(*axes, strict=True)
    return np.lib.stride_tricks.as_strided(target, shape, memory_strides), file_strides


def _extent(strides: tuple[int, ...], target: NDArray[Any]) -> int:
    """The bytes of the file from a box's first sample to the end of its last."""
    return target.itemsize + sum((n - 1) * stride for n, stride in zip(target.shape, strides, strict=True))


def _split(
    offset: int, strides: tuple[int, ...], target: NDArray[Any], limit: int
) -> Iterator[tuple[int, NDArray[Any]]]:
    """Cut a box into boxes that each reach over at most ``limit`` bytes of the file."""
    if _extent(strides, target) <= limit:
        yield offset, target
        return
    axis = next(axis for axis, length in enumerate(target.shape) if length > 1)
    step = max(limit // strides[axis], 1)
    for start in range(0, target.shape[axis], step):
        part = target[(slice(None),) * axis + (slice(start, start + step),)]
        yield from _split(offset + start * strides[axis], strides, part, limit)


def _read(path: Path, offset: int, strides: tuple[int, ...], target: NDArray[Any]) -> None:
    # Each job opens the file, so a capture of any number of files holds few descriptors.
    descriptor = os.open(path, os.O_RDONLY)

    def fill(buffer: NDArray[Any], position: int) -> None:
        rest = buffer.data.cast("B")
        while count := os.preadv(descriptor, [rest], position):
            rest, position = rest[count:], position + count
            if not rest:
                return
        raise OSError(f"{path} has become shorter since it was opened")

    try:
        if target.shape[-1] * target.itemsize >= min(_MIN_DIRECT_BYTES, target.nbytes):
            for index in np.ndindex(target.shape[:-1]):
                fill(
                    target[index], offset + sum(i * stride for i, stride in zip(index, strides, strict=False))
                )
        else:
            slab = np.empty(min(_SLAB_BYTES, _extent(strides, target)), np.uint8)
            for part_offset, part in _split(offset, strides, target, _SLAB_BYTES):
                fill(slab[: _extent(strides, part)], part_offset)
                _copy(np.ndarray(part.shape, part.dtype, slab, strides=strides), part)
    finally:
        os.close(descriptor)


def _copy(source: NDArray[Any], target: NDArray[Any]) -> None:
    """numpy copies short rows much faster when it sees each as one element."""
    row = np.dtype((np.void, target.shape[-1] * target.itemsize))
    target.view(row)[...] = source.view(row)
