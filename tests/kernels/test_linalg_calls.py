"""What herk and gemm refuse, how much memory they take, and how they share threads and streams."""

import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest

from xengine.kernels import gemm, herk
from xengine.kernels.device import array_module, to_host

MIB = 2**20
REAL, COMPLEX, CI8 = np.ones((3, 4), np.float32), np.ones((3, 4), np.complex64), np.ones((3, 4, 2), np.int8)
SQUARE = np.ones((4, 4), np.float32)


class Foreign:
    """Another library's array, known only through DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: herk(REAL, trans="T"), ValueError, "trans must be one of N, C"),
        (lambda: herk(REAL, uplo="L"), ValueError, "uplo must be"),
        (lambda: herk(COMPLEX, alpha=1j), ValueError, "alpha must be real"),
        (lambda: herk(COMPLEX, np.ones((3, 3), "F"), beta=1j), ValueError, "beta must be real"),
        (lambda: herk(REAL, alpha="2"), TypeError, "alpha must be a"),
        (lambda: herk(REAL, beta=1), ValueError, "c must be given"),
        (lambda: herk([[1.0]]), TypeError, "a must be a numpy"),
        (lambda: herk(REAL[0]), ValueError, r"a must be \[..., row, column\]"),
        (lambda: herk(CI8[..., :1], dtype="ci8"), ValueError, r"a must be \[..., row, column, 2\]"),
        (lambda: herk(CI8, dtype="ci16"), TypeError, "a is int8, but dtype='ci16' needs int16"),
        (lambda: herk(REAL, dtype="ci8"), TypeError, "a is float32"),
        (lambda: herk(CI8, dtype="sc8"), ValueError, "dtype must be one of"),
        (lambda: herk(CI8.astype(np.int16)), TypeError, "a is int16"),
        (lambda: herk(CI8.astype(np.uint8)), TypeError, "a is uint8"),
        (lambda: herk(REAL.astype(">f4")), TypeError, "a is >f4"),
        (
            lambda: herk(np.broadcast_to(np.int16(1), (1, 2**32, 2)), dtype="ci16"),
            ValueError,
            "a has 4294967296",
        ),
        (lambda: herk(REAL, np.ones((3, 3))), TypeError, "c must be float32"),
        (lambda: herk(REAL, SQUARE), ValueError, r"c must have shape \(3, 3\)"),
        (lambda: herk(np.ones((2, 4, 1), "f"), SQUARE[None]), ValueError, "c must have shape"),
        (lambda: herk(REAL, np.broadcast_to(np.float32(0), (3, 3))), ValueError, "c is read-only"),
        (
            lambda: herk(REAL, np.ndarray((3, 3), "f", bytearray(12), strides=(0, 4))),
            ValueError,
            "c has elements",
        ),
        (lambda: herk(SQUARE, SQUARE.T), ValueError, "c overlaps a"),
        (lambda: gemm(REAL, SQUARE, SQUARE[1:]), ValueError, "c overlaps b"),
        (lambda: gemm(REAL, REAL), ValueError, r"op\(a\) has 4 columns, but op\(b\) has 3 rows"),
        (lambda: gemm(REAL, SQUARE, trans_b="H"), ValueError, "trans_b must be"),
        (lambda: gemm(REAL, SQUARE, alpha=1j), ValueError, "alpha must be real"),
        (lambda: gemm(REAL, COMPLEX.T), TypeError, "a is float32 but b is complex64"),
        (lambda: gemm(CI8, COMPLEX.T), TypeError, "a is int8 but b is complex64"),
        (lambda: gemm(CI8, SQUARE, dtype="ci8"), TypeError, "b is float32"),
        (lambda: gemm(np.ones((2, 1, 1)), np.ones((3, 1, 1))), ValueError, "batch axes of b"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.gpu
def test_devices_must_match():
    on_gpu = array_module("gpu").asarray(SQUARE)
    with pytest.raises(ValueError, match="b is on the CPU, but a is on the GPU"):
        gemm(on_gpu, SQUARE)
    with pytest.raises(ValueError, match="c is on the GPU, but a is on the CPU"):
        herk(SQUARE, on_gpu)


def test_blocks_of_one_matrix_may_be_input_and_output(device):
    values = np.arange(36.0).reshape(6, 6)
    matrix = array_module(device).array(values)
    c = matrix[2:, 2:]
    assert herk(matrix[2:, :2], c, alpha=-1, beta=1, uplo="full") is c
    values[2:, 2:] -= values[2:, :2] @ values[2:, :2].T
    np.testing.assert_array_equal(to_host(matrix), values)
    with pytest.raises(ValueError, match="c overlaps a"):
        herk(matrix[2:, :3], c)


def test_inputs_are_not_read_when_alpha_is_zero(device):
    xp = array_module(device)
    nans = np.full((2, 2), np.nan, np.float32)
    assert not to_host(gemm(xp.array(nans), xp.array(nans), xp.array(nans), alpha=0)).any()


def test_ci4_has_the_real_part_in_the_high_half(device):
    xp = array_module(device)
    for storage in np.uint8, np.int8:
        a, one = (xp.asarray(np.array([[byte]], np.uint8).view(storage)) for byte in (0x83, 0x10))
        assert to_host(gemm(a, one, dtype="ci4")) == -8 + 3j


def test_dlpack_arrays_are_used_in_place(device):
    xp = array_module(device)
    c = xp.zeros((3, 3), np.complex64)
    if device == "cpu":  # numpy 1 imports DLPack read-only
        result = herk(Foreign(CI8), c, dtype="ci8")
    else:
        result = herk(Foreign(xp.asarray(CI8)), Foreign(c), dtype="ci8")
    assert isinstance(result, xp.ndarray)
    np.testing.assert_array_equal(to_host(c), 8 * np.tri(3))


def scratch_of(device, call):
    if device == "gpu":
        cuda = array_module("gpu").cuda
        pool = cuda.MemoryPool()
        with cuda.using_allocator(pool.malloc):
            call()
        cuda.get_current_stream().synchronize()
        return pool.total_bytes()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("dtype", "storage"), [("ci4", "u1"), ("ci8", "i1"), ("ci16", "i2"), ("cf16", "f2"), ("int8", "i1")]
)
def test_scratch_is_within_the_stated_bound(device, dtype, storage):
    xp = array_module(device)
    (n, k), bound = ((16, 2**19), 48 * MIB) if device == "cpu" else ((256, 2**21), 560 * MIB)
    a = xp.zeros((n, k, 2) if dtype in ("ci8", "ci16", "cf16") else (n, k), storage)
    c = xp.empty((n, n), "f" if dtype == "int8" else "F")
    assert scratch_of(device, lambda: herk(a, c, dtype=dtype)) < bound
    assert scratch_of(device, lambda: gemm(a, a, c, trans_b="T", dtype=dtype)) < bound


def test_float_views_are_not_copied(device):
    xp = array_module(device)
    a, c = xp.zeros((2, 300, 400), "F")[:, 10:266, 7:307], xp.zeros((2, 300, 300), "F")[:, 1:257, 2:258]

    def calls():
        gemm(a, a.swapaxes(1, 2), c.swapaxes(1, 2), beta=0.5)
        gemm(a, a, c, trans_b="C")
        herk(a[0], c[0], uplo="upper")

    calls()
    assert scratch_of(device, calls) < a[0].nbytes / 10


def test_threads_do_not_disturb_one_another(device):
    xp = array_module(device)

    def work(seed):
        values = np.random.default_rng(seed).integers(-20, 20, (3, 70, 500, 2), np.int8)
        x = values[..., 0] + 1j * values[..., 1]
        with xp.cuda.Stream(non_blocking=True) if device == "gpu" else nullcontext():
            a, wide = xp.asarray(values), xp.asarray(x.astype(np.complex64))
            results = []
            for _ in range(5):
                results += [herk(a, uplo="full", dtype="ci8"), gemm(a, a, trans_b="C", dtype="ci8")]
                results += [herk(wide, uplo="full"), gemm(a, wide, trans_b="C", dtype="ci8")]
            for result in results:
                np.testing.assert_array_equal(to_host(result), x @ x.conj().swapaxes(1, 2))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.gpu
def test_work_is_queued_on_the_current_stream_without_waiting():
    cupy = array_module("gpu")
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin() { for (auto t = clock64(); clock64() - t < 2000000000;); }', "spin"
    )
    ones = cupy.asarray(np.ones((40, 64, 2), np.int8)), cupy.asarray(np.ones((40, 64), np.complex64))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        small, wide = (cupy.zeros(one.shape, one.dtype) for one in ones)

        def calls():
            return [
                herk(small, uplo="full", dtype="ci8"),
                gemm(small, small, trans_b="C", dtype="ci8"),
                herk(wide, alpha=2, uplo="full"),
                gemm(wide, wide, alpha=2, trans_b="C"),
            ]

        calls()  # compiles and allocates
        cupy.cuda.Device().synchronize()
        spin((1,), (1,), ())
        small[...], wide[...] = ones
        results = calls()
        assert not stream.done
        for result in results:
            np.testing.assert_array_equal(result.get(), np.full((40, 40), 128))


def test_gnu_radio_is_not_imported():
    check = "import sys, xengine.kernels; sys.exit('gnuradio.gr' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
