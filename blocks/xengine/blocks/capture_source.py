"""Replays a file of voltages."""

import os
from collections.abc import Sequence
from typing import Any

from xengine.blocks.voltage_source import VoltageSource
from xengine.captures import open_capture


class CaptureSource(VoltageSource):
    """Replays a raw, SigMF, GUPPI, PSRDADA or VDIF capture in its own sample type and axis order.

    Give the next block ``reader.array`` and ``reader.layout``, which describe the items on the one output.

    paths: a file, files that follow each other in time, or a file per antenna or input, in input order.
    real_time: deliver at the sample rate, not as fast as possible.

    The other options are those of `xengine.captures.open_capture`:

    array: an `Array` or an array file. A raw file needs this, or ``inputs`` and ``channels``.
    inputs, channels, polarizations, sample_rate_hz: the shape and rate, where there is no array file.
    format: ``raw``, ``sigmf``, ``guppi``, ``dada`` or ``vdif``; by default from the file's name.
    order, sample_type, samples_per_item: a raw file's layout; by default ``time,channel,input``, ``ci8``.
    start_time: ISO 8601 time of the first sample, in place of any that the file gives.
    start, duration: the seconds to skip and to deliver.
    channel_range: the first channel to deliver and the one after the last.
    loop: start again at the end, with time running on, until ``duration`` has passed.
    """

    def __init__(
        self,
        paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        *,
        real_time: bool = False,
        **options: Any,
    ) -> None:
        super().__init__("capture_source", open_capture(paths, **options), real_time=real_time)
