"""Tied-array beams, from the chunks that the correlator sums."""

from collections import deque
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xengine.engine import beam_weights
from xengine.engine.beam_products import BeamProduct, GeneralProduct, TiledProduct
from xengine.engine.queues import Event, Queues
from xengine.engine.ring import Chunk
from xengine.engine.steering import Steering
from xengine.kernels.gpu.send import send
from xengine.model import Band, Clock
from xengine.model.layout import SampleType

# The most that a chunk's beams may take on the device.
_CHUNK_BYTES = {"cpu": 2**26, "gpu": 5 * 2**29}
_PENDING_BYTES = 2**26
_PENDING_RUNS = 2, 64


@dataclass(frozen=True, eq=False)
class Beams:
    """Consecutive rows of every beam.

    values: ``[row, beam, pol, channel]``; complex64 voltages, or float32 mean power.
    first_sample, samples_per_row: where the rows lie on ``clock``, which is that of the dumps.
    """

    values: NDArray[Any]
    first_sample: int
    samples_per_row: int
    band: Band
    clock: Clock


class _Pending(NamedTuple):
    beams: Beams
    downloaded: Event
    on_device: Any


def longest_chunk(steering: Steering, period: int, tiled: bool, device: str) -> int:
    fitting = max(_CHUNK_BYTES[device] // max(_sample_bytes(steering, period, tiled), 1), 1)
    return 1 << (fitting.bit_length() - 1)


def beamformer_bytes(steering: Steering, period: int, tiled: bool, chunk: int) -> int:
    """The weights and their making, a chunk's beams, and those on their way out."""
    if not steering.beams:
        return 0
    telescope, beams = steering.array.telescope, len(steering.beams)
    # Tiled weights are padded to whole multiplies.
    per_feed = 4 * (telescope.n_antennas + 3) * (beams + 15) if tiled else 40 * telescope.n_inputs * beams
    weights = per_feed * telescope.n_pols * steering.array.band.channels
    rows = 24 * _row_values(steering) + chunk * _sample_bytes(steering, period, tiled)
    return weights + rows + _PENDING_BYTES


def _sample_bytes(steering: Steering, period: int, tiled: bool) -> int:
    """A sample's voltages where they are stored, and its share of the rows that are made of them."""
    return _row_values(steering) * 32 // max(period, 1) + (0 if tiled else 8 * _row_values(steering))


def _row_values(steering: Steering) -> int:
    return len(steering.beams) * steering.array.telescope.n_pols * steering.array.band.channels


class Beamformer:
    """``period`` is the samples in a row of power, or 0 for voltages. All but `collect` may use the device.

    ``tiles`` are the herk's, where beams can be formed from them, and else None.
    """

    def __init__(
        self, steering: Steering, period: int, sample: SampleType, chunk: int, tiles: Any, queues: Queues
    ) -> None:
        telescope = steering.array.telescope
        self.period, self._queues = period, queues
        self.row_shape = len(steering.beams), telescope.n_pols, steering.array.band.channels
        self._product: BeamProduct = (
            GeneralProduct(self.row_shape, sample, chunk, queues.xp)
            if tiles is None
            else TiledProduct(self.row_shape, telescope.n_antennas, tiles)
        )
        self.needs_one_item = self._product.needs_one_item
        self._pending: deque[_Pending] = deque()
        self._pointed_from: int | None = None
        self._is_weighed = False
        # Of the periods that a chunk can touch. Between chunks, the first is under way and the rest are zero.
        self._sums = queues.xp.zeros((chunk // period + 2 if period else 0, *self.row_shape), np.float64)
        self._open_samples = self._next = 0

    @property
    def busy(self) -> bool:
        return bool(self._pending)

    @property
    def full(self) -> bool:
        """Whether no more should be made until some are collected."""
        (least, most), runs = _PENDING_RUNS, len(self._pending)
        return runs >= most or (
            runs >= least and sum(p.on_device.nbytes for p in self._pending) >= _PENDING_BYTES
        )

    def steer(self, steering: Steering, clock: Clock, band: Band) -> None:
        self._steering, self._clock, self._band = steering, clock, band
        self.steady_samples = beam_weights.steady_samples(steering, clock, band)
        self._frequencies_hz = band.frequencies_hz()
        self._factors = beam_weights.input_factors(steering, band)
        self._pointed_from = None

    def add(self, chunk: Chunk, start: int, restoring: Any) -> None:
        """Within `Queues.computing` and after the herk, take a chunk no longer than ``steady_samples``.

        restoring: ``[channel, input]``, what brings its voltages back to those that arrived, or None.
        """
        steady, pointed_from = self.steady_samples, self._pointed_from
        if pointed_from is None or (steady and not 0 <= start - pointed_from <= steady - chunk.samples):
            time_ns = self._clock.time_ns(start + Fraction(steady, 2)) if steady else None
            self._point(beam_weights.delays_s(self._steering, time_ns))
            self._pointed_from = start
        self._form(chunk, start, restoring)

    def close_row(self) -> None:
        """End the row of power under way with the samples that it has."""
        if self._open_samples:
            with self._queues.computing():
                self._finish_rows(1, self._open_samples, self._next - 1)
            self._open_samples = 0

    def collect(self, wait: bool) -> list[Beams]:
        """The rows that are ready, after waiting for the first if asked to."""
        if wait and self._pending:
            self._pending[0].downloaded.synchronize()
        ready = []
        while self._pending and self._pending[0].downloaded.done:
            ready.append(self._pending.popleft().beams)
        return ready

    def wait_until_idle(self) -> None:
        for pending in self._pending:
            pending.downloaded.synchronize()

    def warm_up(self, chunk: Chunk, restoring: Any) -> None:
        """Take each path with a chunk, before the time is known, and leave no trace."""
        self._point(np.zeros((self._factors.shape[1], self.row_shape[0])))
        for start in 0, chunk.samples, max(self.period - 1, 0):
            self._form(chunk, start, restoring)
        self.close_row()
        self.wait_until_idle()
        self._pending.clear()
        self._pointed_from = None

    def _point(self, delays_s: NDArray[np.float64]) -> None:
        xp = self._queues.xp
        self._frequencies_hz, self._factors = send(xp, self._frequencies_hz), send(xp, self._factors)
        self._product.point(self._frequencies_hz, send(xp, delays_s))
        self._is_weighed = False

    def _form(self, chunk: Chunk, start: int, restoring: Any) -> None:
        if restoring is not None or not self._is_weighed:
            self._product.weigh(self._factors if restoring is None else self._factors * restoring)
            self._is_weighed = True
        if self.period:
            self._integrate(chunk, start)
        else:
            self._publish(self._product.voltages(chunk), start)

    def _integrate(self, chunk: Chunk, start: int) -> None:
        samples, period = chunk.samples, self.period
        if start < self._next or start // period != self._next // period:
            self.close_row()
        offset, self._next = start % period, start + samples
        whole, left = divmod(offset + samples, period)
        self._product.add_power(chunk, offset, period, self._sums[: whole + bool(left)])
        self._open_samples += min(samples, period - offset)
        if whole:
            self._finish_rows(whole, self._open_samples, start)
            self._open_samples = left
            if left:
                self._sums[0] = self._sums[whole]
                self._sums[whole].fill(0)

    def _finish_rows(self, count: int, in_first: int, sample: int) -> None:
        """Publish and empty the first sums, of which only the first may be short of a period."""
        xp, sums = self._queues.xp, self._sums[:count]
        if in_first < self.period:
            sums[0] *= self.period / in_first
        rows = xp.divide(sums, self.period, out=xp.empty(sums.shape, np.float32))
        sums.fill(0)
        self._publish(rows, sample)

    def _publish(self, rows: Any, sample: int) -> None:
        """Send rows to the host, of which the first holds this sample."""
        (values,), downloaded = self._queues.download([rows])
        length = self.period or 1
        beams = Beams(values, sample - sample % length, length, self._band, self._clock)
        self._pending.append(_Pending(beams, downloaded, rows))
