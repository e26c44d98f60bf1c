"""The all-to-all, the gather and the ranks' common start and end, with threads for ranks."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import pytest
from thread_job import thread_jobs

from harness import random_dump, wait_until
from xengine.cluster.common_end import CommonEnd
from xengine.cluster.corner_turn import CornerTurn
from xengine.cluster.first_dump import FirstDump
from xengine.cluster.gather import DumpGatherer, DumpSender
from xengine.cluster.joint_array import side_by_side
from xengine.kernels.cpu.copy_rows import copy_rows, whole_lines
from xengine.model import Array, Band, Clock, Layout, Telescope
from xengine.model.quantisation import Quantisation
from xengine.model.stream import Span, VoltageReader, no_gaps
from xengine.model.visibilities import ChannelRuns

RATE_HZ, CHANNELS, POLS = 1000.0, 5, 2
EPOCH_NS = 10**18
ORDERS = ["time,channel,input", "antenna,channel,time,pol", "channel,pol,time,antenna", "input,time,channel"]


class Scripted(VoltageReader):
    """A reader of ``voltages`` [time, channel, antenna, pol, byte], which gives the spans that it is fed."""

    total_samples = None

    def __init__(self, voltages, layout, *, is_live=False, start=0):
        array = Array.from_shape(
            POLS * voltages.shape[2], CHANNELS, polarizations=POLS, sample_rate_hz=RATE_HZ
        )
        self.array = replace(array, quantisation=Quantisation(4))
        self.layout, self.is_live, self.clock = layout, is_live, Clock(EPOCH_NS + start * 10**6, RATE_HZ)
        self._voltages, self._start = voltages, start
        self._spans, self._rest = queue.SimpleQueue(), None

    def feed(self, *spans):
        for span in spans:
            self._spans.put(span)
        return self

    def request_end(self):
        self.feed(Span(0, 0, last=True))

    def read_into(self, items):
        try:
            span = self._rest or self._spans.get(timeout=0.002)
        except queue.Empty:
            return Span(0, 0)
        per_item, self._rest = self.layout.samples_per_item, None
        if span.samples > (room := len(items) * per_item):
            self._rest = replace(span, first_sample=span.first_sample + room, samples=span.samples - room)
            span = replace(span, samples=room, last=False)
        view = self.layout.view(items, self.array)
        for index in range(span.samples):
            sample = (self._start + span.first_sample + index) % len(self._voltages)
            view[index // per_item, index % per_item] = self._voltages[sample]
        return span

    def close(self):
        pass


def noise(seed, samples, antennas):
    return np.random.default_rng(seed).integers(1, 256, (samples, CHANNELS, antennas, POLS, 2), np.uint8)


class Taken:
    """What a rank's exchange has given: its spans, and by sample the bytes, which are 0 within gaps."""

    def __init__(self):
        self.spans, self.samples = [], {}

    def add(self, reader, chunk):
        span, per_item = chunk.span, reader.layout.samples_per_item
        assert span.last or not span.samples % per_item
        if span.samples:
            view = reader.layout.view(chunk.items, reader.array)
            values = view.reshape(-1, view.shape[2], reader.array.telescope.n_inputs, 2)[
                : span.samples
            ].copy()
            for times, channels, inputs in span.gaps:
                values[slice(*times - span.first_sample), slice(*channels), slice(*inputs)] = 0
            self.samples |= dict(enumerate(values, span.first_sample))
            self.spans.append(span)
            chunk.release()


@contextmanager
def exchange(readers, **options):
    """Yields each rank's `CornerTurn` and `Taken`. They run until their streams end."""
    jobs, taken, failed = thread_jobs(len(readers)), [Taken() for _ in readers], threading.Event()

    def run(turn, into):
        with closing(turn):
            while not failed.is_set():
                try:
                    into.add(turn, chunk := turn.lend(3))
                except BaseException:
                    failed.set()
                    raise
                if chunk.span.last:
                    return

    with ThreadPoolExecutor(len(readers)) as pool:
        turns = list(pool.map(lambda job, reader: CornerTurn(job, reader, **options), jobs, readers))
        running = pool.map(run, turns, taken)
        try:
            yield turns, taken
            list(running)
        finally:
            failed.set()


