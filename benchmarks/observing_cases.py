"""The observations that observing.py times, a source of their samples, and what their dumps should hold."""

import threading
import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from xengine.model import Array, Band, Layout, Site, Telescope, baseline_index
from xengine.model.astrometry import SPEED_OF_LIGHT, icrs_to_enu
from xengine.model.clock import parse_time
from xengine.model.stream import Chunk, LendingReader, Span, no_gaps

SITE, START, CENTRE = Site(40.8, -121.5, 1000), "2024-03-01T10:00:00", (202.785, 30.509)


@dataclass(frozen=True)
class Case:
    """`packet` is its samples and channels, and `lost` is the share of packets that never come."""

    antennas: int
    channels: int
    width_hz: float
    sample_type: str
    extent_m: float
    frequency_hz: float
    dump_s: float
    packet: tuple[int, int] = (16, 96)
    pols: int = 2
    lost: float = 0.0
    tracks: bool = False
    calibrates: bool = False
    solution_dumps: int = 1

    def array(self):
        places = (
            np.random.default_rng(0).uniform(-0.5, 0.5, (self.antennas, 3)) * [1, 1, 0.002] * self.extent_m
        )
        names, feeds = tuple(map(str, range(self.antennas))), ("x", "y")[: self.pols]
        telescope = Telescope(names, feeds, site=SITE, positions_m=tuple(map(tuple, places)))
        return Array(telescope, Band(self.channels, self.frequency_hz, self.width_hz), self.width_hz)

    @property
    def dump_samples(self):
        return round(self.dump_s * self.width_hz)


DISHES = Case(64, 512, 209e3, "ci8", 8e3, 1.4e9, 0.5, (256, 8))
DIPOLES = Case(352, 96, 24e3, "ci4", 2.4e3, 60e6, 10)
SMALL = Case(28, 192, 500e3, "ci4", 300, 6e9, 1)
HUGE = Case(2048, 16, 130e3, "ci8", 15e3, 1.4e9, 10)
ALL = {"tracks": True, "lost": 0.001, "calibrates": True}
CASES = {
    "dishes": DISHES,
    "dishes-tracking": replace(DISHES, tracks=True),
    "dishes-tracking-lost": replace(DISHES, tracks=True, lost=0.001),
    "dishes-lost-0.01%": replace(DISHES, lost=0.0001),
    "dishes-lost-1%": replace(DISHES, lost=0.01),
    "dishes-10ms": replace(DISHES, dump_s=0.01),
    "dishes-1ms": replace(DISHES, dump_s=0.001),
    "dishes-ci16": replace(DISHES, sample_type="ci16"),
    "dishes-100km": replace(DISHES, extent_m=1e5, frequency_hz=1e10, tracks=True),
    "sdr": Case(4, 1, 100e6, "cf32", 30, 1.42e9, 1, pols=1),
    "dipoles": DIPOLES,
    "dipoles-tracking": replace(DIPOLES, tracks=True),
    "dipoles-tracking-lost": replace(DIPOLES, tracks=True, lost=0.001),
    "small": SMALL,
    "small-tracking": replace(SMALL, tracks=True),
    "small-tracking-lost": replace(SMALL, tracks=True, lost=0.001),
    "huge": HUGE,
    "huge-tracking": replace(HUGE, tracks=True),
    "huge-tracking-lost": replace(HUGE, tracks=True, lost=0.001),
    "dishes-calibrated": replace(DISHES, calibrates=True),
    "dishes-all": replace(DISHES, **ALL),
    "dishes-10ms-all": replace(DISHES, dump_s=0.01, solution_dumps=50, **ALL),
    "small-all": replace(SMALL, **ALL),
    "dipoles-all": replace(DIPOLES, **ALL),
    "huge-all": replace(HUGE, **ALL),
}


