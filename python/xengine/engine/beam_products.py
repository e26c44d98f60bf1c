"""Weights times a chunk's voltages, in two ways. All methods run within `Queues.computing`."""

from types import ModuleType
from typing import Any, Protocol

import numpy as np

from xengine.engine.ring import Chunk
from xengine.kernels import gemm
from xengine.kernels.beam_power import add_power
from xengine.kernels.device import array_module
from xengine.kernels.gpu.beams import TiledBeams
from xengine.kernels.gpu.tiled_herk import usable_kernels
from xengine.model.layout import SampleType

RowShape = tuple[int, int, int]  # beams, polarisations and channels


class BeamProduct(Protocol):
    """Its arrays are on the device."""

    needs_one_item: bool

    def point(self, frequencies_hz: Any, delays_s: Any) -> None:
        """From the next `weigh`, remove the phases of ``delays_s[input, beam]``."""

    def weigh(self, factors: Any) -> None:
        """Multiply the phases by complex64 ``[channel, input]``."""

    def voltages(self, chunk: Chunk) -> Any:
        """A new complex64 row for each sample, in C order."""

    def add_power(self, chunk: Chunk, offset: int, period: int, sums: Any) -> None:
        """Add to a float64 row for each period. The chunk starts ``offset`` into the first period."""


def takes_tiles(sample: SampleType, device: str, kernel: str) -> bool:
    """Whether `TiledProduct` serves a correlator: it does where the herk runs on tensor cores."""
    if device != "gpu" or sample.part != "i1":
        return False
    return (usable_kernels()[0] if kernel == "auto" else kernel) != "plain"


class TiledProduct:
    """One launch a chunk, on the tiles that the herk has just been given."""

    needs_one_item = False

    def __init__(self, row_shape: RowShape, antennas: int, tiles: Any) -> None:
        beams, pols, channels = self._row_shape = row_shape
        self._beams, self._tiles = TiledBeams(channels, antennas, pols, beams), tiles

    def point(self, frequencies_hz: Any, delays_s: Any) -> None:
        self._pointing = frequencies_hz, delays_s

    def weigh(self, factors: Any) -> None:
        self._beams.weigh(*self._pointing, factors)

    def voltages(self, chunk: Chunk) -> Any:
        rows = array_module("gpu").empty((chunk.samples, *self._row_shape), np.complex64)
        self._beams.store_voltages(self._tiles, rows)
        return rows

    def add_power(self, chunk: Chunk, offset: int, period: int, sums: Any) -> None:
        self._beams.add_power(self._tiles, chunk.samples, offset, period, sums)


class GeneralProduct:
    """By `gemm`, for any device and samples. Each polarisation of a beam weighs the other by zero."""

    needs_one_item = True

    def __init__(self, row_shape: RowShape, sample: SampleType, chunk: int, xp: ModuleType) -> None:
        self._row_shape, self._part, self._xp = row_shape, sample.part, xp
        self._scratch = xp.empty((chunk, *row_shape), np.complex64)

    def point(self, frequencies_hz: Any, delays_s: Any) -> None:
        turns = frequencies_hz[:, None, None] * delays_s
        turns -= self._xp.rint(turns)
        self._phases = self._xp.exp(turns.astype(np.float32) * np.complex64(2j * np.pi))

    def weigh(self, factors: Any) -> None:
        beams, pols, channels = self._row_shape
        feeds = (self._phases * factors[..., None]).reshape(channels, -1, pols, beams)
        weights = self._xp.zeros((*feeds.shape, pols), np.complex64)
        for pol in range(pols):
            weights[:, :, pol, :, pol] = feeds[:, :, pol]
        self._weights = weights.reshape(channels, -1, beams * pols)

    def voltages(self, chunk: Chunk) -> Any:
        return self._multiply(chunk).transpose(1, 2, 0).copy().reshape(-1, *self._row_shape)

    def add_power(self, chunk: Chunk, offset: int, period: int, sums: Any) -> None:
        add_power(self._multiply(chunk), offset, period, sums.reshape(len(sums), -1, self._row_shape[2]))

    def _multiply(self, chunk: Chunk) -> Any:
        """``[channel, time, column]``."""
        parts = chunk.parts(self._part).swapaxes(0, 1)
        out = self._scratch[: chunk.samples].reshape(len(parts), chunk.samples, -1)
        if self._part == "i1":
            return gemm(parts, self._weights, out, dtype="ci8")
        return gemm(parts.astype(np.float32, order="C").view(np.complex64)[..., 0], self._weights, out)
