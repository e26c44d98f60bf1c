"""A recording's replay gives the dumps of the live run."""

import os
import resource
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pmt
import pytest
from capture_files import START_NS, replay
from gnuradio import blocks, gr

import oracle
from harness import Gather, gather, run_chain
from xengine.blocks import CaptureSource, Correlator, Recorder, run_flowgraph
from xengine.blocks.voltage_source import VoltageSource
from xengine.captures.recording import RecordingWriter
from xengine.model import Array, Band, Layout, Quantisation, Site, Telescope
from xengine.model.metadata import describe
from xengine.model.stream import Span, VoltageReader, no_gaps

sigmf = pytest.importorskip("sigmf")

TELESCOPE = Telescope(("a", 'b"'), ("x", "y"), "Pair", Site(10, 20, 30), ((0, 0, 0), (1.5, 2, 3)))
ARRAY = Array(TELESCOPE, Band(3, 1e8 / 3, 1e6 / 3, channel_offset=5), 1e6 / 3)
CLOCK = ARRAY.clock(START_NS + 1)


class Script(VoltageReader):
    """A live reader of noise in the given spans."""

    array, clock, total_samples = ARRAY, CLOCK, None

    def __init__(self, layout, spans):
        self.layout, self.spans, self.rng = layout, list(spans), np.random.default_rng(0)

    def read_into(self, items):
        span = self.spans.pop(0)
        used = items[: -(-span.samples // self.layout.samples_per_item)].view(self.layout.sample.part)
        used[:] = self.rng.integers(-128, 128, used.shape)
        return span

    def close(self):
        pass


def record_and_correlate(path, sources, **options):
    flowgraph, sink = gr.top_block(), Gather()
    correlator = Correlator(ARRAY, integration_samples=50, device="cpu", **options)
    recorder = Recorder(path, ARRAY, **options)
    for port, source in enumerate(sources):
        flowgraph.connect(source, (correlator, port))
        flowgraph.connect(source, (recorder, port))
    flowgraph.connect(correlator, sink)
    run_flowgraph(flowgraph)
    return sink.dumps


def assert_replay_gives(path, live):
    source = CaptureSource(path)
    reader = source.reader
    replayed = gather(
        source, Correlator(reader.array, integration_samples=50, layout=reader.layout, device="cpu")
    )
    assert list(map(describe, replayed)) == list(map(describe, live))
    for ours, theirs in zip(replayed, live, strict=True):
        for name, values in theirs.arrays().items():
            np.testing.assert_array_equal(*np.broadcast_arrays(ours.arrays()[name], values), name)


@pytest.mark.parametrize(
    "layout",
    [
        Layout(),
        Layout("antenna,channel,time,pol", "ci16", 8),
        Layout("time,pol,antenna,channel", "ci4-offset", 4),
        Layout(sample_type="cf32"),
    ],
    ids=lambda layout: layout.sample_type,
)
def test_gaps_retunes_and_a_step_back(tmp_path, layout):
    boxes = np.array([[[1030, 1100], [1, 3], [2, 3]], [[1005, 1010], [0, 3], [0, 4]]])
    spans = [
        Span(1000, 64, boxes),
        Span(1064, 64),
        Span(1200, 80),
        Span(1280, 40, retune_hz=1e6 / 7),
        Span(1010, 61, retune_hz=1e6 / 7, last=True),
    ]
    live = record_and_correlate(tmp_path / "a", [VoltageSource("live", Script(layout, spans))], layout=layout)
    assert len({dump.band for dump in live}) == 2
    assert live[0].counts.min() == 25
    assert_replay_gives(tmp_path / "a.sigmf-meta", live)
    sigmf.fromfile(tmp_path / "a.sigmf-meta").validate()


def test_ports_that_lose_samples_stay_aligned(tmp_path):
    voltages = oracle.random_voltages(1, 200, 3, 4)

    def tag(offset, key, value):
        return gr.tag_utils.python_to_tag((offset, pmt.intern(key), pmt.from_uint64(value), pmt.PMT_F))

    def port(samples, *tags):
        tags = [*tags, tag(len(samples) - 1, "xengine_end", 1)]
        return blocks.vector_source_b(samples.view(np.uint8).ravel().tolist(), False, 12, tags)

    sources = [
        port(voltages[:, :, :2]),
        port(np.delete(voltages[:, :, 2:], range(60, 90), 0), tag(60, "sample_num", 90)),
    ]
    live = record_and_correlate(tmp_path / "a", sources, ports="antenna", start_time="2023-11-14T22:13:20")
    assert live[1].counts.min() == 20
    assert_replay_gives(tmp_path / "a", live)
    voltages[60:90, :, 2:] = 0
    by_sigmf = sigmf.fromfile(tmp_path / "a", autoscale=False).read_samples()
    np.testing.assert_array_equal(by_sigmf.view(np.float32).reshape(voltages.shape), voltages)


def test_a_source_that_does_not_mark_its_end(tmp_path):
    voltages = oracle.random_voltages(2, 30, 3, 4)
    run_chain(
        blocks.vector_source_b(voltages.view(np.uint8).ravel().tolist(), False, 24),
        Recorder(tmp_path / "a", ARRAY),
    )
    np.testing.assert_array_equal(replay(tmp_path / "a").voltages, voltages)
    with pytest.raises(FileExistsError):
        Recorder(tmp_path / "a", ARRAY)
    assert sorted(os.listdir(tmp_path)) == ["a.sigmf-data", "a.sigmf-meta"]


def test_a_recording_that_was_not_closed_is_read_as_far_as_it_is_described(tmp_path, caplog):
    voltages = oracle.random_voltages(3, 30, 3, 4)
    writer = RecordingWriter(tmp_path / "a", ARRAY, "ci8")
    writer.write(voltages[:10].view(np.uint8), 0, CLOCK, 0.0, no_gaps())
    with open(tmp_path / "a.sigmf-data", "ab") as data:
        voltages[10:].tofile(data)
    np.testing.assert_array_equal(replay(tmp_path / "a").voltages, voltages[:10])
    assert "was not closed" in caplog.text
    writer.close()


def test_a_full_disk_keeps_the_samples_before_it(tmp_path):
    voltages = oracle.random_voltages(4, 1000, 3, 4)
    writer = RecordingWriter(tmp_path / "a", ARRAY, "ci8")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_001, limits[1]))
    try:
        with pytest.raises(OSError, match=r"a\.sigmf-data"):
            for first in range(0, 1000, 100):
                writer.write(voltages[first : first + 100].view(np.uint8), first, CLOCK, 0.0, no_gaps())
        writer.close()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    np.testing.assert_array_equal(replay(tmp_path / "a").voltages, voltages[:400])


