"""A dump's counts and flags, to and from the kernels that read them without expanding them."""

from collections.abc import Sequence

import numpy as np

from xengine.kernels.device import DeviceArray, module_of, to_device
from xengine.kernels.flagging.compact import Compact, shrink
from xengine.kernels.gpu.send import send
from xengine.model.visibilities import ChannelRuns, Visibilities


def contiguous_on(dump: Visibilities, device: str) -> Visibilities:
    """A dump on "cpu" or "gpu", where the kernels can read it. What already suits them is not copied."""
    dump = dump.on(device)
    if device == "cpu":  # numpy's take would copy a scattered plane whole, at every call
        return dump if dump.vis.flags.c_contiguous else dump.changed(vis=np.ascontiguousarray(dump.vis))
    tidy = module_of(dump.vis).ascontiguousarray
    arrays = {
        name: ChannelRuns(tidy(held.rows), held.lengths) if isinstance(held, ChannelRuns) else tidy(held)
        for name, held in dump.stored_arrays().items()
    }
    return dump.changed(**arrays)


def compact(dump: Visibilities, name: str) -> Compact:
    """The dump's "counts" or "flags"."""
    held = dump.stored_arrays()[name]
    if not isinstance(held, ChannelRuns):
        return Compact(held)
    row_of_channel = np.repeat(np.arange(len(held.lengths), dtype=np.int32), held.lengths)
    return Compact(held.rows, send(module_of(held.rows), row_of_channel))


def smallest(planes: Sequence[DeviceArray], devices: Sequence[str]) -> list[DeviceArray | ChannelRuns]:
    """Planes ``[channel, baseline]`` in the least memory that a dump can hold them in, each on its device."""
    return [
        to_device(rows, device) if lengths is None else ChannelRuns(to_device(rows, device), lengths)
        for (rows, lengths), device in zip(shrink(planes), devices, strict=True)
    ]
