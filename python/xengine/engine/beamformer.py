"""Tied-array beams, from the chunks that the correlator sums."""

from collections import deque
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xengine.engine import beam_weights
from xengine.engine.queues import Event, Queues
from xengine.engine.ring import Chunk
from xengine.engine.steering import Steering
from xengine.kernels import gemm
from xengine.kernels.beam_power import add_power
from xengine.kernels.gpu.send import send
from xengine.model import Band, Clock
from xengine.model.layout import SampleType

# The most that a chunk's beams may take on the device.
_CHUNK_BYTES = {"cpu": 2**26, "gpu": 5 * 2**29}
_HOST_SECONDS = 0.01  # for a chunk with beams, on a slow host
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


def chunk_with_beams(steering: Steering, period: int, device: str, usual: int) -> int:
    """On a GPU, beams multiply the host's work on each chunk, so chunks grow: most for a fast stream."""
    fitting = max(_CHUNK_BYTES[device] // _sample_bytes(steering, period), 1)
    is_fast = (steering.array.sample_rate_hz or 0) * _HOST_SECONDS > 2 * usual
    growth = 1 if device == "cpu" else 4 if is_fast else 2
    return min(usual * growth, 1 << (fitting.bit_length() - 1))


def beamformer_bytes(steering: Steering, period: int, chunk: int) -> int:
    """The weights and their making, a chunk's beams, and those on their way out."""
    weights = 40 * steering.array.telescope.n_inputs * _row_values(steering)
    return weights + chunk * _sample_bytes(steering, period) + _PENDING_BYTES if steering.beams else 0


def _sample_bytes(steering: Steering, period: int) -> int:
    """A sample's voltages, and its share of the rows that are made of them."""
    return _row_values(steering) * (8 + 32 // max(period, 1))


def _row_values(steering: Steering) -> int:
    return len(steering.beams) * steering.array.telescope.n_pols * steering.array.band.channels


class Beamformer:
    """``period`` is the samples in a row of power, or 0 for voltages. All but `collect` may use the device.

    A beam is a column of the product for each polarisation, whose weights are zero for the other.
    """

    def __init__(
        self, steering: Steering, period: int, sample: SampleType, chunk: int, queues: Queues
    ) -> None:
        self.period, self._part, self._queues = period, sample.part, queues
        self.row_shape = len(steering.beams), steering.array.telescope.n_pols, steering.array.band.channels
        self._voltages = queues.xp.empty(chunk * _row_values(steering), np.complex64)
        self._pending: deque[_Pending] = deque()
        self._phases: Any = None
        self._weights: Any = None
        self._phases_from = self._next = 0
        self._open_sums: Any = None  # of the row that ends after _next
        self._open_samples = 0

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
        self._factors = beam_weights.input_factors(steering, band)
        self._phases = None

    def add(self, chunk: Chunk, start: int, restoring: Any) -> None:
        """Within `Queues.computing`, take a chunk of one item that is no longer than ``steady_samples``.

        restoring: ``[channel, input]``, what brings its voltages back to those that arrived, or None.
        """
        steady = self.steady_samples
        if self._phases is None or (steady and not 0 <= start - self._phases_from <= steady - chunk.samples):
            time_ns = self._clock.time_ns(start + Fraction(steady, 2)) if steady else None
            self._set_phases(beam_weights.delays_s(self._steering, time_ns))
            self._phases_from = start
        self._form(chunk, start, restoring)

    def close_row(self) -> None:
        """End the row of power under way with the samples that it has."""
        if self._open_samples:
            with self._queues.computing():
                self._publish(self._open_sums[None] / self._open_samples, self._next - 1)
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
        self._set_phases(np.zeros((self._factors.shape[1], self.row_shape[0])))
        for start in 0, chunk.samples, max(self.period - 1, 0):
            self._form(chunk, start, restoring)
        self.close_row()
        self.wait_until_idle()
        self._pending.clear()
        self._phases = None

    def _set_phases(self, delays_s: NDArray[np.float64]) -> None:
        xp = self._queues.xp
        turns = send(xp, self._band.frequencies_hz())[:, None, None] * send(xp, delays_s)
        turns -= xp.rint(turns)
        self._phases = xp.exp(turns.astype(np.float32) * np.complex64(2j * np.pi))
        self._factors, self._weights = send(xp, self._factors), None

    def _weigh(self, restoring: Any) -> None:
        """Each channel's largest weight is 1, which suits half precision; ``_scales`` is the rest."""
        xp, (beams, pols, channels) = self._queues.xp, self.row_shape
        factors = self._factors if restoring is None else self._factors * restoring
        self._scales = abs(factors).max(axis=1)
        factors = factors / (self._scales + (self._scales == 0))[:, None]
        feeds = (self._phases * factors[..., None]).reshape(channels, -1, pols, beams)
        weights = xp.zeros((*feeds.shape, pols), np.complex64)
        for pol in range(pols):
            weights[:, :, pol, :, pol] = feeds[:, :, pol]
        self._weights = weights.reshape(channels, -1, beams * pols)
        if self._part == "i1" and self._queues.device == "gpu":  # for the tensor cores
            self._weights = self._weights.view(np.float32).astype(np.float16).reshape(*self._weights.shape, 2)

    def _form(self, chunk: Chunk, start: int, restoring: Any) -> None:
        if self._weights is None or restoring is not None:
            self._weigh(restoring)
        (beams, pols, channels), parts = self.row_shape, chunk.parts(self._part).swapaxes(0, 1)
        voltages = self._voltages[: channels * chunk.samples * beams * pols].reshape(
            channels, chunk.samples, -1
        )
        if self._part == "i1":
            gemm(parts, self._weights, voltages, dtype="ci8")
        else:
            gemm(parts.astype(np.float32, order="C").view(np.complex64)[..., 0], self._weights, voltages)
        if self.period:
            self._integrate(voltages, start)
        else:
            self._publish(voltages.transpose(1, 2, 0) * self._scales, start)

    def _integrate(self, voltages: Any, start: int) -> None:
        (channels, samples, columns), period = voltages.shape, self.period
        if start < self._next or start // period != self._next // period:
            self.close_row()
        offset, self._next = start % period, start + samples
        whole, left = divmod(offset + samples, period)
        sums = self._queues.xp.zeros((whole + bool(left), columns, channels), np.float64)
        add_power(voltages, self._scales, offset, period, sums)
        if self._open_samples:
            sums[0] += self._open_sums
        in_first = self._open_samples + min(samples, period - offset)
        self._open_sums, self._open_samples = sums[-1], left if whole else in_first
        if whole:
            means = sums[:whole] / period
            if in_first < period:
                means[0] = sums[0] / in_first
            self._publish(means, start)

    def _publish(self, rows: Any, sample: int) -> None:
        """Send rows to the host, of which the first holds this sample."""
        rows = rows.astype(np.float32 if self.period else np.complex64, order="C", copy=False)
        (values,), downloaded = self._queues.download([rows])
        length = self.period or 1
        beams = Beams(
            values.reshape(-1, *self.row_shape), sample - sample % length, length, self._band, self._clock
        )
        self._pending.append(_Pending(beams, downloaded, rows))
