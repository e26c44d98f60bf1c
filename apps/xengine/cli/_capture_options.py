"""The arguments that name a capture and choose a part of it. They include the telescope's flags."""

import argparse
import re
from typing import TYPE_CHECKING, Any

from xengine.captures.formats import FORMATS
from xengine.cli import _array_options
from xengine.model.layout import DEFAULT_ORDER, SAMPLE_TYPES

if TYPE_CHECKING:
    from xengine.blocks.capture_source import CaptureSource


def add_arguments(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    """Where the capture is not ``required``, ``args.capture`` may be an empty list."""
    parser.add_argument(
        "capture",
        nargs="+" if required else "*",
        metavar="CAPTURE",
        help="a file of voltages, files that follow each other, or a file per antenna",
    )
    group = add_format_arguments(parser)
    group.add_argument(
        "--start-time", metavar="ISO", help="UTC of the first sample (default: the file's own)"
    )
    group.add_argument("--start", type=float, default=0.0, metavar="S", help="skip this many seconds")
    group.add_argument("--duration", type=float, metavar="S", help="stop after this many seconds of samples")
    group.add_argument(
        "--channel-range", type=_channel_range, metavar="START:STOP", help="take channels START to STOP - 1"
    )
    group.add_argument("--real-time", action="store_true", help="replay at the sample rate")
    group.add_argument("--loop", action="store_true", help="start again at the end, with time running on")


def add_format_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Only the flags that say what a file holds."""
    _array_options.add_arguments(parser)
    group = parser.add_argument_group("capture")
    group.add_argument(
        "--format", choices=FORMATS, help="the file's format (default: from its name or header)"
    )
    group.add_argument(
        "--order", metavar="AXES", help=f"a raw file's axes, slowest first (default: {DEFAULT_ORDER})"
    )
    group.add_argument(
        "--sample-type",
        choices=SAMPLE_TYPES,
        metavar="TYPE",
        help=f"a raw file's samples: {', '.join(SAMPLE_TYPES)} (default: its suffix, else ci8)",
    )
    group.add_argument(
        "--samples-per-item",
        type=int,
        metavar="N",
        help="samples in each block of a raw file, if time is not slowest",
    )
    return group


def format_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options of `open_capture` that `add_format_arguments` gives."""
    names = (
        "array",
        "inputs",
        "channels",
        "polarizations",
        "format",
        "order",
        "sample_type",
        "samples_per_item",
    )
    return {name: getattr(args, name) for name in names} | {"sample_rate_hz": args.sample_rate}


def capture_source(args: argparse.Namespace, **overrides: Any) -> "CaptureSource":
    """The block that replays the capture. ``overrides`` replace its options."""
    from xengine.blocks.capture_source import CaptureSource

    names = "start_time", "start", "duration", "channel_range", "real_time", "loop"
    options = format_options(args) | {name: getattr(args, name) for name in names}
    return CaptureSource(args.capture, **(options | overrides))


def _channel_range(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d+)\s*:\s*(\d+)\s*", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not START:STOP, such as 0:64")
    return int(match[1]), int(match[2])
