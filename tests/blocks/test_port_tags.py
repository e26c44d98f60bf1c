"""What SDRs' tags say of time, rate and tuning is followed or refused, and a silent port is left behind."""

import numpy as np
import pmt
import pytest
from gnuradio import gr
from test_correlator_block import assert_oracle, run, source

import oracle
from harness import Gather
from xengine.blocks import Correlator, run_flowgraph, voltage_input
from xengine.blocks.voltage_input import VoltageInput
from xengine.engine import silence
from xengine.engine.stragglers import Stragglers
from xengine.engine.timeline import Aligner
from xengine.model import Array, Band, Flag, Telescope

ARRAY = Array(Telescope(("a", "b")), Band(1, 408e6, 2.4e6), 2.4e6)
VOLTAGES = oracle.random_voltages(0, 300, 1, 2)


def correlate(first_tags, second_tags, array=ARRAY, **options):
    correlator = Correlator(array, integration_samples=100, ports="input", device="cpu", **options)
    return run(correlator, source(VOLTAGES[:, :, 0], *first_tags), source(VOLTAGES[:, :, 1], *second_tags))


@pytest.mark.parametrize("seconds", [0, 12, 86_400 * 400, 2**40])
def test_a_device_time_that_is_not_utc_is_an_unknown_date(seconds):
    tags = [(0, "rx_time", (seconds, 0.0))]
    dumps = correlate(tags, tags)
    assert [(dump.clock.epoch_ns, dump.counts.min()) for dump in dumps] == [(None, 100)] * 3
    dated = correlate(tags, tags, start_time="2024-01-01")
    assert dated[0].clock.time_ns(dated[0].first_sample) == 1_704_067_200 * 10**9


@pytest.mark.parametrize(
    ("key", "before", "after", "start_time"),
    [
        ("rx_time", (1_700_000_000, 0.0), (0, 0.0), None),
        ("rx_time", (1_700_000_000, 0.0), (0, 0.0), "2024-01-01"),
        ("rx_time", (5, 0.0), (0, 0.0), "2024-01-01"),
        ("sample_num", 24_000_000, 0, "2024-01-01"),
    ],
)
def test_after_a_device_clock_is_reset_the_time_is_unknown(key, before, after, start_time):
    tags = [(0, key, before), (100, key, after)]
    dumps = correlate(tags, tags, start_time=start_time)
    assert [dump.clock.epoch_ns is None for dump in dumps] == [False, True, True]
    assert [bool((dump.flags & Flag.TIME_UNKNOWN).all()) for dump in dumps] == [False, True, True]
    for index, dump in enumerate(dumps):
        np.testing.assert_array_equal(dump.vis, oracle.correlate(VOLTAGES[100 * index :][:100])[0])


@pytest.mark.parametrize("start_time", [None, "2024-01-01"])
def test_a_device_clock_that_is_set_to_utc_dates_what_follows(start_time):
    tags = [(0, "rx_time", (0, 0.0)), (100, "rx_time", (1_700_000_000, 0.0))]
    _, dump, _ = correlate(tags, tags, start_time=start_time)
    assert dump.clock.time_ns(dump.first_sample) == pytest.approx(1_700_000_000 * 10**9, rel=0, abs=1)
    assert not dump.flags.any()


@pytest.mark.parametrize("tagged", [0, 1])
def test_a_port_with_no_time_starts_with_one_that_has_it(tagged):
    tags = [[], []]
    tags[tagged] = [(0, "rx_time", (1_700_000_000, 0.0))]
    dumps = correlate(*tags)
    assert dumps[0].clock.time_ns(dumps[0].first_sample) == 1_700_000_000 * 10**9
    np.testing.assert_array_equal(
        [dump.vis for dump in dumps], [oracle.correlate(part)[0] for part in np.split(VOLTAGES, 3)]
    )


def test_ports_of_which_only_some_start_in_utc_are_refused():
    with pytest.raises(ValueError, match="port 0 is UTC and that of port 1 is not"):
        correlate([(0, "rx_time", (1_700_000_000, 0.0))], [(0, "rx_time", (0, 0.0))])


def test_a_rate_that_is_not_the_arrays_is_refused():
    with pytest.raises(ValueError, match=r"port 1 says 2,500,000 samples a second.* 2,400,000"):
        correlate([(0, "rx_rate", 2.4e6 + 0.01)], [(0, "rx_rate", 2.5e6)])


def test_a_rate_is_followed_where_none_was_given():
    tags = [(0, "rx_rate", 2.5e6), (0, "rx_time", (1_700_000_000, 0.0))]
    dumps = correlate(tags, tags, Array.from_shape(2, 1))
    assert [dump.midpoint_ns() - 1_700_000_000 * 10**9 for dump in dumps] == [20_000, 60_000, 100_000]


def test_ports_that_start_at_different_frequencies_are_refused():
    with pytest.raises(ValueError, match=r"port (1 .* 1420 MHz .* 408|0 .* 408 MHz .* 1420) MHz"):
        correlate([(0, "rx_freq", 408e6)], [(0, "rx_freq", 1420e6)])


