"""The correlator in real flowgraphs, fed by GNU Radio's own sources."""

import logging

import numpy as np
import pmt
import pytest
from gnuradio import blocks, gr

import oracle
from harness import Gather
from xengine.blocks import Correlator, run_flowgraph
from xengine.model import Array, Band, Layout, Telescope


def tag(offset, key, value):
    if key == "rx_time":
        value = pmt.make_tuple(pmt.from_uint64(value[0]), pmt.from_double(value[1]))
    return gr.python_to_tag(
        {
            "offset": offset,
            "key": pmt.intern(key),
            "value": value if key == "rx_time" else pmt.to_pmt(value),
            "srcid": pmt.PMT_F,
        }
    )


def source(items, *tags, last_samples=1):
    """Each tag is an item, a key and a value. With last_samples None, the end is not marked."""
    data = np.ascontiguousarray(items).view(np.uint8).reshape(len(items), -1)
    ends = [] if last_samples is None else [(len(items) - 1, "xengine_end", last_samples)]
    return blocks.vector_source_b(
        data.ravel().tolist(), False, data.shape[1], [tag(*each) for each in (*tags, *ends)]
    )


def run(correlator, *sources):
    flowgraph, sink = gr.top_block(), Gather()
    for port, block in enumerate(sources):
        flowgraph.connect(block, (correlator, port))
    flowgraph.connect(correlator, sink)
    run_flowgraph(flowgraph)
    return sink.dumps


def spans(dumps):
    return [(dump.first_sample, dump.counts.max()) for dump in dumps]


def assert_oracle(dumps, voltages, valid=None):
    for dump in dumps:
        span = slice(dump.first_sample, dump.first_sample + dump.samples)
        vis, counts = oracle.correlate(voltages[span], None if valid is None else valid[span])
        np.testing.assert_array_equal(dump.vis, vis)
        np.testing.assert_array_equal(np.broadcast_to(dump.counts, vis.shape), counts)


def test_the_last_dump_is_published_when_the_end_is_marked(device):
    voltages = oracle.random_voltages(0, 250, 3, 5)
    correlator = Correlator(
        Array.from_shape(5, 3, sample_rate_hz=1000), integration_seconds=0.1, device=device
    )
    dumps = run(correlator, source(voltages))
    assert spans(dumps) == [(0, 100), (100, 100), (200, 50)]
    assert_oracle(dumps, voltages)
    counters = correlator.counters()
    assert (counters["samples_in"], counters["seconds_in"], counters["dumps"]) == (250, 0.25, 3)
    np.testing.assert_allclose(
        counters["input_power"], (voltages[200:] ** 2.0).sum(axis=3).mean(axis=(0, 1)), 1e-6
    )


def test_an_unmarked_end_keeps_whole_dumps_and_logs_the_rest(device, caplog):
    voltages = oracle.random_voltages(0, 250, 3, 5)
    correlator = Correlator(Array.from_shape(5, 3), integration_samples=100, device=device)
    with caplog.at_level(logging.WARNING):
        assert spans(run(correlator, source(voltages, last_samples=None))) == [(0, 100), (100, 100)]
    assert "the last 50 samples" in caplog.text


@pytest.mark.parametrize("ports", ["antenna", "input"])
@pytest.mark.parametrize(
    ("order", "per_item"),
    [("time,channel,input", 1), ("time,input,channel", 8), ("antenna,channel,time,pol", 16)],
)
def test_a_port_for_each_antenna_or_input(device, ports, order, per_item):
    voltages = oracle.random_voltages(1, 320, 8, 6)
    layout, width = Layout(order, samples_per_item=per_item), 2 if ports == "antenna" else 1
    axes = [1 + ("time", "channel", "pol").index(axis) for axis in layout.axes if axis != "antenna"]
    streams = [
        voltages[:, :, first : first + width].reshape(-1, per_item, 8, width, 2).transpose(0, *axes, 4)
        for first in range(0, 6, width)
    ]
    array = Array.from_shape(6, 8, polarizations=2)
    correlator = Correlator(array, integration_samples=128, layout=layout, ports=ports, device=device)
    dumps = run(correlator, *(source(items, last_samples=min(per_item, 3)) for items in streams))
    assert spans(dumps) == [(0, 128), (128, 128), (256, 64 - per_item + min(per_item, 3))]
    assert_oracle(dumps, voltages)


