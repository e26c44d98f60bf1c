"""Flagging: masks, faulty inputs, saturation, spectral kurtosis and SumThreshold."""

from xengine.process.flag.flagger import Flagger

__all__ = ["Flagger"]
