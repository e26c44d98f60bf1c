"""StefCal on a GPU, as the short launches of stefcal.cu."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from xengine.kernels.device import DeviceArray, module_of, to_host
from xengine.kernels.gpu.calibration import PROGRAM, THREADS
from xengine.kernels.gpu.launch import address_of, as_one_launch, ceil_div, struct

_GROUP, _MOST_ROWS = 32, 8  # as in stefcal.cu
_LEAST_PARTNERS_A_ROW = 8
_ROUND_PAIRS = 8


def solve(
    cross: DeviceArray,
    gram: DeviceArray,
    amplitudes: DeviceArray,
    hubs: DeviceArray,
    start: DeviceArray | None,
    steps: int,
    phase_only: bool,
) -> tuple[DeviceArray, DeviceArray, DeviceArray, DeviceArray]:
    """`xengine.kernels.calibration.stefcal.stefcal` for sums of one layer, with every array on the GPU."""
    xp, (count, n_antennas) = module_of(cross), amplitudes.shape
    size = cross.shape[-1] // n_antennas
    gains, first, second = xp.empty((3, count, n_antennas, size, size), np.complex64)
    explained, predicted = xp.empty((2, 2, count, n_antennas), np.float32)
    converged = xp.zeros(count, bool)
    fixed = [0 if each is None else address_of(each) for each in (cross, gram, amplitudes, hubs, start)]
    fixed += address_of(converged), n_antennas, int(phase_only), address_of(gains)
    rows = min(ceil_div(n_antennas, _LEAST_PARTNERS_A_ROW), _MOST_ROWS)

    def launcher(name: str, source: DeviceArray, target: DeviceArray, sums: int = 0) -> Callable[[], None]:
        batch = struct(*fixed, *map(address_of, (source, target, explained[sums], predicted[sums])))
        kernel = PROGRAM.kernel(f"stefcal_{name}_{size}")
        if name in ("step", "evaluate"):
            return partial(kernel, (count * ceil_div(n_antennas, _GROUP),), (_GROUP, rows), (batch,))
        return partial(kernel, (count,), (THREADS,), (batch,))

    evaluate = launcher("evaluate", gains, gains)
    launcher("guess", gains, first)()
    if start is not None:
        evaluate()
        launcher("evaluate", first, first, sums=1)()
        launcher("choose", first, first)()
    pair = launcher("step", gains, first), launcher("step", first, second), launcher("settle", first, second)
    _repeat(pair, steps // 2, converged)
    evaluate()
    return gains, explained[0], predicted[0], converged


def _repeat(launches: Sequence[Callable[[], None]], times: int, converged: DeviceArray) -> None:
    """Stop early once all have converged, as most do in the first round."""

    def run(repeats: int) -> None:
        for launch in [*launches] * repeats:
            launch()

    rounds, first = divmod(max(times - 1, 0), _ROUND_PAIRS)
    run(min(first + 1, times))
    next_round = None
    for done in range(rounds):
        if done & done - 1 == 0 and to_host(converged).all():  # ever more rarely
            return
        next_round = next_round or as_one_launch(partial(run, _ROUND_PAIRS))
        next_round()
