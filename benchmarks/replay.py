"""Replay rates of GUPPI and PSRDADA against raw, and peak memory for a capture ten times as long.

The captures lie in the page cache, and are looped through a flowgraph with the GPU correlator's buffer size.
With --correlate they go into the correlator, and otherwise into a null sink.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from gnuradio import blocks, gr

from xengine.blocks import CaptureSource, Correlator, run_flowgraph
from xengine.blocks.dump_stream import ITEM_BYTES

gr.logging().set_default_level(gr.log_levels.warn)

BLOCK_BYTES = 2**27
BUFFER_BYTES = 2**28
TARGET = 0.8
# Antennas and channels, with two polarisations.
ATA, GBT = (16, 256), (1, 64)
CASES = {
    "raw": ("ci8", ATA, 0),
    "dada": ("dada", ATA, 0),
    "guppi, ATA shape": ("raw", ATA, 0),
    "guppi, GBT shape": ("raw", GBT, 0),
    "guppi, GBT shape with overlap": ("raw", GBT, 512),
}


def header(suffix, shape, overlap, block):
    antennas, channels = shape
    if suffix == "raw":
        cards = {"NANTS": antennas, "OBSNCHAN": antennas * channels, "NPOL": 2, "NBITS": 8, "TBIN": 1e-6}
        cards |= {"BLOCSIZE": BLOCK_BYTES, "OVERLAP": overlap, "PKTIDX": block, "DIRECTIO": 1}
        text = "".join(f"{key:8}= {value}".ljust(80) for key, value in cards.items()) + "END".ljust(80)
        return text.encode().ljust(1024, b"\0")
    if suffix == "dada" and block == 0:
        text = (
            f"HDR_SIZE 4096\nNBIT 8\nNDIM 2\nNPOL 2\nNANT {antennas}\nNCHAN {channels}\nORDER TFAP\nTSAMP 1\n"
        )
        return text.encode().ljust(4096, b"\0")
    return b""


def write(folder, name, blocks, noise):
    """With no noise, the file is sparse."""
    suffix, shape, overlap = CASES[name]
    path = Path(folder) / f"{list(CASES).index(name)}-{blocks}.{suffix}"
    with open(path, "wb") as file:
        for block in range(blocks):
            file.write(header(suffix, shape, overlap, block))
            file.seek(BLOCK_BYTES, os.SEEK_CUR) if noise is None else file.write(noise)
        file.truncate()
        os.fsync(file)
    return path


def replay(name, path, device, total_bytes=None):
    """Bytes a second, and bytes a CPU second."""
    antennas, channels = CASES[name][1]
    sample_bytes = antennas * channels * 4
    looped = {"loop": True, "duration": total_bytes / sample_bytes / 1e6} if total_bytes else {}
    source = CaptureSource(
        path, inputs=2 * antennas, channels=channels, polarizations=2, sample_rate_hz=1e6, **looped
    )
    reader, flowgraph = source.reader, gr.top_block()
    item_bytes = reader.layout.item_bytes(reader.array)
    if device:
        correlator = Correlator(reader.array, integration_samples=2**24, layout=reader.layout, device=device)
        flowgraph.connect(source, correlator, blocks.null_sink(ITEM_BYTES))
    else:
        source.set_min_output_buffer(max(BUFFER_BYTES // item_bytes, 4))
        flowgraph.connect(source, blocks.null_sink(item_bytes))
    progress = []
    run_flowgraph(
        flowgraph,
        on_tick=lambda _: progress.append((source.samples_out, time.perf_counter(), time.process_time())),
    )
    # The first quarter pays for touching the buffer's pages.
    steady = [point for point in progress if point[0] >= progress[-1][0] / 4]
    samples, seconds, cpu_seconds = np.subtract(progress[-1], steady[0] if len(steady) > 2 else progress[0])
    return samples * sample_bytes / max(seconds, 1e-9), samples * sample_bytes / max(cpu_seconds, 1e-9)


def peak_mib(name, path):
    """Proportional set size, in a new process: resident size counts GNU Radio's twice-mapped buffer twice."""
    import psutil

    code = "import replay, sys; replay.replay(*sys.argv[1:], None)"
    process, peak = psutil.Popen([sys.executable, "-c", code, name, path], cwd=Path(__file__).parent), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, process.memory_full_info().pss)
        time.sleep(0.01)
    if process.returncode:
        sys.exit(f"replaying {path} failed")
    return peak / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, default=4, help="128 MiB blocks in each capture")
    parser.add_argument("--gigabytes", type=float, default=2.0 * os.cpu_count(), help="replayed in each run")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--correlate", choices=("cpu", "gpu"))
    args = parser.parse_args()
    noise = np.random.default_rng(0).bytes(BLOCK_BYTES)
    met = True
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: write(folder, name, args.blocks, noise) for name in CASES}
        rounds = [
            {name: replay(name, path, args.correlate, args.gigabytes * 1e9) for name, path in paths.items()}
            for _ in range(args.rounds)
        ]
        print(f"{'':30} {'GB/s':>6} {'of raw':>7} {'of raw per CPU second':>22}")
        for name, path in paths.items():
            ratios = [statistics.median(rates[name][k] / rates["raw"][k] for rates in rounds) for k in (0, 1)]
            rate = statistics.median(rates[name][0] for rates in rounds)
            print(f"{name:30} {rate / 1e9:6.1f} {ratios[0]:7.2f} {ratios[1]:22.2f}")
            met &= ratios[0] >= TARGET
            path.unlink()
        if args.correlate:
            return not met
        print(f"\n{'peak MiB':30} {'1 GiB':>8} {'10 GiB':>8}")
        for name in "raw", "dada", "guppi, ATA shape":
            short, long = (peak_mib(name, write(folder, name, blocks, None)) for blocks in (8, 80))
            print(f"{name:30} {short:8.0f} {long:8.0f}")
            met &= long <= 1.05 * short
    print("targets met" if met else "TARGET MISSED")
    return not met


if __name__ == "__main__":
    sys.exit(main())
