"""Flowgraphs that are drawn, generated and run."""

import time

import numpy as np
import pytest
from drawing import build, draw, errors

from xengine.blocks import run_flowgraph
from xengine.model import Flag
from xengine.writers import read_dumps

ARRAY = "xengine_array_0"
IN_SAMPLES = {"integration_unit": "samples", "device": "cpu"}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def replayed(tmp_path, array, samples, out="out.npz"):
    blocks = {
        ARRAY: ("xengine_array", {"described_by": "capture"} | array),
        "source": ("xengine_capture_source", {}),
        "correlator": ("xengine_correlator", IN_SAMPLES | {"integration": samples}),
        "writer": ("xengine_visibility_writer", {"path": out}),
    }
    run_flowgraph(build(draw(blocks, ["source>correlator", "correlator>writer"]), tmp_path))
    return list(read_dumps(out))


def mean_products(x):
    """The packed visibilities of complex [time, channel, input]."""
    i, j = np.tril_indices(x.shape[-1])
    return (x[..., i] * x[..., j].conj()).mean(axis=0).astype(np.complex64)


@pytest.mark.parametrize("name", ["my night", 'it\'s "x"', "a\\n ${b} %s {c} [0]", "é'); print('", ARRAY])
def test_typed_paths_stay_text(tmp_path, name):
    (tmp_path / f"{name}.ci8").write_bytes(bytes([1, 2, 3, 256 - 4]))
    raw = {"capture_file": f"{name}.ci8", "format": "raw", "inputs": 2, "channels": 1}
    [dump] = replayed(tmp_path, raw, 1, f"{name}.npz")
    assert dump.vis.tolist() == [[5, -5 - 10j, 25]]


def test_a_pattern_takes_a_file_for_each_input_in_numerical_order(tmp_path):
    for number in range(1, 12):
        (tmp_path / f"input{number}.ci8").write_bytes(bytes([number, 0]) * 8)
    [dump] = replayed(
        tmp_path, {"capture_file": "input*.ci8", "format": "raw", "inputs": 11, "channels": 1}, 8
    )
    assert np.array_equal(dump.vis, mean_products(np.arange(1.0, 12).reshape(1, 1, 11)))


def test_a_raw_capture_with_an_array_file_and_its_own_order(tmp_path):
    (tmp_path / "array.toml").write_text('antennas = "antennas.csv"\n[band]\nchannels = 4\n')
    (tmp_path / "antennas.csv").write_text("name,east_m,north_m,up_m\nP,0,0,0\nQ,5,0,0\nR,0,7,0\n")
    parts = np.random.default_rng(0).integers(-128, 128, (3, 4, 16, 2), np.int8)
    parts.tofile("block.dat")
    raw = {"capture_file": "block.dat", "format": "raw", "array_file": "array.toml", "channel_range": [1, 3]}
    [dump] = replayed(tmp_path, raw | {"order": "input,channel,time", "samples_per_item": 16}, 16)
    assert dump.telescope.antennas == ("P", "Q", "R")
    assert np.array_equal(dump.vis, mean_products((parts @ [1, 1j]).T[:, 1:3]))


def test_a_recording_describes_the_array_of_its_replay(tmp_path):
    blocks = {
        ARRAY: ("xengine_array", {"inputs": 6, "channels": 5, "polarizations": 2}),
        "sky": ("xengine_sky_simulator", {"samples": 300, "real_time": False}),
        "recorder": ("xengine_recorder", {}),
        "correlator": ("xengine_correlator", IN_SAMPLES | {"integration": 100}),
        "writer": ("xengine_visibility_writer", {}),
    }
    run_flowgraph(build(draw(blocks, ["sky>recorder", "sky>correlator", "correlator>writer"]), tmp_path))
    again = replayed(tmp_path, {"capture_file": "voltages.sigmf-meta"}, 100)
    assert len(again) == 3
    for live, replay in zip(read_dumps("visibilities.npz"), again, strict=True):
        assert (live.telescope, live.band, live.clock) == (replay.telescope, replay.band, replay.clock)
        assert np.array_equal(live.vis, replay.vis)


