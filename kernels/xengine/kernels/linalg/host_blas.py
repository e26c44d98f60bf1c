"""SciPy's BLAS through ctypes, since its Python wrappers would copy every sub-matrix."""

import ctypes
import functools
from typing import Any

import numpy as np

from xengine.kernels.linalg.blas import Matrix
from xengine.kernels.linalg.product import address

PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def gemm(m: int, n: int, k: int, alpha: complex, a: Matrix, b: Matrix, beta: complex, c: Matrix) -> None:
    dtype = c.array.dtype
    scales = [np.array(scale if dtype.kind == "c" else scale.real, dtype) for scale in (alpha, beta)]
    _call(PREFIXES[dtype.char] + "gemm", a.op, b.op, m, n, k, scales[0], a, b, scales[1], c)


def herk(uplo: str, n: int, k: int, alpha: float, a: Matrix, beta: float, c: Matrix) -> None:
    dtype = c.array.dtype
    scales = [np.array(scale, dtype.char.lower()) for scale in (alpha, beta)]
    name = PREFIXES[dtype.char] + ("herk" if dtype.kind == "c" else "syrk")
    op = "T" if a.op == "C" and dtype.kind != "c" else a.op
    _call(name, uplo, op, n, k, scales[0], a, scales[1], c)


def _call(name: str, *arguments: Any) -> None:
    """Call once for each batch, passing everything by reference, as Fortran does."""
    pointers: list[Any] = []
    steps = {}
    for value in arguments:
        if isinstance(value, Matrix):
            steps[len(pointers)] = value.batch_stride * value.array.itemsize
            pointers += [address(value.array), ctypes.byref(ctypes.c_int(value.leading))]
        elif isinstance(value, str):
            pointers.append(value.encode())
        else:
            pointers.append(ctypes.byref(ctypes.c_int(value)) if isinstance(value, int) else address(value))
    routine = _routine(name, len(pointers))
    for _ in range(len(arguments[-1].array)):
        routine(*pointers)
        for index, step in steps.items():
            pointers[index] += step


@functools.cache
def _routine(name: str, arguments: int) -> Any:
    from scipy.linalg import cython_blas

    capsule = cython_blas.__pyx_capi__[name]
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(
        _capsule_pointer(capsule, _capsule_name(capsule))
    )
