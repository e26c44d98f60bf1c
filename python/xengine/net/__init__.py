"""Dumps over ZeroMQ, with no need for GNU Radio."""

from xengine.net.publisher import Publisher
from xengine.net.subscriber import Subscriber

__all__ = ["Publisher", "Subscriber"]
