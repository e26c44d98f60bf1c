"""herk and gemm against cuBLAS on the GPU, each timed from the caller's arrays to its finished result.

TOPS count 4 n (n + 1) k operations for a herk and 8 m n k for a complex gemm; real ones count a quarter.
"""

import argparse
import functools
import time

import cupy as cp
import numpy as np
from cublas import C_8I, C_32F, CONJUGATE, NO_TRANSPOSE, call, ci8_gram

from xengine.kernels import gemm, herk
from xengine.kernels.device import gpu_name

PREFIXES = {"float32": "S", "float64": "D", "complex64": "C", "complex128": "Z"}
UPPER = 1
PEER_MATRICES = 4


@functools.cache
def noise(storage):
    values = 20 * np.random.default_rng(0).standard_normal(1_000_003, np.float32)
    return cp.asarray(values.clip(-127, 127).astype(storage))


def random(shape, storage):
    """Gaussian noise that repeats with a prime period, which is quicker than drawing gigabytes."""
    array = cp.empty(shape, storage)
    flat = array.reshape(-1).view(array.dtype.char.lower())
    period = noise(flat.dtype.name)
    whole = flat.size // period.size * period.size
    flat[:whole].reshape(-1, period.size)[...] = period
    flat[whole:] = period[: flat.size - whole]
    return array


def seconds(*calls, rounds=3):
    """The median of each, taken in turns. Calls are queued back to back, as a pipeline would."""
    times = []
    for _ in range(rounds + 1):
        times.append([])
        for function in calls:
            start, stop = cp.cuda.Event(), cp.cuda.Event()
            function()
            start.record()
            function()
            function()
            stop.record()
            stop.synchronize()
            times[-1].append(cp.cuda.get_elapsed_time(start, stop) / 2e3)
    return np.median(times[1:], axis=0)


def report(name, shape, operations, ours, peer, target, note=""):
    verdict = "ok" if peer / ours >= target else "MISSED"
    rates = f"{operations / ours / 1e12:7.1f} {operations / peer / 1e12:6.1f}"
    print(f"{name:18}{'x'.join(map(str, shape)):19}{rates} {peer / ours:6.2f} {target:5g} {verdict} {note}")


def ci8_herk(batch, n, k, trans):
    """trans="C" is the correlator's layout, [time, channel, input]. cublasCgemmEx takes one matrix a call."""
    a, c = random((batch, n, k, 2), "i1"), cp.empty((batch, n, n), "F")
    view = a if trans == "N" else a.reshape(k, batch, n, 2).swapaxes(0, 1)
    few = min(batch, PEER_MATRICES if n < 4096 else 1)
    ours, peer = seconds(
        lambda: herk(view, c, trans=trans, dtype="ci8"),
        lambda: [ci8_gram(a[i], a[i], c[i]) for i in range(few)],
    )
    report(f"herk ci8 {trans}", (batch, n, k), 4 * batch * n * (n + 1) * k, ours, peer * batch / few, 20)


def ci8_gemm(batch, n, k, trans_b):
    a, b, c = random((batch, n, k, 2), "i1"), random((batch, n, k, 2), "i1"), cp.empty((batch, n, n), "F")
    view = b.reshape(batch, k, n, 2) if trans_b == "N" else b
    op, leading = (NO_TRANSPOSE, n) if trans_b == "N" else (CONJUGATE, k)
    few, one, zero = min(batch, PEER_MATRICES if n < 4096 else 1), np.ones(1, "F"), np.zeros(1, "F")

    def cgemm_ex():
        for i in range(few):
            operands = b[i], C_8I, leading, a[i], C_8I, k
            call("cublasCgemmEx", op, NO_TRANSPOSE, n, n, k, one, *operands, zero, c[i], C_32F, n)

    ours, peer = seconds(lambda: gemm(a, view, c, trans_b=trans_b, dtype="ci8"), cgemm_ex)
    report(f"gemm ci8 N{trans_b}", (batch, n, k), 8 * batch * n * n * k, ours, peer * batch / few, 15)


def cublas_gemm(a, b, c, trans="NN"):
    (batch, n, _), one, zero = a.shape, np.ones(1, a.dtype), np.zeros(1, a.dtype)
    name, stride = f"cublas{PREFIXES[a.dtype.name]}gemm", np.int64(n * n)
    head = "NTC".index(trans[1]), "NTC".index(trans[0]), n, n, n, one
    if batch == 1:
        call(f"{name}_v2", *head, b, n, a, n, zero, c, n)
    else:
        call(f"{name}StridedBatched", *head, b, n, stride, a, n, stride, zero, c, n, stride, batch)


