"""One baseline of a dump, chosen by its inputs' numbers or names."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.model import Telescope, Visibilities, baseline_index

Pair = Sequence[int | str]


def checked_pair(pair: Any) -> Pair:
    if (
        not isinstance(pair, list | tuple | np.ndarray)
        or len(pair) != 2
        or not all(isinstance(name, Integral | str) for name in pair)
    ):
        raise ValueError(f"a baseline is a pair of input numbers or names, not {pair!r:.60}")
    return tuple(name if isinstance(name, str) else int(name) for name in pair)


def one_input(telescope: Telescope, name: int | str) -> int:
    """The input that a number, a feed or an antenna of one feed stands for."""
    first, *others = telescope.inputs_of(name)
    if others:
        raise ValueError(f"{name} has two feeds: choose one, as in {name}:{telescope.polarizations[0]}")
    return first


def select_baseline(
    dump: Visibilities, pair: Pair
) -> tuple[NDArray[np.complex64], NDArray[np.int64], NDArray[np.uint16]]:
    """The values, counts and flags, each ``[channel]``, of ``x_i * conj(x_j)`` for the pair ``(i, j)``."""
    i, j = (one_input(dump.telescope, name) for name in pair)
    arrays: tuple[NDArray[Any], ...] = dump.vis, dump.counts, dump.flags
    vis, counts, flags = (
        np.broadcast_to(values, dump.vis.shape)[:, baseline_index(i, j)] for values in arrays
    )
    return vis.conj() if i < j else vis, counts, flags
