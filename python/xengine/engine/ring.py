"""The ring in which voltages wait on the device, as they arrived."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.engine.gaps import after_shifts, moved, within
from xengine.engine.queues import Event, Queues
from xengine.kernels.gather import erase, gather
from xengine.model import Array, Layout
from xengine.model.layout import AXES
from xengine.model.stream import Gaps, no_gaps

# The axes that each arrangement spreads over its ports.
PORT_AXES = {"single": (), "antenna": ("antenna",), "input": ("antenna", "pol")}


@dataclass(frozen=True)
class PortFormat:
    """How a layout is spread over ports. The ring takes whole units: samples if it can, else items."""

    array: Array
    layout: Layout
    arrangement: str = "single"

    def __post_init__(self) -> None:
        if self.arrangement not in PORT_AXES:
            raise ValueError(f"ports must be one of {', '.join(PORT_AXES)}, not {self.arrangement!r}")

    def sizes(self) -> tuple[dict[str, int], dict[str, int]]:
        """The lengths of the axes across the ports, and of those within one port's item, slowest first."""
        sizes = dict(zip(self.layout.axes, self.layout.item_shape(self.array), strict=True))
        return {axis: sizes.pop(axis) for axis in PORT_AXES[self.arrangement]}, sizes

    @property
    def ports(self) -> int:
        return math.prod(self.sizes()[0].values())

    @property
    def item_bytes(self) -> int:
        return self.layout.item_bytes(self.array) // self.ports

    @property
    def unit_samples(self) -> int:
        inside = self.sizes()[1]
        before_time = list(inside.values())[: list(inside).index("time")]
        return 1 if math.prod(before_time) == 1 else self.layout.samples_per_item

    @property
    def unit_bytes(self) -> int:
        return self.item_bytes // self.layout.samples_per_item * self.unit_samples


@dataclass(frozen=True)
class Chunk:
    """Samples ``first`` onward of ``voltages[item, time, channel, antenna, pol]``, an element a sample.

    4-bit samples have become int8. Those in ``gaps``, measured from the chunk's start, are zero.
    """

    voltages: Any
    first: int
    samples: int
    gaps: Gaps

    def parts(self, part: str) -> Any:
        """``[time, channel, input, re/im]``, for a chunk that was read with ``one_item``."""
        samples = self.voltages[0, self.first : self.first + self.samples]
        return samples.reshape(self.samples, samples.shape[1], -1)[..., None].view(part)


class VoltageRing:
    """Holds the latest ``capacity`` samples or more, by sample index. Reads are at most ``chunk`` long."""

    def __init__(self, form: PortFormat, capacity: int, chunk: int, queues: Queues) -> None:
        self._queues, self._sample = queues, form.layout.sample
        self._unit_samples, self._unit_bytes = form.unit_samples, form.unit_bytes
        self._units = -(-capacity // self._unit_samples)
        self._capacity = self._units * self._unit_samples
        self._channels, self._inputs = form.array.band.channels, form.array.telescope.n_inputs
        self._bytes = queues.xp.zeros(form.ports * self._units * self._unit_bytes, np.uint8)
        self.voltages = self._view(form)  # [item, time, channel, antenna, pol], which wraps around
        self._plain = queues.xp.zeros((chunk, self._channels, self._inputs), f"u{max(self._sample.size, 2)}")
        self._readers: deque[tuple[int, Event]] = deque()
        self._gaps = no_gaps()
        self.start = self.stop = 0  # the run of samples written since the last restart

    def _view(self, form: PortFormat) -> Any:
        across, inside = form.sizes()
        if self._unit_samples == 1:  # the whole ring is one long item
            del inside["time"]
            sizes = across | {"item": 1, "time": self._units} | inside
        else:
            sizes = across | {"item": self._units} | inside
        stored = self._bytes.view(f"u{self._sample.size}").reshape(*sizes.values())
        return stored.transpose(*(list(sizes).index(axis) for axis in ("item", *AXES)))

    def restart(self, first_sample: int) -> None:
        """Forget what is held, and go on from another sample."""
        self._queues.hold_uploads_until(self._queues.computed())
        self._readers.clear()
        if first_sample < self.stop:
            self._gaps = no_gaps()
        self.start = self.stop = first_sample

    def lose(self, gaps: Gaps) -> None:
        """Mark samples as missing, before they are read."""
        self._gaps = np.concatenate([self._gaps, gaps])

    def write(self, ports: Sequence[NDArray[np.uint8] | None], samples: int) -> None:
        """Append each port's flat bytes; a port given as None is missing."""
        first, self.stop = self.stop, self.stop + samples
        while self._readers and self._readers[0][0] < self.stop + self._unit_samples - self._capacity:
            self._queues.hold_uploads_until(self._readers.popleft()[1])
        port_bytes, port_inputs = self._units * self._unit_bytes, self._inputs // len(ports)
        offset = (first - self.start) // self._unit_samples * self._unit_bytes % port_bytes
        for port, source in enumerate(ports):
            if source is not None:
                self._queues.upload(self._bytes, port * port_bytes + offset, source[: port_bytes - offset])
                if source.size > port_bytes - offset:
                    self._queues.upload(self._bytes, port * port_bytes, source[port_bytes - offset :])
        absent = [port * port_inputs for port, source in enumerate(ports) if source is None]
        if absent:
            self.lose(
                np.array([[(first, self.stop), (0, self._channels), (at, at + port_inputs)] for at in absent])
            )

    def position(self, sample: int) -> int:
        """Where a sample lies in ``voltages``, counting through its items."""
        return (sample - self.start) % self._capacity

    def missing(self, start: int, samples: int, shifts: NDArray[np.int64], masks: Gaps) -> Gaps:
        """The boxes that `read` leaves out, measured from ``start``."""
        low, high = start + int(shifts.min()), start + samples + int(shifts.max())
        gaps = self._gaps
        if low < self.start or high > self.stop:
            outside = [span for span in ((low, self.start), (self.stop, high)) if span[0] < span[1]]
            gaps = np.concatenate(
                [gaps, [[span, (0, self._channels), (0, self._inputs)] for span in outside]]
            )
        if len(gaps) or len(masks):
            gaps = np.concatenate([after_shifts(within(gaps, low, high), shifts), masks])
            gaps = moved(within(gaps, start, start + samples), -start)
        return gaps

    def read(self, start: int, samples: int, shifts: NDArray[np.int64], masks: Gaps, one_item: bool) -> Chunk:
        """Samples from ``start``, each input ``shifts[input]`` ahead, without those missing or masked."""
        gaps = self.missing(start, samples, shifts, masks)
        first, item_samples = self.position(start), self.voltages.shape[1]
        item, time = divmod(first, item_samples)
        room = item_samples - time if one_item else self._capacity - first
        if samples <= room and self._sample.size > 1 and not (len(gaps) or shifts.any()):
            return Chunk(self.voltages[item:], time, samples, gaps)
        plain, sample = self._plain[:samples], self._sample
        gather(self.voltages, first, shifts, plain, zero_byte=sample.zero_byte, real_shift=sample.real_shift)
        erase(plain, gaps)
        return Chunk(plain.reshape(1, samples, *self.voltages.shape[2:]), 0, samples, gaps)

    def release(self, oldest_read: int) -> None:
        """After the work on a chunk is queued: neither it nor later work reads before this sample."""
        while self._readers and self._readers[0][1].done:
            self._readers.popleft()
        self._readers.append((oldest_read, self._queues.computed()))
        if len(self._gaps):
            self._gaps = self._gaps[self._gaps[:, 0, 1] > oldest_read]
