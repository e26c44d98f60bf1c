"""What is done to dumps after the correlator: flagging, averaging, calibration and imaging."""

from xengine.process.average import Averager
from xengine.process.flag import Flagger

__all__ = ["Averager", "Flagger"]
