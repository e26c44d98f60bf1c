"""The cuBLAS calls that the kernels are compared with, on CuPy's default stream."""

import ctypes
import functools

import cupy as cp
import numpy as np

R_8I, C_8I, R_32I, C_32F, COMPUTE_32I = 3, 7, 10, 4, 72
NO_TRANSPOSE, TRANSPOSE, CONJUGATE = 0, 1, 2


@functools.cache
def library():
    cp.cuda.device.get_cublas_handle()  # loads it
    return ctypes.CDLL(f"libcublas.so.{cp.cuda.runtime.runtimeGetVersion() // 1000}")


def call(name, *arguments):
    """Arrays are passed as pointers, and numpy's int64 as 64 bits."""

    def convert(value):
        if isinstance(value, cp.ndarray):
            return ctypes.c_void_p(value.data.ptr)
        if isinstance(value, np.ndarray):
            return ctypes.c_void_p(value.ctypes.data)
        return ctypes.c_longlong(value) if isinstance(value, np.int64) else value

    handle = ctypes.c_void_p(cp.cuda.device.get_cublas_handle())
    if status := getattr(library(), name)(handle, *map(convert, arguments)):
        raise RuntimeError(f"{name} returned {status}")


def int8_gram(a, b, out):
    """out[batch] = a[batch] @ b[batch].T, from int8 to int32."""
    (batch, m, k), n = a.shape, b.shape[1]
    one, zero = np.ones(1, np.int32), np.zeros(1, np.int32)
    call(
        "cublasGemmStridedBatchedEx",
        *(TRANSPOSE, NO_TRANSPOSE, n, m, k, one),
        *(b, R_8I, k, np.int64(n * k), a, R_8I, k, np.int64(m * k), zero),
        *(out, R_32I, n, np.int64(m * n), batch, COMPUTE_32I, -1),
    )


def ci8_gram(a, b, out):
    """out = a @ b^H by cublasCgemmEx, from int8 [row, k, re/im] to complex64."""
    (m, k, _), n = a.shape, b.shape[0]
    one, zero = np.ones(1, np.complex64), np.zeros(1, np.complex64)
    call("cublasCgemmEx", CONJUGATE, NO_TRANSPOSE, n, m, k, one, b, C_8I, k, a, C_8I, k, zero, out, C_32F, n)
