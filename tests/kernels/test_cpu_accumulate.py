import itertools
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oracle
from xengine.kernels.cpu import accumulate, available_paths

EVERY_PATH = ("avx512vnni", "avx2", "portable", "numpy")


@pytest.fixture(params=EVERY_PATH)
def path(request):
    if request.param not in available_paths():
        pytest.skip(f"this machine has no {request.param} path")
    return request.param


def zero_sums(voltages):
    _, channels, inputs, _ = voltages.shape
    return np.zeros((channels, inputs * (inputs + 1) // 2, 2), np.int64)


def summed(voltages, **options):
    sums = zero_sums(voltages)
    accumulate(voltages, sums, **options)
    return sums


def check(voltages, clip_level=127, **options):
    """All three outputs gain the oracle's values, on top of what they held."""
    held = 2**40 + 1
    sums = zero_sums(voltages) - held
    clipped = np.full(voltages.shape[1:3], held)
    fourth = np.full(voltages.shape[1:3], float(held))
    accumulate(voltages, sums, clipped=clipped, fourth=fourth, clip_level=clip_level, **options)
    wide = voltages.astype(np.int64)
    case = f"shape {voltages.shape}, strides {voltages.strides}, {options}"
    assert np.array_equal(sums + held, oracle.sums(voltages)), case
    assert np.array_equal(clipped - held, (abs(wide) >= clip_level).any(axis=-1).sum(axis=0)), case
    assert np.array_equal(fourth - held, ((wide**2).sum(axis=-1) ** 2).sum(axis=0)), case


def stored_in_order(voltages, order):
    axes = (*order, 3)
    return np.ascontiguousarray(voltages.transpose(axes)).transpose(np.argsort(axes))


def steady(samples, *values):
    return np.tile(np.array(values, np.int8), (samples, 1, 1, 1))


def test_lower_triangle_holds_row_times_conjugate_of_column(path):
    assert summed(steady(1, (1, 2), (3, -4)), path=path).tolist() == [[[5, 0], [-5, -10], [25, 0]]]


def test_minus_128_is_not_negated(path):
    assert summed(steady(1, (1, 0), (0, -128)), path=path).tolist() == [[[1, 0], [0, -128], [16384, 0]]]


@pytest.mark.parametrize(("samples", "auto"), [(70_000, 2_258_060_000), (1_000_000, 32_258_000_000)])
def test_long_sums_neither_wrap_nor_round(path, samples, auto):
    assert summed(steady(samples, (127, 127)), path=path, threads=1).tolist() == [[[auto, 0]]]


def test_every_pair_of_extreme_values(path):
    check(steady(70_001, *itertools.product((-128, 127, 0), repeat=2)), path=path, threads=1)


@pytest.mark.parametrize("clip_level", [1, 7, 127, 128])
def test_statistics_of_every_value(path, clip_level):
    every_value = np.arange(2**16, dtype=np.uint16).view(np.int8).reshape(256, 128, 2, 2)
    check(every_value, clip_level, path=path)


@pytest.mark.parametrize("name", ["clipped", "fourth"])
def test_either_statistic_alone(path, name):
    dtype, value = {"clipped": (np.int64, 3), "fourth": (np.float64, 3 * 2**30)}[name]
    output = np.zeros((1, 1), dtype)
    summed(steady(3, (-128, -128)), path=path, **{name: output})
    assert output.item() == value


def test_every_small_number_of_inputs(path):
    for inputs in range(1, 42):
        check(oracle.random_voltages(inputs, 19, 11, inputs), path=path)


@pytest.mark.parametrize("shape", [(515, 70, 5), (37, 35, 24), (9, 3, 257), (3, 18, 260), (5, 1, 530)])
def test_every_axis_order(path, shape):
    voltages = oracle.random_voltages(0, *shape)
    for order in itertools.permutations(range(3)):
        check(stored_in_order(voltages, order), path=path, threads=3)


def test_seeded_shapes_and_strides(path):
    rng = np.random.default_rng(1)
    for seed in range(100):
        shape = [int(2 ** rng.uniform(0, bits)) for bits in (11, 8, 9)]
        while shape[0] * shape[1] * shape[2] * (shape[2] + 20) > 4e6:
            axis = rng.integers(2)
            shape[axis] = (shape[axis] + 1) // 2
        steps = rng.choice([1, 1, 1, -1, 2], 3)
        whole = oracle.random_voltages(seed, *(shape * abs(steps) + rng.integers(2, size=3)))
        view = stored_in_order(whole, rng.permutation(3))[:: steps[0], :: steps[1], :: steps[2]]
        voltages = view[: shape[0], : shape[1], : shape[2]]
        check(voltages, int(rng.integers(1, 129)), path=path, threads=int(rng.integers(1, 5)))


@pytest.mark.parametrize("shape", [(1, 5, 9), (33, 1, 9), (33, 5, 1)])
def test_broadcast_axes(path, shape):
    check(np.broadcast_to(oracle.random_voltages(2, *shape), (33, 5, 9, 2)), path=path)


def test_voltages_at_an_odd_address(path):
    voltages = oracle.random_voltages(3, 21, 3, 17)
    check(np.frombuffer(b"\0" + voltages.tobytes(), np.int8, offset=1).reshape(voltages.shape), path=path)


@pytest.mark.parametrize("shape", [(0, 3, 4), (5, 0, 4), (5, 3, 0)])
def test_empty_axes_add_nothing(path, shape):
    check(oracle.random_voltages(4, *shape), path=path)


@pytest.mark.parametrize("shape", [(300_001, 1, 2), (40_001, 1, 25), (1030, 1, 260), (300, 2100, 3)])
def test_threads_share_samples_squares_and_channels(path, shape):
    check(oracle.random_voltages(5, *shape), path=path, threads=7)


def test_callers_in_several_threads(path):
    cases = [oracle.random_voltages(inputs, 2100, 3, inputs) for inputs in (3, 17, 40, 64)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda voltages: summed(voltages, path=path, threads=2), cases * 8))
    for result, expected in zip(results, itertools.cycle([oracle.sums(case) for case in cases])):
        assert np.array_equal(result, expected)


def test_a_forked_child_starts_threads_of_its_own():
    script = """
import os, signal
import numpy as np
from xengine.kernels.cpu import accumulate
voltages, sums = np.ones((4096, 16, 32, 2), np.int8), np.zeros((16, 528, 2), np.int64)
accumulate(voltages, sums, threads=3)
if os.fork() == 0:
    signal.alarm(20)
    accumulate(voltages, sums, threads=3)
    print(len(os.listdir("/proc/self/task")), *np.unique(sums))
else:
    os.wait()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout == "3 0 16384\n"


def test_8192_inputs():
    voltages = oracle.random_voltages(6, 3, 1, 8192)
    sums = summed(voltages)[0]
    samples = voltages[:, 0] @ np.array([1, 1j])
    for i in [*range(0, 8192, 61), 8191]:
        row = sums[i * (i + 1) // 2 :][: i + 1] @ np.array([1, 1j])
        assert np.array_equal(row, samples[:, i] @ samples[:, : i + 1].conj())


def test_scratch_does_not_grow_with_length(path):
    def peak_bytes(samples):
        voltages = oracle.random_voltages(7, samples, 4, 16)
        tracemalloc.start()
        try:
            with ThreadPoolExecutor(1) as pool:  # a new thread has no scratch yet
                pool.submit(summed, voltages, path=path, threads=1).result()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(100_000) < 1.2 * peak_bytes(10_000)


def test_without_the_library_numpy_is_used_and_says_so_once():
    script = """
import numpy as np
from xengine.kernels.cpu import accumulate, available_paths, native
native._LIBRARY_NAME = "absent.so"
sums = np.zeros((1, 1, 2), np.int64)
for _ in range(2):
    accumulate(np.full((3, 1, 1, 2), -128, np.int8), sums)
print(*available_paths(), sums[0, 0, 0])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout == "numpy 196608\n"
    assert result.stderr.count("much slower") == 1


def test_the_library_is_built_and_paths_come_best_first():
    paths = available_paths()
    assert paths == EVERY_PATH[-len(paths) :]
    assert "portable" in paths


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"voltages": np.zeros((4, 2, 3, 2), np.uint8)}, TypeError, "voltages must be int8"),
        ({"voltages": np.zeros((4, 2, 3), np.int8)}, ValueError, "time, channel, input"),
        ({"voltages": np.zeros((4, 2, 3, 2), np.int8)[..., ::-1]}, ValueError, "real part"),
        ({"sums": np.zeros((2, 6, 2), np.int32)}, TypeError, "sums must be int64"),
        ({"sums": np.zeros((2, 5, 2), np.int64)}, ValueError, r"shape \(2, 6, 2\)"),
        ({"sums": np.zeros((2, 6, 2), np.int64, order="F")}, ValueError, "C order"),
        ({"sums": np.frombuffer(bytes(192), np.int64).reshape(2, 6, 2)}, ValueError, "writeable"),
        ({"clipped": np.zeros((3, 2), np.int64)}, ValueError, "clipped must have shape"),
        ({"fourth": np.zeros((2, 3), np.float32)}, TypeError, "fourth must be float64"),
        ({"clip_level": 0}, ValueError, "clip_level"),
        ({"clip_level": 129}, ValueError, "clip_level"),
        ({"threads": 0}, ValueError, "threads"),
        ({"path": "neon"}, ValueError, "'neon' is not available"),
    ],
)
def test_bad_arguments_are_refused(change, error, words):
    good = {"voltages": np.zeros((4, 2, 3, 2), np.int8), "sums": np.zeros((2, 6, 2), np.int64)}
    with pytest.raises(error, match=words):
        accumulate(**good | change)
