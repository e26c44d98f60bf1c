"""Dumps and chunks pass by reference between our blocks, and flowgraphs outlast locks, stops and signals."""

import gc
import signal
import threading

import numpy as np
import pytest
from gnuradio import blocks as stock
from gnuradio import gr

import oracle
from harness import Feed, Gather, gather, random_dump, run_chain, wait_until
from xengine import blocks
from xengine.blocks.dump_stream import ITEM_BYTES
from xengine.blocks.voltage_source import VoltageSource
from xengine.engine.queues import CudaQueues, Queues
from xengine.model import Array, Clock, Flag, Layout
from xengine.model.stream import Chunk, LendingReader, Span, VoltageReader
from xengine.operations.draining import STALLED_SECONDS, Drain
from xengine.operations.signals import counted_signals
from xengine.writers import read_dumps

ARRAY = Array.from_shape(4, 3, sample_rate_hz=1000)
VOLTAGES = oracle.random_voltages(0, 1000, 3, 4)


class Reader(VoltageReader):
    """Gives VOLTAGES over and over in runs of 50, and waits at `limit` until that is raised."""

    array, layout, clock, total_samples = ARRAY, Layout(), ARRAY.clock(1_700_000_000 * 10**9), None

    def __init__(self, limit, total):
        self.limit, self.total, self.done = limit, total, 0
        self.memory = VOLTAGES.view(np.uint8).reshape(1000, -1).copy()

    def next_run(self):
        first = self.done
        self.done = min(first + 50, self.limit)
        items = self.memory[first % 1000 :][: self.done - first]
        return items, Span(first, len(items), last=self.done == self.total)

    def read_into(self, room):
        items, span = self.next_run()
        room[: len(items)] = items
        return span

    def close(self):
        pass


class Lender(Reader, LendingReader):
    returned = 0

    @property
    def lent_memory(self):
        return self.memory

    def lend(self, max_items):
        return Chunk(*self.next_run(), self.give_back)

    def give_back(self):
        self.returned += 1


def assert_exact(dumps, samples):
    assert [dump.first_sample for dump in dumps] == list(range(0, samples, 100))
    for dump in dumps:
        np.testing.assert_array_equal(
            dump.vis, oracle.correlate(VOLTAGES[dump.first_sample % 1000 :][:100])[0]
        )
        assert not (dump.flags & Flag.TIME_UNKNOWN).any()


def test_every_reader_of_a_wire_gets_the_writers_own_arrays():
    sent, sinks, flowgraph = (
        [random_dump(index) for index in range(200)],
        (Gather(), Gather()),
        gr.top_block(),
    )
    feed = Feed(sent)
    for sink in sinks:
        flowgraph.connect(feed, sink)
    blocks.run_flowgraph(flowgraph)
    for sink in sinks:
        assert [id(dump.vis) for dump in sink.dumps] == [id(dump.vis) for dump in sent]


def test_a_stock_reader_beside_ours_gets_items_and_ours_every_dump():
    sent, sink, items = (
        [random_dump(index) for index in range(5)],
        Gather(),
        stock.vector_sink_b(ITEM_BYTES, 8),
    )
    flowgraph, feed = gr.top_block(), Feed(sent)
    flowgraph.connect(feed, sink)
    flowgraph.connect(feed, items)
    blocks.run_flowgraph(flowgraph)
    np.testing.assert_array_equal([dump.vis for dump in sink.dumps], [dump.vis for dump in sent])
    assert len(items.data()) == 6 * ITEM_BYTES


def test_a_null_sink_costs_no_copy():
    feed, nothing = Feed(random_dump(index, 128, 400) for index in range(3)), stock.null_sink(ITEM_BYTES)
    run_chain(feed, nothing)
    assert (feed.dumps_out, nothing.nitems_read(0)) == (3, 1)


