"""The ctypes binding of the compiled kernels. ctypes releases the GIL for each call."""

import ctypes
import functools
import logging
import threading
from importlib import resources

import numpy as np
from numpy.typing import NDArray

logger = logging.getLogger(__name__)

_LIBRARY_NAME = "libxengine_cpu.so"
# In the order of find_path in correlate.c.
_PATHS = ("avx512vnni", "avx2", "portable")
_MAX_C_INT = 2**31 - 1


class _Job(ctypes.Structure):
    """Job in task.h."""

    _fields_ = (
        ("voltages", ctypes.c_void_p),
        ("shape", ctypes.c_ssize_t * 3),
        ("strides", ctypes.c_ssize_t * 3),
        ("sums", ctypes.c_void_p),
        ("clipped", ctypes.c_void_p),
        ("fourth", ctypes.c_void_p),
        ("clip_level", ctypes.c_int),
        ("max_threads", ctypes.c_int),
        ("path", ctypes.c_int),
    )


class _Scratch(threading.local):
    """Each calling thread keeps its room, since fresh pages would cost more than a small job."""

    room: NDArray[np.uint8] = np.empty(0, np.uint8)


_scratch = _Scratch()


@functools.cache
def _library() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL(str(resources.files("xengine.kernels") / _LIBRARY_NAME))
    except OSError as error:
        logger.warning("Correlating with numpy, which is much slower: %s", error)
        return None
    library.xengine_cpu_accumulate.argtypes = (
        ctypes.POINTER(_Job),
        ctypes.c_void_p,
        ctypes.c_size_t,
    )
    library.xengine_cpu_accumulate.restype = ctypes.c_size_t
    return library


@functools.cache
def native_paths() -> tuple[str, ...]:
    """Return the compiled paths that this processor can run, best first."""
    library = _library()
    if library is None:
        return ()
    return tuple(name for index, name in enumerate(_PATHS) if library.xengine_cpu_has_path(index))


def accumulate_native(
    voltages: NDArray[np.int8],
    sums: NDArray[np.int64],
    clipped: NDArray[np.int64] | None,
    fourth: NDArray[np.float64] | None,
    clip_level: int,
    threads: int,
    path: str,
) -> None:
    """Do the work of `accumulate` on checked arrays that are not empty."""
    library = _library()
    assert library is not None
    _, n_channels, n_inputs, _ = voltages.shape
    time_stride, channel_stride, input_stride, _ = voltages.strides
    job = _Job(
        voltages=voltages.ctypes.data,
        shape=voltages.shape[:3],
        # An axis of length 1 has an arbitrary stride, which must not steer the packing.
        strides=(
            time_stride,
            channel_stride if n_channels > 1 else 2 * n_inputs,
            input_stride if n_inputs > 1 else 2,
        ),
        sums=sums.ctypes.data,
        clipped=None if clipped is None else clipped.ctypes.data,
        fourth=None if fourth is None else fourth.ctypes.data,
        clip_level=clip_level,
        max_threads=min(threads, _MAX_C_INT),
        path=_PATHS.index(path),
    )
    while needed := library.xengine_cpu_accumulate(job, _scratch.room.ctypes.data, _scratch.room.size):
        _scratch.room = np.empty(needed, np.uint8)
