"""The channeliser and the beamformer in real flowgraphs, and from the command line."""

import time

import numpy as np
import pmt
import pytest
from gnuradio import blocks as stock
from gnuradio import gr
from test_correlator_block import run, source, tag

import filter_bank_oracle as oracle
from harness import Gather, assert_refused, gather, xengine
from xengine import blocks
from xengine.captures.simulator import Simulator
from xengine.model import Array, Band, Layout, Telescope
from xengine.model.sky import Source
from xengine.writers import read_dumps

ANTENNAS = 12
POSITIONS = np.random.default_rng(0).uniform(-30, 30, (ANTENNAS, 3)) * [1, 1, 0]
TELESCOPE = Telescope(tuple(map(str, range(ANTENNAS))), positions_m=tuple(map(tuple, POSITIONS)))
ARRAY = Array(TELESCOPE, Band(2, 1e8, 1e4), 1e4)
TARGET = Source("target", 1.0, l=0.3, m=-0.2)


def with_beams(voltages, correlator, sink, *after_dumps):
    flowgraph = gr.top_block()
    flowgraph.connect(voltages, correlator, *after_dumps, Gather())
    flowgraph.connect((correlator, 1), sink)
    return flowgraph


def test_two_sdrs_give_fringes_and_a_retune_closes_the_dump(device):
    signal = oracle.complex_noise(0, 64_003).astype(np.complex64) / 100
    tags = [(0, "rx_freq", 1e8), (40_000, "rx_freq", 1.1e8), (63_999, "xengine_end", 1)]
    sdrs = [
        stock.vector_source_c(signal[lag:][:64_000], False, 1, [tag(*each) for each in tags])
        for lag in (0, 3)
    ]
    correlator = blocks.Correlator(
        Array(Telescope(("a", "b")), Band(1, 1e8, 64e3), 64e3),
        integration_seconds=0.5,
        layout=Layout(sample_type="cf32"),
        ports="input",
        device=device,
        fft_channels=64,
    )
    dumps = run(correlator, *sdrs)
    assert [(dump.first_sample, dump.counts.item(), dump.band.frequencies_hz()[32]) for dump in dumps] == [
        (0, 496, 1e8),
        (500, 121, 1e8),
        (621, 367, 1.1e8),
    ]
    for dump in dumps:
        fringe = dump.vis[:, 1] / dump.vis[:, 0] * np.exp(-2j * np.pi * 3 * np.arange(-32, 32) / 64)
        assert abs(fringe - 1).max() < 0.08


@pytest.mark.parametrize(("period", "beams", "channels"), [(0, 1, 1), (0, 3, 2), (10, 64, 512)])
def test_every_row_leaves_and_jumps_are_tagged(device, period, beams, channels):
    array = Array(Telescope(("a",), positions_m=((0.0, 0.0, 0.0),)), Band(channels, 1e8, 1e3), 1e3)
    samples = 30_000 if channels == 1 else 200
    voltages = np.random.default_rng(0).integers(-128, 128, (samples, channels, 1, 2), np.int8)
    correlator = blocks.Correlator(
        array,
        integration_samples=70,
        start_time="2024-01-01",
        device=device,
        beams=[TARGET] * beams,
        beam_samples=period,
    )
    sink = (stock.vector_sink_f if period else stock.vector_sink_c)(beams * channels, 1)
    blocks.run_flowgraph(
        with_beams(source(voltages, (0, "sample_num", 1000), (100, "sample_num", 3500)), correlator, sink)
    )
    expected = (voltages @ np.array([1, 1j])).swapaxes(1, 2).repeat(beams, axis=1)
    if period:
        expected = (abs(expected) ** 2).reshape(-1, period, beams, channels).mean(axis=1)
    np.testing.assert_allclose(np.ravel(sink.data()), expected.ravel(), rtol=1e-5, atol=1e-4)
    jump = 100 // (period or 1)
    assert {(each.offset, str(each.key), pmt.to_python(each.value)) for each in sink.tags()} == {
        (0, "sample_num", 1000),
        (0, "rx_time", (1704067201, 0.0)),
        (jump, "sample_num", 3500),
        (jump, "rx_time", (1704067203, 0.5)),
    }


