"""The flags that say where dumps come from and where they go."""

import argparse
import math
import os
import re
from contextlib import suppress
from typing import Any


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input",
        metavar="INPUT",
        help="a visibility file (.npz, .uvh5), or a ZeroMQ endpoint such as 5555 or tcp://HOST:5555",
    )
    parser.add_argument("--input-keys", metavar="FOLDER", help="CURVE keys, where INPUT's publisher has them")


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("visibilities out")
    group.add_argument("--out", metavar="FILE", help="write a .npz, .uvh5, .ms or .uvfits")
    add_file_arguments(group)
    group.add_argument(
        "--publish",
        metavar="ENDPOINT",
        help="publish on ZeroMQ, at an endpoint such as 5555 or tcp://HOST:5555",
    )
    group.add_argument(
        "--publish-keys", metavar="FOLDER", help="CURVE keys for --publish: see `xengine keys`"
    )
    group.add_argument(
        "--policy",
        choices=["replay", "live"],
        help="replay waits for the subscriber and loses nothing; live never waits, and counts what it "
        "drops (default: replay for a file, live for live input)",
    )


def add_file_arguments(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace output that exists")
    parser.add_argument(
        "--rotate-mb", type=_positive, metavar="MB", help="write numbered files of about this size"
    )
    parser.add_argument(
        "--rotate-seconds", type=_positive, metavar="S", help="write numbered files that each span this long"
    )


def writer_options(args: argparse.Namespace) -> dict[str, Any]:
    """What the flags of `add_file_arguments` ask of the writer of ``args.out``."""
    source = getattr(args, "input", "")
    if os.path.exists(source) and os.path.exists(args.out) and os.path.samefile(source, args.out):
        raise ValueError(f"{args.out} is the input: give the output another name")
    return {
        "overwrite": args.overwrite,
        "rotate_bytes": args.rotate_mb and math.ceil(args.rotate_mb * 10**6),
        "rotate_seconds": args.rotate_seconds,
    }


def _positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1e15:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")


def is_endpoint(text: str) -> bool:
    """Short forms such as ``5555`` end in a port, and a visibility file's name never does."""
    return "://" in text or bool(re.fullmatch(r"(.*[:,])?\s*[0-9]+\s*", text))


def dump_source(args: argparse.Namespace) -> Any:
    """The block that gives the dumps of ``args.input``."""
    from xengine import blocks

    if is_endpoint(args.input):
        return blocks.ZmqSource(args.input, keys=args.input_keys)
    return blocks.VisibilityReader(args.input)


def dump_sinks(args: argparse.Namespace, *, live: bool = False, flags_only: bool = False) -> list[Any]:
    """The blocks that the output flags ask for, which may be none.

    ``live`` says that the input cannot wait, which is taken for granted of an endpoint. ``flags_only``
    says that every dump of ``args.input`` arrives, changed in its flags alone.
    """
    from xengine import blocks

    if args.publish_keys and not args.publish:
        raise ValueError("--publish-keys needs --publish")
    source = getattr(args, "input", "")
    sinks = []
    if args.out:
        copy_of = source if flags_only and not is_endpoint(source) else None
        sinks.append(blocks.VisibilityWriter(args.out, copy_of=copy_of, **writer_options(args)))
    elif args.rotate_mb or args.rotate_seconds:
        raise ValueError("there is no file to rotate: give --out")
    if args.publish:
        policy = args.policy or ("live" if live or is_endpoint(source) else "replay")
        sinks.append(blocks.ZmqSink(args.publish, policy=policy, keys=args.publish_keys))
    return sinks
