"""StefCal (Salvini and Wijnholds 2014) on a batch of problems, in numpy or CuPy.

Each problem minimises ``sum of w_ab * |V_ab - g_a * conj(g_b) * M_ab|**2`` over the gains ``g``, for
visibilities ``V``, a model ``M`` and weights ``w``. Only sums over those are needed, however many
times and channels they span.
"""

from typing import Any, NamedTuple

import numpy as np

from xengine.kernels.device import module_of

MAX_ITERATIONS = 300
TOLERANCE = 1e-5
_TINY = 1e-37
_GOLDEN_ANGLE = 2.399963


class Problems(NamedTuple):
    """Baselines of no weight, the diagonal among them, hold zero.

    cross: complex64 ``[problem, a, b]``, Hermitian: the sum of ``w * V * conj(M)``.
    model_power: float32 ``[problem, a, b]``, symmetric: the sum of ``w * |M|**2``.
    data_power: float32 ``[problem, a]``, the sum of ``w * |V|**2`` over the antenna's baselines.
    measurements: float32 ``[problem, a]``, how many visibilities that is.
    thermal: float32 ``[problem]``, what noise alone adds to one ``w * |V|**2``; infinite where unknown.
    """

    cross: Any
    model_power: Any
    data_power: Any
    measurements: Any
    thermal: Any


class Fit(NamedTuple):
    """gains: complex64 ``[problem, antenna]``, 1 where not ``good``.
    good: bool ``[problem, antenna]``.
    converged: bool ``[problem]``.
    residual: float32 ``[problem]``, the weighted rms of what the model leaves over that of the data.
    """

    gains: Any
    good: Any
    converged: Any
    residual: Any


def stefcal(problems: Problems, *, reference: int, min_snr: float, start: Any = None) -> Fit:
    """Solve, with the phase of antenna ``reference`` at zero, or else that of the first good one.

    ``start`` is ``[problem, antenna]``: earlier gains, and zero where there are none.
    """
    xp = module_of(problems.cross)
    rows = xp.arange(len(problems.cross))
    gains = _first_guess(problems)
    if start is not None:
        warm = xp.where(start != 0, start, gains)
        better = _misfit(problems, warm).sum(axis=1) < _misfit(problems, gains).sum(axis=1)
        gains = xp.where(better[:, None], warm, gains)
    gains, converged = _iterate(problems.cross, problems.model_power, gains)

    misfit = _misfit(problems, gains)
    good = _linked(problems.model_power, _detected(problems, gains, misfit, min_snr) & converged[:, None])

    anchor = gains[rows, xp.where(good[:, reference], reference, good.argmax(axis=1))]
    gains = gains * (anchor.conj() / xp.maximum(xp.abs(anchor), _TINY))[:, None]
    total = problems.data_power.sum(axis=1)
    residual = xp.sqrt(misfit.sum(axis=1) / xp.maximum(total, _TINY))
    solved = good.any(axis=1)
    residual = xp.where(xp.isfinite(residual) & (total > 0), residual, 1).astype(xp.float32)
    return Fit(xp.where(good, gains, 1).astype(xp.complex64), good, solved, residual)


def power(values: Any) -> Any:
    """The squared magnitude."""
    return values.real**2 + values.imag**2


def _times(matrices: Any, vectors: Any) -> Any:
    if isinstance(vectors, np.ndarray) and vectors.dtype.kind == "c" and vectors.shape[1] >= 64:
        # OpenBLAS would share each of these small products among threads, which is slow on a busy machine.
        return (matrices[:, :, None, :] @ vectors[:, None, :, None])[:, :, 0, 0]
    return (matrices @ vectors[:, :, None])[:, :, 0]


def _first_guess(problems: Problems) -> Any:
    """Amplitudes from each antenna's power, and phases from its baseline to the strongest antenna.

    Equal gains would be a poor start: gains that sum to zero make them a saddle point.
    """
    xp = module_of(problems.cross)
    count, antennas = problems.data_power.shape
    strength = xp.abs(problems.cross).sum(axis=2)
    scale = strength / xp.maximum(problems.model_power.sum(axis=2), _TINY)
    amplitudes = scale / xp.sqrt(xp.maximum(scale.mean(axis=1, keepdims=True), _TINY))
    rows, strongest = xp.arange(count), strength.argmax(axis=1)
    column = problems.cross[rows, strongest].conj()
    column[rows, strongest] = 1
    scattered = xp.arange(antennas, dtype=xp.float32) * _GOLDEN_ANGLE
    phases = xp.where(column != 0, xp.angle(column), scattered)
    return (amplitudes * xp.exp(1j * phases)).astype(xp.complex64)


def _iterate(cross: Any, model_power: Any, gains: Any) -> tuple[Any, Any]:
    xp = module_of(cross)
    results, converged = gains.copy(), xp.zeros(len(gains), bool)
    active = xp.arange(len(gains))

    def step(old: Any) -> Any:
        return _times(cross, old) * (1 / xp.maximum(_times(model_power, power(old)), _TINY))

    for _ in range(MAX_ITERATIONS // 2):
        first = step(gains)
        second = step(first)
        gains = (first + second) * 0.5
        settled = power(second - first).sum(axis=1) <= TOLERANCE**2 * power(gains).sum(axis=1)
        left = int((~settled).sum())
        # Dropping the settled problems copies the others, which pays only once they are few.
        if left <= len(active) // 2:
            results[active], converged[active] = gains, settled
            if not left:
                break
            keep = xp.flatnonzero(~settled)
            active, cross, model_power = active[keep], cross[keep], model_power[keep]
            gains, settled = gains[keep], settled[keep]
    results[active], converged[active] = gains, settled
    return results, converged


def _misfit(problems: Problems, gains: Any) -> Any:
    """The weighted sum of squared residuals on each antenna's baselines."""
    xp = module_of(gains)
    explained = (gains.conj() * _times(problems.cross, gains)).real
    predicted = power(gains) * _times(problems.model_power, power(gains))
    return xp.maximum(problems.data_power - 2 * explained + predicted, 0)


def _detected(problems: Problems, gains: Any, misfit: Any, min_snr: float) -> Any:
    """Which gains stand clear of their errors."""
    xp = module_of(gains)
    signal = power(gains) * _times(problems.model_power, power(gains))
    # The misfit overstates the noise where the model is incomplete, and counts may understate the samples.
    noise = xp.minimum(misfit / xp.maximum(problems.measurements - 2, 1), problems.thermal[:, None])
    squared_snr = signal / xp.maximum(noise, _TINY)
    # Pure noise can be fitted too, at a mean of about 4, so a solution as a whole must do better.
    mean = squared_snr.sum(axis=1) / xp.maximum((signal > 0).sum(axis=1), 1)
    return (signal > 0) & (squared_snr >= min_snr**2) & (mean >= 2 * min_snr**2)[:, None]


def _linked(model_power: Any, good: Any) -> Any:
    """The good antennas that baselines tie to the best connected one: others share no phase with it."""
    xp = module_of(good)
    links = ((model_power > 0) & good[:, :, None] & good[:, None, :]).astype(xp.float32)
    hub = links.sum(axis=2).argmax(axis=1)
    reached = links[xp.arange(len(good)), hub] > 0
    while True:
        further = reached | (_times(links, reached.astype(xp.float32)) > 0)
        if bool((further == reached).all()):
            return reached
        reached = further
