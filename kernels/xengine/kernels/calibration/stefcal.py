"""StefCal (Salvini and Wijnholds 2014) on a batch of problems.

Each minimises the sum of ``w * |V_ab - J_a M_ab J_b^H|**2`` over the gains ``J``, which are complex64
``[problem, antenna, size, size]``. A step gives each antenna its best gain with all the others held.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xengine.kernels.calibration.matrices import PAULI, TINY, adjoint, inner, inverse, phasor, product
from xengine.kernels.calibration.packed import on_gpu, pieces, upload
from xengine.kernels.calibration.sums import Sums
from xengine.kernels.device import DeviceArray, module_of, to_host
from xengine.kernels.gpu.calibration import launch
from xengine.kernels.gpu.calibration.stefcal import solve as solve_on_gpu
from xengine.kernels.gpu.send import send

TOLERANCE = 1e-5  # stefcal.cu has the same
_GOLDEN_ANGLE = 2.399963

Matrices = NDArray[np.complex64]


class Solved(NamedTuple):
    """The misfit of an antenna's baselines is their data's power, less twice one sum, plus the other.

    explained: float32 ``[problem, antenna]``, the weighted sum of the data times the fitted model.
    predicted: the same of the fitted model's power.
    converged: bool ``[problem]``.
    """

    gains: Matrices
    explained: NDArray[np.float32]
    predicted: NDArray[np.float32]
    converged: NDArray[np.bool_]


def multiply(matrices: DeviceArray, columns: DeviceArray) -> DeviceArray:
    """``[problem, layer, n, n]`` on a device times ``[problem, n, column]`` on the host, onto the host."""
    is_real = matrices.dtype.kind == "f"
    columns = np.ascontiguousarray(columns, columns.dtype if is_real else np.complex64)
    numbers = columns.view(np.float32) if is_real else columns
    if on_gpu(matrices):
        result = module_of(matrices).empty((*matrices.shape[:3], numbers.shape[2]), matrices.dtype)
        arguments = matrices, upload(numbers, numbers.dtype.type), result, *result.shape[1:]
        launch("multiply_real" if is_real else "multiply_complex", result.size, *arguments)
        return to_host(result).view(columns.dtype)
    return (matrices @ numbers[:, None]).view(columns.dtype)


def project(sums: Sums, gains: Matrices) -> tuple[Matrices, Matrices]:
    """The sums over ``b`` of ``cross_ab J_b`` and ``gram_ab J_b^H J_b``: ``[problem, layer, a]``."""
    count, n_antennas, size, _ = gains.shape
    linear = multiply(sums.cross, gains.reshape(count, -1, size))
    squares = product(adjoint(gains), gains).reshape(count, n_antennas, -1)
    quadratic = multiply(sums.gram, squares.real if size == 1 else squares)
    return linear.reshape(count, -1, *gains.shape[1:]), quadratic.reshape(count, -1, *gains.shape[1:])


def normal_equations(sums: Sums, gains: Matrices) -> tuple[Matrices, Matrices]:
    """``N`` and ``D`` of each antenna, whose best gain is ``N / D``."""
    linear, quadratic = project(sums, gains)
    if linear.shape[1] == 1:
        return linear[:, 0], quadratic[:, 0]
    numerator = np.tensordot(linear, PAULI, ([1, 4], [0, 1]))
    sandwiches = np.einsum("kpr,lsq->klrspq", PAULI, PAULI).reshape(16, 2, 2, 2, 2)
    return numerator, np.tensordot(quadratic, sandwiches, ([1, 3, 4], [0, 1, 2]))


def evaluate(sums: Sums, gains: Matrices) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """``explained`` and ``predicted`` of `Solved`."""
    numerator, denominator = normal_equations(sums, gains)
    return inner(gains, numerator), inner(gains, product(gains, denominator))


def stefcal(
    sums: Sums,
    amplitudes: NDArray[np.float32],
    hubs: NDArray[np.intp],
    *,
    steps: int,
    start: Matrices | None = None,
    phase_only: bool = False,
) -> Solved:
    """Iterate until a step changes the gains by less than `TOLERANCE`, or for ``steps``.

    The first guess has these ``amplitudes[problem, antenna]``, and the phases of the baselines to each
    problem's hub. Equal gains would be a poor one: gains that sum to zero make them a saddle point.

    start: earlier gains, zero where there are none. They are used where they fit better than the guess.
    phase_only: keep the amplitudes. Only for gains of size 1.
    """
    if on_gpu(sums.cross) and sums.cross.shape[1] == 1:
        xp = module_of(sums.cross)
        given = send(xp, np.asarray(amplitudes, np.float32)), send(xp, hubs.astype(np.int32))
        earlier = None if start is None else send(xp, np.asarray(start, np.complex64))
        return Solved(*map(to_host, solve_on_gpu(sums.cross, sums.gram, *given, earlier, steps, phase_only)))
    parts = [slice(None)] if on_gpu(sums.cross) else pieces(len(hubs), max(sums.cross[0].size // 8, 1))
    solved = []
    for part in parts:
        batch, fixed = sums.part(part), amplitudes[part, :, None, None] if phase_only else None
        gains = _first_guess(batch, amplitudes[part], hubs[part])
        if start is not None:
            known = start[part].any(axis=(2, 3), keepdims=True)
            warm = np.where(known, start[part] if fixed is None else fixed * phasor(start[part]), gains)
            fresh_fit, warm_fit = (
                (2 * e - p).sum(axis=1) for e, p in (evaluate(batch, g) for g in (gains, warm))
            )
            gains = np.where((warm_fit > fresh_fit)[:, None, None, None], warm, gains)
        gains, converged = iterate(batch, gains, steps, fixed)
        solved.append((gains, *evaluate(batch, gains), converged))
    return Solved(*map(np.concatenate, zip(*solved, strict=True)))


def iterate(
    sums: Sums, gains: Matrices, steps: int, amplitudes: NDArray[np.float32] | None = None
) -> tuple[Matrices, NDArray[np.bool_]]:
    """The gains after at most ``steps``, and which problems settled. Any ``amplitudes`` are kept."""
    results, converged, active = gains.copy(), np.zeros(len(gains), bool), np.arange(len(gains))

    def step(old: Matrices) -> Matrices:
        numerator, denominator = normal_equations(sums, old)
        if amplitudes is not None:
            return amplitudes[active] * phasor(numerator)
        return product(numerator, inverse(denominator))

    for _ in range(steps // 2):
        first = step(gains)
        second = step(first)
        gains, change = (first + second) * 0.5, second - first
        settled = inner(change, change).sum(axis=1) <= TOLERANCE**2 * inner(gains, gains).sum(axis=1)
        results[active], converged[active] = gains, settled
        if settled.all():
            break
        # Dropping the settled problems copies the others, which pays only once they are few.
        if settled.mean() >= 0.5 and not on_gpu(sums.cross):
            keep = np.flatnonzero(~settled)
            active, sums, gains = active[keep], sums.part(keep), gains[keep]
    return results, converged


def _first_guess(sums: Sums, amplitudes: NDArray[np.float32], hubs: NDArray[np.intp]) -> Matrices:
    (count, n_antennas), unit = amplitudes.shape, np.eye(sums.size, dtype=np.complex64)
    problems = np.arange(count)
    at_hub = np.zeros((count, n_antennas, *unit.shape), np.complex64)
    at_hub[problems, hubs] = unit
    guess = multiply(sums.cross, at_hub.reshape(count, -1, sums.size))[:, 0].reshape(at_hub.shape)
    guess[problems, hubs] = unit
    largest = np.abs(guess).max(axis=(2, 3), keepdims=True)
    scattered = np.exp(1j * _GOLDEN_ANGLE * np.arange(n_antennas)).astype(np.complex64)[:, None, None] * unit
    return np.where(largest > 0, guess / np.maximum(largest, TINY), scattered) * amplitudes[:, :, None, None]
