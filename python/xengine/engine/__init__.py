"""Voltages to visibilities, on the CPU or a GPU, with no GNU Radio."""

from xengine.engine.correlator import Correlator

__all__ = ["Correlator"]
