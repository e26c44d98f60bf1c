"""Watch a stream: the correlation matrix, spectra, fringes with their flags, and the sky.

It opens a window or, with --out, keeps a picture up to date and needs no display. It takes dumps as fast
as they come and draws only the latest, so it does not hold the publisher back.
"""

import argparse
import os
import signal
from typing import Any

from xengine.cli import _dump_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _dump_options.add_input_arguments(parser)
    parser.add_argument("--out", metavar="PNG", help="keep replacing this picture, and open no window")
    parser.add_argument(
        "--baseline",
        nargs=2,
        metavar=("I", "J"),
        help="the waterfall's inputs, as numbers or feeds such as S05:x (default: the first two antennas)",
    )
    parser.add_argument(
        "--refresh-seconds", type=float, default=1.0, metavar="S", help="time between pictures (default: 1)"
    )
    parser.add_argument(
        "--history", type=int, default=200, metavar="N", help="dumps in the waterfall (default: 200)"
    )


def run(args: argparse.Namespace) -> None:
    if not (args.out or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")))):
        raise OSError("there is no display for a window: give --out to keep a picture instead")
    from gnuradio import gr

    from xengine import blocks

    monitor = blocks.Monitor(
        args.out, baseline=args.baseline, refresh_seconds=args.refresh_seconds, history=args.history
    )
    flowgraph, source = gr.top_block(), _dump_options.dump_source(args)
    flowgraph.connect(source, monitor)
    if args.out:
        blocks.run_flowgraph(flowgraph)
        if monitor.picture is None:
            raise ValueError(f"{args.input} gave no dumps, so {args.out} was not written")
    else:
        _run_in_window(flowgraph, source, monitor, args.input)


def _run_in_window(flowgraph: Any, source: Any, monitor: Any, title: str) -> None:
    """Closing the window ends the run. When the stream ends first, its last picture stays."""
    from PyQt5.QtWidgets import QApplication

    from xengine.blocks import run_flowgraph

    application = QApplication(["xengine"])
    window = monitor.widget()
    window.setWindowTitle(title)
    window.show()
    asked_to_end = False

    def tick(_: object) -> None:
        nonlocal asked_to_end
        application.processEvents()
        if not window.isVisible():
            source.request_end()
        asked_to_end |= source.end_requested

    run_flowgraph(flowgraph, on_tick=tick)
    if window.isVisible() and not asked_to_end:
        window.setWindowTitle(f"{title} (ended)")
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda *_: application.quit())
        application.exec_()
