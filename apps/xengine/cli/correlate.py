"""Correlate a capture or live packets, and save or publish its visibilities."""

import argparse
import logging
import time
from typing import Any

from xengine.cli import (
    _capture_options,
    _device_option,
    _dump_options,
    _network_options,
    _shard_options,
    _status,
)
from xengine.cli._status import counted
from xengine.engine.fine_channels import DEFAULT_TAPS, SIDEBANDS
from xengine.model.clock import format_time

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _capture_options.add_arguments(parser)
    _network_options.add_arguments(parser)
    group = parser.add_argument_group("correlator")
    period = group.add_mutually_exclusive_group(required=True)
    period.add_argument(
        "--integration-samples", type=int, metavar="K", help="samples in a dump, or spectra if channelising"
    )
    period.add_argument("--integration-seconds", type=float, metavar="S", help="seconds in a dump")
    _device_option.add_argument(group)
    group.add_argument(
        "--kernel",
        default="auto",
        metavar="NAME",
        help="a kernel, such as wgmma, mma or avx2 (default: the fastest)",
    )
    group.add_argument(
        "--phase-centre",
        type=float,
        nargs=2,
        metavar=("RA", "DEC"),
        help="track this ICRS position, in degrees",
    )
    group.add_argument("--no-cable-delays", action="store_true", help="ignore the array file's cable delays")
    group = parser.add_argument_group("channeliser")
    group.add_argument("--fft-channels", type=int, metavar="N", help="split each channel into N fine ones")
    group.add_argument(
        "--fft-taps",
        type=int,
        default=DEFAULT_TAPS,
        metavar="T",
        help="the filter's length in FFTs (default: %(default)s)",
    )
    group.add_argument(
        "--fft-sideband",
        choices=SIDEBANDS,
        default="auto",
        help="lower conjugates the spectra (default: lower if the channel width is negative)",
    )
    _dump_options.add_output_arguments(parser)
    _status.add_arguments(parser)
    _shard_options.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    with _shard_options.own_part(args) as part:
        _correlate(args, part)


def _correlate(args: argparse.Namespace, part: _shard_options.Part) -> None:
    from gnuradio import gr

    if not (args.out or args.publish):
        raise ValueError("there is nowhere for the visibilities to go: give --out or --publish")
    source = part.source()
    correlator = _correlator(args, source.reader)
    flowgraph = gr.top_block()
    flowgraph.connect(source, correlator)
    part.connect_outputs(flowgraph, correlator)
    started = time.monotonic()
    totals = _status.supervise(flowgraph, args, source.reader.total_samples, part.tick)
    print(part.labelled(_summary(source.reader, totals, time.monotonic() - started)), flush=True)


def _correlator(args: argparse.Namespace, reader: Any) -> Any:
    from xengine import blocks

    # Tracking needs the time before the first tag brings it.
    start_time = format_time(reader.clock.time_ns(0)) if args.phase_centre else None
    return blocks.Correlator(
        reader.array,
        integration_samples=args.integration_samples,
        integration_seconds=args.integration_seconds,
        layout=reader.layout,
        start_time=start_time,
        device=args.device,
        kernel=args.kernel,
        phase_centre=args.phase_centre,
        cable_delays=not args.no_cable_delays,
        fft_channels=args.fft_channels,
        fft_taps=args.fft_taps,
        fft_sideband=args.fft_sideband,
    )


def _summary(reader: Any, totals: dict[str, Any], seconds: float) -> str:
    array, layout, samples = reader.array, reader.layout, totals["samples_in"]
    gigabytes = samples * layout.item_bytes(array) / layout.samples_per_item / 1e9
    speed = f"{gigabytes / seconds:.3g} GB/s"
    if totals["seconds_in"]:
        speed += f", {totals['seconds_in'] / seconds:.3g}x real time"
    shape = f"{counted(array.telescope.n_inputs, 'input')} x {counted(array.band.channels, 'channel')}"
    status = _status.status_line(totals | {"real_time_factor": None, "ring_fill": None})
    return f"Correlated {counted(samples, 'sample')} of {shape} in {seconds:.2f} s ({speed}): {status}"