def noise_lap(case, least_bytes):
    """Stored samples `[time, channel, input]` of Gaussian noise, for a power of two of times."""
    sample, columns = Layout(sample_type=case.sample_type).sample, case.channels * case.antennas * case.pols
    samples = max(1 << (least_bytes // (columns * sample.size) - 1).bit_length(), case.packet[0])
    random = np.random.default_rng(0)
    parts = random.standard_normal(
        (min(samples * columns, 5_000_011), 2), np.float32
    )  # a prime number of them
    if case.sample_type == "ci4":
        nibbles = np.rint(2.8 * parts).clip(-7, 7).astype(np.int8).view(np.uint8) & 15
        pool = nibbles[:, 0] << 4 | nibbles[:, 1]
    else:
        pool = parts if sample.part == "<f4" else np.rint(parts * (20 if sample.part == "i1" else 3000))
        pool = pool.clip(-sample.clip_level, sample.clip_level).astype(sample.part).view(f"u{sample.size}")
    return np.resize(pool, (samples, case.channels, case.antennas * case.pols))


class FreeReader(LendingReader):
    """Lends one lap of noise over and over. `uploaded` has when each chunk came back, and its end."""

    def __init__(self, case, lap, samples):
        self.case, self.lap, self.total_samples = case, lap, samples
        self.array, self.layout = case.array(), Layout(sample_type=case.sample_type)
        self.clock = self.array.clock(parse_time(START))
        self.lent_memory = lap.view(np.uint8).reshape(len(lap), -1)
        self.uploaded, self.early_gaps = [], [no_gaps()]
        self._next, self._loans = 0, threading.Semaphore(4)
        self._random = np.random.default_rng(1)

    def lend(self, max_items):
        first, per_packet = self._next, self.case.packet[0]
        if not self._loans.acquire(timeout=0.05):
            return Chunk(self.lent_memory[:0], Span(first, 0), lambda: None)
        items = self.lent_memory[first % len(self.lap) :][: max(max_items // per_packet, 1) * per_packet]
        items = items[: self.total_samples - first]
        gaps = self._lose(first, len(items)) if self.case.lost else no_gaps()
        if len(gaps) and first < self.case.dump_samples + len(self.lap):
            self.early_gaps.append(gaps)
        self._next = stop = first + len(items)
        return Chunk(
            items,
            Span(first, len(items), gaps, last=stop == self.total_samples),
            partial(self._returned, stop),
        )

    def _returned(self, stop):
        self.uploaded.append((time.perf_counter(), stop))
        self._loans.release()

    def _lose(self, first, samples):
        case = self.case
        size = np.array([case.packet[0], min(case.packet[1], case.channels), case.pols])
        packets = -(-np.array([samples, *self.lap.shape[1:]]) // size)
        lost = self._random.integers(0, packets, (self._random.poisson(case.lost * packets.prod()), 3))
        starts = lost * size + [first, 0, 0]
        return np.stack([starts, starts + size], axis=2)


def checked_products(case):
    """The channel, the inputs and their baselines that are checked in the first dump."""
    inputs = np.unique(np.linspace(0, case.antennas * case.pols - 1, 5).astype(int))
    return (
        case.channels // 3,
        inputs,
        baseline_index(*(inputs[each] for each in np.tril_indices(len(inputs)))),
    )


def check_first_dump(reader, vis, counts):
    """Compare the `checked_products` with float64 sums, after exact delays by FFT where it tracks."""
    case, (channel, inputs, _), samples = reader.case, checked_products(reader.case), reader.case.dump_samples
    i, j = np.tril_indices(len(inputs))
    lap = reader.layout.sample.values(reader.lap[:, channel, inputs, None].copy().view(np.uint8)).astype(
        complex
    )
    if not (case.lost or case.tracks):
        times = samples // len(lap) + (np.arange(len(lap)) < samples % len(lap))
        sums, valid = ((lap.T * times) @ lap.conj())[i, j], samples
    else:
        margin = 256
        present = np.ones((samples + 2 * margin, len(inputs)), bool)
        present[-margin:] = False  # these stand for the times before the first
        gaps = np.concatenate(reader.early_gaps)
        for column, number in enumerate(inputs):
            holds = (gaps[:, 1:, 0] <= [channel, number]) & (gaps[:, 1:, 1] > [channel, number])
            for start, stop in gaps[holds.all(axis=1), 0]:
                present[start:stop, column] = False
        x, lags = np.resize(lap, present.shape) * present, np.zeros(len(inputs))
        power = abs(x) ** 2
        if case.tracks:
            x, lags = _tracked(reader, x, channel, inputs)
        shifted = np.arange(samples)[:, None] + np.rint(lags).astype(int), np.arange(len(inputs))
        present, sums = present[shifted], (x[:samples].T @ x[:samples].conj())[i, j]
        sums[i == j], valid = power[shifted].sum(axis=0), (present[:, i] & present[:, j]).sum(axis=0)
    # A whole-sample shift may change within the dump, and here it is that of the middle.
    np.testing.assert_allclose(counts, valid, rtol=0, atol=2 * case.tracks)
    exact = (sums.real / valid + 1j * (sums.imag / valid * (i != j))).astype(np.complex64)
    if case.tracks:  # the band's very edges are not delayed exactly, and their noise differs
        np.testing.assert_allclose(vis[i == j], exact[i == j], rtol=1e-5)
        assert np.linalg.norm((vis - exact)[i != j]) < 0.35 * np.linalg.norm(exact[i != j])
    else:
        np.testing.assert_allclose(vis, exact, rtol=0, atol=1e-6 * (case.sample_type == "cf32"))


def _tracked(reader, x, channel, inputs):
    case = reader.case
    positions_s = np.array(reader.array.telescope.positions_m)[inputs // case.pols] / SPEED_OF_LIGHT
    knots = np.linspace(0, case.dump_samples, 3)
    late_s = [-positions_s @ icrs_to_enu(*CENTRE, SITE, reader.clock.time_ns(knot)) for knot in knots]
    lags = late_s[1] * case.width_hz
    x = np.fft.ifft(
        np.fft.fft(x, axis=0) * np.exp(2j * np.pi * np.fft.fftfreq(len(x))[:, None] * lags), axis=0
    )
    path = np.polynomial.polynomial.polyfit(knots, late_s, 2)
    late_s = np.polynomial.polynomial.polyval(np.arange(len(x))[:, None] + 0.5 + lags, path, tensor=False)
    return x * np.exp(2j * np.pi * reader.array.band.frequencies_hz()[channel] * late_s), lags
