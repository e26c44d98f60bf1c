"""Flag interference and faulty inputs, and average if asked.

Flags already set are kept. Without averaging, no visibility changes.
"""

import argparse
import inspect

from xengine.cli import _device_option, _status
from xengine.cli._dump_options import add_input_arguments, add_output_arguments, dump_sinks, dump_source
from xengine.kernels.device import choose_device
from xengine.process import Flagger

_DEFAULTS = {name: option.default for name, option in inspect.signature(Flagger).parameters.items()}

_MASKS = {
    "flag_inputs": ("LIST", "antennas, feeds or input numbers, as S05,S07:y,12"),
    "flag_channels": ("LIST", "channels or ranges, as 7,10:20 for 7 and 10 to 19"),
    "flag_frequencies_hz": ("LIST", "ranges of frequency, as 88e6:108e6,137e6:138e6"),
}
_LIMITS = {
    "threshold": ("SIGMA", "SumThreshold's level for one value; 0 turns it off"),
    "kurtosis_threshold": ("SIGMA", "the limit on spectral kurtosis; 0 turns it off"),
    "max_clipped": ("SHARE", "flag an input's channel if more of its samples saturate; 1 turns it off"),
    "min_valid": ("SHARE", "flag a value if fewer of its samples are valid; 0 turns it off"),
    "dead_below": ("RATIO", "flag an input whose power over the others' is below this; 0 turns it off"),
    "hot_above": ("RATIO", "flag an input whose power over the others' is above this; 0 turns it off"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    add_output_arguments(parser)
    group = parser.add_argument_group("masks")
    for name, (metavar, about) in _MASKS.items():
        group.add_argument(_spelled(name), action="append", default=[], metavar=metavar, help=about)
    group = parser.add_argument_group("detection")
    for name, (metavar, about) in _LIMITS.items():
        about += " (default: %(default)g)"
        group.add_argument(_spelled(name), type=float, default=_DEFAULTS[name], metavar=metavar, help=about)
    group.add_argument(
        "--window",
        type=int,
        metavar="DUMPS",
        help="dumps searched together, and so the latency (default: 16, or as many as fit in 2 GiB)",
    )
    group = parser.add_argument_group("averaging, after flagging")
    group.add_argument("--average-dumps", type=int, default=1, metavar="N", help="average N dumps")
    group.add_argument("--average-channels", type=int, default=1, metavar="N", help="average N channels")
    _device_option.add_argument(parser)
    _status.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from gnuradio import gr

    from xengine import blocks

    if not (args.out or args.publish):
        raise ValueError("say where the flagged visibilities go, with --out or --publish")
    device = choose_device(args.device)
    flagger = blocks.Flagger(**{name: getattr(args, name) for name in _DEFAULTS} | {"device": device})
    chain = [dump_source(args), flagger]
    averaging = (args.average_dumps, args.average_channels) != (1, 1)
    if averaging:
        chain.append(blocks.Averager(dumps=args.average_dumps, channels=args.average_channels, device=device))
    flowgraph = gr.top_block()
    flowgraph.connect(*chain)
    for sink in dump_sinks(args, flags_only=not averaging):
        flowgraph.connect(chain[-1], sink)
    _status.supervise(flowgraph, args)
    dumps = _status.counted(flagger.dumps_out, "dump")
    print(f"{flagger.counters()['flag_occupancy']:.2%} of the visibilities in {dumps} are flagged")


def _spelled(name: str) -> str:
    return "--" + name.replace("_", "-")
