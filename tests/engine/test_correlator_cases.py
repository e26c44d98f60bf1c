"""Faults that correlators are known for, each with its right value."""

import numpy as np
import pytest

import oracle
from xengine.engine import Correlator
from xengine.model import Array, Flag, antenna_order, baseline_index, full_matrix


def constant(samples, *values):
    """One channel in which each input keeps one complex value."""
    return np.tile(np.array([[v.real, v.imag] for v in values], np.int8), (samples, 1, 1, 1))


def correlate(voltages, backend, length=None, pols=1, gaps=None, **options):
    array = Array.from_shape(voltages.shape[2], voltages.shape[1], polarizations=pols)
    correlator = Correlator(array, integration_samples=length or len(voltages), **backend, **options)
    correlator.push(voltages, gaps=gaps)
    return correlator.flush()


def test_the_lower_triangle_holds_x_i_times_conjugate_x_j(backend):
    (dump,) = correlate(constant(1, 1 + 2j, 3 - 4j), backend)
    assert dump.vis.tolist() == [[5, -5 - 10j, 25]]
    assert full_matrix(dump.vis)[0].tolist() == [[5, -5 + 10j], [-5 - 10j, 25]]


def test_cross_hands_swap_when_a_baseline_is_reversed(backend):
    (dump,) = correlate(constant(1, 1, 2j, 3, 4), backend, pols=2)
    assert full_matrix(dump.vis)[0, :2, 2:].tolist() == [[3, 4], [6j, 8j]]
    aa, ba, bb = antenna_order(dump.vis, 2)[0].tolist()
    assert (aa, ba, bb) == ([[1, -2j], [2j, 4]], [[3, -6j], [4, -8j]], [[9, 12], [12, 16]])


def test_minus_128_is_not_negated(backend):
    (dump,) = correlate(constant(1, 1, -128j), backend)
    assert dump.vis.tolist() == [[1, -128j, 16384]]
    assert dump.clipped.tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("samples", "value"), [(70_000, 127 + 127j), (1_000_000, 127 + 127j), (2**17, -128 - 128j)]
)
def test_long_sums_neither_wrap_nor_drift(backend, samples, value):
    (dump,) = correlate(constant(samples, value), backend, chunk_samples=2**20)
    assert (dump.vis.item(), dump.counts.item()) == (2 * value.real**2, samples)
    assert dump.clipped.item() == samples
    assert dump.fourth_moment.item() == np.float32(4 * value.real**4)


def test_stale_ring_contents_are_not_summed(backend):
    voltages = np.concatenate([constant(640, 100, 100), constant(64, 1, 1)])
    voltages[650:666, :, 1] = 100
    dump = correlate(voltages, backend, 64, gaps=[[(650, 666), (0, 1), (1, 2)]], chunk_samples=16)[-1]
    assert dump.vis.tolist() == [[1, 1, 1]]
    assert dump.counts.tolist() == [[64, 48, 48]]


def test_an_upload_waits_for_the_kernel_that_reads_its_place(backend):
    # Many inputs and a short chunk make the herk far slower than the upload.
    voltages = oracle.random_voltages(1, 384, 1, 600)
    dumps = correlate(voltages, backend, 192, chunk_samples=2 if backend["device"] == "gpu" else 32)
    assert len(dumps) == 2
    for dump, part in zip(dumps, np.split(voltages, 2), strict=True):
        np.testing.assert_array_equal(dump.vis, oracle.correlate(part)[0])


def test_a_sample_both_lost_and_masked_counts_once(backend):
    correlator = Correlator(Array.from_shape(2, 1), integration_samples=100, **backend)
    correlator.control(mask_inputs=[1], at_sample=20)
    correlator.control(mask_inputs=[], at_sample=40)
    correlator.push(constant(100, 1, 1), gaps=[[(10, 30), (0, 1), (1, 2)]])
    (dump,) = correlator.pop()
    assert (dump.vis.tolist(), dump.counts.tolist()) == ([[1, 1, 1]], [[100, 70, 70]])


def test_the_last_partial_dump_has_its_true_count(backend):
    dumps = correlate(constant(250, 2), backend, 100)
    assert [(d.first_sample, d.samples, d.counts.item(), d.vis.item()) for d in dumps] == [
        (0, 100, 100, 4),
        (100, 100, 100, 4),
        (200, 50, 50, 4),
    ]


def test_no_samples_give_zero_and_a_flag(backend):
    (dump,) = correlate(constant(10, 3, 127), backend, gaps=[[(0, 10), (0, 1), (1, 2)]])
    assert dump.vis.tolist() == [[9, 0, 0]]
    assert dump.flags.tolist() == [[0, Flag.NO_DATA, Flag.NO_DATA]]
    assert dump.clipped.tolist() == [[0, 0]]
    assert dump.counts[0, baseline_index(0, 1)] == 0


def test_a_mean_on_a_rounding_tie_is_rounded_once(backend):
    # Sums above 2**26, over a count that is no power of two: some quotients lie midway between floats.
    voltages = np.random.default_rng(5).integers(110, 128, (3072, 40, 6, 2), dtype=np.int8)
    (dump,) = correlate(voltages, backend)
    np.testing.assert_array_equal(dump.vis, oracle.correlate(voltages)[0])
