"""Plain int64 correlation, sharing no code with the product."""

import numpy as np


def random_voltages(seed, samples, channels, inputs):
    """int8 [time, channel, input, re/im] over the full range."""
    return np.random.default_rng(seed).integers(-128, 128, (samples, channels, inputs, 2), dtype=np.int8)


def sums(voltages):
    """Sum over time of x_i conj(x_j), as int64 [channel, baseline, re/im]."""
    re, im = (voltages[..., part].astype(np.int64).transpose(1, 2, 0) for part in (0, 1))
    real = re @ re.transpose(0, 2, 1) + im @ im.transpose(0, 2, 1)
    imaginary = im @ re.transpose(0, 2, 1) - re @ im.transpose(0, 2, 1)
    i, j = np.tril_indices(voltages.shape[2])
    return np.stack([real[:, i, j], imaginary[:, i, j]], axis=-1)


def correlate(voltages, valid=None):
    """The mean, complex64 [channel, baseline], and its counts. `valid` is [time, channel, input]."""
    valid = np.broadcast_to(True if valid is None else valid, voltages.shape[:3])
    counts = sums(np.stack([valid, np.zeros_like(valid)], axis=-1))[..., 0]
    mean = sums(voltages * valid[..., None]) / np.maximum(counts, 1)[..., None]
    return np.ascontiguousarray(mean, np.float32).view(np.complex64)[..., 0], counts
