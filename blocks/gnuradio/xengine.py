"""`from gnuradio import xengine`, the import that GNU Radio's users expect."""

from xengine.blocks import *  # noqa: F403
