"""Which processor to compute on."""

import functools
import importlib
import logging
from types import ModuleType
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from xengine.kernels.gpu.locked_memory import locked_like

logger = logging.getLogger(__name__)

DEVICES = ("auto", "cpu", "gpu")
_STAGED_BYTES = 2**22

DeviceArray: TypeAlias = NDArray[Any]
"""A numpy or a CuPy array. CuPy mirrors numpy's interface and ships no types, so numpy's stand for both."""


@functools.cache
def why_no_gpu() -> str | None:
    """The reason that no GPU can be used, or None if one can."""
    try:
        cupy = importlib.import_module("cupy")
        return _why_no_kernels(cupy) if cupy.cuda.runtime.getDeviceCount() else "CuPy finds no GPU"
    except ModuleNotFoundError:
        return "CuPy is not installed"
    except (ImportError, RuntimeError) as error:
        return f"CuPy cannot use a GPU: {_one_line(error)}"


def _why_no_kernels(cupy: ModuleType) -> str | None:
    """The reason that no kernel can be compiled and loaded for the current GPU, or None."""
    if not cupy.cuda.runtime.is_hip:
        capability, oldest = (
            int(cupy.cuda.Device().compute_capability),
            min(cupy.cuda.nvrtc.getSupportedArchs()),
        )
        if capability < oldest:
            return (
                f"this GPU has compute capability {capability / 10}, and CuPy's compiler needs {oldest / 10} "
                "or more (CuPy for CUDA 12 serves cards from 5.0)"
            )
    try:
        cupy.RawKernel('extern "C" __global__ void nothing() {}', "nothing").compile()
    except cupy.cuda.compiler.CompileException as error:
        return f"CuPy cannot compile for this GPU: {_one_line(error)}"
    return None


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def choose_device(device: str) -> str:
    """Resolve "auto", "cpu" or "gpu" to one of the last two. A GPU that is asked for is never replaced."""
    if device not in DEVICES:
        raise ValueError(f"the device must be one of {', '.join(DEVICES)}, not {device!r}")
    if device == "cpu":
        return device
    reason = why_no_gpu()
    if reason and device == "gpu":
        raise RuntimeError(f"a GPU was asked for, but {reason}")
    if device == "auto":
        logger.info("using the %s", f"CPU, as {reason}" if reason else f"GPU ({gpu_name()})")
    return "cpu" if reason else "gpu"


def gpu_name() -> str:
    """The current GPU's product name."""
    cupy = array_module("gpu")
    return str(cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode())


@functools.cache
def array_module(device: str) -> ModuleType:
    """numpy for "cpu" and CuPy for "gpu"."""
    return importlib.import_module("cupy") if device == "gpu" else np


def module_of(array: DeviceArray) -> ModuleType:
    """The module that an array belongs to."""
    return array_module("gpu" if type(array).__module__.startswith("cupy") else "cpu")


def to_host(array: DeviceArray) -> NDArray[Any]:
    """A numpy array in ordinary memory, from either module's."""
    if module_of(array) is np:
        return array
    # A download straight into it would hold up every thread's GPU calls, for as long as it waits and copies.
    flat, result = module_of(array).ascontiguousarray(array).reshape(-1), np.empty(array.shape, array.dtype)
    empty_pinned, step = importlib.import_module("cupyx").empty_pinned, _STAGED_BYTES // array.itemsize
    for first in range(0, array.size, step):
        piece = cast(Any, flat[first : first + step])
        result.reshape(-1)[first : first + step] = piece.get(out=empty_pinned(piece.shape, piece.dtype))
    return result


def to_device(array: DeviceArray, device: str) -> DeviceArray:
    """An array on "cpu" or "gpu": the same one if it is there. Downloads prefer page-locked memory."""
    if module_of(array) is array_module(device):
        return array
    if device == "gpu":
        return array_module(device).asarray(array)
    locked = locked_like(module_of(array), array)
    return to_host(array) if locked is None else cast(Any, array).get(out=locked)


def wait_for_device(array: DeviceArray) -> None:
    """Wait for this thread's work on an array's device, so that another thread or stream may use it."""
    if (xp := module_of(array)) is not np:
        xp.cuda.get_current_stream().synchronize()
