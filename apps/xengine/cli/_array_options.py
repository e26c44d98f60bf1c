"""The flags that describe the telescope: an array file, or just a shape."""

import argparse
from dataclasses import replace

from xengine.captures.capture import Declared
from xengine.model import Array
from xengine.model.array_file import load_array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("telescope")
    group.add_argument("--array", metavar="FILE", help="array file: the antennas, site and band")
    group.add_argument(
        "--inputs", type=int, metavar="N", help="antennas times polarisations, with no array file"
    )
    group.add_argument("--channels", type=int, metavar="F", help="frequency channels, with no array file")
    group.add_argument(
        "--polarizations", type=int, choices=(1, 2), help="inputs of each antenna, with no array file"
    )
    group.add_argument("--sample-rate", type=float, metavar="HZ", help="samples a second in each channel")


def array(args: argparse.Namespace) -> Array:
    """The array that the flags describe."""
    if args.array is None:
        if args.inputs is None or args.channels is None:
            raise ValueError("give --array, or --inputs and --channels")
        return Array.from_shape(
            args.inputs, args.channels, polarizations=args.polarizations or 1, sample_rate_hz=args.sample_rate
        )
    loaded = load_array(args.array)
    flags = Declared(
        inputs=args.inputs,
        channels=args.channels,
        polarizations=args.polarizations,
        sample_rate_hz=args.sample_rate,
    )
    return replace(loaded, sample_rate_hz=flags.with_array(loaded).sample_rate_hz)
