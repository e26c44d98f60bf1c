"""Chooses the stream items for a capture: its own order, in sizes that suit GNU Radio's buffers."""

import math
import os
from dataclasses import replace

from xengine.captures.reader import Track
from xengine.model import Array, Layout

_PAGE = 4096
_ITEM_BYTES = 2**25
_MAX_ITEM_BYTES = 2**30
# A block whose rows would be cut shorter than this is one item, as many short reads are slow.
_MIN_ROW_BYTES = 2**16
_MAX_WHOLE_BLOCK_BYTES = 2**27


def choose_layout(stored: Layout, array: Array, tracks: list[Track]) -> Layout:
    """The items that deliver ``array`` from tracks whose blocks are laid out as ``stored``."""
    axes = list(stored.axes)
    if len(tracks) > 1:
        outer = ["antenna", "pol"] if len(tracks[0].inputs) < array.telescope.n_pols else ["antenna"]
        axes = outer + [axis for axis in axes if axis not in outer]
    layout = Layout(",".join(axes).replace("antenna,pol", "input"), stored.sample_type)
    # Single samples need the smallest buffer, and let gaps and retunes fall anywhere.
    if axes[0] != "time":
        layout = replace(layout, samples_per_item=_samples_per_item(layout, array, stored.samples_per_item))
    item_bytes = layout.item_bytes(array)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if item_bytes > _MAX_ITEM_BYTES or _least_buffer(item_bytes) > memory:
        raise ValueError(
            f"{array.telescope.n_inputs} inputs by {array.band.channels} channels need stream items of "
            f"{item_bytes / 2**30:.2g} GiB (the limit is 1) in a buffer of "
            f"{_least_buffer(item_bytes) / 2**30:.3g} GiB "
            f"(this machine has {memory / 2**30:.3g}): choose a --channel-range"
        )
    return layout


def _least_buffer(item_bytes: int) -> int:
    """A GNU Radio buffer is whole pages and whole items, and holds at least four."""
    return max(math.lcm(item_bytes, _PAGE), 4 * item_bytes)


def _samples_per_item(layout: Layout, array: Array, block_samples: int) -> int:
    sample_bytes = layout.item_bytes(array)
    rows = math.prod(layout.item_shape(array)[: layout.axes.index("time")])
    block_bytes = block_samples * sample_bytes
    cuts_rows_short = _ITEM_BYTES // rows < _MIN_ROW_BYTES
    largest = _MAX_WHOLE_BLOCK_BYTES if cuts_rows_short else _ITEM_BYTES
    if block_samples > 1 and _least_buffer(block_bytes) <= 4 * largest:
        return block_samples
    wanted_bytes = min(max(rows * 2**19, block_bytes), _ITEM_BYTES)
    return 1 << (max(wanted_bytes // sample_bytes, 1).bit_length() - 1)
