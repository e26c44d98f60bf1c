"""Arrays in, arrays out: herk and gemm on the correlator's kernels, with no need of GNU Radio."""

from xengine.kernels.linalg.api import gemm, herk

__all__ = ["gemm", "herk"]
