"""Copy bytes between arrays whose rows differ in length and spacing."""

import ctypes
import functools
import math
from collections.abc import Callable
from importlib import resources

import numpy as np
from numpy.typing import NDArray

_HUGE_PAGE_BYTES = 2**21


@functools.cache
def _compiled() -> Callable[..., None] | None:
    try:
        function = ctypes.CDLL(
            str(resources.files("xengine.kernels") / "libxengine_cpu.so")
        ).xengine_copy_rows
    except OSError:  # installed with no C compiler
        return None
    function.argtypes, function.restype = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64], None
    return function


def whole_lines(*shape: int) -> NDArray[np.uint8]:
    """An empty array that starts on a cache line, and lies in huge pages, which MPI copies from faster."""
    room = np.empty(math.prod(shape) + 2 * _HUGE_PAGE_BYTES, np.uint8)  # numpy asks for them from 4 MiB
    return room[-room.ctypes.data % _HUGE_PAGE_BYTES :][: math.prod(shape)].reshape(shape)


def copy_rows(
    *pairs: tuple[NDArray[np.uint8], NDArray[np.uint8]], past_cache: bool = False, threads: int = 1
) -> None:
    """Copy the bytes of each pair of a target and a source. No two targets may overlap.

    Both are ``[row, byte]`` with contiguous rows, of which one divides the other. Targets that interleave in
    one array are filled in one sweep. ``past_cache`` is for targets that are not read soon. It is faster
    where their rows fill whole cache lines.
    """
    function, table = _compiled(), []
    for target, source in pairs:
        short, long = sorted((target.shape[1], source.shape[1]))
        is_contiguous = all(each.strides[1] == 1 or each.shape[1] == 1 for each in (target, source))
        if target.size != source.size or not short or long % short or not is_contiguous:
            raise ValueError(f"cannot copy rows of {source.shape} into {target.shape}")
        shape = target.size // long, long // short, short
        target, source = target.reshape(shape), source.reshape(shape)  # splitting an axis never copies
        if function is None:
            target[...] = source
        else:  # as Copy in copy_rows.c
            strides = *target.strides[:2], *source.strides[:2]
            table.append((target.ctypes.data, source.ctypes.data, *shape, *strides, past_cache, 0, 0, 0))
    if function and table:
        function(np.array(table, np.int64).ctypes, len(table), threads)
