"""herk and gemm against int64 and float64, over types, shapes, strides, operations and scales."""

import numpy as np
import pytest

from xengine.kernels import gemm, herk
from xengine.kernels.device import array_module, to_host
from xengine.kernels.linalg import blas, cpu, gpu, tiled

STORAGE = {"ci4": "uint8", "ci8": "int8", "ci16": "int16", "cf16": "float16"}
PAIRED = "ci8", "ci16", "cf16"
BYTES = "ci4", "ci8", "int8"
INTEGERS = *BYTES, "ci16"
TYPES = *INTEGERS, "cf16", "float16", "float32", "float64", "complex64", "complex128"
MIXED = ("ci8", "cf16"), ("cf16", "ci8"), ("ci8", "complex64"), ("complex64", "ci8")
BATCHES = (), (), (1,), (3,), (2, 3), (2, 1, 2)


def result_type(name):
    return np.dtype(
        name if name in ("float64", "complex128") else "complex64" if name[0] == "c" else "float32"
    )


def declared(*names):
    return next((name for name in STORAGE if name in names), None)


def draw(rng, name, shape):
    dtype = np.dtype(STORAGE.get(name, name))
    shape = (*shape, 2) if name in PAIRED else shape
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = rng.integers(low, high, shape, dtype, endpoint=True)
        return np.where(rng.random(shape) < 0.1, dtype.type(low), values)
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if dtype.kind == "c" else values).astype(dtype)


def parts_of(array, name):
    """Real and imaginary parts, as int64 or float64."""
    wide = np.int64 if name in INTEGERS else np.float64
    if name == "ci4":
        return [(nibble.astype(wide) + 8) % 16 - 8 for nibble in divmod(array, 16)]
    parts = (array[..., 0], array[..., 1]) if name in PAIRED else (array.real, array.imag)
    return [part.astype(wide) for part in parts]


def op(parts, trans):
    real, imaginary = parts if trans == "N" else (part.swapaxes(-1, -2) for part in parts)
    return real, -imaginary if trans == "C" else imaginary


def product(a, b):
    return (a[0] @ b[0] - a[1] @ b[1]) + 1j * (a[0] @ b[1] + a[1] @ b[0])


class Placed:
    """Values in a random view of a larger buffer on the device: padded, stepped, reversed or transposed."""

    def __init__(self, rng, values, device, paired=False):
        axes = values.ndim - paired
        order = list(range(values.ndim))
        style = rng.choice(["plain", "transposed", "padded", "any"])
        if style == "any":
            order = rng.permutation(values.ndim).tolist()
        elif style == "transposed" or (style == "padded" and rng.random() < 0.5):
            order[axes - 2 : axes] = axes - 1, axes - 2
        shape, index = [], []
        for axis in order:
            size = values.shape[axis]
            step = int(rng.choice([1, 1, 2, -1])) if style == "any" else 1
            pad = (
                int(rng.choice([0, 1, 16]))
                if style in ("padded", "any") and size > 3
                else int(style == "any")
            )
            shape.append(size * abs(step) + 2 * pad)
            index.append((slice(pad, pad + size * abs(step)), slice(None, None, step)))
        inside, steps = zip(*index, strict=True)
        self.select = lambda buffer: buffer[inside][steps].transpose(*np.argsort(order).tolist())
        self.before = np.full(shape, 77, values.dtype)
        self.select(self.before)[...] = values
        self.buffer = array_module(device).array(self.before)
        self.view = self.select(self.buffer)

    def assert_nothing_else_changed(self):
        after = to_host(self.buffer).copy()
        self.select(after)[...] = self.select(self.before)
        np.testing.assert_array_equal(after, self.before)


def side(rng):
    return int(
        rng.choice([0, 1, 2, 7, 8, 16, 33, 48, 136], p=[0.03, 0.1, 0.07, 0.15, 0.1, 0.15, 0.15, 0.15, 0.1])
    )


def depth(rng):
    return int(rng.choice([0, 1, 5, 32, 128, 161, 272], p=[0.04, 0.1, 0.16, 0.2, 0.1, 0.2, 0.2]))


def narrowed(rng, batch):
    """A batch shape that broadcasts to this one."""
    return tuple(size if rng.random() < 0.8 else 1 for size in batch[int(rng.random() < 0.2) :])