def test_a_repeated_sample_number_is_no_gap(device):
    voltages = oracle.random_voltages(2, 64, 1, 2)
    tags = [(item, "sample_num", 1600 + item // 16 * 16) for item in range(64)]
    dumps = run(
        Correlator(Array.from_shape(2, 1), integration_samples=32, device=device), source(voltages, *tags)
    )
    assert spans(dumps) == [(1600, 32), (1632, 32)]
    np.testing.assert_array_equal(dumps[1].vis, oracle.correlate(voltages[32:])[0])


@pytest.mark.parametrize("key", ["sample_num", "rx_time"])
def test_ports_stay_aligned_when_one_loses_samples(device, key):
    voltages = oracle.random_voltages(3, 120_000, 1, 3)
    valid = np.ones(voltages.shape[:3], bool)
    valid[25_000:75_000, :, 1] = valid[:7, :, 2] = valid[119_000:, :, 0] = False

    def at(item, index):
        return item, key, index if key == "sample_num" else (1_700_000_000, index / 1e6)

    array = Array.from_shape(3, 1, sample_rate_hz=1e6)
    correlator = Correlator(
        array, integration_samples=20_000, ports="input", start_time="2024-01-01", device=device
    )
    streams = [voltages[valid[:, 0, n], :, n] for n in range(3)]
    tags = [at(0, 0)], [at(0, 0), at(25_000, 75_000)], [at(0, 7)]
    dumps = run(correlator, *(source(items, *its) for items, its in zip(streams, tags, strict=True)))
    assert [np.broadcast_to(dump.counts, (1, 6))[0, 2] for dump in dumps] == [
        20_000,
        5000,
        0,
        5000,
        20_000,
        20_000,
    ]
    assert_oracle(dumps, voltages, valid)
    assert {dump.clock.epoch_ns for dump in dumps} == {1_704_067_200 * 10**9}


def test_rx_time_places_dumps_on_a_grid_that_restarts_share(device):
    voltages = oracle.random_voltages(4, 300, 1, 2)
    tags = (0, "rx_time", (1_700_000_000, 0.0302)), (100, "rx_time", (1_700_000_005, 0.0002))
    correlator = Correlator(
        Array.from_shape(2, 1, sample_rate_hz=1000), integration_samples=100, device=device
    )
    dumps = run(correlator, source(voltages, *tags))
    second = 1_700_000_000_000
    assert spans(dumps) == [(second, 70), (second + 100, 30), (second + 5000, 100), (second + 5100, 100)]
    assert dumps[0].midpoint_ns() == 1_700_000_000_050_200_000
    np.testing.assert_array_equal(dumps[2].vis, oracle.correlate(voltages[100:200])[0])


def test_a_retune_or_a_step_back_closes_the_dump(device):
    voltages = oracle.random_voltages(5, 250, 2, 2)
    array = Array(Telescope(("a", "b")), Band(2, 1e9, 1e3), 1e3)
    tags = (0, "rx_freq", 70e6), (30, "rx_freq", 71e6), (150, "sample_num", 20)
    dumps = run(Correlator(array, integration_samples=100, device=device), source(voltages, *tags))
    assert spans(dumps) == [(0, 30), (30, 70), (100, 50), (0, 80), (100, 20)]
    assert [dump.band.first_channel_hz for dump in dumps] == [1e9, *[1.001e9] * 4]
    for dump, part in zip(dumps, np.split(voltages, [30, 100, 150, 230]), strict=True):
        np.testing.assert_array_equal(dump.vis, oracle.correlate(part)[0])


def test_one_port_that_repeats_itself_is_skipped_until_it_catches_up(device):
    voltages = oracle.random_voltages(6, 100, 1, 2)
    repeating = np.concatenate([voltages[:60, :, 1], voltages[40:, :, 1]])
    correlator = Correlator(Array.from_shape(2, 1), integration_samples=100, ports="input", device=device)
    dumps = run(correlator, source(voltages[:, :, 0]), source(repeating, (60, "sample_num", 40)))
    assert (spans(dumps), correlator.counters()["discarded_samples"]) == ([(0, 100)], 20)
    assert_oracle(dumps, voltages)


def test_a_stream_many_times_the_buffer_stays_exact(device, tmp_path):
    laps, voltages = 40 if device == "cpu" else 400, oracle.random_voltages(7, 1000, 128, 8)
    voltages.tofile(tmp_path / "lap")
    flowgraph, sink = gr.top_block(), Gather()
    correlator = Correlator(Array.from_shape(8, 128), integration_samples=3000, device=device)
    looped = blocks.file_source(2048, str(tmp_path / "lap"), True)
    flowgraph.connect(looped, blocks.head(2048, laps * 1000), correlator, sink)
    run_flowgraph(flowgraph)
    assert len(sink.dumps) == laps // 3
    expected = oracle.correlate(voltages)[0]
    assert all(np.array_equal(dump.vis, expected) for dump in sink.dumps)


def test_a_dump_for_every_sample(device):
    voltages = oracle.random_voltages(8, 300, 2, 3)
    dumps = run(Correlator(Array.from_shape(3, 2), integration_samples=1, device=device), source(voltages))
    assert spans(dumps) == [(sample, 1) for sample in range(300)]
    assert_oracle(dumps, voltages)


def test_a_message_changes_masks_and_a_bad_one_is_ignored(device, caplog):
    voltages = oracle.random_voltages(9, 100, 1, 2)
    correlator = Correlator(Array.from_shape(2, 1), integration_samples=100, device=device)
    for request in {"mask_inputs": [7]}, {"mask_inputs": ["A1"], "at_sample": 60}:
        correlator.to_basic_block()._post(pmt.intern("control"), pmt.to_pmt(request))
    (dump,) = run(correlator, source(voltages))
    assert dump.counts.tolist() == [[100, 60, 60]]
    assert "there is no input 7" in caplog.text


def test_a_malformed_tag_is_named():
    correlator = Correlator(Array.from_shape(2, 1), integration_samples=10, device="cpu")
    with pytest.raises(ValueError, match="sample_num tag on item 3 of port 0 is malformed"):
        run(correlator, source(oracle.random_voltages(0, 10, 1, 2), (3, "sample_num", "soon")))


@pytest.mark.parametrize("period", [{}, {"integration_samples": 1, "integration_seconds": 1.0}])
def test_the_period_is_given_once(period):
    with pytest.raises(ValueError, match="either in samples or in seconds"):
        Correlator(Array.from_shape(2, 1), **period)


@pytest.mark.parametrize("seed", range(12))
def test_ports_that_each_lose_items_at_random(seed):
    rng = np.random.default_rng(seed)
    per_item, length = int(rng.choice([1, 4, 16])), int(rng.choice([7, 50, 333]))
    order = str(rng.choice(["time,channel,input", "antenna,channel,time,pol"]))
    voltages = oracle.random_voltages(seed, 120 * per_item, 2, 6)
    kept = np.repeat(rng.random((3, 30)) > 0.3, 4, axis=1)  # [antenna, item]
    sources = []
    for antenna, items in enumerate(map(np.flatnonzero, kept)):
        stream = voltages[:, :, 2 * antenna : 2 * antenna + 2].reshape(120, per_item, 2, 2, 2)[items]
        jumps = np.flatnonzero(np.diff(items, prepend=-2) > 1)
        tags = [(int(at), "sample_num", int(items[at]) * per_item) for at in jumps]
        sources.append(
            source(
                stream if order.startswith("time") else stream.swapaxes(1, 2), *tags, last_samples=per_item
            )
        )
    array, layout = Array.from_shape(6, 2, polarizations=2), Layout(order, samples_per_item=per_item)
    dumps = run(
        Correlator(array, integration_samples=length, layout=layout, ports="antenna", device="cpu"), *sources
    )
    valid = kept.T.repeat(per_item, axis=0).repeat(2, axis=1)[:, None]
    periods = np.unique(np.flatnonzero(valid.any(axis=(1, 2))) // length)
    assert [dump.first_sample for dump in dumps] == (periods * length).tolist()
    assert sum(dump.counts[0, 0] for dump in dumps) == valid[:, 0, 0].sum()
    assert_oracle(dumps, voltages, valid)
