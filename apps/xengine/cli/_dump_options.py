"""The flags that say where dumps come from and where they go."""

import argparse
import os
from typing import Any


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input",
        metavar="INPUT",
        help="a visibility file (.npz, .uvh5), or a ZeroMQ endpoint such as tcp://127.0.0.1:5555",
    )
    parser.add_argument("--input-keys", metavar="FOLDER", help="CURVE keys, where INPUT's publisher has them")


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("visibilities out")
    group.add_argument("--out", metavar="FILE", help="write a .npz, .uvh5, .ms or .uvfits")
    group.add_argument("--overwrite", action="store_true", help="replace output that exists")
    group.add_argument("--publish", metavar="ENDPOINT", help="publish on ZeroMQ, as tcp://127.0.0.1:5555")
    group.add_argument(
        "--publish-keys", metavar="FOLDER", help="CURVE keys for --publish: see `xengine keys`"
    )
    group.add_argument(
        "--policy",
        choices=["replay", "live"],
        help="replay waits for the subscriber and loses nothing; live never waits, and counts what it "
        "drops (default: replay for a file, live for live input)",
    )


def is_endpoint(text: str) -> bool:
    return "://" in text


def dump_source(args: argparse.Namespace) -> Any:
    """The block that gives the dumps of ``args.input``."""
    from xengine import blocks

    if is_endpoint(args.input):
        return blocks.ZmqSource(args.input, keys=args.input_keys)
    return blocks.VisibilityReader(args.input)


def dump_sinks(args: argparse.Namespace, *, live: bool = False) -> list[Any]:
    """The blocks that the output flags ask for, which may be none.

    ``live`` says that the input cannot wait, which is taken for granted of an endpoint.
    """
    from xengine import blocks

    source = getattr(args, "input", "")
    sinks = []
    if args.out:
        if os.path.exists(source) and os.path.exists(args.out) and os.path.samefile(source, args.out):
            raise ValueError(f"{args.out} is the input: give the output another name")
        sinks.append(blocks.VisibilityWriter(args.out, overwrite=args.overwrite))
    if args.publish:
        policy = args.policy or ("live" if live or is_endpoint(source) else "replay")
        sinks.append(blocks.ZmqSink(args.publish, policy=policy, keys=args.publish_keys))
    return sinks
