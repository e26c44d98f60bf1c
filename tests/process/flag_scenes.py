"""Simulated dumps with a sloping bandpass, bright sources and known interference."""

import numpy as np

from xengine.model import Array, Visibilities

KINDS = ("narrow-band", "broad-band", "intermittent")


def as_dumps(vis, count):
    """Dumps of [time, channel, baseline]."""
    array = Array.from_shape(int((2 * vis.shape[2]) ** 0.5), vis.shape[1])
    counts, flags = np.full((1, 1), count, np.int64), np.zeros((1, 1), np.uint16)
    return [
        Visibilities(plane, counts, flags, time * count, count, array.telescope, array.band, array.clock())
        for time, plane in enumerate(vis.astype(np.complex64))
    ]


def interference_masks(rng, times, channels):
    """Where each kind lies, [time, channel]."""
    narrow, broad, intermittent = np.zeros((3, times, channels), bool)
    places = rng.permutation(np.arange(4, channels - 4, 8))[: max(2, channels // 24)]
    for place in places[::2]:
        narrow[:, place : place + rng.integers(1, 4)] = True
    for place in places[1::2]:
        intermittent[:, place] = rng.random(times) < rng.uniform(0.1, 0.5)
    for time in range(5, times, 20):
        start = rng.integers(channels // 2) * rng.integers(2)
        broad[time : time + rng.integers(1, 3), start:] = True
    return dict(zip(KINDS, (narrow, broad, intermittent), strict=True))


def scene(seed, *, times=32, channels=256, inputs=8, count=10_000, sources=(0.5,), sigmas=None):
    """Visibilities [time, channel, baseline], and the masks of the interference in them.

    Sources are in units of the receiver's noise power, and fringe in time and frequency. The noise is
    that of a mean of `count` samples, with the sources' own share common to the baselines.
    Interference has a new phase at each input, time and channel. Its amplitude is `sigmas` times the
    rms noise of a visibility.
    """
    rng = np.random.default_rng(seed)
    i, j = np.tril_indices(inputs)
    t, f = np.arange(times)[:, None, None], np.linspace(0, 1, channels)[:, None]
    sky = np.zeros((times, channels, inputs, inputs), complex) + np.eye(inputs)
    for flux in sources:
        turns = (
            rng.random(inputs) + rng.normal(0, channels / 100, inputs) * f + rng.normal(0, 0.005, inputs) * t
        )
        wave = np.exp(2j * np.pi * turns)
        sky += flux * wave[..., :, None] * wave[..., None, :].conj()
    white = rng.standard_normal((*sky.shape, 2)).view(complex)[..., 0]
    root = np.linalg.cholesky(sky)
    noise = root @ (white + white.conj().swapaxes(2, 3)) @ root.conj().swapaxes(2, 3) / (2 * count**0.5)
    vis = (sky + noise)[..., i, j]
    masks = interference_masks(rng, times, channels) if sigmas else {}
    for mask in masks.values():
        wave = np.exp(2j * np.pi * rng.random((mask.sum(), inputs)))
        vis[mask] += sigmas * (1 + sum(sources)) / count**0.5 * wave[:, i] * wave[:, j].conj()
    ripple = 1 + 0.05 * np.sin(2 * np.pi * (channels / 128 * f + rng.random(inputs)))
    gains = rng.uniform(5, 8, inputs) * (1 - 0.5 * f) * ripple
    return (vis * gains[:, i] * gains[:, j]).astype(np.complex64), masks


def run(stage, dumps):
    """All that a flagger or an averager gives for these dumps."""
    return [done for dump in dumps for done in stage.push(dump)] + stage.flush()


def flags_of(dumps):
    """[time, channel, baseline]."""
    return np.stack([np.broadcast_to(dump.flags, dump.vis.shape) for dump in dumps])
