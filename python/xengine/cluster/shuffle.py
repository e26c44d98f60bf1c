"""Moves the voltages of one round between the ranks, with as few copies as their layout allows."""

import functools
import math
import os
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from xengine.cluster.job import VOLTAGE_TAG, Job
from xengine.kernels.cpu.copy_rows import copy_rows, whole_lines
from xengine.model import Layout

# A run of bytes at least this long is a message of its own. Shorter ones are gathered into one.
_DIRECT_BYTES = 2**17
# Gathered messages are about this long at most, so that they are still in the cache when they are unpacked.
_GATHERED_BYTES = 2**21
_MOST_THREADS = 4

Bytes = NDArray[np.uint8]


class Shuffle:
    """Rank r has ``antennas[r]`` in all channels, and gets ``channels[r]`` of all antennas, in one layout.

    A block, which is what one rank sends another, is a series of equal runs of bytes in the sender's items,
    and a series of others in the receiver's. One of the two lengths divides the other.
    """

    def __init__(
        self,
        job: Job,
        layout: Layout,
        pols: int,
        antennas: Sequence[range],
        channels: Sequence[range],
        most_items: int,
    ) -> None:
        self._job, self._layout, self._pols = job, layout, pols
        self._antennas, self._channels = antennas, channels
        self._run_bytes = functools.cache(self._count_run_bytes)
        self._threads = min(max(len(os.sched_getaffinity(0)) // job.ranks_on_host, 1), _MOST_THREADS)
        self._staging: dict[tuple[int, int], Bytes] = {}
        column_bytes = layout.samples_per_item * pols * layout.sample.size
        self._items_at_once = most_items  # which all ranks must work out alike
        runs = [
            self._run_bytes(axis, rank, -1) for axis in ("channel", "antenna") for rank in range(job.size)
        ]
        if min(runs) < _DIRECT_BYTES:
            block_bytes = max(map(len, antennas)) * len(channels[0]) * column_bytes
            self._items_at_once = min(most_items, max(_GATHERED_BYTES // block_bytes, 1))
        column_bytes *= self._items_at_once
        for other in set(range(job.size)) - {job.rank}:
            for axis, sender, receiver in ("channel", job.rank, other), ("antenna", other, job.rank):
                if self._run_bytes(axis, sender, receiver) < _DIRECT_BYTES:
                    room = whole_lines(1, len(antennas[sender]) * len(channels[receiver]) * column_bytes)
                    room.fill(0)  # or the first round would stall on its page faults
                    self._staging[sender, receiver] = room

    def move(self, own: Bytes | None, target: Bytes, senders: Sequence[int]) -> Iterator[None]:
        """Send ``own`` and fill the senders' parts of ``target``, both ``[item, byte]``. Yields to wait."""
        for first in range(0, len(target), self._items_at_once):
            items = slice(first, first + self._items_at_once)
            yield from self._move_at_once(None if own is None else own[items], target[items], senders)

    def _move_at_once(self, own: Bytes | None, target: Bytes, senders: Sequence[int]) -> Iterator[None]:
        job, requests, to_unpack = self._job, [], []
        for sender in senders:
            if sender != job.rank:
                block = self._block(target, "antenna", sender, job.rank)
                if (room := self._staging.get((sender, job.rank))) is not None:
                    to_unpack.append((block, block := room[:, : block.size]))
                pieces = self._pieces(block, sender, job.rank)
                requests += [job.world.Irecv(piece, sender, VOLTAGE_TAG) for piece in pieces]
        if own is not None:
            # Each rank begins with its neighbour, so that they do not all send to rank 0 at once.
            for receiver in (*range(job.rank + 1, job.size), *range(job.rank)):
                block = self._block(own, "channel", job.rank, receiver)
                if (room := self._staging.get((job.rank, receiver))) is not None:
                    copy_rows((packed := room[:, : block.size], block), threads=self._threads)
                    block = packed
                pieces = self._pieces(block, job.rank, receiver)
                requests += [job.world.Isend(piece, receiver, VOLTAGE_TAG) for piece in pieces]
            kept = self._block(own, "channel", job.rank, job.rank)
            to_unpack.append((self._block(target, "antenna", job.rank, job.rank), kept))
        yield from job.until_done(requests, is_moving=True)
        copy_rows(*to_unpack, past_cache=True, threads=self._threads)

    def _count_run_bytes(self, axis: str, sender: int, receiver: int) -> int:
        """The bytes of a block from an axis inward, which are contiguous where only that axis is cut."""
        lengths = {"time": self._layout.samples_per_item, "pol": self._pols}
        lengths |= {"antenna": len(self._antennas[sender]), "channel": len(self._channels[receiver])}
        axes = self._layout.axes
        return math.prod(lengths[each] for each in axes[axes.index(axis) :]) * self._layout.sample.size

    def _block(self, items: Bytes, axis: str, sender: int, receiver: int) -> Bytes:
        """``[run, byte]`` of the receiver's channels in own items, or the sender's antennas in a target."""
        parts, part = (self._channels, receiver) if axis == "channel" else (self._antennas, sender)
        step = self._run_bytes(axis, sender, receiver) // len(parts[part])
        return items.reshape(-1, parts[-1].stop * step)[:, parts[part].start * step : parts[part].stop * step]

    def _pieces(self, block: Bytes, sender: int, receiver: int) -> list[Bytes]:
        """The messages of a block. Both ends cut it alike, at the shortest run that either uses in place."""
        runs = (self._run_bytes(axis, sender, receiver) for axis in ("channel", "antenna"))
        length = min((run for run in runs if run >= _DIRECT_BYTES), default=block.size)
        return [run[at : at + length] for run in block for at in range(0, len(run), length)]
