from dataclasses import replace

import numpy as np
import pytest

from harness import random_dump
from xengine.model import Array, Band, Clock, Layout, Telescope, baseline_index, baseline_inputs, full_matrix
from xengine.model.clock import format_time, parse_time


def test_baselines_are_the_packed_lower_triangle():
    i, j = baseline_inputs(4)
    assert list(zip(i, j, strict=True))[:5] == [(0, 0), (1, 0), (1, 1), (2, 0), (2, 1)]
    assert baseline_index(i, j).tolist() == baseline_index(j, i).tolist() == list(range(10))
    assert full_matrix(np.array([1, 2, 3])).tolist() == [[1, 2], [2, 3]]
    with pytest.raises(ValueError, match="do not make a triangle"):
        full_matrix(np.zeros(4))


@pytest.mark.parametrize(
    ("text", "time_ns"),
    [
        ("1970-01-02", 86400 * 10**9),
        ("2024-06-27T17:32:26.999975", 1719509546_999975000),
        ("2024-06-27 17:32:26.123456789Z", 1719509546_123456789),
        ("2024-06-27T19:32:26,5+02:00", 1719509546_500000000),
    ],
)
def test_times_keep_their_nanoseconds(text, time_ns):
    assert parse_time(text) == time_ns == parse_time(format_time(time_ns))


def test_a_clock_loses_no_sample_over_decades():
    clock, sample = Clock(0, 800e6), 1_400_000_000_000_000_004
    assert clock.time_ns(sample) == 1_750_000_000_000_000_005
    assert clock.sample_at(clock.time_ns(sample)) == sample


def test_part_of_an_inverted_band():
    part = Band(8, 100.0, -2.0, channel_offset=16).select(3, 5)
    assert (part.frequencies_hz().tolist(), part.channel_offset) == ([94, 92], 19)


def test_inputs_by_name():
    telescope = Telescope(("north", "south"), ("x", "y"))
    assert [telescope.inputs_of(name) for name in ("south", "north:y", 2)] == [[2, 3], [1], [2]]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Band(0), "number of channels"),
        (lambda: Band(1, 1e9, 0.0), "not zero"),
        (lambda: Clock(0, -1.0), "sample rate"),
        (lambda: Array.from_shape(3, 1, polarizations=2), "do not make antennas"),
        (lambda: Telescope(("a", "a")), "used 2 times"),
        (lambda: Layout("time,channel"), "axis order"),
        (lambda: Layout(sample_type="int8"), "sample type"),
        (lambda: replace(random_dump(), counts=np.ones((2, 1), np.int64)), "does not fit"),
        (lambda: replace(random_dump(), flags=np.zeros((1, 1), bool)), "must be uint16"),
    ],
)
def test_impossible_descriptions_are_refused(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