def output(rng, name, shape, beta, device):
    values = draw(rng, result_type(name).name, shape)
    if not beta:
        values[...] = np.nan
    return values, Placed(rng, values, device)


def assert_close(got, sums, alpha, beta, before, names, k, device, where=...):
    dtype = result_type(names[0])
    wanted = alpha * sums + (beta * before.astype(np.complex128) if beta else 0)
    wanted = np.broadcast_to(wanted if dtype.kind == "c" else wanted.real, got.shape)
    exact = all(name in INTEGERS for name in names)
    assert got.dtype == dtype
    if exact and alpha == 1 and not beta:
        np.testing.assert_array_equal(got[where], wanted.astype(dtype)[where])
        return
    size = abs(alpha) * np.abs(sums).max(initial=0) + 5 * abs(beta)
    if not exact:
        size += abs(alpha) * k**0.5 * (128 if "ci8" in names else 1)
    roundings = 4 if exact else 16
    if device == "gpu" and {"float16", "cf16"} & set(names):
        roundings += k / 8  # tensor cores round towards zero after every 16 real products
    np.testing.assert_allclose(got[where], wanted[where], rtol=0, atol=roundings * np.finfo(dtype).eps * size)


def limit_scratch(rng, monkeypatch, device):
    """A third of the cases are cut into many pieces."""
    monkeypatch.setattr(
        cpu if device == "cpu" else gpu, "SCRATCH_BYTES", int(rng.choice([2**26, 2**26, 70_000]))
    )
    monkeypatch.setattr(cpu, "BLOCK_ELEMENTS", int(rng.choice([2**15, 900])))


def check_herk(rng, name, device, n, k, batch):
    trans, uplo = rng.choice(["N", "C"]), rng.choice(["lower", "upper", "full"])
    alpha, beta = [(1, 0), (1, 0), (-0.37, 0), (1, 1), (2.5, -0.6), (0, 0.5)][rng.integers(6)]
    values = draw(rng, name, narrowed(rng, batch) + ((n, k) if trans == "N" else (k, n)))
    a = Placed(rng, values, device, name in PAIRED)
    x = op(parts_of(values, name), trans)
    sums = product(x, op(x, "C"))
    options = {"alpha": alpha, "beta": beta, "trans": trans, "uplo": uplo, "dtype": declared(name)}
    if beta or rng.random() < 0.6:
        before, c = output(rng, name, (*batch, n, n), beta, device)
        herk(a.view, c.view, **options)
        c.assert_nothing_else_changed()
        got = to_host(c.view)
    else:
        before, got = np.zeros(sums.shape), to_host(herk(a.view, **options))
    assert got.shape == before.shape
    lower = np.tri(n, dtype=bool)
    written = {"lower": lower, "upper": lower.T, "full": lower | lower.T}[uplo]
    np.testing.assert_array_equal(got[..., ~written], before[..., ~written])
    assert not np.diagonal(got, axis1=-2, axis2=-1).imag.any()
    if uplo == "full" and not beta:
        np.testing.assert_array_equal(got, got.conj().swapaxes(-1, -2))
    before = np.where(np.eye(n, dtype=bool), before.real, before)
    assert_close(got, sums, alpha, beta, before, [name], k, device, (..., written))
    np.testing.assert_array_equal(to_host(a.buffer), a.before)


def check_gemm(rng, names, device, m, n, k, batch):
    trans = rng.choice(["N", "T", "C"], 2)
    scales = [(1, 0), (1, 0), (-0.37, 0), (1, 1), (2.5, -0.6), (0, 0.5), (0.3 - 2j, 0), (1j, 0.5 + 0.25j)]
    alpha, beta = scales[rng.integers(8 if names[0][0] == "c" else 6)]
    placed, parts = [], []
    for name, how, shape in zip(names, trans, [(m, k), (k, n)], strict=True):
        values = draw(rng, name, narrowed(rng, batch) + (shape if how == "N" else shape[::-1]))
        placed.append(Placed(rng, values, device, name in PAIRED))
        parts.append(op(parts_of(values, name), how))
    sums, (a, b) = product(*parts), placed
    options = {
        "alpha": alpha,
        "beta": beta,
        "trans_a": trans[0],
        "trans_b": trans[1],
        "dtype": declared(*names),
    }
    if beta or rng.random() < 0.6:
        before, c = output(rng, names[0], (*batch, m, n), beta, device)
        gemm(a.view, b.view, c.view, **options)
        c.assert_nothing_else_changed()
        got = to_host(c.view)
    else:
        before, got = sums, to_host(gemm(a.view, b.view, **options))
    assert got.shape == before.shape
    assert_close(got, sums, alpha, beta, before, names, k, device)