def test_a_lent_chunk_is_uploaded_from_where_it_lies_and_given_back(device, monkeypatch):
    reader, uploaded = Lender(1000, 1000), []
    queues = CudaQueues if device == "gpu" else Queues
    upload = queues.upload
    monkeypatch.setattr(queues, "upload", lambda *given: uploaded.append(given[-1]) or upload(*given))
    correlator = blocks.Correlator(ARRAY, integration_samples=100, device=device)
    uploaded.clear()
    assert_exact(gather(VoltageSource("lender", reader), correlator), 1000)
    assert sum(part.size for part in uploaded if np.shares_memory(part, reader.memory)) == VOLTAGES.size
    assert reader.returned == 20


def test_a_source_begins_to_receive_only_once_the_later_blocks_are_ready():
    reader, sink, order, has_begun = Reader(1000, 1000), Gather(), [], threading.Event()
    reader.start = lambda: order.append("receiving") or has_begun.set()
    sink.get_ready = lambda _: has_begun.wait(0.2) or order.append("ready")
    run_chain(VoltageSource("reader", reader), blocks.Correlator(ARRAY, integration_samples=100), sink)
    assert order == ["ready", "receiving"]


@pytest.mark.gpu
def test_old_objects_are_spared_garbage_collection_only_while_a_gpu_correlates():
    reader, flowgraph, frozen = Reader(0, 1000), gr.top_block(), []
    correlator = blocks.Correlator(ARRAY, integration_samples=100, device="gpu")
    flowgraph.connect(VoltageSource("reader", reader), correlator, Gather())

    def look(_):
        frozen.append(gc.get_freeze_count())
        reader.limit = 1000

    blocks.run_flowgraph(flowgraph, on_tick=look)
    assert frozen[0] > 0 and gc.get_freeze_count() == 0


@pytest.mark.parametrize("pause", ["lock", "stop"])
@pytest.mark.parametrize("kind", [Reader, Lender])
def test_a_flowgraph_goes_on_and_loses_nothing(device, kind, pause, tmp_path):
    reader, sink, flowgraph = kind(20_050, 40_000), Gather(), gr.top_block()
    correlator = blocks.Correlator(ARRAY, integration_samples=100, device=device)
    flagger = blocks.Flagger(window=7, device=device)
    flowgraph.connect(VoltageSource("reader", reader), correlator, flagger, sink)
    flowgraph.connect(flagger, blocks.VisibilityWriter(tmp_path / "a.npz"))
    flowgraph.start()
    wait_until(lambda: sink.dumps)
    if pause == "lock":
        flowgraph.lock()
        flowgraph.unlock()
    else:
        flowgraph.stop()
        flowgraph.wait()
        flowgraph.start()
    reader.limit = reader.total
    flowgraph.wait()
    assert_exact(sink.dumps, 40_000)
    files = sorted(tmp_path.glob("*.npz"))
    assert_exact([dump for path in files for dump in read_dumps(path)], 40_000)
    assert pause == "stop" or len(files) == 1


def run_through_a_lock(flowgraph, correlator, sink):
    flowgraph.start()
    wait_until(lambda: sink.dumps)
    flowgraph.lock()
    flowgraph.unlock()
    resumed_at = correlator.counters()["samples_in"]
    wait_until(lambda: sink.dumps[-1].first_sample > resumed_at + 20_000)
    flowgraph.stop()
    flowgraph.wait()


@pytest.mark.parametrize("start_time", [None, "2026-01-01"])
def test_after_a_lock_an_untagged_stream_goes_on_and_its_date_is_in_doubt(start_time):
    flowgraph, sink = gr.top_block(), Gather()
    correlator = blocks.Correlator(ARRAY, integration_samples=100, start_time=start_time, device="cpu")
    steady = stock.vector_source_b([3, 4] * 12, True, 24)
    flowgraph.connect(steady, stock.throttle(24, 1e5), correlator, sink)
    run_through_a_lock(flowgraph, correlator, sink)
    assert all((dump.vis == 25).all() for dump in sink.dumps)
    doubted = [bool((dump.flags & Flag.TIME_UNKNOWN).any()) for dump in sink.dumps]
    assert (doubted[0], doubted[-1]) == (False, bool(start_time))