def test_a_port_is_left_out_until_it_follows_a_retune():
    dumps = correlate(
        [(0, "rx_freq", 408e6), (100, "rx_freq", 409e6)], [(0, "rx_freq", 408e6), (130, "rx_freq", 409e6)]
    )
    assert [dump.band.first_channel_hz for dump in dumps] == [408e6, 409e6, 409e6]
    valid = np.ones((300, 1, 2), bool)
    valid[100:130, :, 1] = False
    assert_oracle(dumps, VOLTAGES, valid)


class Radio(gr.sync_block):
    """Gives one input's first 100 samples, and the rest from `resume_at` once `may_go_on()`."""

    def __init__(self, number, resume_at, may_go_on):
        super().__init__("radio", [], [(np.int8, 2)])
        self.samples, self.resume_at, self.may_go_on = VOLTAGES[:, 0, number], resume_at, may_go_on
        self.set_blkd_input_timer_value(1)

    def work(self, _, outputs):
        written = self.nitems_written(0)
        if written > 100:
            return -1
        if written and not self.may_go_on():
            return 0
        first, stop = (self.resume_at, 300) if written else (0, 100)
        outputs[0][: stop - first] = self.samples[first:stop]
        self.add_item_tag(0, written, pmt.intern("sample_num"), pmt.from_uint64(first))
        if written:
            self.add_item_tag(0, written + stop - first - 1, pmt.intern("xengine_end"), pmt.from_long(1))
        return stop - first


def test_a_silent_port_does_not_hold_up_a_live_stream(monkeypatch, caplog):
    monkeypatch.setattr(silence, "SILENT_SECONDS", 0.0)
    monkeypatch.setattr(silence, "_FASTER_THAN_LIVE", np.inf)
    flowgraph, sink = gr.top_block(), Gather()
    correlator = Correlator(ARRAY, integration_samples=100, ports="input", device="cpu")
    radios = Radio(0, 100, lambda: sink.dumps), Radio(1, 250, lambda: len(sink.dumps) >= 2)
    for port, radio in enumerate(radios):
        flowgraph.connect(radio, (correlator, port))
    flowgraph.connect(correlator, sink)
    run_flowgraph(flowgraph)
    assert np.broadcast_to(sink.dumps[1].counts, (1, 3)).tolist() == [[100, 0, 0]]
    assert sink.dumps[1].vis[0, 0] == oracle.correlate(VOLTAGES[100:200])[0][0, 0]
    assert "port 1 has fallen silent" in caplog.text


@pytest.mark.parametrize(("samples_a_second", "silent"), [(1000, {1}), (5000, set())])
def test_only_a_stream_at_the_pace_of_real_time_leaves_a_port_behind(samples_a_second, silent):
    watch = silence.SilenceWatch(1000)
    for now_s in 0.0, 0.5, 0.9:
        watch.look(now_s, [10, 0, None], int(now_s * samples_a_second))
    assert watch.silent == set()
    watch.look(1.1, [10, 0, None], int(1.1 * samples_a_second))
    assert watch.silent == silent
    watch.look(1.2, [10, 3, None], int(1.2 * samples_a_second))
    assert watch.silent == set()


@pytest.mark.parametrize(
    ("samples_a_look", "realigns", "shifts"), [(100, False, set()), (200, False, {0}), (100, True, {3000})]
)
def test_an_untagged_port_rejoins_only_by_catching_up_or_aligning(samples_a_look, realigns, shifts, caplog):
    """Port 1 is silent for 3 s, at 1,000 samples a second. A shift is its index less its position."""
    aligner, steps = Aligner(2, ARRAY.clock(), 1), []
    stragglers, (steady, late) = Stragglers(aligner, realigns), aligner.ports
    for look in range(80):
        steady.arrived += 100
        late.arrived = min(late.arrived + samples_a_look * (look >= 30), steady.arrived)
        stragglers.look(look / 10, {1} if look < 30 else set())
        while step := aligner.step(1000, stragglers.numbers):
            steps.append(step)
        assert steady.arrived - steady.taken <= 750  # which a radio's buffers can hold
    assert steady.taken == 8000
    assert {
        step.first_sample - step.positions[1] for step in steps if step.positions[1] is not None
    } == shifts
    assert ("port 1 lost samples in its silence" in caplog.text) == (not shifts)


def test_no_port_is_read_before_all_have_begun(monkeypatch):
    """With a start time, the first tag that is read says which sample has it."""
    lengths, begin = [], VoltageInput.begin

    def note_lengths(ports, inputs):
        lengths.append([len(items) for items in inputs])
        begin(ports, inputs)

    monkeypatch.setattr(VoltageInput, "begin", note_lengths)
    monkeypatch.setattr(voltage_input, "SILENT_SECONDS", np.inf)
    correlator = Correlator(ARRAY, integration_samples=100, ports="input", device="cpu")
    radios = Radio(0, 100, lambda: True), Radio(1, 100, lambda: True)
    work = radios[0].work
    radios[0].work = lambda inputs, outputs: work(inputs, outputs) if correlator.nitems_written(0) else 0
    run(correlator, *radios)
    assert min(lengths[0]) > 0
