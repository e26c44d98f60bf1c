"""Small arrays to the device while voltages stream in.

An ordinary copy would wait its turn behind a large upload, and hold up every kernel after it.
"""

import threading
from collections import deque
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.kernels.device import module_of
from xengine.kernels.gpu.launch import Program, ceil_div

PROGRAM = Program("send.cu")
THREADS = 256

_lock = threading.Lock()
_being_read: deque[tuple[Any, Any]] = deque()  # an event, and the host memory to keep until then


def send(xp: ModuleType, values: NDArray[Any]) -> Any:
    """As ``xp.asarray``, in C order and on the current stream."""
    return values if xp is np or module_of(values) is xp else _read_across_the_bus(xp, values)


def _read_across_the_bus(xp: ModuleType, values: NDArray[Any]) -> Any:
    words = max(ceil_div(values.nbytes, 8), 1)
    sent = xp.ndarray(values.shape, values.dtype, xp.cuda.alloc(8 * words))
    host = xp.cuda.alloc_pinned_memory(8 * words)
    np.frombuffer(host, values.dtype, values.size).reshape(values.shape)[...] = values
    PROGRAM.kernel("send")(
        (ceil_div(words, THREADS),), (THREADS,), (np.uint64(host.ptr), sent, np.int64(words))
    )
    read = xp.cuda.get_current_stream().record(xp.cuda.Event(disable_timing=True))
    with _lock:
        while _being_read and _being_read[0][0].done:
            _being_read.popleft()
        _being_read.append((read, host))
    return sent