def half_gemm(name, batch, n, trans):
    """The error is the norm of the difference from float64 over the norm of the result, in one corner."""
    pair, wide = ((2,), "F") if name == "cf16" else ((), "f")
    a, c = random((batch, n, n, *pair), "e"), cp.empty((batch, n, n), wide)
    b = a[:, ::-1].copy()
    wide_a, wide_b = (half.astype("f").view(wide).reshape(c.shape) for half in (a, b))
    wide_c = cp.empty_like(c)
    ours, peer = seconds(
        lambda: gemm(a, b, c, trans_a=trans[0], trans_b=trans[1], dtype=name),
        lambda: cublas_gemm(wide_a, wide_b, wide_c, trans),
    )
    x = wide_a[0, :32].get() if trans[0] == "N" else wide_a[0, :, :32].get().T
    y = wide_b[0, :, :32].get() if trans[1] == "N" else wide_b[0, :32].get().T
    exact = x.astype("D") @ y.astype("D")
    errors = [np.linalg.norm(got[0, :32, :32].get() - exact) / np.linalg.norm(exact) for got in (c, wide_c)]
    note = "error {:.1e} (fp32 {:.1e})".format(*errors)
    report(f"gemm {name} {trans}", (batch, n, n), (8 if pair else 2) * batch * n**3, ours, peer, 5, note)


def float_types(name, batch, n):
    a, b, c = random((batch, n, n), name), random((batch, n, n), name), cp.empty((batch, n, n), name)
    is_complex = a.dtype.kind == "c"
    operations = (8 if is_complex else 2) * batch * n**3
    times = seconds(lambda: gemm(a, b, c), lambda: cublas_gemm(a, b, c))
    report(f"gemm {name}", (batch, n, n), operations, *times, 0.95)
    routine = f"cublas{PREFIXES[name]}{'herk' if is_complex else 'syrk'}_v2"
    one, zero = (np.full(1, value, a.dtype.char.lower()) for value in (1, 0))
    matrices = list(zip(a, c, strict=True))
    times = seconds(
        lambda: herk(a, c),
        lambda: [call(routine, UPPER, 1 + is_complex, n, n, one, x, n, zero, out, n) for x, out in matrices],
    )
    report(f"herk {name}", (batch, n, n), operations * (n + 1) / (2 * n), *times, 0.95)


def single_call(n):
    """One small matrix, where Python's time is most of the whole."""
    for name, shape, storage in ("ci8", (n, n, 2), "i1"), ("complex64", (n, n), "F"):
        a, c = random(shape, storage), cp.empty((n, n), "F")
        for function, inputs in (herk, (a,)), (gemm, (a, a)):
            function(*inputs, c, dtype=name)
            cp.cuda.Device().synchronize()
            start = time.perf_counter()
            for _ in range(50):
                function(*inputs, c, dtype=name)
            each = (time.perf_counter() - start) / 50
            print(f"{function.__name__} {name} {n}: {each * 1e6:.0f} us on the host")


def cases(everything):
    for shape in (128, 512, 8192), (32, 1024, 8192), (4, 4096, 8192):
        yield from ((ci8_herk, *shape, trans) for trans in "NC")
    for shape in (256, 512, 512), (32, 512, 8192), (64, 1024, 1024), (16, 2048, 2048), (1, 4096, 4096):
        yield from ((ci8_gemm, *shape, trans) for trans in "NC")
    for name in "float16", "cf16":
        for shape in ((128, 512),) * everything + ((512, 512), (64, 1024), (1, 4096)):
            for trans in ("NN", "NT", "TN", "TT") if everything else ("NN", "TT"):
                yield half_gemm, name, *shape, trans
    for name in PREFIXES:
        for shape in ((32, 512), (8, 1024), (2, 2048), (1, 4096)) if everything else ((32, 512), (1, 2048)):
            yield float_types, name, *shape
    yield single_call, 512


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="more transposes and sizes")
    arguments = parser.parse_args()
    print(f"{gpu_name()}\n{'':18}{'batch x n x k':19}   TOPS cuBLAS  ratio target")
    failures = 0
    for function, *options in cases(arguments.all):
        try:
            function(*options)
        except (RuntimeError, MemoryError) as error:
            failures += 1
            print(function.__name__, options, "failed:", error)
    return bool(failures)


if __name__ == "__main__":
    raise SystemExit(main())
