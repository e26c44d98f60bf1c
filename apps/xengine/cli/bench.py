"""Say whether this machine keeps up with a telescope, by what factor, and which stage limits it."""

import argparse
import math

from xengine.cli import _array_options, _device_option
from xengine.kernels.device import choose_device


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _array_options.add_arguments(parser)
    parser.add_argument(
        "--integration-seconds", type=float, default=1.0, metavar="S", help="seconds in a dump (default: 1)"
    )
    _device_option.add_argument(parser)
    parser.add_argument(
        "--seconds", type=float, default=1.0, metavar="S", help="time each stage this long (default: 1)"
    )


def run(args: argparse.Namespace) -> None:
    from xengine.cli._stage_loads import stage_loads

    array = _array_options.array(args)
    if not 0 < args.seconds < math.inf:
        raise ValueError(f"--seconds must be positive, not {args.seconds}")
    clock, inputs, channels = array.clock(), array.telescope.n_inputs, array.band.channels
    length = clock.samples(args.integration_seconds)
    loads = stage_loads(array, length, choose_device(args.device), args.seconds)
    rate = float(2 * inputs * channels / clock.seconds(1))
    print(f"{inputs} inputs x {channels} channels bring {rate / 1e9:.3g} GB/s of complex int8.")
    for stage, load in loads.items():
        print(f"  {stage:<10}{1 / load:10,.2f}x real time")
    slowest = max(loads, key=lambda stage: loads[stage])
    verdict = "keeps up" if loads[slowest] <= 1 else "does not keep up"
    print(f"This machine {verdict}: {1 / loads[slowest]:,.2f}x real time, limited by {slowest}.")
    if loads[slowest] > 1:
        longer = "Integrate for longer, or share" if slowest == "publish" else "Share"
        print(f"{longer} the channels among {math.ceil(loads[slowest])} or more such machines.")
