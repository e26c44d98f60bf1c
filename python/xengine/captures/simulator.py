"""A seeded telescope: the voltages of point sources, noise and interference, with gain errors and losses."""

import math
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.captures.settings import SimulatorSettings
from xengine.captures.simulator_scene import (
    DEFAULT_SKY,
    DEFAULT_START_TIME,
    Interference,
    Quantiser,
    as_interference,
    completed,
    default_array,
)
from xengine.captures.simulator_waves import Paths, Waves, generator, unit_noise
from xengine.model import Array, Layout, sky
from xengine.model.array_file import declared_array
from xengine.model.astrometry import EARTH_ROTATION_RATE, SPEED_OF_LIGHT, horizon_vector
from xengine.model.clock import parse_time
from xengine.model.stream import Gaps, Span, VoltageReader

__all__ = ["Interference", "Simulator"]

MAX_VALUES_PER_SAMPLE = 2**26
_MAX_LAG_SAMPLES = 2**41
_HELD_RADIANS = math.radians(1.2)
# Samples are made in blocks of about this many values, each from its own random streams.
_BLOCK_VALUES = 2**17
_LONGEST_BLOCK = 2**12
_PACKET_SAMPLES = 256
_BLOCKS_PER_READ = 16
_GAINS, _NOISE, _SIGNALS, _LOSSES, _OFFSETS = range(5)


