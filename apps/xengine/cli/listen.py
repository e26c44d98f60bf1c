"""Receive dumps from ZeroMQ, and list them or write them to a file.

It needs no GNU Radio. It ends with the publisher's run, or on Ctrl-C with its file complete.
"""

import argparse
import logging
import math
import signal
from contextlib import ExitStack
from typing import TYPE_CHECKING

from xengine.cli._dump_options import add_file_arguments, writer_options

if TYPE_CHECKING:
    from xengine.model import Visibilities

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "endpoints",
        nargs="+",
        metavar="ENDPOINT",
        help="such as 5555 or tcp://HOST:5555; the channel ranges of several are joined by dump time",
    )
    parser.add_argument("--out", metavar="FILE", help="write a .npz, .uvh5, .ms or .uvfits")
    add_file_arguments(parser)
    parser.add_argument("--dumps", type=int, default=math.inf, metavar="N", help="stop after this many dumps")
    parser.add_argument("--follow", action="store_true", help="when a run ends, wait for the next")
    parser.add_argument("--timeout", type=float, metavar="S", help="fail after this long with no dump")
    parser.add_argument(
        "--deadline",
        type=float,
        default=5.0,
        metavar="S",
        help="flag a channel range that is this much later than the others (default: 5)",
    )
    parser.add_argument("--input-keys", metavar="FOLDER", help="CURVE keys, where the publisher has them")


def run(args: argparse.Namespace) -> None:
    from xengine.net import Subscriber
    from xengine.writers import open_writer

    if args.dumps < 1:
        raise ValueError(f"--dumps must be at least 1, not {args.dumps}")
    if not args.out and (args.rotate_mb or args.rotate_seconds):
        raise ValueError("there is no file to rotate: give --out")
    signals: list[int] = []
    taken = 0
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, lambda got, _: signals.append(got)))
        writer = open_writer(args.out, **writer_options(args)) if args.out else None
        if writer:
            stack.callback(writer.close)  # after a failure too: what has arrived will not come again
        subscriber = stack.enter_context(
            Subscriber(
                ",".join(args.endpoints),
                deadline_seconds=args.deadline,
                follow=args.follow,
                timeout_seconds=args.timeout,
                keys=args.input_keys,
            )
        )
        logger.info("listening to %s", ", ".join(subscriber.endpoints))
        while not (signals or subscriber.ended or taken >= args.dumps):
            if (dump := subscriber.receive(0.1)) is None:
                continue
            taken += 1
            if writer:
                writer.write(dump)
            else:
                print(_describe(dump), flush=True)
    mishaps = [
        f", {name.replace('_', ' ')} {count:,}"
        for name, count in subscriber.counters().items()
        if name == "dumps_lost" or (count and name != "dumps_received")
    ]
    logger.info("received %s dumps%s", f"{taken:,}", "".join(mishaps))


def _describe(dump: "Visibilities") -> str:
    from xengine.model.clock import format_time

    timed = dump.clock.epoch_ns is not None and dump.clock.sample_rate_hz is not None
    when = f"{format_time(dump.clock.time_ns(dump.first_sample))}  " if timed else ""
    shape = f"{dump.telescope.n_inputs} inputs x {dump.band.channels} channels"
    return (
        f"{when}sample {dump.first_sample}  {shape}  "
        f"{dump.counts.mean() / dump.full_count:.1%} of samples  {(dump.flags != 0).mean():.1%} flagged"
    )