def test_an_absent_capture_can_be_drawn_but_not_run(tmp_path):
    graph = draw({ARRAY: ("xengine_array", {"described_by": "capture", "capture_file": "absent.sigmf-meta"})})
    assert errors(graph) == []
    with pytest.raises(FileNotFoundError, match="absent"):
        build(graph, tmp_path)


def test_stock_complex_streams_go_in_and_come_out(tmp_path):
    x = np.random.default_rng(1).integers(-50, 50, (9, 1, 2, 2)) @ [1, 1j]
    sdr = {"described_by": "shape", "inputs": 2, "channels": 1, "sample_type": "cf32"}
    blocks = {
        ARRAY: ("xengine_array", sdr),
        "a": ("blocks_vector_source_x", {"vector": x[:, 0, 0].tolist(), "repeat": False}),
        "b": ("blocks_vector_source_x", {"vector": x[:, 0, 1].tolist(), "repeat": False}),
        "correlator": ("xengine_correlator", IN_SAMPLES | {"integration": 4, "ports": "input"}),
        "selector": ("xengine_baseline_selector", {}),
        "sink": ("blocks_vector_sink_x", {}),
    }
    wires = ["a>correlator:0", "b>correlator:1", "correlator>selector", "selector>sink"]
    flowgraph = build(draw(blocks, wires), tmp_path)
    run_flowgraph(flowgraph)
    assert flowgraph.sink.data()[:2] == [mean_products(x[first : first + 4])[0, 1] for first in (0, 4)]


def live_chain(extra, wires, correlator=None, flagger=None):
    blocks = {
        ARRAY: ("xengine_array", {"inputs": 4, "channels": 4, "sample_rate_hz": 1e4}),
        "sky": ("xengine_sky_simulator", {"samples": 15000}),
        "correlator": ("xengine_correlator", IN_SAMPLES | {"integration": 1000} | (correlator or {})),
        "flagger": ("xengine_flagger", {"window": 1, "device": "cpu"} | (flagger or {})),
        "writer": ("xengine_visibility_writer", {}),
    }
    return draw(blocks | extra, ["sky>correlator", "correlator>flagger", "flagger>writer", *wires])


def test_control_ports_take_stock_messages(tmp_path):
    def strobe(request):
        return "blocks_message_strobe", {"msg": f"pmt.to_pmt({request})", "period": 100}

    strobes = {"point": strobe({"phase_centre": [30, 40]}), "mask": strobe({"flag_channels": "2"})}
    flowgraph = build(
        live_chain(strobes, ["point:strobe>correlator:control", "mask:strobe>flagger:control"]), tmp_path
    )
    flowgraph.start()
    deadline = time.monotonic() + 60
    while flowgraph.writer.dumps_in < 15 and time.monotonic() < deadline:  # strobes never end
        time.sleep(0.05)
    flowgraph.stop()
    flowgraph.wait()
    last = list(read_dumps("visibilities.npz"))[-1]
    assert last.phase_centre == (30, 40)
    assert (last.flags & Flag.MASKED).any(axis=1).tolist() == [False, False, True, False]


def test_variables_change_running_blocks_and_a_bad_value_is_only_logged(tmp_path, caplog):
    variables = {"target": ("variable", {"value": None}), "mask": ("variable", {"value": "'0'"})}
    graph = live_chain(variables, [], {"phase_centre": "target"}, {"flag_channels": "mask"})
    flowgraph, changed = build(graph, tmp_path), []

    def change(_):
        if not changed and flowgraph.writer.dumps_in:
            changed.extend([flowgraph.set_target((5, 6)), flowgraph.set_mask("1"), flowgraph.set_mask("x")])

    run_flowgraph(flowgraph, on_tick=change)
    first, *_, last = read_dumps("visibilities.npz")
    assert (first.phase_centre, last.phase_centre) == (None, (5, 6))
    assert [np.flatnonzero((dump.flags & Flag.MASKED)[:, 0]).tolist() for dump in (first, last)] == [[0], [1]]
    assert "refused a control message" in caplog.text
