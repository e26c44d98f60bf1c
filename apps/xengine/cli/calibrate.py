"""Solve for antenna gains and apply them, or apply saved ones.

Baselines whose gains are unknown are flagged.
"""

import argparse
import logging

from xengine.cli import _device_option, _status
from xengine.cli._dump_options import add_input_arguments, add_output_arguments, dump_sinks, dump_source

logger = logging.getLogger(__name__)

_SOLVING = (
    "sky",
    "save_gains",
    "solution_dumps",
    "solution_channels",
    "min_baseline_wavelengths",
    "reference",
    "min_snr",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.add_argument(
        "--gains", metavar="FILE", help="apply the gains of a .calh5 file, and solve for none"
    )
    _device_option.add_argument(parser)
    add = parser.add_argument_group("solving").add_argument
    add("--sky", metavar="FILE", help="the sources to fit (default: a unit source at the phase centre)")
    add("--save-gains", metavar="FILE", help="write every solution to a .calh5 file")
    add("--solution-dumps", type=int, metavar="N", help="dumps in a solution, or 0 for all (default: 1)")
    add(
        "--solution-channels", type=int, metavar="N", help="channels in a solution, or 0 for all (default: 1)"
    )
    add("--min-baseline-wavelengths", type=float, metavar="N", help="leave shorter baselines out of the fit")
    add("--reference", metavar="ANTENNA", help="the antenna of zero phase (default: the first good one)")
    add("--min-snr", type=float, metavar="N", help="flag gains under N times their error (default: 2)")
    add_output_arguments(parser)
    _status.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from gnuradio import blocks as stock
    from gnuradio import gr

    from xengine import blocks
    from xengine.blocks.dump_stream import ITEM_BYTES

    solving = {name: value for name in _SOLVING if (value := getattr(args, name)) is not None}
    if args.gains and solving:
        raise ValueError(
            f"--gains solves for nothing, so it takes no --{next(iter(solving)).replace('_', '-')}"
        )
    has_output = bool(args.out or args.publish)
    if not (has_output or args.save_gains):
        raise ValueError("nothing would be kept: give --out, --publish or --save-gains")
    calibrator = blocks.Calibrator(
        gains=args.gains, overwrite=args.overwrite, apply=has_output, device=args.device, **solving
    )
    flowgraph = gr.top_block()
    flowgraph.connect(dump_source(args), calibrator)
    for sink in dump_sinks(args) or [stock.null_sink(ITEM_BYTES)]:
        flowgraph.connect(calibrator, sink)
    _status.supervise(flowgraph, args)

    counters = calibrator.counters()
    if not calibrator.dumps_out:
        raise ValueError(f"{args.input} gave no dumps")
    dumps = _status.counted(calibrator.dumps_out, "dump")
    if args.gains:
        print(f"Calibrated {dumps} with {args.gains}")
        return
    solutions = counters["calibration_solutions"]
    print(
        f"Found {_status.counted(solutions, 'solution')} in {dumps}; in the last, "
        f"{counters['calibration_converged']:.1%} converged, {counters['calibration_flagged']:.1%} of gains "
        f"are flagged and the residual is {counters['calibration_residual']:.3g}"
    )
    if counters["calibration_flagged"] > 0.5:
        logger.warning(
            "most gains are flagged: check the sky model, or put more dumps or channels in a solution"
        )