def assert_exchanged(taken, voltages, present):
    """Each rank has its channels of what was ``present`` [time, channel, antenna], and gaps elsewhere."""
    expected = (voltages * present[..., None, None]).reshape(len(voltages), CHANNELS, -1, 2)
    got = np.zeros_like(expected)
    for into, channels in zip(taken, np.array_split(np.arange(CHANNELS), len(taken)), strict=True):
        for sample, values in into.samples.items():
            got[sample, channels] = values
        assert sum(span.samples for span in into.spans) == len(into.samples)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("seed", range(40))
def test_any_layouts_starts_skips_and_gaps_are_exchanged_exactly(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr("xengine.cluster.corner_turn.ROUND_BYTES", int(rng.choice([1, 900, 2**16])))
    monkeypatch.setattr("xengine.cluster.shuffle._DIRECT_BYTES", int(rng.choice([1, 16, 64, 2**17])))
    monkeypatch.setattr("xengine.cluster.shuffle._GATHERED_BYTES", [1, 200, 2**21][seed % 3])
    counts = rng.integers(1, 4, rng.integers(1, 4))
    voltages, present = noise(seed, 200, counts.sum()), np.zeros((200, CHANNELS, counts.sum()), bool)
    layout, readers, ends = None, [], []
    for rank, (count, stop) in enumerate(zip(counts, np.cumsum(counts), strict=True)):
        if layout is None or rng.random() < 0.15:
            layout = Layout(str(rng.choice(ORDERS)), samples_per_item=int(rng.choice([1, 4, 7])))
        own, start = slice(stop - count, stop), int(rng.integers(20)) * (rank > 0)
        readers.append(Scripted(voltages[:, :, own], layout, start=start))
        first = int(rng.integers(3))
        for number in range(4):
            samples = layout.samples_per_item * int(rng.integers(1, 4)) + (number == 3) * int(rng.integers(5))
            present[start + first : start + first + samples, :, own] = True
            gaps, channel = no_gaps(), int(rng.integers(CHANNELS))
            if rng.random() < 0.5:
                gaps = np.int64([[[first, first + 1], [channel, CHANNELS], [0, POLS]]])
                present[start + first, channel:, own.start] = False
            readers[-1].feed(Span(first, samples, gaps, last=number == 3))
            end = start + first + samples
            first += samples + int(rng.choice([0, 0, 1, 9]))
        ends.append(end)
    with exchange(readers) as (turns, taken):
        pass
    assert_exchanged(taken, voltages, present)
    assert {max(into.samples) + 1 for into in taken} == {max(ends)}
    assert {(turn.array.quantisation, turn.shortfall()) for turn in turns} == {(Quantisation(4), None)}
    if len({reader.layout for reader in readers}) == 1:
        assert turns[0].layout == layout


PACKETS = Layout("antenna,channel,time,pol", samples_per_item=4)


class Live:
    """Two live ranks, with two antennas and one, whose clock the test moves."""

    def __init__(self, samples=48):
        self.voltages, self.seconds = noise(0, samples, 3), 0.0
        self.readers = [
            Scripted(part, PACKETS, is_live=True) for part in np.split(self.voltages, [2], axis=2)
        ]

    @contextmanager
    def running(self):
        with exchange(self.readers, now=lambda: self.seconds) as (self.turns, self.taken):
            yield self
            for turn in self.turns:
                turn.request_end()

    def wait_for(self, sample, seconds_per_look=0.0):
        def has_come():
            self.seconds += seconds_per_look
            return all(sample in into.samples for into in self.taken)

        wait_until(has_come)


def test_a_silent_rank_is_left_out_and_taken_back(caplog):
    with Live().running() as live:
        for reader in live.readers:
            reader.feed(Span(0, 16))
        live.wait_for(15)
        live.readers[0].feed(Span(16, 16))
        live.wait_for(31, seconds_per_look=1.0)
        live.readers[1].feed(Span(26, 8), Span(34, 12))  # late with some, and off the others' items
        wait_until(lambda: live.turns[0].counters()["ranks_absent"] == 0)
        live.readers[0].feed(Span(32, 16))
    present = np.ones((48, CHANNELS, 3), bool)
    present[16:32, :, 2] = present[46:, :, 2] = False
    assert_exchanged(live.taken, live.voltages, present)
    assert [turn.counters()["exchange_late_samples"] for turn in live.turns] == [0, 6]
    assert "antennas are silent" in caplog.text


@pytest.mark.parametrize("odd_first", [0, 200_000])
def test_a_minority_with_a_wrong_clock_neither_holds_nor_moves_the_others(odd_first):
    with Live().running() as live:
        live.readers[1].feed(Span(odd_first, 16))
        live.wait_for(odd_first + 15, seconds_per_look=1.0)
        live.readers[1].feed(Span(odd_first + 16, 16))
        live.readers[0].feed(Span(96_000, 48))
        live.wait_for(96_047, seconds_per_look=1.0)
    got = np.array([live.taken[0].samples[96_000 + sample] for sample in range(48)])
    np.testing.assert_array_equal(got[:, :, :4], live.voltages[:, :3, :2].reshape(48, 3, 4, 2))
    assert live.turns[0].counters()["exchange_late_samples"] == 0


def test_the_time_is_known_only_where_the_ranks_agree_on_it():
    later = Clock(EPOCH_NS + 3600 * 10**9, RATE_HZ)
    with Live().running() as live:
        for reader, hears_at in zip(live.readers, [8, 12], strict=True):
            reader.feed(Span(100, 8), Span(0, hears_at, time_known=False))
            reader.feed(Span(hears_at, 20 - hears_at, clock=later))
    for into in live.taken:
        told = {span.first_sample: span.time_known and span.clock.epoch_ns for span in into.spans}
        assert told == {100: EPOCH_NS, 0: False, 8: False, 12: later.epoch_ns}


def test_the_ranks_antennas_keep_all_that_is_known_of_them():
    lists = {
        "start_offsets_s": (1e-9,),
        "feed_angles_deg": (90.0,),
        "diameters_m": (6.0,),
        "mounts": ("alt-az",),
    }
    parts = [Telescope((name,), antenna_numbers=(number,), **lists) for name, number in (("A", 7), ("B", 3))]
    whole = side_by_side(parts)
    assert whole.antenna_numbers == (7, 3)
    assert all(getattr(whole, name) == 2 * values for name, values in lists.items())


def test_a_stopped_replay_ends_at_one_sample_on_every_rank():
    readers = [
        CommonEnd(job, Scripted(noise(0, 8, 1), Layout(samples_per_item=per_item)).feed(Span(0, 10**6)))
        for job, per_item in zip(thread_jobs(3), [1, 4, 5], strict=True)
    ]
    positions, ended = [0, 0, 0], set()

    def read(rank):
        reader = readers[rank]
        span = reader.read_into(np.empty((3, reader.layout.item_bytes(reader.array)), np.uint8))
        positions[rank] += span.samples
        if span.last:
            ended.add(rank)

    for rank in 0, 1, 2, 2, 2:
        read(rank)
    for reader in readers:
        reader.request_end()
    while len(ended) < 3:
        for rank in {0, 1, 2} - ended:
            read(rank)
    assert positions == [45, 45, 45]


def test_the_gather_joins_every_dump_and_keeps_counts_small():
    jobs = thread_jobs(2)
    counts = ChannelRuns(np.int64([[100] * 10, [84] * 10]), np.int64([2, 1]))
    for job in jobs:
        sender = DumpSender(job)
        for index in range(3):
            band = Band(3, channel_offset=3 * job.rank)
            assert sender.offer(random_dump(index).changed(band=band, counts=counts, field_name="3C48"))
        assert "first 3 dumps" in sender.shortfall()
        assert sender.offer_end() and sender.shortfall() is None
    gatherer, dumps = DumpGatherer(jobs[0]), []
    gatherer.request_end()
    while not gatherer.ended:
        dumps += filter(None, [gatherer.pull()])
    assert [dump.first_sample for dump in dumps] == [0, 100, 200]
    assert np.array_equal(dumps[2].vis, np.tile(random_dump(2).vis, (2, 1)))
    assert dumps[2].counts[:, 0].tolist() == [100, 100, 84] * 2 and dumps[2].field_name == "3C48"
    assert isinstance(dumps[2].stored_arrays()["counts"], ChannelRuns)


def test_live_ranks_begin_with_the_latest_first_dump_and_count_the_earlier():
    early, late = (FirstDump(job, now=lambda: 0.0) for job in thread_jobs(2))
    assert [early.push(random_dump(index)) for index in range(4)] == [[]] * 4
    assert [dump.first_sample for dump in late.push(random_dump(3))] == [300]
    assert [dump.first_sample for dump in early.idle()] == [300]
    assert early.counters() == {"dumps_before_all_ranks": 3}


def test_a_live_rank_with_no_dump_is_waited_for_only_briefly(caplog):
    seconds = [0.0]
    stage = FirstDump(thread_jobs(2)[0], now=lambda: seconds[0])
    assert stage.push(random_dump(0)) == stage.idle() == []
    seconds[0] = 2.1
    assert len(stage.idle()) == 1 and "starting without rank 1" in caplog.text


@pytest.mark.parametrize("row_bytes", [1, 3, 4, 7, 16, 18, 64, 130, 512, 513])
def test_rows_are_copied_both_ways_and_nothing_beside_them(row_bytes):
    source = np.random.default_rng(0).integers(1, 256, (4, 3 * row_bytes + 5), np.uint8)
    target, back = np.zeros((12, row_bytes + 3), np.uint8), np.zeros_like(source)
    copy_rows((target[:, 1:-2], source[:, 2:-3]))
    copy_rows((back[:2, 2:-3], target[:6, 1:-2]), (back[2:, 2:-3], target[6:, 1:-2]))
    assert target[:, 1:-2].tobytes() == source[:, 2:-3].tobytes() == back[:, 2:-3].tobytes()
    assert np.count_nonzero(target) == np.count_nonzero(back) == 12 * row_bytes


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("past_cache", [False, True])
def test_large_copies_are_shared_out_with_no_row_missed(threads, past_cache):
    rng = np.random.default_rng(0)
    narrow, wide = (rng.integers(1, 256, (37, 211 * row_bytes), np.uint8) for row_bytes in (64, 128))
    target = whole_lines(37 * 211, 256)
    target.fill(0)
    copy_rows((target[:, :64], narrow), (target[:, 128:], wide), past_cache=past_cache, threads=threads)
    assert target[:, :64].tobytes() == narrow.tobytes() and target[:, 128:].tobytes() == wide.tobytes()
    assert not target[:, 64:128].any()


@pytest.mark.parametrize(("row_bytes", "start"), [(64, 0), (192, 0), (64, 16), (48, 0), (1024, 0)])
def test_rows_written_past_the_cache_interleave_whether_or_not_they_fill_lines(row_bytes, start):
    sources = np.random.default_rng(0).integers(1, 256, (2, 5, 20 * row_bytes), np.uint8)
    room = whole_lines(start + 100 * 3 * row_bytes)
    room.fill(0)
    assert room.ctypes.data % 64 == 0
    target = room[start:].reshape(100, 3, row_bytes)
    copy_rows((target[:, 0], sources[0]), (target[:, 2], sources[1]), past_cache=True)
    assert target[:, ::2].swapaxes(0, 1).tobytes() == sources.tobytes()
    assert np.count_nonzero(room) == sources.size
