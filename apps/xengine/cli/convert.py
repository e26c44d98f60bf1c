"""Convert a visibility file to another format.

It also repairs a UVH5 file whose writer was killed: convert it to a new .uvh5.
"""

import argparse
import logging
import signal
from contextlib import ExitStack

from xengine.cli._dump_options import add_file_arguments, writer_options

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help="a visibility file (.npz, .uvh5)")
    parser.add_argument("out", metavar="OUTPUT", help="a .npz, .uvh5, .ms or .uvfits")
    add_file_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from xengine.writers import open_writer, read_dumps

    dumps, count = read_dumps(args.input), 0
    signals: list[int] = []
    with ExitStack() as stack:
        # Signals are acted on between dumps, and not inside HDF5, so that the writer can clear up.
        for number in signal.SIGINT, signal.SIGTERM:
            stack.callback(signal.signal, number, signal.signal(number, lambda got, _: signals.append(got)))
        writer = stack.enter_context(open_writer(args.out, copy_of=args.input, **writer_options(args)))
        for dump in stack.enter_context(tqdm(dumps, unit=" dumps", disable=None, leave=False)):
            if signals:
                raise KeyboardInterrupt
            writer.write(dump)
            count += 1
    if not count:
        raise ValueError(f"{args.input} holds no dumps")
    first, *others = writer.paths
    more = f" and on to {others[-1]}" if others else ""
    logger.info("wrote %s dump%s to %s%s", f"{count:,}", "s" * (count != 1), first, more)