def test_samples_keep_their_times_when_the_epoch_moves(tmp_path):
    voltages = oracle.random_voltages(5, 10, 3, 4).view(np.uint8)
    writer = RecordingWriter(tmp_path / "a", ARRAY, "ci8")
    writer.write(voltages, 0, CLOCK, 0.0, no_gaps())
    writer.write(voltages, 10, ARRAY.clock(CLOCK.epoch_ns + 300_000), 0.0, no_gaps())
    writer.close()
    assert [span.first_sample for span in replay(tmp_path / "a", 10).spans] == [0, 110]


def test_version_1_still_opens():
    source = CaptureSource(Path(__file__).parent / "golden/version1.sigmf-meta")
    reader = source.reader
    first, second = gather(
        source, Correlator(reader.array, integration_samples=10, layout=reader.layout, device="cpu")
    )
    assert first.telescope == Telescope(("a", "b"), ("x",), "Pair", Site(10, 20, 30), ((0, 0, 0), (10, 0, 0)))
    assert (first.first_sample, first.clock.epoch_ns) == (100, 1_700_000_000_123_456_789)
    assert [dump.band.first_channel_hz for dump in (first, second)] == [1e8, 1e8 + 500]
    assert first.counts.tolist() == [[2, 2, 2], [1, 1, 2]]
    # The stored bytes count up from -16.
    assert first.vis[1, 1] == (-10 - 9j) * (-12 + 11j)
    assert second.vis[0, 0] == (0**2 + 1**2 + 8**2 + 9**2) / 2


@pytest.mark.parametrize("sample_type", ["ri8", "ri16", "rf32"])
def test_real_samples_are_recorded_as_sigmf_names_them(tmp_path, sample_type):
    layout, path = Layout(sample_type=sample_type), tmp_path / "real"
    samples = np.random.default_rng(0).integers(-128, 128, (40, 12)).astype(layout.sample.part)
    samples.tofile(tmp_path / "raw")
    source = CaptureSource(tmp_path / "raw", array=ARRAY, sample_type=sample_type)
    run_chain(source, Recorder(path, ARRAY, layout=layout))
    theirs = sigmf.sigmffile.fromfile(str(path), autoscale=False).read_samples()
    np.testing.assert_array_equal(theirs, samples)
    reader = CaptureSource(path).reader
    assert (reader.layout.sample_type, reader.total_samples) == (sample_type, 40)


def test_a_closed_recording_goes_on_and_keeps_what_is_known_of_its_samples(tmp_path):
    voltages = oracle.random_voltages(6, 20, 3, 4) >> 7 | 1
    array = replace(ARRAY, band=replace(ARRAY.band, sideband="lower"), quantisation=Quantisation(1, (-1, 1)))
    writer = RecordingWriter(tmp_path / "a", array, "ci8")
    writer.write(voltages[:10].view(np.uint8), 0, CLOCK, 0.0, no_gaps())
    writer.close()
    writer.write(voltages[10:].view(np.uint8), 10, array.clock(), 0.0, no_gaps(), time_known=False)
    writer.close()
    got = replay(tmp_path / "a", 20)
    np.testing.assert_array_equal(got.voltages, voltages)
    assert (got.reader.array, got.reader.clock) == (array, CLOCK)
    assert [span.time_known for span in got.spans] == [True, False]


def test_version_1_1_still_opens():
    got = replay(Path(__file__).parent / "golden/version1_1", 9)
    array = got.reader.array
    assert (array.band.sideband, array.quantisation) == ("lower", Quantisation(2, (-3, -1, 1, 3)))
    assert array.telescope.start_offsets_s == (0, 2.5e-6)
    assert [(span.first_sample, span.time_known) for span in got.spans] == [(100, True), (0, False)]
    assert got.voltages[100, 0].tolist() == got.voltages[0, 0].tolist() == [[-3, -1], [1, 3]]
