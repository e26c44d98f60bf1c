"""Replay from the page cache, for each format and shape, against bare threaded reads of as many bytes.

On a GPU both read into page-locked memory and upload from there. "reader" is open_capture alone, and
"flowgraph" adds the correlator. Rates count the bytes that reach the correlator, so samples of under 4 bits
count as what they are unpacked to. --memory compares the peak memory for a capture ten times as long.
"""

import argparse
import importlib.util
import itertools
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from replay_files import BLOCK_BYTES, CASES

from xengine.captures import open_capture
from xengine.kernels.cpu.copy_rows import whole_lines
from xengine.kernels.device import array_module, choose_device

TARGET = 0.8
THREADS = min(len(os.sched_getaffinity(0)), 16)
CHUNK_BYTES, CHUNKS = 2**26, 4
BARE_READ_BYTES = 2**22
LOOPED = {"loop": True, "duration": 1e6}


class Buffers:
    """Host memory, whose parts can be uploaded and waited for. With no GPU, both do nothing."""

    def __init__(self, device, size):
        self.host = whole_lines(size)  # in huge pages, as the correlator's are
        self.host[:] = 1
        self.cupy = array_module("gpu") if device == "gpu" else None
        self.uploads = {}
        if self.cupy:
            self.cupy.cuda.runtime.hostRegister(self.host.ctypes.data, size, 0)
            self.device, self.stream = (
                self.cupy.empty(size, np.uint8),
                self.cupy.cuda.Stream(non_blocking=True),
            )

    def upload(self, start, size):
        if self.cupy:
            self.device[start:].data.copy_from_host_async(self.host.ctypes.data + start, size, self.stream)
            self.uploads[start] = self.stream.record()

    def wait(self, *starts):
        for start in starts or list(self.uploads):
            if event := self.uploads.pop(start, None):
                event.synchronize()


def bare_rate(path, buffers, seconds):
    """Each thread reads and uploads pieces of its own, and none waits for another. Returns bytes a second."""
    pieces, slots = path.stat().st_size // BARE_READ_BYTES, CHUNKS * CHUNK_BYTES // BARE_READ_BYTES // THREADS

    def read(thread):
        with open(path, "rb", buffering=0) as file:
            for count in itertools.count():
                if time.perf_counter() > started + seconds:
                    return count
                start = (thread * slots + count % slots) * BARE_READ_BYTES
                buffers.wait(start)
                offset = (count * THREADS + thread) % pieces * BARE_READ_BYTES
                os.preadv(file.fileno(), [buffers.host[start : start + BARE_READ_BYTES]], offset)
                buffers.upload(start, BARE_READ_BYTES)

    with ThreadPoolExecutor(THREADS) as pool:
        started = time.perf_counter()
        total = sum(pool.map(read, range(THREADS))) * BARE_READ_BYTES
    buffers.wait()
    return total / (time.perf_counter() - started)


