"""Divide gains out of a dump."""

import importlib
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.kernels.device import array_module, choose_device, to_host
from xengine.model import Flag, Visibilities, baseline_inputs
from xengine.model.baselines import auto_baselines
from xengine.model.gains import Gains
from xengine.process.calibrate.sums import channels_of, piece_length


def apply_gains(dump: Visibilities, gains: Gains, *, device: str = "cpu") -> Visibilities:
    """``V[i,j] / (g_i * conj(g_j))``, for all polarisation products.

    A flagged gain counts as 1 and sets `Flag.CALIBRATION` on its baselines. So does a result that is not
    finite, which becomes 0. Gains for another array or band raise ValueError.
    """
    gains = gains.matched_to(dump.telescope, dump.band)
    xp = array_module(choose_device(device))
    i, j = map(xp.asarray, baseline_inputs(dump.telescope.n_inputs))
    autos = xp.asarray(auto_baselines(dump.telescope.n_inputs))
    vis, flags = (
        _host_array(dump.vis.shape, dtype, pinned=xp is not np) for dtype in (np.complex64, np.uint16)
    )
    flagged, any_flagged = xp.asarray(gains.flagged), bool(gains.flagged.any())
    new_flags = False
    length = piece_length(xp, dump.vis.shape[1])
    with np.errstate(all="ignore"):
        inverse = 1 / xp.where(flagged, np.complex64(1), xp.asarray(gains.values))
        for start in range(0, dump.band.channels, length):
            channels = slice(start, start + length)
            piece = xp.asarray(dump.vis[channels]) * inverse[channels].take(i, axis=1)
            piece *= inverse[channels].conj().take(j, axis=1)
            piece[:, autos] = piece.take(autos, axis=1).real.astype(np.complex64)
            failed = ~xp.isfinite(piece)
            if bool(failed.any()):
                piece, new_flags = xp.where(failed, np.complex64(0), piece), True
            if any_flagged:
                failed |= flagged[channels].take(i, axis=1) | flagged[channels].take(j, axis=1)
            added = failed.astype(np.uint16) * np.uint16(Flag.CALIBRATION)
            _store(xp.asarray(channels_of(dump.flags, channels)) | added, flags[channels])
            _store(piece, vis[channels])
        moment = dump.fourth_moment
        if moment is not None:
            moment = np.nan_to_num(to_host(xp.asarray(moment) * xp.abs(inverse) ** 4).astype(np.float32))
    if not (new_flags or any_flagged or dump.flags.shape == flags.shape):
        flags = to_host(dump.flags)
    return replace(dump, vis=vis, flags=flags, fourth_moment=moment)


def _host_array(shape: tuple[int, ...], dtype: Any, *, pinned: bool) -> NDArray[Any]:
    """Pinned memory comes from a pool, and a GPU fills it several times as fast."""
    empty = importlib.import_module("cupyx").empty_pinned if pinned else np.empty
    array: NDArray[Any] = empty(shape, dtype)
    return array


def _store(values: Any, out: NDArray[Any]) -> None:
    if isinstance(values, np.ndarray):
        out[...] = values
    else:
        values.get(out=out)
