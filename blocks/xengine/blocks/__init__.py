"""The GNU Radio blocks."""

from xengine.blocks.array_variable import ArrayVariable
from xengine.blocks.averager import Averager
from xengine.blocks.baseline_selector import BaselineSelector
from xengine.blocks.calibrator import Calibrator
from xengine.blocks.capture_source import CaptureSource
from xengine.blocks.correlator import Correlator
from xengine.blocks.flagger import Flagger
from xengine.blocks.imager import Imager
from xengine.blocks.monitor import Monitor
from xengine.blocks.recorder import Recorder
from xengine.blocks.runner import run_flowgraph
from xengine.blocks.sky_simulator import SkySimulator
from xengine.blocks.spead_source import SpeadSource
from xengine.blocks.udp_source import UdpSource
from xengine.blocks.visibility_reader import VisibilityReader
from xengine.blocks.visibility_writer import VisibilityWriter
from xengine.blocks.zmq_sink import ZmqSink
from xengine.blocks.zmq_source import ZmqSource

__all__ = [
    "ArrayVariable",
    "Averager",
    "BaselineSelector",
    "Calibrator",
    "CaptureSource",
    "Correlator",
    "Flagger",
    "Imager",
    "Monitor",
    "Recorder",
    "SkySimulator",
    "SpeadSource",
    "UdpSource",
    "VisibilityReader",
    "VisibilityWriter",
    "ZmqSink",
    "ZmqSource",
    "run_flowgraph",
]
