"""The rate of a replay through the correlator into a Monitor, over that into a null sink.

python benchmarks/monitor.py
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from gnuradio import blocks as stock
from gnuradio import gr

from xengine import blocks
from xengine.blocks.dump_stream import ITEM_BYTES
from xengine.captures.simulator import Simulator
from xengine.model import Array


def samples_per_second(
    capture: Path, array: Array, seconds: float, refresh: float | None
) -> tuple[float, int]:
    """The rate while the source runs, and the pictures drawn meanwhile."""
    source = blocks.CaptureSource(capture, array=array, loop=True)
    correlator = blocks.Correlator(array, integration_samples=16_384)
    sink = blocks.Monitor(refresh_seconds=refresh) if refresh else stock.null_sink(ITEM_BYTES)
    flowgraph = gr.top_block()
    flowgraph.connect(source, correlator, sink)
    began, result = time.monotonic(), []

    def end_in_time(_: object) -> None:
        if not result and (elapsed := time.monotonic() - began) > seconds:
            pictures = sink.counters()["monitor_pictures"] if refresh else 0
            result.append((correlator.counters()["samples_in"] / elapsed, pictures))
            source.request_end()

    blocks.run_flowgraph(flowgraph, on_tick=end_in_time)
    return result[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--refresh-seconds", type=float, default=1)
    args = parser.parse_args()
    simulator = Simulator(Array.from_shape(64, 64))
    with tempfile.TemporaryDirectory() as folder:
        capture = Path(folder) / "sky.ci8"
        simulator.voltages(0, 4096)[0].tofile(capture)
        ratios = []
        for _ in range(args.pairs):
            bare, _ = samples_per_second(capture, simulator.array, args.seconds, None)
            watched, pictures = samples_per_second(
                capture, simulator.array, args.seconds, args.refresh_seconds
            )
            ratios.append(watched / bare)
            print(f"null sink {bare:,.0f} samples/s, monitor {watched:,.0f} with {pictures} pictures")
    print(f"median ratio {statistics.median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}")


if __name__ == "__main__":
    main()