class Simulator(VoltageReader):
    """A `VoltageReader` of int8 ``[time, channel, input, re/im]``. A seed fixes every byte.

    array: what it lacks of positions, site and frequencies is made up; ``self.array`` is the result.
    options: the other fields of `SimulatorSettings`. ``sources`` is a sky file, or a list of `Source` or of
        their fields. ``interference`` lists `Interference`, their fields, or names of typical ones.

    ``gains`` is the truth, complex ``[channel, input]``: with cable delays removed, ``V[i,j]`` tends to
    ``g_i conj(g_j)`` times the sky's visibility, to which the autos add ``noise``. ``start_offsets_s`` is how
    late each input's stream truly is: what the array says, and any unknown offset.

    The stand-ins are 24 antennas of 2 polarisations on a flat spiral, 32 channels of 25 kHz from 150 MHz,
    and a site at latitude 45° and longitude 0°. The array's cable delays, start offsets, sideband, bits
    and bad inputs are simulated, and delays are right at every frequency in a channel.

    Antennas hear every direction equally: there is no beam, parallactic rotation, leakage or ionosphere.
    Gains do not change with time. Channels times inputs is at most 2^26. It runs on one core, so it is for
    checking results and not for measuring speed.

    Transmitters stand on the horizon. These have names:

    - "narrow" is a carrier of power 6 in one channel, a quarter of the way up the band.
    - "broad" has power 6 in all channels, for 256 samples in each 32,768, from sample 10,240.
    - "intermittent" has power 8 in one channel, two thirds of the way up, for 1,500 samples in each 6,144,
      from sample 2,048.

    For any other, give a dict with ``power`` and any of ``channels``, ``first_sample``, ``samples``,
    ``period``, ``carrier`` and ``azimuth_deg``.
    """

    def __init__(self, array: Array | str | os.PathLike[str] | None = None, **options: Any) -> None:
        self.settings = settings = SimulatorSettings(array=array, **options)
        array = given_array(settings)
        channels, inputs = array.band.channels, array.telescope.n_inputs
        if channels * inputs > MAX_VALUES_PER_SAMPLE:
            raise ValueError(
                f"channels times inputs must be at most {MAX_VALUES_PER_SAMPLE}, not {channels * inputs}"
            )
        self.array = completed(array)
        self.layout = Layout()
        self.clock = self.array.clock(parse_time(settings.start_time or DEFAULT_START_TIME))
        self.total_samples = settings.samples
        self.sources = DEFAULT_SKY if settings.sources is None else sky.as_sources(settings.sources)
        self.interference = tuple(as_interference(given, channels) for given in settings.interference)
        self._seed = settings.seed
        self._sample_s = float(self.clock.seconds(1))
        self._frequencies_hz = self.array.band.frequencies_hz()
        self._positions_s = sky.input_positions(self.array.telescope) / SPEED_OF_LIGHT
        self._cables_s = np.array(self.array.telescope.cable_delays_s or 0.0)
        unknown = generator(self._seed, _OFFSETS).uniform(-1, 1, inputs) * (np.arange(inputs) > 0)
        self.start_offsets_s = unknown * settings.unknown_offset_samples * self._sample_s
        self.start_offsets_s += self.array.telescope.start_offsets_s or 0.0

        self._quantiser = Quantiser(self.array.quantisation)
        level = self._quantiser.sound_level if settings.level is None else settings.level
        power = settings.noise + sum(source.flux for source in self.sources)
        self.gains = self._gain_errors() * (level * math.sqrt(2 / (power or 1)))
        self._amplitudes = self._wave_amplitudes()
        self._moves = any(source.moves for source in self.sources)
        self._block_samples = self._choose_block_samples()
        self._waves = Waves(self._signals, channels, self._amplitudes.shape[1], self._longest_lag())
        self._fixed_paths = None if self._moves else self._paths(0)
        self._next_sample = 0
        self._held: tuple[int, NDArray[np.int8], Gaps] | None = None

    def read_into(self, items: NDArray[np.uint8]) -> Span:
        """Fill the start of ``[sample, byte]`` with the next samples."""
        first = self._next_sample
        stop = first + min(len(items), _BLOCKS_PER_READ * self._block_samples)
        stop = min(stop, self.total_samples or stop)
        voltages = items[: stop - first].view(np.int8).reshape(stop - first, *self.gains.shape, 2)
        gaps = self._fill(voltages, first)
        self._next_sample = stop
        return Span(first, stop - first, gaps, last=stop == self.total_samples)

    def voltages(self, first_sample: int, samples: int) -> tuple[NDArray[np.int8], Gaps]:
        """Any part of the stream, ``[time, channel, input, re/im]``, and its gaps, which hold zeros."""
        voltages = np.empty((samples, *self.gains.shape, 2), np.int8)
        return voltages, self._fill(voltages, first_sample)

    def close(self) -> None:
        self._held = None

    def _fill(self, voltages: NDArray[np.int8], first: int) -> Gaps:
        length, stop = self._block_samples, first + len(voltages)
        boxes = [np.empty((0, 3, 2), np.int64)]
        for start in range(first - first % length, stop, length):
            if self._held is None or self._held[0] != start:
                self._held = start, *self._make_block(start)
            _, block, lost = self._held
            low, high = max(start, first), min(start + length, stop)
            voltages[low - first : high - first] = block[low - start : high - start]
            boxes.append(lost)
        gaps = np.concatenate(boxes)
        gaps[:, 0] = gaps[:, 0].clip(first, stop)
        return gaps[gaps[:, 0, 0] < gaps[:, 0, 1]]

    def _make_block(self, start: int) -> tuple[NDArray[np.int8], Gaps]:
        length, (channels, inputs) = self._block_samples, self.gains.shape
        total = self._waves.received(
            self._fixed_paths or self._paths(start + length / 2), start, start + length
        )
        if noise := self.settings.noise:
            hiss = unit_noise(generator(self._seed, _NOISE, start), channels, length, inputs)
            hiss *= (np.abs(self.gains[:, None]) * math.sqrt(noise)).astype(np.float32)
            total += hiss
        if self.array.band.sideband == "lower":
            np.conjugate(total, out=total)
        parts = self._quantiser.quantised(total.view(np.float32))
        block = parts.reshape(channels, length, inputs, 2).swapaxes(0, 1)
        block[:, :, self.gains[0] == 0] = 0  # few bits have no level at zero
        lost = self._lost_packets(start)
        for (early, late), _, (low, high) in lost:
            block[early - start : late - start, :, low:high] = 0
        return block, lost

    def _lost_packets(self, start: int) -> Gaps:
        telescope, length = self.array.telescope, min(self._block_samples, _PACKET_SAMPLES)
        draws = generator(self._seed, _LOSSES, start).random(
            (self._block_samples // length, telescope.n_antennas)
        )
        packet, antenna = np.nonzero(draws < self.settings.lost_fraction)
        corners = np.stack([start + packet * length, 0 * packet, antenna * telescope.n_pols], axis=-1)
        size = np.array([length, self.array.band.channels, telescope.n_pols])
        return np.stack([corners, corners + size], axis=-1)

    def _signals(self, start: int, stop: int) -> NDArray[np.complex64]:
        """What each wave sends, ``[channel, time, wave]``, of unit power while it is on."""
        length, (channels, waves, _) = self._block_samples, self._amplitudes.shape
        first = start - start % length
        blocks = [
            unit_noise(generator(self._seed, _SIGNALS, block), channels, length, waves)
            for block in range(first, stop, length)
        ]
        signals = np.concatenate(blocks, axis=1)[:, start - first : stop - first]
        for wave, transmitter in enumerate(self.interference, waves - len(self.interference)):
            if transmitter.carrier:
                signals[..., wave] = np.exp(1j * np.angle(signals[..., wave]))
            signals[..., wave] *= transmitter.is_on(np.arange(start, stop))
        return signals

    def _paths(self, sample: float) -> Paths:
        toward = self._directions(sample)
        leads_s = toward @ self._positions_s.T
        if self._moves and (
            reach_s := np.abs(self.start_offsets_s).max()
        ):  # a late stream holds an earlier sky
            earlier_s = self._directions(sample - reach_s / self._sample_s) @ self._positions_s.T
            leads_s += (earlier_s - leads_s) * self.start_offsets_s / reach_s
        delays_s = self._cables_s - leads_s
        phases = np.exp(-2j * np.pi * self._frequencies_hz[:, None, None] * delays_s)
        coupling = self._amplitudes * phases * self.gains[:, None] * (toward[:, 2:] >= 0)
        # An offset arises after the mixer, so it turns no phase.
        return Paths(coupling.astype(np.complex64), (delays_s + self.start_offsets_s) / self._sample_s)

    def _directions(self, sample: float) -> NDArray[np.float64]:
        """``[wave, east/north/up]``."""
        telescope, time_ns = self.array.telescope, self.clock.time_ns(sample)
        places = [source.direction(telescope.site, time_ns) for source in self.sources]
        places = [place for place in places for _ in telescope.polarizations]
        places += [horizon_vector(math.radians(each.azimuth_deg), 0.0) for each in self.interference]
        return np.array(places).reshape(-1, 3)

    def _wave_amplitudes(self) -> NDArray[np.complex128]:
        """``[channel, wave, input]``: a wave for each polarisation of each source, then the transmitters."""
        telescope, channels = self.array.telescope, self.array.band.channels
        powers, modes = np.linalg.eigh(
            sky.brightness(self.sources, self._frequencies_hz, telescope.polarizations)
        )
        # The Hermitian square root of the brightness matrix: unlike the modes, it is unique.
        roots = modes * np.sqrt(powers.clip(0))[..., None, :] @ modes.conj().swapaxes(-1, -2)
        of_sources = roots.transpose(1, 0, 3, 2).reshape(channels, -1, telescope.n_pols)
        of_transmitters = np.zeros((channels, len(self.interference), telescope.n_pols))
        for wave, transmitter in enumerate(self.interference):
            low, high = transmitter.channels or (0, channels)
            if not 0 <= low < high <= channels:
                raise ValueError(f"interference in channels {low}:{high} is outside the band's {channels}")
            of_transmitters[low:high, wave] = math.sqrt(transmitter.power)
        return np.tile(np.concatenate([of_sources, of_transmitters], axis=1), telescope.n_antennas)

    def _gain_errors(self) -> NDArray[np.complex128]:
        settings, telescope, channels = self.settings, self.array.telescope, self.array.band.channels
        draws = generator(self._seed, _GAINS).standard_normal((2, telescope.n_inputs))
        errors = np.exp(
            settings.gain_error * draws[0] + 1j * math.radians(settings.phase_error_deg) * draws[1]
        )
        dead = [index for name in settings.dead_inputs for index in telescope.inputs_of(name)]
        errors[[*dead, *telescope.bad_inputs]] = 0
        across = (np.arange(channels) - (channels - 1) / 2) / max(channels - 1, 1)
        return np.outer(10 ** (settings.bandpass_slope_db * across / 20), errors)

    def _choose_block_samples(self) -> int:
        """A power of two, short enough that a moving source's phase can be held for it to within 0.6°."""
        longest = min(max(_BLOCK_VALUES // self.gains.size, 1), _LONGEST_BLOCK)
        extent_s = np.linalg.norm(np.ptp(self._positions_s, axis=0))
        radians = (
            2 * math.pi * np.abs(self._frequencies_hz).max() * extent_s * EARTH_ROTATION_RATE * self._sample_s
        )
        if self._moves and radians * longest > _HELD_RADIANS:
            longest = max(int(_HELD_RADIANS / radians), 1)
        return 1 << (longest.bit_length() - 1)

    def _longest_lag(self) -> float:
        delays_s = np.abs(self._cables_s + self.start_offsets_s) + np.linalg.norm(self._positions_s, axis=1)
        if (lag := float(delays_s.max()) / self._sample_s) > _MAX_LAG_SAMPLES:
            raise ValueError(f"delays of {lag:.3g} samples are too long to simulate: check the array's units")
        return lag


def given_array(settings: SimulatorSettings) -> Array:
    """The array that the settings describe. The built-in one's shape stands in for any that is not given."""
    built_in = default_array()
    shape = {"channels": built_in.band.channels} if settings.channels is None else {}
    if settings.inputs is None:
        pols = settings.polarizations or built_in.telescope.n_pols
        shape |= {"polarizations": pols, "inputs": built_in.telescope.n_antennas * pols}
    return declared_array(settings if settings.array else settings.model_copy(update=shape))
