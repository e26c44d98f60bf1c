"""Page-locked host memory for downloads, from a stock that stays small.

Locking memory holds up every thread's GPU calls, for about a second a gigabyte. A burst of dumps that each
locked their own would stall the correlator.
"""

import functools
from collections import Counter
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Blocks have sizes that are powers of two. The stock has about this much of each, within these numbers.
_BYTES_OF_A_SIZE, _FEWEST, _MOST = 2**26, 2, 256


def locked_like(xp: ModuleType, array: NDArray[Any]) -> NDArray[Any] | None:
    """An empty host array of this shape and type, or None while all the blocks of its size are in use."""
    try:
        block = _pool(xp).malloc(max(array.nbytes, 1))
    except MemoryError:
        return None
    return np.frombuffer(block, array.dtype, array.size).reshape(array.shape)


@functools.cache
def _pool(xp: ModuleType) -> Any:
    made: Counter[int] = Counter()

    def lock(size: int) -> Any:
        if made[size] >= min(max(_BYTES_OF_A_SIZE // size, _FEWEST), _MOST):
            raise MemoryError
        made[size] += 1
        return xp.cuda.PinnedMemoryPointer(xp.cuda.PinnedMemory(size, xp.cuda.runtime.hostAllocPortable), 0)

    return xp.cuda.PinnedMemoryPool(lock)
