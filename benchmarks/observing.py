"""Whole observations as flowgraphs, against the pinned upload rate. With --cpu, what tracking costs a CPU.

A source that costs nothing feeds the correlator. Its dumps go to a null sink, or through the Flagger and
the Calibrator to the host. The rate is that of the correlator's intake. The tail runs from the last
sample to the last dump.
Set CUPY_CACHE_DIR to an empty folder to see what compiling costs: it is part of the time to start.
"""

import argparse
import math
import time
import traceback
from dataclasses import replace
from pathlib import Path

import numpy as np
from gnuradio import blocks as stock
from gnuradio import gr
from observing_cases import (
    CASES,
    CENTRE,
    DISHES,
    START,
    FreeReader,
    check_first_dump,
    checked_products,
    noise_lap,
)

from xengine import blocks, engine
from xengine.blocks.dump_blocks import DumpFilter, DumpSink
from xengine.blocks.dump_stream import ITEM_BYTES
from xengine.blocks.voltage_source import VoltageSource
from xengine.kernels.device import array_module, gpu_name, to_host
from xengine.model.baselines import baseline_count
from xengine.model.clock import parse_time
from xengine.model.visibilities import ChannelRuns


class Probe(DumpFilter):
    """Passes dumps on where they lie. It keeps one channel of the first, and notes the memory in use."""

    takes_device_dumps = True

    def __init__(self, channel):
        super().__init__("probe")
        self.channel, self.vis, self.counts = channel, None, None
        self.held_bytes, self._looked_s = [], 0.0

    def process(self, dump):
        if self.vis is None:
            counts, row = dump.stored_arrays()["counts"], 0
            if isinstance(counts, ChannelRuns):
                counts, row = counts.rows, np.searchsorted(counts.lengths.cumsum(), self.channel, "right")
            self.vis, self.counts = dump.vis[self.channel].copy(), counts[row].copy()
        if (now_s := time.perf_counter()) > self._looked_s + 0.05:
            held = int(Path("/proc/self/statm").read_text().split()[1]) * 4096
            if dump.device == "gpu":
                held += array_module("gpu").get_default_memory_pool().total_bytes()
            self.held_bytes.append(held)
            self._looked_s = now_s
        self.last_s = now_s
        return [dump]


class HostSink(DumpSink):
    """Has each dump brought to the host, as a writer does."""

    def take(self, dump):
        self.last_s = time.perf_counter()
        return True


def observe(case, lap, dumps, device):
    """Bytes a second; the seconds of the start, the longest pause and the tail; and the bytes held."""
    began_s, reader = time.perf_counter(), FreeReader(case, lap, dumps * case.dump_samples)
    channel, _, baselines = checked_products(case)
    options = {"integration_samples": case.dump_samples, "phase_centre": CENTRE if case.tracks else None}
    correlator = blocks.Correlator(reader.array, layout=reader.layout, device=device, **options)
    probe, flowgraph = Probe(channel), gr.top_block()
    stages = [stock.null_sink(ITEM_BYTES)]
    if case.calibrates:
        sky = [{"ra_deg": CENTRE[0], "dec_deg": CENTRE[1]}]
        calibrator = blocks.Calibrator(sky=sky, solution_dumps=case.solution_dumps, device=device)
        stages = [blocks.Flagger(device=device), calibrator, HostSink("host")]
    flowgraph.connect(VoltageSource("free", reader), correlator, probe, *stages)
    blocks.run_flowgraph(flowgraph)
    last = stages[-1] if case.calibrates else probe
    assert last.dumps_in == dumps
    counts = np.broadcast_to(to_host(probe.counts), probe.vis.shape)
    check_first_dump(reader, to_host(probe.vis)[baselines], counts[baselines])
    times_s, ends = np.array(reader.uploaded).T
    rate = (ends[-1] - ends[0]) * lap[0].nbytes / (times_s[-1] - times_s[0])
    return rate, times_s[0] - began_s, np.diff(times_s).max(), last.last_s - times_s[-1], probe.held_bytes


