"""Seeded shapes, orders, chunkings and gaps against the oracle."""

import itertools

import numpy as np
import pytest

import oracle
from xengine.engine import Correlator
from xengine.model import Array, Layout

AXES = ("time", "channel", "antenna", "pol")


def in_layout(voltages, layout, pols):
    """[time, channel, input, ...] as the layout's items."""
    split = voltages.reshape(
        -1, layout.samples_per_item, voltages.shape[1], voltages.shape[2] // pols, pols, *voltages.shape[3:]
    )
    return split.transpose(0, *(1 + AXES.index(axis) for axis in layout.axes), *range(5, split.ndim)).copy()


def check(dumps, voltages, valid, first, length, clip_level=127):
    """Every period that was sent a sample gives one dump, equal to the oracle's."""
    for dump in dumps:
        assert dump.first_sample % length == 0
        span = slice(max(dump.first_sample - first, 0), dump.first_sample + length - first)
        vis, counts = oracle.correlate(voltages[span], valid[span])
        np.testing.assert_array_equal(dump.vis, vis)
        np.testing.assert_array_equal(np.broadcast_to(dump.counts, vis.shape), counts)
        np.testing.assert_array_equal(np.broadcast_to(dump.flags, vis.shape) != 0, counts == 0)
        parts = voltages[span].astype(np.int64) * valid[span][..., None]
        np.testing.assert_array_equal(dump.clipped, (abs(parts).max(axis=3) >= clip_level).sum(axis=0))
        fourth = ((parts**2).sum(axis=3).astype(float) ** 2).sum(axis=0) / np.maximum(
            valid[span].sum(axis=0), 1
        )
        np.testing.assert_allclose(dump.fourth_moment, fourth, rtol=1e-7)


def random_gaps(rng, valid, first):
    boxes = []
    for _ in range(rng.choice([0, 0, 1, 6])):
        box = np.array([sorted(rng.choice(size + 1, 2, replace=False)) for size in valid.shape])
        if rng.random() < 0.5:
            box[1] = 0, valid.shape[1]
        valid[tuple(slice(*span) for span in box)] = False
        boxes.append(box + np.array([[first], [0], [0]]))
    return boxes


