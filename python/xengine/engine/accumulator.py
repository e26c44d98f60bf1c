"""The running sums of one dump."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.engine.ring import Chunk
from xengine.kernels import cpu
from xengine.kernels.device import array_module
from xengine.kernels.gpu import corner_turn
from xengine.kernels.gpu.send import send
from xengine.kernels.gpu.tiled_herk import TiledHerk
from xengine.kernels.gpu.tiles import tile_bytes
from xengine.kernels.wide import accumulate_wide
from xengine.model import Array
from xengine.model.baselines import auto_baselines, baseline_count, baseline_inputs
from xengine.model.layout import SampleType

# Phases are applied to this many visibilities at a time, which bounds the temporary arrays.
ROTATION_PIECE = {"cpu": 2**15, "gpu": 2**22}


class Accumulator:
    """Sums stay exact integers for as long as the phases stay the same, and are rounded once.

    All methods run within `Queues.computing`. For int8 on a GPU, ``tiles`` holds the last chunk added.
    """

    def __init__(self, array: Array, sample: SampleType, chunk: int, device: str, kernel: str) -> None:
        self._xp = xp = array_module(device)
        self._sample, self._device = sample, device
        channels, self._inputs = array.band.channels, array.telescope.n_inputs
        self._shape = channels, baseline_count(self._inputs)
        self._herk: TiledHerk | None = None
        if sample.part != "i1":
            self.kernel = "blas"
        elif device == "gpu":
            self._herk = TiledHerk(channels, self._inputs, kernel)
            self.tiles = xp.zeros(tile_bytes(chunk, channels, self._inputs), np.int8)
            self.kernel = self._herk.name
        else:
            self.kernel = kernel if kernel in cpu.available_paths() else cpu.available_paths()[0]
        if kernel not in ("auto", self.kernel):
            raise ValueError(f"there is no kernel {kernel!r} for these samples on the {device.upper()}")
        self._sums = xp.zeros((*self._shape, 2), np.float64 if sample.part == "<f4" else np.int64)
        self._clipped = xp.zeros((channels, self._inputs), np.int64)
        self._fourth = xp.zeros((channels, self._inputs), np.float64)
        self._phases: Any = None  # of the samples in _sums
        self._rotated: Any = None  # what earlier phases were applied to
        self._pairs: list[Any] = []
        self._means: Any = None  # a dump that the herk finished by itself

    @property
    def needs_one_item(self) -> bool:
        return self._herk is None

    def compile(self, dump_samples: int | None) -> None:
        """Compile what any chunk may need, and the direct path for one-chunk dumps of this length."""
        if self._herk:
            for program in corner_turn.PROGRAMS:
                program.kernel("corner_turn")
            self._herk.compile(None)
            if dump_samples and self._herk.stores_means_of(dump_samples):
                self._herk.compile(dump_samples)

    def add(self, chunk: Chunk, whole_dump: bool) -> None:
        level = self._sample.clip_level
        if self._herk:
            statistics = self._clipped, self._fourth, int(level)
            corner_turn.corner_turn(chunk.voltages, chunk.first, chunk.samples, self.tiles, *statistics)
            plain = whole_dump and self._phases is None and not len(chunk.gaps)
            if plain and self._herk.stores_means_of(chunk.samples):
                self._means = self._xp.empty(self._shape, np.complex64)
                self._herk.store_means(self.tiles, chunk.samples, self._means)
            else:
                self._herk.add(self.tiles, chunk.samples, self._sums)
        elif self.kernel == "blas":
            accumulate_wide(chunk.parts(self._sample.part), self._sums, self._clipped, self._fourth, level)
        else:
            parts, clipped, fourth = chunk.parts("i1"), self._clipped, self._fourth
            cpu.accumulate(
                parts, self._sums, clipped=clipped, fourth=fourth, clip_level=int(level), path=self.kernel
            )

    def set_phases(self, turns: NDArray[np.float64] | None, mid_dump: bool) -> None:
        """From now on, multiply voltages by ``exp(2πi turns[channel, input])``."""
        if mid_dump:
            self._rotate()
        self._phases = None if turns is None else self._xp.exp(2j * np.pi * send(self._xp, turns))

    def finish(self, counts: NDArray[np.int64]) -> list[Any]:
        """``vis``, ``clipped`` and ``fourth_moment``, leaving the sums empty."""
        xp = self._xp
        divisors = send(xp, np.maximum(counts, 1).astype(np.float64))
        vis, self._means = self._means, None
        if vis is None:
            sums = self._sums
            if self._phases is not None or self._rotated is not None:
                self._rotate()
                sums, self._rotated = self._rotated[..., None].view(np.float64), None
            vis = xp.empty(self._shape, np.complex64)
            xp.divide(sums, divisors[..., None], out=vis[..., None].view(np.float32))
            self._sums.fill(0)
        if counts.shape[1] > 1:
            divisors = send(xp, np.maximum(counts[:, auto_baselines(self._inputs)], 1).astype(np.float64))
        results = [vis, self._clipped.copy(), (self._fourth / divisors).astype(np.float32)]
        self._clipped.fill(0)
        self._fourth.fill(0)
        return results

    def _rotate(self) -> None:
        """Move the sums, with their phases applied, into the rotated total."""
        xp = self._xp
        if self._rotated is None:
            self._rotated = xp.zeros(self._shape, np.complex128)
        if not self._pairs:
            self._pairs = [
                xp.asarray(index) for index in (*baseline_inputs(self._inputs), auto_baselines(self._inputs))
            ]
        i, j, autos = self._pairs
        step = max(ROTATION_PIECE[self._device] // self._shape[1], 1)
        for start in range(0, self._shape[0], step):
            here = slice(start, start + step)
            sums = self._sums[here].astype(np.float64).view(np.complex128)[..., 0]
            if self._phases is not None:
                rotation = self._phases[here].take(i, axis=1) * self._phases[here].conj().take(j, axis=1)
                rotation[:, autos] = 1  # exactly, so that they stay real
                sums *= rotation
            self._rotated[here] += sums
        self._sums.fill(0)
