"""Exact correlation in numpy alone, for an install with no compiled library."""

import numpy as np
from numpy.typing import NDArray

# Sums over this many samples stay far below 2**53, so float64 BLAS is exact in any order.
_MAX_SAMPLES = 4096
# The most elements in any one temporary array.
_MAX_ELEMENTS = 2**18


def accumulate_numpy(
    voltages: NDArray[np.int8],
    sums: NDArray[np.int64],
    clipped: NDArray[np.int64] | None,
    fourth: NDArray[np.float64] | None,
    clip_level: int,
) -> None:
    """Do the work of `accumulate` on checked arrays that are not empty."""
    n_samples, n_channels, n_inputs, _ = voltages.shape
    time_step = min(n_samples, _MAX_SAMPLES, max(1, _MAX_ELEMENTS // n_inputs))
    channel_step = max(1, _MAX_ELEMENTS // (n_inputs * max(n_inputs, time_step)))
    for first_channel in range(0, n_channels, channel_step):
        channels = slice(first_channel, first_channel + channel_step)
        for start in range(0, n_samples, time_step):
            piece = voltages[start : start + time_step, channels].transpose(1, 0, 2, 3)
            parts = piece.astype(np.float64, order="C")
            _add_products(parts.view(np.complex128)[..., 0], sums[channels])
            real, imag = parts[..., 0], parts[..., 1]
            if clipped is not None:
                clipped[channels] += (np.maximum(abs(real), abs(imag)) >= clip_level).sum(axis=1)
            if fourth is not None:
                fourth[channels] += np.square(real * real + imag * imag).sum(axis=1)


def _add_products(samples: NDArray[np.complex128], sums: NDArray[np.int64]) -> None:
    """Add the products of samples [channel, time, input] to sums, a band of rows at a time."""
    n_channels, _, n_inputs = samples.shape
    conjugates = samples.conj()
    row_step = max(1, _MAX_ELEMENTS // (n_channels * n_inputs))
    for top in range(0, n_inputs, row_step):
        bottom = min(top + row_step, n_inputs)
        band = samples[:, :, top:bottom].transpose(0, 2, 1) @ conjugates[:, :, :bottom]
        products = band[:, np.tri(bottom - top, bottom, top, dtype=bool)]
        baselines = slice(top * (top + 1) // 2, bottom * (bottom + 1) // 2)
        sums[:, baselines, 0] += products.real.astype(np.int64)
        sums[:, baselines, 1] += products.imag.astype(np.int64)
