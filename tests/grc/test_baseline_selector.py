"""The selector, between real blocks."""

from dataclasses import replace

import numpy as np
import pytest
from gnuradio import blocks, gr

from harness import Feed, random_dump
from xengine.blocks import BaselineSelector, run_flowgraph
from xengine.model import Array


def select(dumps, baselines, channels, **options):
    """[baseline, dump, channel]"""
    flowgraph, selector = gr.top_block(), BaselineSelector(baselines, channels=channels, **options)
    sinks = [blocks.vector_sink_c(channels) for _ in baselines]
    flowgraph.connect(Feed(dumps), selector)
    for port, sink in enumerate(sinks):
        flowgraph.connect((selector, port), sink)
    run_flowgraph(flowgraph)
    return np.array([sink.data() for sink in sinks], np.complex64).reshape(len(sinks), -1, channels)


@pytest.mark.parametrize("channels", [1, 3, 4096])
def test_every_dump_gives_each_baseline_by_number_or_name(channels):
    array = Array.from_shape(4, channels, polarizations=2)
    dumps = [random_dump(seed, array=array) for seed in range(40)]
    vis = np.array([dump.vis for dump in dumps])
    found = select(dumps, [(3, 1), (1, 3), ("A1:x", "A0:y"), ("0", np.int64(0))], channels)
    assert np.array_equal(found, [vis[..., 7], vis[..., 7].conj(), vis[..., 4], vis[..., 0]])


@pytest.mark.parametrize(("keep_flagged", "expected"), [(False, [4, 10, 0]), (True, [4, 15, 35])])
def test_neighbours_are_averaged_by_count_without_what_is_flagged(keep_flagged, expected):
    dump = replace(
        random_dump(inputs=1, channels=6),
        vis=np.array([[1, 5, 10, 20, 30, 40]], np.complex64).T,
        counts=np.array([[1, 3, 2, 2, 2, 2]]).T,
        flags=np.array([[0, 0, 0, 2, 2, 2]], np.uint16).T,
    )
    assert select([dump], [(0, 0)], 3, keep_flagged=keep_flagged).tolist() == [[expected]]


@pytest.mark.parametrize(
    ("baselines", "channels", "cause"),
    [
        ([], 3, "at least one baseline"),
        ([1, 0], 3, "a pair"),
        ([(4, 0)], 3, "no input 4"),
        ([("A1", 0)], 3, "two feeds"),
        ([(1, 0)], 2, "have 3 channels"),
    ],
)
def test_a_bad_choice_is_named(baselines, channels, cause):
    with pytest.raises(ValueError, match=cause):
        select([random_dump(array=Array.from_shape(4, 3, polarizations=2))], baselines, channels)
