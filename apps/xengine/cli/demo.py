"""Correlate a simulated sky, flag and calibrate it in a second process, and save a picture."""

import argparse
import subprocess
import sys
from typing import Any

from xengine.cli import _device_option
from xengine.kernels.device import choose_device


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        default="xengine-demo.png",
        metavar="PNG",
        help="write the picture, replacing any of that name (default: %(default)s)",
    )
    _device_option.add_argument(parser)


def run(args: argparse.Namespace) -> int:
    from gnuradio import gr

    from xengine import blocks
    from xengine.cli import _demo_scene as scene
    from xengine.process.image_picture import PictureFile

    PictureFile(args.out)  # refuses a bad name before any work is done
    device = choose_device(args.device)
    simulator = blocks.SkySimulator(scene.SHAPE, **scene.SIMULATION)
    correlator = blocks.Correlator(simulator.array, integration_samples=scene.DUMP_SAMPLES, device=device)
    sink = blocks.ZmqSink("tcp://127.0.0.1:*", policy="replay")
    flowgraph = gr.top_block()
    flowgraph.connect(simulator, correlator, sink)

    telescope, band = simulator.array.telescope, simulator.array.band
    print(
        f"Simulating {telescope.n_antennas} antennas, {telescope.n_pols} polarisations and {band.channels} "
        f"channels at {band.frequencies_hz().mean() / 1e6:.0f} MHz:\n"
        f"  {len(scene.SOURCES)} sources, with gain errors, interference, lost packets and a dead input.\n"
        f"This process:    simulator -> correlator ({device.upper()}) -> {sink.endpoint}\n"
        f"Another process: {sink.endpoint} -> flagger -> calibrator",
        flush=True,
    )
    # In a session of its own, Ctrl-C reaches it only as the end of the stream.
    receiver = subprocess.Popen(
        [sys.executable, "-m", "xengine.cli._demo_receiver", sink.endpoint, args.out], start_new_session=True
    )

    def end_without_receiver(running: list[Any]) -> None:
        if receiver.poll() is not None:
            for block in running:
                block.request_end()

    try:
        blocks.run_flowgraph(flowgraph, on_tick=end_without_receiver)
        if receiver.wait() < 0:
            raise RuntimeError(f"the second process was ended by signal {-receiver.returncode}")
        return receiver.returncode
    finally:
        receiver.kill()
        receiver.wait()