@pytest.mark.parametrize("has_one_writer", [True, False])
def test_after_a_lock_untagged_ports_are_in_step_or_flagged(has_one_writer):
    flowgraph, sink = gr.top_block(), Gather()
    correlator = blocks.Correlator(
        Array.from_shape(2, 1), ports="input", integration_samples=100, device="cpu"
    )
    noise = oracle.random_voltages(0, 10_007, 1, 1).view(np.uint8).ravel().tolist()
    throttles = [stock.throttle(2, 1e5) for _ in range(1 if has_one_writer else 2)]
    for throttle in throttles:
        flowgraph.connect(stock.vector_source_b(noise, True, 2), throttle)
    flowgraph.connect(throttles[0], (correlator, 0), sink)
    flowgraph.connect(throttles[-1], (correlator, 1))
    run_through_a_lock(flowgraph, correlator, sink)
    assert all(dump.flags.all() or dump.vis[0, 1] == dump.vis[0, 0] for dump in sink.dumps)
    assert sink.dumps[-1].flags.any() == (not has_one_writer)


def test_a_new_epoch_replaces_even_a_given_one():
    later = Clock(1_800_000_000 * 10**9, 1000)
    spans = iter([Span(0, 100), Span(0, 100, time_known=False), Span(100, 100, clock=later, last=True)])
    reader = Reader(0, 0)
    reader.next_run = lambda: (reader.memory[:100], next(spans))
    correlator = blocks.Correlator(ARRAY, integration_samples=100, start_time="2024-01-01", device="cpu")
    dumps = gather(VoltageSource("reader", reader), correlator)
    assert [dump.first_sample for dump in dumps] == [0, 0, 100]
    assert [dump.clock.epoch_ns for dump in dumps] == [1_704_067_200 * 10**9, None, later.epoch_ns]
    assert [bool((dump.flags & Flag.TIME_UNKNOWN).all()) for dump in dumps] == [False, True, False]


class Gated(Gather):
    def __init__(self):
        super().__init__()
        self.gate = threading.Event()

    def take(self, dump):
        return self.gate.wait(0.01) and super().take(dump)


def run_with_signals(signals):
    """Signals come once dumps wait for a sink that takes none. After one signal, it takes them."""
    feed, sink, flowgraph = Feed(random_dump(index) for index in range(10**9)), Gated(), gr.top_block()
    flowgraph.connect(feed, sink)
    unsent = [signal.SIGTERM] * signals

    def tick(_):
        if feed.dumps_out >= 64 and unsent:
            signal.raise_signal(unsent.pop())
        elif sink.end_requested and signals == 1:
            sink.gate.set()

    blocks.run_flowgraph(flowgraph, on_tick=tick)
    return feed, sink


def test_one_signal_saves_all_that_is_held():
    feed, sink = run_with_signals(1)
    assert len(sink.dumps) == feed.dumps_out >= 64


def test_a_second_signal_abandons_the_rest_and_counts_it():
    with pytest.raises(RuntimeError, match=r"a second signal came.* 64 dumps were abandoned"):
        run_with_signals(2)


def test_a_signal_that_a_wrapper_repeats_at_once_counts_once(monkeypatch):
    with counted_signals() as signals:
        for now_s, count in (0.0, 1), (0.001, 1), (0.1, 2):
            monkeypatch.setattr("xengine.operations.signals.monotonic", lambda now_s=now_s: now_s)
            signal.raise_signal(signal.SIGTERM)
            assert len(signals) == count


def test_a_drain_lasts_for_as_long_as_it_advances(caplog):
    caplog.set_level("INFO")
    drain = Drain()
    for second in range(0, 3600, 10):
        assert drain.check(second, second, {"dumps": 3600 - second}, 1, False) is None
    assert "stopping: 1,000 dumps still to save" in caplog.text
    assert "nothing advanced" in drain.check(3591 + STALLED_SECONDS, 3590, {}, 1, False)


def test_what_a_block_says_it_lost_fails_the_run():
    sink = Gather()
    sink.shortfall = lambda: "dumps 3 to 5 were lost"
    with pytest.raises(RuntimeError, match="dumps 3 to 5 were lost"):
        run_chain(Feed([random_dump()]), sink)
