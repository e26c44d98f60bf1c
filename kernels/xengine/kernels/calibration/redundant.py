"""StefCal where the model is unknown, but is the same on all the baselines of a group."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xengine.kernels.calibration.matrices import TINY, power
from xengine.kernels.calibration.packed import on_gpu, pieces, upload
from xengine.kernels.calibration.sums import Sums
from xengine.kernels.device import module_of, to_host
from xengine.kernels.gpu.calibration import launch_blocks
from xengine.kernels.gpu.send import send

# A full step overshoots, since the groups' values move with the gains.
DAMPING = 0.5


class Groups(NamedTuple):
    """pairs: ``a * antennas + b`` of every baseline, group after group, each group pointing one way.
    bounds: where each group begins in ``pairs``, and where the last one ends.
    """

    pairs: NDArray[np.intp]
    bounds: NDArray[np.intp]


def redundant_steps(
    sums: Sums, groups: Groups, gains: NDArray[np.complex64], steps: int
) -> tuple[NDArray[np.complex64], NDArray[np.complex64], NDArray[np.float32]]:
    """Step gains ``[problem, antenna]``, for parallel sums of a unit model. A gain of zero takes no part.

    Returns the gains, and ``N`` and ``D`` there, of which ``N / D`` is each antenna's best gain.
    """
    count, n_antennas = gains.shape
    n_groups = len(groups.bounds) - 1
    members = np.repeat(np.arange(n_groups), np.diff(groups.bounds))
    a, b = np.divmod(groups.pairs, n_antennas)
    # A baseline's place among the groups' values, their conjugates, and a zero.
    places = np.full((n_antennas, n_antennas), 2 * n_groups)
    places[a, b], places[b, a] = members, members + n_groups
    if on_gpu(sums.cross):
        xp = module_of(sums.cross)
        results = (
            send(xp, gains),
            xp.empty(gains.shape, np.complex64),
            xp.empty(gains.shape, "f4"),
        )
        tables = (upload(table, np.int32) for table in (*groups, places))
        arrays = sums.cross, sums.gram, *tables, xp.empty((count, n_groups), np.complex64), *results
        launch_blocks("redundant", count, n_groups, *arrays, n_antennas, n_groups, steps, np.float32(DAMPING))
        return to_host(results[0]), to_host(results[1]), to_host(results[2])
    gains, numerators, denominators = gains.copy(), np.empty_like(gains), np.empty(gains.shape, np.float32)
    for part in pieces(count, n_antennas**2):
        cross, gram, g = sums.cross[part, 0], sums.gram[part, 0], gains[part]
        listed_cross, listed_gram = cross[:, a, b], gram[:, a, b]
        for step in range(steps + 1):
            paired = g[:, a].conj() * g[:, b]
            totals = np.add.reduceat(listed_cross * paired, groups.bounds[:-1], axis=1)
            weights = np.add.reduceat(listed_gram * power(paired), groups.bounds[:-1], axis=1)
            values = totals * (1 / np.maximum(weights, TINY))
            model = np.concatenate([values, values.conj(), np.zeros_like(values[:, :1])], axis=1)[:, places]
            numerators[part] = np.einsum("pab,pb->pa", cross * model.conj(), g)
            denominators[part] = np.einsum("pab,pb->pa", gram * power(model), power(g))
            if step < steps:
                g += DAMPING * (numerators[part] * (1 / np.maximum(denominators[part], TINY)) - g)
    return gains, numerators, denominators
