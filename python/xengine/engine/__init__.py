"""Voltages to visibilities, on the CPU or a GPU, with no GNU Radio."""

from xengine.engine.beamformer import Beams
from xengine.engine.correlator import Correlator

__all__ = ["Beams", "Correlator"]
