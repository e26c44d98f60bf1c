"""Exact correlation of complex int8 voltages on the CPU."""

from xengine.kernels.cpu.launch import accumulate, available_paths

__all__ = ["accumulate", "available_paths"]
