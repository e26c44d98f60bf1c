"""The packed lower triangle: ``baseline = i * (i + 1) / 2 + j`` with ``j <= i``."""

from math import isqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray


def baseline_count(n_inputs: int) -> int:
    """Number of baselines, autocorrelations included."""
    return n_inputs * (n_inputs + 1) // 2


def input_count(n_baselines: int) -> int:
    """Number of inputs whose triangle has this many baselines."""
    n_inputs = (isqrt(8 * n_baselines + 1) - 1) // 2
    if baseline_count(n_inputs) != n_baselines:
        raise ValueError(f"{n_baselines} baselines do not make a triangle")
    return n_inputs


def baseline_index(i: Any, j: Any) -> Any:
    """Where the pair of inputs is stored; for ``i < j`` that place holds the conjugate."""
    row = np.maximum(i, j)
    return row * (row + 1) // 2 + np.minimum(i, j)


def baseline_inputs(n_inputs: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The inputs ``i`` and ``j`` of every baseline, in packed order."""
    i, j = np.tril_indices(n_inputs)
    return i, j


def auto_baselines(n_inputs: int) -> NDArray[np.intp]:
    """The baseline of each input with itself."""
    inputs = np.arange(n_inputs)
    return inputs * (inputs + 3) // 2


def full_matrix(packed: NDArray[Any]) -> NDArray[Any]:
    """Expand ``[..., baseline]`` to the Hermitian ``[..., i, j]``; takes counts and flags too."""
    inputs = np.arange(input_count(packed.shape[-1]))
    return _select(packed, inputs[:, None], inputs[None, :])


def antenna_order(packed: NDArray[Any], n_pols: int) -> NDArray[Any]:
    """Reorder ``[..., baseline]`` to ``[..., antenna pair, pol of a, pol of b]``, as xGPU has it.

    The pair of antennas ``b <= a`` is at ``a * (a + 1) / 2 + b``.
    """
    n_antennas, spare = divmod(input_count(packed.shape[-1]), n_pols)
    if spare:
        raise ValueError(f"{packed.shape[-1]} baselines do not fit antennas of {n_pols} polarisations")
    a, b = baseline_inputs(n_antennas)
    pols = np.arange(n_pols)
    return _select(packed, a[:, None, None] * n_pols + pols[:, None], b[:, None, None] * n_pols + pols)


def _select(packed: NDArray[Any], i: NDArray[Any], j: NDArray[Any]) -> NDArray[Any]:
    chosen = packed[..., baseline_index(i, j)]
    if chosen.dtype.kind == "c":
        chosen[..., i < j] = chosen[..., i < j].conj()
    return chosen
