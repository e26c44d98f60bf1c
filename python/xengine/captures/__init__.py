"""Files of voltages: raw, SigMF, GUPPI, PSRDADA and VDIF."""

from xengine.captures.opening import open_capture

__all__ = ["open_capture"]
