"""Dumps with known gains, made from the documented conventions and none of the calibrator's code."""

import numpy as np

from xengine.model import Band, Clock, Site, Telescope, Visibilities
from xengine.model.sky import Source

EPOCH_NS = 1_719_509_546 * 10**9
SKY = [
    Source("a", 3.0, l=0.3, m=-0.1, q=1.0),
    Source("b", 1.5, l=-0.45, m=0.5, spectral_index=-2, reference_hz=1e8),
]


def placed_telescope(antennas=7, polarizations=("x", "y"), name="Test"):
    positions = np.random.default_rng(5).uniform(-40, 40, (antennas, 3)) * [1, 1, 0.05]
    names = tuple(f"S{index}" for index in range(antennas))
    return Telescope(
        names, polarizations, name, Site(34.2, -107.6, 2100.0), tuple(map(tuple, positions.tolist()))
    )


def random_gains(channels, inputs, seed=1):
    rng = np.random.default_rng(seed)
    return rng.uniform(0.5, 2, (channels, inputs)) * np.exp(2j * np.pi * rng.random((channels, inputs)))


def sky_matrix(telescope, band):
    """`SKY` as [channel, i, j]."""
    hz, positions = band.frequencies_hz(), np.array(telescope.positions_m)
    total = 0
    for source in SKY:
        toward = [source.l, source.m, np.sqrt(1 - source.l**2 - source.m**2)]
        waves = np.exp(2j * np.pi * np.outer(hz, positions @ toward) / 299792458)
        feeds = np.diag([source.flux + source.q, source.flux - source.q][: telescope.n_pols])
        spectrum = (hz / 1e8) ** source.spectral_index
        total += np.array([np.kron(np.outer(w, w.conj()), feeds) for w in waves]) * spectrum[:, None, None]
    return total


def corrupt(matrix, gains):
    return matrix * gains[:, :, None] * gains[:, None, :].conj()


def dump_of(matrix, telescope=None, band=None, index=0, samples=1000, **fields):
    """With no telescope, a dump of which only the shape is known."""
    channels, inputs, _ = matrix.shape
    i, j = np.tril_indices(inputs)
    defaults = {
        "counts": np.full((1, 1), samples, np.int64),
        "flags": np.zeros((1, 1), np.uint16),
        "clock": Clock(EPOCH_NS, 1000.0) if telescope else Clock(),
    }
    return Visibilities(
        vis=np.ascontiguousarray(matrix[:, i, j], np.complex64),
        first_sample=index * samples,
        samples=samples,
        telescope=telescope or Telescope(tuple(f"A{n}" for n in range(inputs))),
        band=band or Band(channels),
        **defaults | fields,
    )


def point_source(gains, **fields):
    return dump_of(corrupt(1, np.atleast_2d(gains).astype(complex)), **fields)


def sky_dump(gains, index=0, width_hz=1e6, polarizations=("x", "y")):
    telescope = placed_telescope(gains.shape[1] // len(polarizations), polarizations)
    band = Band(len(gains), 1e8, width_hz)
    return dump_of(corrupt(sky_matrix(telescope, band), gains), telescope, band, index)


def referenced(gains, antenna=0, pols=1):
    """With the phase of one antenna at zero, in each polarisation."""
    by_antenna = np.reshape(gains, (-1, np.shape(gains)[-1] // pols, pols))
    turned = by_antenna * np.exp(-1j * np.angle(by_antenna[:, antenna : antenna + 1]))
    return turned.reshape(len(turned), -1)