def cases(count, monkeypatch, device, *seed):
    for case in range(count):
        rng = np.random.default_rng([case, *"".join(seed).encode()])
        print("case", case)
        limit_scratch(rng, monkeypatch, device)
        yield rng, BATCHES[rng.integers(len(BATCHES))]


@pytest.mark.parametrize("name", TYPES)
def test_herk(name, device, monkeypatch):
    for rng, batch in cases(50, monkeypatch, device, "herk", name):
        check_herk(rng, name, device, side(rng), depth(rng), batch)


@pytest.mark.parametrize("names", [*zip(TYPES, TYPES, strict=True), *MIXED], ids="-".join)
def test_gemm(names, device, monkeypatch):
    for rng, batch in cases(50, monkeypatch, device, "gemm", *names):
        check_gemm(rng, names, device, side(rng), side(rng), depth(rng), batch)


@pytest.fixture
def kernel_device(backend, monkeypatch):
    """The CPU, and the GPU with each of its kernels."""
    if "kernel" in backend:
        monkeypatch.setattr(tiled, "best_kernel", lambda _: backend["kernel"])
    return backend["device"]


def test_every_kernel_over_many_tiles(kernel_device):
    rng = np.random.default_rng(1)
    for name, m, n, k in [
        ("ci8", 290, 200, 130),
        ("ci8", 40, 330, 48),
        ("ci4", 136, 97, 64),
        ("int8", 200, 65, 257),
    ]:
        for _ in range(2):
            check_herk(rng, name, kernel_device, m, k, ())
            check_gemm(rng, (name, name), kernel_device, m, n, k, ())
    for name in BYTES:
        for _ in range(3):
            check_herk(rng, name, kernel_device, 9, 20_001, ())
            check_gemm(rng, (name, name), kernel_device, 8, 3, 20_001, ())


def test_full_scale_sums_do_not_overflow_int32(kernel_device):
    k = 200_001
    a = array_module(kernel_device).asarray(np.full((2, k, 2), -128, np.int8))
    total = np.full((2, 2), np.float32(2 * 128**2 * k))
    np.testing.assert_array_equal(to_host(herk(a, uplo="full", dtype="ci8")), total)
    np.testing.assert_array_equal(to_host(gemm(a, a, trans_b="T", dtype="ci8")), 1j * total)
    np.testing.assert_array_equal(to_host(herk(a.reshape(2, -1), uplo="full")), total)


def test_ci16_is_exact_past_the_reach_of_float64(device):
    """The sum climbs past 2**53, takes in a 1, and comes all the way down again."""
    half = blas.EXACT_DEPTH + 2**16
    a, b = np.full((2, 1, 2 * half + 1, 2), 32767, np.int16)
    a[:, half] = b[:, half] = 1, 0
    b[:, half + 1 :] *= -1
    xp = array_module(device)
    assert to_host(gemm(xp.asarray(a), xp.asarray(b), trans_b="C", dtype="ci16")) == 1


def test_long_integer_sums_in_every_form(device, monkeypatch):
    monkeypatch.setattr(blas, "EXACT_DEPTH", 100)
    rng = np.random.default_rng(2)
    for name in ("ci16", "int8") * 6:
        check_herk(rng, name, device, 7, 333, (2,))
        check_gemm(rng, (name, name), device, 5, 9, 333, ())


@pytest.mark.parametrize("name", ["float16", "cf16"])
def test_the_error_of_halves_does_not_grow_with_depth(name, device):
    """Sums of squares are the worst case. Many batches keep cuBLAS from splitting the sum itself."""
    values = draw(np.random.default_rng(3), name, (2, 2**18))
    xp, x = array_module(device), parts_of(values, name)
    a = xp.broadcast_to(xp.asarray(values), (300 if device == "gpu" else 1, *values.shape))
    got, wanted = to_host(herk(a, uplo="full", dtype=declared(name))), product(x, op(x, "C"))
    error = np.abs(got - wanted).max() / np.abs(wanted).max()
    print("relative error", error)
    assert error < 2**-13
