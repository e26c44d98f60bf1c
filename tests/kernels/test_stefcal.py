"""The solver by itself, on products of known gains, at sizes either side of a GPU's groups of antennas."""

import numpy as np
import pytest

from xengine.kernels.calibration.stefcal import stefcal
from xengine.kernels.calibration.sums import Sums
from xengine.kernels.device import to_device


def products(gains):
    rows = gains.reshape(len(gains), -1, gains.shape[-1]).astype(complex)
    return rows @ rows.conj().swapaxes(1, 2)


def problems(antennas, size, device):
    """True gains, and their sums under uneven weights."""
    rng = np.random.default_rng(antennas)
    shape = 3, antennas, size, size
    gains = rng.uniform(0.7, 1.4, shape) * np.exp(2j * np.pi * rng.random(shape)) * (0.1 + 0.9 * np.eye(size))
    weights = np.triu(rng.uniform(0.5, 1, (3, antennas, antennas)), 1)
    weights += weights.swapaxes(1, 2)
    cross = products(gains) * weights.repeat(size, 1).repeat(size, 2)
    arrays = cross[:, None].astype(np.complex64), weights[:, None].astype(np.float32), np.zeros(1, np.float32)
    return gains.astype(np.complex64), Sums(*(to_device(each, device) for each in arrays))


@pytest.mark.parametrize("antennas", [7, 32, 33, 150])
@pytest.mark.parametrize(("size", "phase_only"), [(1, False), (1, True), (2, False)])
def test_the_gains_give_back_their_products(antennas, size, phase_only, device):
    true, sums = problems(antennas, size, device)
    amplitudes = abs(true[:, :, 0, 0]) if phase_only else np.ones(true.shape[:2], np.float32)
    solved = stefcal(sums, amplitudes, np.array([0, 3, antennas - 1]), steps=300, phase_only=phase_only)
    assert solved.converged.all()
    np.testing.assert_allclose(products(solved.gains), products(true), atol=1e-3)
    np.testing.assert_allclose(solved.explained, solved.predicted, rtol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("steps", [0, 2, 16, 18, 50])
def test_a_gpu_takes_as_many_steps_as_a_cpu(steps):
    """Each antenna sees only its neighbours, and the amplitudes start wrong, so every step matters."""
    _, sums = problems(40, 1, "cpu")
    near = abs(np.subtract.outer(range(40), range(40))) <= 2
    results = []
    for device in "cpu", "gpu":
        given = Sums(to_device(sums.cross * near, device), to_device(sums.gram * near, device), sums.totals)
        results.append(stefcal(given, np.ones((3, 40), np.float32), np.zeros(3, np.intp), steps=steps))
    assert not results[0].converged.any()
    np.testing.assert_allclose(results[1].gains, results[0].gains, atol=1e-3)


@pytest.mark.parametrize("size", [1, 2])
def test_each_problem_starts_from_earlier_gains_only_where_they_fit_better(size, device):
    true, sums = problems(40, size, device)
    start = true * np.array([1, 30, 0], np.complex64)[:, None, None, None]
    given = sums, np.ones(true.shape[:2], np.float32), np.zeros(3, np.intp)
    fresh, warm = stefcal(*given, steps=2), stefcal(*given, steps=2, start=start)
    assert warm.converged.tolist() == [True, False, False]
    np.testing.assert_allclose(warm.gains[0], true[0], atol=1e-4)
    np.testing.assert_allclose(warm.gains[1:], fresh.gains[1:], atol=1e-5)
