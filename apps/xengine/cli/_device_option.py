"""The flag that chooses a processor."""

import argparse

from xengine.kernels.device import DEVICES


def add_argument(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--device", choices=DEVICES, default="auto", help="where to compute (default: a GPU if there is one)"
    )
