"""Page-locked host memory for downloads, from a stock that stays small.

Locking memory holds up every thread's GPU calls, for about a second a gigabyte. A burst of dumps that each
locked their own would stall the correlator.
"""

import functools
from collections import Counter
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Blocks have sizes that are powers of two. The stock has about this much of each, within these numbers.
_BYTES_OF_A_SIZE, _FEWEST, _MOST = 2**26, 2, 256
_LARGEST_BYTES = 2**28


def locked_like(xp: ModuleType, array: NDArray[Any]) -> NDArray[Any] | None:
    """An empty host array of this shape and type, or None if no block of its size can be had."""
    block = _take(xp, array.nbytes)
    return None if block is None else np.frombuffer(block, array.dtype, array.size).reshape(array.shape)


def stock_up(xp: ModuleType, sizes: Iterable[int]) -> None:
    """Lock blocks for downloads of so many bytes, all to be held at once."""
    blocks = [_take(xp, size) for size in sizes]
    blocks.clear()


def _take(xp: ModuleType, size: int) -> Any:
    try:
        return _pool(xp).malloc(max(size, 1))
    except (MemoryError, xp.cuda.runtime.CUDARuntimeError):
        return None


@functools.cache
def _pool(xp: ModuleType) -> Any:
    made: Counter[int] = Counter()

    def lock(size: int) -> Any:
        if size > _LARGEST_BYTES or made[size] >= min(max(_BYTES_OF_A_SIZE // size, _FEWEST), _MOST):
            raise MemoryError
        made[size] += 1
        return xp.cuda.PinnedMemoryPointer(xp.cuda.PinnedMemory(size, xp.cuda.runtime.hostAllocPortable), 0)

    return xp.cuda.PinnedMemoryPool(lock)