def test_the_calibrators_messages_bring_the_beam_to_the_ideal_array_gain(device):
    """The source stops after the solution is sent, which leaves the beam's noise alone."""
    telescope = {"noise": 4.0, "gain_error": 0.3, "phase_error_deg": 120.0, "dead_inputs": [5], "level": 10.0}
    lit = Simulator(ARRAY, sources=[TARGET], **telescope)
    dark = Simulator(ARRAY, sources=[], **telescope | {"level": 10.0 * np.sqrt(4 / 5)})
    np.testing.assert_allclose(dark.gains, lit.gains)
    length = 2**15
    parts = [(lit, 0), (lit, length), (dark, 2 * length)]
    voltages = np.concatenate([each.voltages(start, length)[0] for each, start in parts]).view(np.uint8)
    correlator = blocks.Correlator(
        ARRAY, integration_samples=length, device=device, beams=[TARGET], beam_samples=length
    )
    calibrator, sink = blocks.Calibrator(sky=[TARGET], device="cpu"), stock.vector_sink_f(2)
    solutions = stock.message_debug()

    class Patient(blocks.base.Block):
        """Gives the first dump's voltages, and the rest only once their solution has had time to arrive."""

        def step(self, inputs, outputs):
            done = self.nitems_written(0)
            if done == len(voltages):
                return -1
            if done == length:
                if not solutions.num_messages():
                    return 0
                time.sleep(0.3)
            items = min(len(outputs[0]), length - done % length)
            outputs[0][:items] = voltages[done : done + items].reshape(items, -1)
            return items

    flowgraph = with_beams(
        Patient("patient", [], [(np.uint8, (voltages[0].size,))]), correlator, sink, calibrator
    )
    flowgraph.msg_connect(calibrator, "gains", correlator, "control")
    flowgraph.msg_connect(calibrator, "gains", solutions, "store")
    blocks.run_flowgraph(flowgraph)
    _, on, off = np.reshape(sink.data(), (3, 2))
    ratio = (on - off) / off / ((ANTENNAS - 1) / 4)
    print(f"signal-to-noise over the ideal: {ratio}")
    np.testing.assert_allclose(ratio, 1, atol=0.05)


def test_a_gains_file_phases_the_beam(tmp_path):
    pytest.importorskip("h5py")
    telescope = {
        "sources": [TARGET],
        "samples": 4096,
        "noise": 0.1,
        "gain_error": 0.3,
        "phase_error_deg": 120.0,
    }
    sky, path = blocks.SkySimulator(ARRAY, **telescope), tmp_path / "gains.calh5"
    options = {"integration_samples": 4096, "device": "cpu"}
    gather(
        sky,
        blocks.Correlator(sky.array, **options),
        blocks.Calibrator(sky=[TARGET], save_gains=path, device="cpu"),
    )
    (tmp_path / "beams.csv").write_text("name,flux,l,m\ntarget,1,0.3,-0.2\n")
    correlator = blocks.Correlator(
        sky.array, beams=tmp_path / "beams.csv", beam_samples=4096, beam_gains=path, **options
    )
    sink = stock.vector_sink_f(2)
    blocks.run_flowgraph(with_beams(blocks.SkySimulator(ARRAY, **telescope), correlator, sink))
    np.testing.assert_allclose(sink.data(), [1 + 0.1 / ANTENNAS] * 2, atol=0.005)


def test_the_command_channelises_real_samples(tmp_path):
    tone = 100 * np.cos(2 * np.pi * 5 / 32 * np.arange(32 * 207)[:, None] + [0, 1])
    np.rint(tone).astype(np.int8).tofile(tmp_path / "adc.ri8")
    words = "correlate", tmp_path / "adc.ri8", "--inputs", 2, "--channels", 1, "--sample-rate", 3200
    words += "--integration-seconds", 1, "--device", "cpu", "--out", tmp_path / "out.npz"
    assert_refused(xengine(*words), "--fft-channels")
    result = xengine(*words, "--fft-channels", 16)
    assert result.returncode == 0, result.stderr
    dumps = list(read_dumps(tmp_path / "out.npz"))
    assert [dump.counts.item() for dump in dumps] == [96, 100, 3]
    assert (dumps[1].band.channel_width_hz, abs(dumps[1].vis[:, 1]).argmax()) == (100, 5)
    assert np.angle(dumps[1].vis[5, 1]) == pytest.approx(1, abs=0.05)
