"""Flag the fine channels whose spectra overflowed int8, as a burst in the middle of a dump makes them do."""

from xengine.kernels.calibration.correct import flag_baselines
from xengine.kernels.calibration.packed import Rows
from xengine.kernels.channeliser import FULL_SCALE
from xengine.kernels.device import DeviceArray, module_of, to_host, wait_for_device
from xengine.kernels.gpu.send import send
from xengine.model import Flag, Visibilities
from xengine.model.baselines import auto_baselines

# Where the clipped spectra hold this share of a channel's power, noise has lost about 0.4% of it.
_MOST_CLIPPED_POWER = 0.02


def with_clipping_flagged(dump: Visibilities, steps: DeviceArray) -> Visibilities:
    """``steps[channel, input]`` is what one int8 count stood for. The dump's arrays must be complete."""
    assert dump.clipped is not None
    clipped = to_host(dump.clipped)
    if not clipped.any():
        return dump
    xp = module_of(dump.vis)
    autos = send(xp, auto_baselines(dump.telescope.n_inputs))
    total = to_host(dump.vis.take(autos, axis=1)).real.astype(float) * dump.samples
    spoiled = clipped * (FULL_SCALE * to_host(steps).astype(float)) ** 2 > _MOST_CLIPPED_POWER * total
    if not spoiled.any():
        return dump
    given = Rows(xp.ascontiguousarray(dump.flags))
    flags = flag_baselines(given, dump.vis, spoiled, None, False, Flag.SATURATED).values
    wait_for_device(flags)
    return dump.changed(flags=flags)