def on_gpu(names, seconds, least_dumps):
    from gpu_timing import upload_rate

    failures, laps = 0, {}
    print(gpu_name())
    print(f"{'case':24} GB/s upload share dumps  start s  pause s  tail s")
    for name in names:
        case = CASES[name]
        shape = case.antennas, case.channels, case.sample_type
        laps = {shape: laps[shape] if shape in laps else noise_lap(case, 2**28)}
        lap = laps[shape].copy()  # memory is locked once, by the source that lends it
        ceiling = upload_rate()  # for each case, since it drifts with the host's other work
        dump_s = case.dump_samples * lap[0].nbytes / ceiling
        dumps = max(math.ceil(seconds / dump_s), min(least_dumps, math.ceil(8 / dump_s)) * case.calibrates)
        try:
            rate, start_s, pause_s, tail_s, _ = observe(case, lap, dumps, "gpu")
            shares = f"{rate / 1e9:4.1f} {ceiling / 1e9:6.1f} {rate / ceiling:5.0%} {dumps:5}"
            waits = f"{start_s:8.1f} {pause_s:8.2f} {tail_s:7.2f}"
            print(f"{name:24} {shares} {waits}", flush=True)
        except Exception:
            failures += 1
            print(f"{name} failed: {traceback.format_exc(-3)}", flush=True)
        array_module("gpu").get_default_memory_pool().free_all_blocks()
    return failures


def compare_memory(names):
    """Peaks of host and GPU memory together. Dumps are cut short, since only their shape takes memory."""
    print(f"{'case':24} dumps  first tenth MiB  whole run MiB")
    for name in names:
        case = replace(CASES[name], dump_s=CASES[name].dump_s / 3)
        dump_bytes = 8 * case.channels * baseline_count(case.antennas * case.pols)
        dumps = 10 * 3 * min(max(2**31 // dump_bytes, 1), 16)  # a tenth is three of the flagger's windows
        held_mib = np.array(observe(case, noise_lap(case, 2**28), dumps, "gpu")[-1]) / 2**20
        print(f"{name:24} {dumps:5} {held_mib[: len(held_mib) // 10].max():16.0f} {held_mib.max():14.0f}")


def on_cpu():
    """The processor time of the engine alone, as the least of three rounds after four to warm up."""
    for antennas, channels in (16, 256), (64, 64), (64, 512), (256, 16):
        case = replace(DISHES, antennas=antennas, channels=channels)
        array, lap = case.array(), noise_lap(case, 2**26).view(np.int8)
        options = {"integration_samples": 2**20, "clock": array.clock(parse_time(START)), "device": "cpu"}
        contenders = [engine.Correlator(array, phase_centre=centre, **options) for centre in (None, CENTRE)]
        times_s = np.empty((7, 2))
        for turn, number in np.ndindex(times_s.shape):
            began_s = time.process_time()
            contenders[number].push(lap)
            times_s[turn, number] = time.process_time() - began_s
        plain_ns, tracking_ns = times_s[4:].min(axis=0) / lap.size * 2e9
        print(
            f"{2 * antennas} inputs x {channels} channels: {plain_ns:.2f} ns a sample, "
            f"{tracking_ns:.2f} tracking, which is {tracking_ns / plain_ns:.1f} times"
        )
    small = replace(DISHES, antennas=8, channels=16, dump_s=0.05, tracks=True, lost=0.01)
    observe(small, noise_lap(small, 2**22), 20, "cpu")
    print("a flowgraph with tracking and loss agrees with the oracle")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"by default all of {', '.join(CASES)}".replace("%", "%%"))
    parser.add_argument("--seconds", type=float, default=2.0, help="the least length of each run")
    parser.add_argument("--dumps", type=int, default=24, help="dumps in a run that calibrates, up to 8 s")
    parser.add_argument("--cpu", action="store_true", help="time tracking on the CPU")
    parser.add_argument("--memory", action="store_true", help="compare a long run's memory with its start's")
    args = parser.parse_args()
    if args.memory:
        return compare_memory(args.cases or ["dishes-all"])
    raise SystemExit(on_cpu() if args.cpu else on_gpu(args.cases or CASES, args.seconds, args.dumps))


if __name__ == "__main__":
    main()
