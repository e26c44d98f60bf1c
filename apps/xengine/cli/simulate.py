"""Write a simulated capture, with the array file and sky file that describe it.

With no telescope flags it uses a built-in array of 24 antennas, 2 polarisations and 32 channels.
"""

import argparse
import shlex
import signal
from pathlib import Path

from xengine.captures.simulator_scene import DEFAULT_START_TIME, INTERFERENCE_KINDS, completed, default_array
from xengine.cli import _array_options
from xengine.model import Array
from xengine.model.sky import Source, load_sky

_DEFAULT_SAMPLES = 16_384
_SUGGESTED_DUMPS = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.ci8", help="the capture to write")
    parser.add_argument("--overwrite", action="store_true", help="replace output that exists")
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--samples",
        type=int,
        default=_DEFAULT_SAMPLES,
        metavar="K",
        help="the length in samples (default: %(default)s)",
    )
    length.add_argument("--duration", type=float, metavar="S", help="the length in seconds")
    parser.add_argument(
        "--start-time",
        default=DEFAULT_START_TIME,
        metavar="ISO",
        help="UTC of the first sample (default: %(default)s)",
    )
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="the same seed gives the same capture"
    )
    _array_options.add_arguments(parser)

    sky = parser.add_argument_group("sky (default: one source at l = 0.3, m = -0.2, of flux 0.5)")
    sky.add_argument("--sky", metavar="FILE", help="a CSV table of point sources")
    sky.add_argument(
        "--source",
        nargs=3,
        type=float,
        action="append",
        default=[],
        metavar=("L", "M", "FLUX"),
        help="add a source east and north of the zenith; may be repeated",
    )
    sky.add_argument(
        "--noise",
        type=float,
        default=1.0,
        metavar="POWER",
        help="each input's own noise, in units of flux (default: 1)",
    )
    sky.add_argument(
        "--interference",
        nargs="+",
        action="extend",
        default=[],
        choices=INTERFERENCE_KINDS,
        metavar="KIND",
        help=f"add transmitters: {', '.join(INTERFERENCE_KINDS)}",
    )

    errors = parser.add_argument_group("instrument")
    errors.add_argument(
        "--level",
        type=float,
        default=16.0,
        metavar="COUNTS",
        help="rms of a real or imaginary part (default: 16)",
    )
    errors.add_argument(
        "--gain-error",
        type=float,
        default=0.0,
        metavar="RMS",
        help="error in each input's amplitude; 0.1 is about 10%%",
    )
    errors.add_argument(
        "--phase-error-deg", type=float, default=0.0, metavar="RMS", help="error in each input's phase"
    )
    errors.add_argument(
        "--bandpass-slope-db", type=float, default=0.0, metavar="DB", help="rise in gain across the band"
    )


def run(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from xengine.captures.simulator import Simulator
    from xengine.captures.simulator_files import save_simulation

    array = completed(_array(args))
    samples = args.samples if args.duration is None else array.clock().samples(args.duration)
    sources = [*(load_sky(args.sky) if args.sky else ())]
    sources += [Source(flux=flux, l=east, m=north) for east, north, flux in args.source]
    simulator = Simulator(
        array,
        sources=sources or None,
        samples=samples,
        seed=args.seed,
        start_time=args.start_time,
        noise=args.noise,
        level=args.level,
        gain_error=args.gain_error,
        phase_error_deg=args.phase_error_deg,
        bandpass_slope_db=args.bandpass_slope_db,
        interference=args.interference,
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the drafts are removed
    with tqdm(total=samples, unit=" samples", unit_scale=True, leave=False, disable=None) as bar:
        files = save_simulation(simulator, args.out, overwrite=args.overwrite, on_progress=bar.update)
    print(
        f"Wrote {samples:,} samples of {array.telescope.n_inputs} inputs and {array.band.channels} channels:"
    )
    print(*(f"  {path}" for path in files), sep="\n")
    words = [files.capture, "--array", files.array, "--start-time", args.start_time]
    words += ["--integration-samples", -(-samples // _SUGGESTED_DUMPS), "--out", args.out.with_suffix(".npz")]
    print(f"To correlate them:\n  xengine correlate {shlex.join(map(str, words))}")


def _array(args: argparse.Namespace) -> Array:
    """The built-in array's shape stands in for any that is not given."""
    if args.array is None:
        built_in = default_array()
        if args.inputs is None:
            args.polarizations = args.polarizations or built_in.telescope.n_pols
            args.inputs = built_in.telescope.n_antennas * args.polarizations
        if args.channels is None:
            args.channels = built_in.band.channels
    return _array_options.array(args)