def reader_rate(paths, options, buffers, seconds):
    with closing(open_capture(paths, **options, **LOOPED)) as reader:
        item_bytes = reader.layout.item_bytes(reader.array)
        chunk_bytes = max(CHUNK_BYTES // item_bytes, 1) * item_bytes
        for count in itertools.count():
            if count == 2:  # by now the threads have started
                total, started = 0, time.perf_counter()
            start = count % CHUNKS * chunk_bytes
            buffers.wait(start)
            span = reader.read_into(buffers.host[start : start + chunk_bytes].reshape(-1, item_bytes))
            size = span.samples // reader.layout.samples_per_item * item_bytes
            buffers.upload(start, size)
            if count >= 2:
                total += size
                if time.perf_counter() > started + seconds:
                    buffers.wait()
                    return total / (time.perf_counter() - started)


def flowgraph_rate(paths, options, device, seconds):
    from gnuradio import blocks, gr

    from xengine.blocks import CaptureSource, Correlator, run_flowgraph
    from xengine.blocks.dump_stream import ITEM_BYTES

    source, flowgraph, progress = CaptureSource(paths, **options, **LOOPED), gr.top_block(), []
    array, layout = source.reader.array, source.reader.layout
    sample_bytes = layout.item_bytes(array) // layout.samples_per_item
    split = {"fft_channels": 1024} if layout.sample.real else {}
    samples = min(2**34 // sample_bytes, 2**24)
    correlator = Correlator(array, integration_samples=samples, layout=layout, device=device, **split)
    flowgraph.connect(source, correlator, blocks.null_sink(ITEM_BYTES))

    def tick(_):
        if source.samples_out * sample_bytes > 4 * CHUNKS * CHUNK_BYTES * (device == "gpu"):
            progress.append((source.samples_out * sample_bytes, time.perf_counter()))
            if progress[-1][1] > progress[0][1] + seconds:
                source.request_end()

    run_flowgraph(flowgraph, on_tick=tick)
    last = next(point for point in progress if point[1] > progress[0][1] + seconds)
    return (last[0] - progress[0][0]) / (last[1] - progress[0][1])


def read_once(name, *paths):
    with closing(open_capture(paths, **CASES[name].options)) as reader:
        item_bytes = reader.layout.item_bytes(reader.array)
        buffer = np.ones((max(CHUNK_BYTES // item_bytes, 1), item_bytes), np.uint8)
        while not reader.read_into(buffer).last:
            pass


def peak_mib(name, paths):
    """In a new process."""
    import psutil

    code = "import replay, sys; replay.read_once(*sys.argv[1:])"
    process, peak = psutil.Popen([sys.executable, "-c", code, name, *paths], cwd=Path(__file__).parent), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    if process.returncode:
        sys.exit(f"replaying {name} failed")
    return peak / 2**20


def compare_memory():
    print(f"{'peak MiB':36} {'1 GiB':>8} {'10 GiB':>8}")
    met = True
    for name in "raw", "DADA", "GUPPI, 16 antennas":
        with tempfile.TemporaryDirectory() as folder:
            short, long = (
                peak_mib(name, CASES[name].write(Path(folder), blocks, None)) for blocks in (8, 80)
            )
        print(f"{name:36} {short:8.0f} {long:8.0f}")
        met &= long <= 1.05 * short
    return met


def compare_rates(args):
    device, met = choose_device(args.device), True
    buffers, noise = Buffers(device, CHUNKS * BLOCK_BYTES), np.random.default_rng(0).bytes(BLOCK_BYTES)
    print(
        f"{THREADS} threads, {device}\n{'':36} {'bare GB/s':>9} {'reader':>7} {'flowgraph' * args.correlate}"
    )
    for name, case in CASES.items():
        if args.only and not any(word.lower() in name.lower() for word in args.only):
            continue
        if name.startswith("SigMF") and not importlib.util.find_spec("sigmf"):
            print(f"{name:36} needs the sigmf package")
            continue
        with tempfile.TemporaryDirectory() as folder:
            paths, rounds = case.write(Path(folder), args.blocks, noise), []
            for _ in range(args.rounds):
                bare = bare_rate(paths[0], buffers, args.seconds)
                rounds.append([bare / 1e9, reader_rate(paths, case.options, buffers, args.seconds) / bare])
                if args.correlate:
                    rounds[-1].append(flowgraph_rate(paths, case.options, device, 2 * args.seconds) / bare)
        bare, *ratios = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:36} {bare:9.1f}", *(f"{ratio:7.2f}" for ratio in ratios), flush=True)
        met &= min(ratios) >= TARGET
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("auto", "cpu", "gpu"), default="auto")
    parser.add_argument("--blocks", type=int, default=4, help="128 MiB blocks in each capture")
    parser.add_argument("--seconds", type=float, default=0.15, help="the length of each timing")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--only", nargs="+", metavar="WORD", help="the cases with one of these in their names"
    )
    parser.add_argument("--correlate", action="store_true", help="also time a flowgraph with the correlator")
    parser.add_argument("--memory", action="store_true")
    args = parser.parse_args()
    met = compare_memory() if args.memory else compare_rates(args)
    print("targets met" if met else "TARGET MISSED")
    return not met


if __name__ == "__main__":
    sys.exit(main())