@pytest.mark.parametrize("seed", range(40))
def test_any_shape_order_chunking_and_gaps(backend, seed):
    rng = np.random.default_rng(seed)
    pols, channels = int(rng.integers(1, 3)), int(rng.choice([1, 2, 3, 8]))
    inputs = pols * int(rng.choice([1, 2, 3, 4, 7, 16, 21]))
    per_item = int(rng.choice([1, 1, 5, 16, 48]))
    layout = Layout(",".join(rng.permutation(AXES)), samples_per_item=per_item)
    samples = per_item * int(rng.integers(1, 900 // per_item))
    length, first = int(rng.choice([37, 128, 300, 5000])), int(rng.choice([0, 0, 77, 2**40]))
    voltages = oracle.random_voltages(seed, samples, channels, inputs)
    valid = np.ones(voltages.shape[:3], bool)
    gaps = random_gaps(rng, valid, first)
    correlator = Correlator(
        Array.from_shape(inputs, channels, polarizations=pols),
        integration_samples=length,
        layout=layout,
        chunk_samples=int(rng.choice([7, 64, 256, 1000])),
        **backend,
    )
    items, dumps, periods = in_layout(voltages, layout, pols), [], set()
    cuts = np.union1d(rng.integers(0, len(items), 6), [0, len(items)])
    for start, stop in itertools.pairwise(cuts.tolist()):
        if start and rng.random() < 0.2:
            valid[start * per_item : stop * per_item] = False
            continue
        correlator.push(items[start:stop], first + start * per_item, gaps)
        periods |= set((first + np.arange(start * per_item, stop * per_item)) // length * length)
        dumps += correlator.pop()
    dumps += correlator.flush()
    assert [dump.first_sample for dump in dumps] == sorted(periods)
    check(dumps, voltages, valid, first, length)


@pytest.mark.parametrize("order", [",".join(axes) for axes in itertools.permutations(AXES)])
@pytest.mark.parametrize("pols", [1, 2])
def test_every_axis_order_at_sizes_that_allow_wide_loads(device, order, pols):
    voltages, layout = oracle.random_voltages(0, 704, 8, 8 * pols), Layout(order, samples_per_item=64)
    array = Array.from_shape(8 * pols, 8, polarizations=pols)
    correlator = Correlator(array, integration_samples=341, layout=layout, device=device, chunk_samples=256)
    correlator.push(in_layout(voltages, layout, pols))
    dumps = correlator.flush()
    assert len(dumps) == 3
    check(dumps, voltages, np.ones(voltages.shape[:3], bool), 0, 341)


@pytest.mark.parametrize("inputs", [33, 64, 65, 96, 128, 129, 190, 224, 256, 280, 320, 353])
def test_every_shape_of_task(backend, inputs):
    voltages = oracle.random_voltages(inputs, 300, 2, inputs)
    for length in 256, 1000:  # a dump of one chunk is finished by the herk itself
        correlator = Correlator(
            Array.from_shape(inputs, 2), integration_samples=length, chunk_samples=256, **backend
        )
        correlator.push(voltages)
        np.testing.assert_array_equal(correlator.flush()[0].vis, oracle.correlate(voltages[:length])[0])


@pytest.mark.parametrize(
    ("sample_type", "pack"),
    [
        ("ci4", lambda re, im: (re & 15) << 4 | im & 15),
        ("ci4-swapped", lambda re, im: (im & 15) << 4 | re & 15),
        ("ci4-offset", lambda re, im: (re + 8) << 4 | im + 8),
        ("ci4-offset-swapped", lambda re, im: (im + 8) << 4 | re + 8),
    ],
)
def test_packed_nibbles(device, sample_type, pack):
    voltages = oracle.random_voltages(3, 400, 3, 6) >> 4
    packed = pack(*np.moveaxis(voltages.astype(int), 3, 0)).astype(np.uint8)
    valid = np.ones(packed.shape, bool)
    valid[50:90, :, 2:4] = False
    layout = Layout("antenna,channel,time,pol", sample_type, 16)
    array = Array.from_shape(6, 3, polarizations=2)
    correlator = Correlator(array, integration_samples=200, layout=layout, device=device, chunk_samples=50)
    correlator.push(in_layout(packed, layout, 2), gaps=[[(50, 90), (0, 3), (2, 4)]])
    dumps = correlator.flush()
    assert len(dumps) == 2
    check(dumps, voltages, valid, 0, 200, clip_level=7)


@pytest.mark.parametrize(
    ("sample_type", "part", "clip_level"), [("ci16", np.int16, 32767), ("cf32", np.float32, np.inf)]
)
def test_wide_samples(device, sample_type, part, clip_level):
    voltages = np.random.default_rng(0).integers(-32768, 32768, (600, 3, 5, 2))
    voltages[::7, 1, 2] = -32768
    valid = np.ones(voltages.shape[:3], bool)
    valid[310:320, 1:, 4] = False
    array, layout = Array.from_shape(5, 3), Layout(sample_type=sample_type)
    correlator = Correlator(array, integration_samples=300, layout=layout, device=device, chunk_samples=128)
    correlator.push(voltages.astype(part), gaps=[[(310, 320), (1, 3), (4, 5)]])
    dumps = correlator.flush()
    assert len(dumps) == 2
    check(dumps, voltages, valid, 0, 300, clip_level)


def test_thousands_of_small_gaps_in_one_dump(device):
    rng = np.random.default_rng(0)
    voltages = oracle.random_voltages(0, 6000, 4, 6)
    valid = np.repeat(rng.random((6000, 2, 6)) > 0.1, 2, axis=1)
    boxes = [[(t, t + 1), (2 * c, 2 * c + 2), (i, i + 1)] for t, c, i in np.argwhere(~valid[:, ::2])]
    correlator = Correlator(
        Array.from_shape(6, 4), integration_samples=6000, device=device, chunk_samples=500
    )
    correlator.push(voltages, gaps=boxes)
    (dump,) = correlator.pop()
    check([dump], voltages, valid, 0, 6000)
