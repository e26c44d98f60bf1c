"""The integrator with a filter bank between its ring and its sums."""

from dataclasses import replace
from typing import Any

import numpy as np

from xengine.engine.fine_channels import FineChannels
from xengine.engine.integrator import Integrator
from xengine.engine.ring import Chunk, PortFormat, VoltageRing
from xengine.engine.sizing import Sizes
from xengine.kernels.channeliser import FilterBank
from xengine.kernels.gather import erase
from xengine.kernels.gpu.channeliser import GpuFilterBank
from xengine.kernels.gpu.send import send
from xengine.model import Band, Clock, baseline_inputs
from xengine.model.layout import SAMPLE_TYPES, SampleType
from xengine.model.stream import no_gaps

# The fine voltages of a chunk. In floating point they take four times as much.
_CHUNK_VALUES = {"cpu": 2**21, "gpu": 2**26}
# Levels are measured within a chunk, so it is not made shorter than the first for the sake of memory.
_CHUNK_SPECTRA = 16, 2**14


def channelised_sizes(form: PortFormat, fine: FineChannels, device: str, summed: Sizes, reach: int) -> Sizes:
    """From the sizes for the spectra alone. ``chunk`` counts spectra, and the rest the ring's samples."""
    values = form.array.band.channels * fine.split * form.array.telescope.n_inputs
    chunk = min(summed.chunk, max(_CHUNK_VALUES[device] // values, _CHUNK_SPECTRA[0]), _CHUNK_SPECTRA[1])
    samples = chunk * fine.length
    write, reach = max(samples // form.unit_samples, 1) * form.unit_samples, max(reach, samples // 2)
    capacity = samples + fine.window + 2 * write + 2 * reach
    return replace(summed, chunk=chunk, write=write, reach=reach, capacity=capacity)


def channeliser_bytes(form: PortFormat, fine: FineChannels, sizes: Sizes) -> int:
    """The ring, the floating-point spectra and their copies, and what undoing the levels takes."""
    inputs = form.array.telescope.n_inputs
    columns = form.array.band.channels * inputs
    floats = 24 * (sizes.chunk * fine.length + fine.window) + fine.split * (48 + 4 * inputs)
    return columns * (sizes.capacity * form.layout.sample.size + floats)


class ChannelisingIntegrator(Integrator):
    """The ring holds the stream's samples, while the cursor, chunks and dumps count spectra.

    Delays are removed before requantisation. Each channel of each input has its own level, which is
    set by the first signal that it has in a dump, and is undone when the dump ends.
    """

    def __init__(self, fine: FineChannels, *arguments: Any) -> None:
        self._fine = fine
        super().__init__(*arguments)

    def retune(self, band: Band, clock: Clock) -> None:
        super().retune(band, clock)
        self._jump(self._ring.stop)  # so that no spectrum mixes two tunings

    def _summed_axes(self, band: Band, clock: Clock) -> tuple[Band, Clock]:
        return self._fine.band(band, clock), self._fine.clock(clock)

    def _first_from(self, sample: int) -> int:
        return self._fine.first_from(sample)

    def _first_beyond(self, sample: int) -> int:
        return self._fine.first_beyond(sample)

    def _first_sample(self, index: int) -> int:
        return self._fine.first_sample(index)

    def _index_at(self, sample: int) -> int:
        return -(-sample // self._fine.length)

    def _allocate(self) -> tuple[VoltageRing, SampleType]:
        xp, chunk, shape = self.queues.xp, self.sizes.chunk, (self.band.channels, len(self._shifts))
        bank = GpuFilterBank if self.queues.device == "gpu" else FilterBank
        self._bank = bank(self._fine.design(), self.form.array.band.channels, shape[1], chunk)
        self._voltages = xp.zeros((chunk, *shape), np.uint16)
        self._steps = xp.zeros(shape, np.float32)
        self._pairs = [xp.asarray(index) for index in baseline_inputs(shape[1])]
        self._shift_turns = xp.asarray(np.tile(self._fine.turns_per_sample(), shape[0] // self._fine.split))
        return VoltageRing(self.form, self.sizes.capacity, 0, self.queues), SAMPLE_TYPES["ci8"]

    def _set_delays(self, delays_s: Any) -> None:
        xp, known = self.queues.xp, delays_s is not None
        frequencies_hz = send(xp, self.band.frequencies_hz() if known else np.zeros(self.band.channels))
        delays_s = send(xp, delays_s if known else np.zeros(len(self._shifts)))
        turns = frequencies_hz[:, None] * delays_s
        # The shift has already taken its share of the slope across the band.
        self._phases = _phases(xp, turns - self._shift_turns[:, None] * send(xp, self._shifts))
        self._undelayed = _phases(xp, -turns) if self.beams else None

    def _read(self, start: int, samples: int, one_item: bool) -> Chunk:
        fine, telescope = self._fine, self.form.array.telescope
        first, needed = fine.first_sample(start), (samples - 1) * fine.length + fine.window
        gaps = fine.touched(self._ring.missing(first, needed, self._shifts, no_gaps()), samples)
        self._bank.transform(self._ring.voltages, self._ring.position(first), self._shifts, samples, gaps)
        self._bank.choose_steps(self._steps)
        voltages = self._voltages[:samples]
        self._bank.requantise(self._phases, self._steps, voltages)
        gaps[:, 1] *= fine.split
        masks = self._masks.copy()
        masks[:, 0] = 0, samples
        erase(voltages, masks)
        shape = 1, samples, self.band.channels, telescope.n_antennas, telescope.n_pols
        return Chunk(voltages.reshape(shape), 0, samples, np.concatenate([gaps, masks]))

    def _restoring_factors(self) -> Any:
        return self._undelayed * self._steps

    def _results(self, counts: Any) -> list[Any]:
        vis, clipped, fourth_moment = super()._results(counts)
        steps, (i, j) = self._steps, self._pairs
        vis *= steps.take(i, axis=1) * steps.take(j, axis=1)
        fourth_moment *= (steps * steps) * (steps * steps)
        steps.fill(0)
        return [vis, clipped, fourth_moment]


def _phases(xp: Any, turns: Any) -> Any:
    return xp.exp(2j * np.pi * turns).astype(np.complex64)
