"""Divide gains out of a dump."""

import numpy as np
from numpy.typing import NDArray

from xengine.kernels.calibration.correct import correct, flag_baselines
from xengine.kernels.calibration.matrices import inverse, product
from xengine.kernels.device import choose_device, module_of
from xengine.kernels.gpu.send import send
from xengine.model import Flag, Visibilities
from xengine.model.gains import Gains, rows_of
from xengine.process.calibrate.dump_arrays import as_flags, noise_of, packed, stored_rows
from xengine.process.calibrate.feeds import feed_response, turns_with_sky
from xengine.process.calibrate.smearing import baseline_factors
from xengine.process.calibrate.van_vleck import VanVleck, is_one_bit


def apply_gains(dump: Visibilities, gains: Gains, *, device: str | None = None) -> Visibilities:
    """``V[i,j] / (g_i * conj(g_j))`` for all polarisation products, or its like for 2 x 2 gains.

    The dump is first corrected for quantisation, and its weights follow the gains. Polarised gains also turn
    the feeds of alt-az mounts to the sky's frame. A flagged gain counts as 1 and sets `Flag.CALIBRATION` on
    its baselines. So does a result that is not finite, which becomes 0. Gains that cannot be matched to
    the dump raise ValueError.

    device: where to compute, if not where the dump is. The result is on the dump's device.
    """
    gains = gains.matched_to(dump.telescope, dump.band, dump.fixed_delays_s)
    working = packed(dump, choose_device(device or dump.device))
    if gains.corrected is not False:
        working = VanVleck().correct(working)
    return calibrated(working, gains).on(dump.device)


def calibrated(dump: Visibilities, gains: Gains) -> Visibilities:
    """`apply_gains` for a packed dump that needs no other correction, and gains that match it."""
    response = feed_response(dump) if gains.polarised and turns_with_sky(dump) else None
    unit = dump.unit if gains.unit is None else gains.unit
    result = divided(dump, gains, response)
    return result.changed(
        unit="" if is_one_bit(dump) else unit, sky_frame=dump.sky_frame or response is not None
    )


def divided(dump: Visibilities, gains: Gains, response: NDArray[np.complex64] | None = None) -> Visibilities:
    """With the gains divided out, and then any `feed_response`."""
    unknown, mixed = gains.flagged, gains.off_diagonal is not None or response is not None
    if gains.smearing_delays_s:
        dump = _unsmeared(dump, gains.smearing_delays_s)
    with np.errstate(all="ignore"):  # whatever overflows ends as a flag
        if mixed:
            matrices = gains.matrices() if response is None else product(gains.matrices(), response)
            factors = rows_of(inverse(matrices))
            sizes = np.abs(factors)
            unknown = unknown | (sizes[..., 0] + sizes[..., 1] == 0)
            unknown[:, ::2] = unknown[:, 1::2] = unknown[:, ::2] | unknown[:, 1::2]
            factors[unknown] = 1, 0
        else:
            factors = np.reciprocal(gains.values)[..., None]
            factors[unknown] = 1
        weights = noise_of(dump).weights if dump.input_weights is None else dump.input_weights
        result = correct(dump.vis, factors, weights, dump.fourth_moment)
    flags = flag_baselines(
        stored_rows(dump, "flags"), dump.vis, unknown, result.failed, mixed, Flag.CALIBRATION
    )
    return dump.changed(
        vis=result.vis,
        flags=as_flags(flags, dump),
        input_weights=result.weights,
        fourth_moment=result.fourth_moment,
    )


def _unsmeared(dump: Visibilities, delays_s: tuple[float | None, ...]) -> Visibilities:
    xp = module_of(dump.vis)
    factors, lost = baseline_factors(delays_s, dump.band.channel_width_hz or 0.0, dump.telescope.n_pols)
    dump = dump.changed(vis=dump.vis * send(xp, factors))
    if not lost.any():
        return dump
    return dump.changed(flags=dump.flags | send(xp, lost[None] * np.uint16(Flag.CALIBRATION)))
