"""Picture the sky from visibilities, and print where its peak is.

l is east and m is north, of the zenith or of the phase centre.
"""

import argparse

from xengine.cli import _device_option, _dump_options, _status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _dump_options.add_input_arguments(parser)
    parser.add_argument("--out", metavar="PNG", help="write the picture, replacing any of that name")
    parser.add_argument("--size", type=int, metavar="PIXELS", help="pixels on a side (default: 128 to 512)")
    parser.add_argument(
        "--field-deg",
        type=float,
        metavar="DEG",
        help="the image's width (default: the whole sky, or what the pixels resolve about a phase centre)",
    )
    parser.add_argument(
        "--dumps-per-image", type=int, metavar="N", help="renew the image every N dumps (default: one of all)"
    )
    _device_option.add_argument(parser)


def run(args: argparse.Namespace) -> None:
    from gnuradio import gr

    from xengine import blocks

    imager = blocks.Imager(
        args.out,
        dumps_per_image=args.dumps_per_image,
        size=args.size,
        field_deg=args.field_deg,
        device=args.device,
        on_image=lambda image: print(f"peak at {image.peak()}", flush=True),
    )
    flowgraph = gr.top_block()
    flowgraph.connect(_dump_options.dump_source(args), imager)
    blocks.run_flowgraph(flowgraph, on_tick=_status.release_log)
    if imager.image is None:
        raise ValueError(f"{args.input} gave nothing to image: no dumps, or only flagged and empty ones")
