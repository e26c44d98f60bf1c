"""The filter bank of docs/channeliser.md as a direct sum in float64, sharing no code with the product."""

import numpy as np


def spectra(samples, length, taps, cycles, indices, first_sample=0):
    """`[spectrum, coarse channel, fine channel, input]` of `samples[time, channel, input]`.

    cycles: each fine channel's frequency, in cycles a sample. indices: the spectra wanted.
    """
    n = np.arange(taps * length)
    x = (n + 0.5) / length - taps / 2
    window = np.sinc(x) * (0.5 + 0.5 * np.cos(2 * np.pi * x / taps))
    basis = window / np.sqrt((window**2).sum()) * np.exp(-2j * np.pi * np.outer(cycles, n))
    starts = np.asarray(indices) * length - (taps - 1) * length // 2 - first_sample
    assert starts.min() >= 0
    return np.einsum(
        "kn,snci->scki", basis, samples[starts[:, None] + n].astype(np.complex128), optimize=True
    )


def complex_noise(seed, *shape):
    """Of unit power."""
    return np.random.default_rng(seed).standard_normal((*shape, 2)).view(np.complex128)[..., 0] / np.sqrt(2)


def mean_products(voltages):
    """The packed triangle `[channel, baseline]` of `[time, channel, input]`."""
    i, j = np.tril_indices(voltages.shape[2])
    return (voltages[..., i] * voltages[..., j].conj()).mean(axis=0)
