"""What is done to dumps after the correlator: flagging, averaging, calibration and imaging."""

from xengine.process.average import Averager
from xengine.process.calibrate import Calibrator, GainsFile, GainsWriter, Solution, apply_gains, solve_gains
from xengine.process.flag import Flagger
from xengine.process.image import make_image

__all__ = [
    "Averager",
    "Calibrator",
    "Flagger",
    "GainsFile",
    "GainsWriter",
    "Solution",
    "apply_gains",
    "make_image",
    "solve_gains",
]
