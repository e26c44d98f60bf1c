"""Reduce dumps to the sums that the gain solver needs, which take the same memory for any number of dumps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from xengine.model import Visibilities, baseline_index
from xengine.model.astrometry import SPEED_OF_LIGHT
from xengine.model.baselines import auto_baselines
from xengine.model.sky import Source, brightness, directions, input_positions, leads_s
from xengine.process.calibrate.stefcal import Problems, power

# An autocorrelation of few samples says little about an input's noise, so it is drawn toward the mean
# of all inputs, which counts for this many samples.
_PRIOR_SAMPLES = 16


def piece_length(xp: ModuleType, values_each: int) -> int:
    """How many rows to work on at once: what a CPU's cache holds, or enough to keep a GPU busy."""
    return max((2**18 if xp is np else 2**23) // values_each, 1)


def channels_of(array: Any, channels: slice) -> Any:
    """A part of an array that broadcasts to ``[channel, baseline]``."""
    return array if len(array) == 1 else array[channels]


@dataclass(frozen=True)
class _Model:
    """The sources that are up: seconds early ``[antenna, source]`` and flux ``[channel, pol, source]``."""

    early_s: Any
    flux: Any
    frequencies_hz: Any


class GainSums:
    """Sums ``[interval, pol, pair of antennas]`` for dumps like ``first``, over runs of ``width`` channels.

    A visibility weighs its count over the power of its two inputs, which is one over its variance.
    """

    def __init__(
        self,
        first: Visibilities,
        xp: ModuleType,
        *,
        sky: Sequence[Source] | None,
        width: int,
        min_baseline_wavelengths: float,
    ) -> None:
        telescope = first.telescope
        self._xp, self._sky, self._width = xp, sky, width
        self._antennas, self._pols, self._full_count = (
            telescope.n_antennas,
            telescope.n_pols,
            first.full_count,
        )
        a, b = np.tril_indices(telescope.n_antennas, -1)
        i, j = (antenna * self._pols + np.arange(self._pols)[:, None] for antenna in (a, b))
        self._i, self._j, self._baselines = xp.asarray(i), xp.asarray(j), xp.asarray(baseline_index(i, j))
        self._lower = xp.asarray(a * self._antennas + b)
        places = np.full((self._antennas, self._antennas), 2 * len(a))
        places[a, b], places[b, a] = np.arange(2 * len(a)).reshape(2, -1)
        self._places = xp.asarray(places)
        self._autos = xp.asarray(auto_baselines(telescope.n_inputs))
        self._working = xp.asarray(~np.isin(np.arange(telescope.n_inputs), telescope.bad_inputs))
        self._lengths_m = self._shortest_m = None
        if min_baseline_wavelengths:
            positions = input_positions(telescope)
            self._lengths_m = xp.asarray(np.linalg.norm(positions[i] - positions[j], axis=-1))
            with np.errstate(divide="ignore"):
                wavelengths_m = SPEED_OF_LIGHT / np.abs(first.band.frequencies_hz())
            self._shortest_m = xp.asarray(min_baseline_wavelengths * wavelengths_m)
            if not bool(self._lengths_m.max() >= self._shortest_m.min()):
                raise ValueError(f"no baseline is as long as {min_baseline_wavelengths:g} wavelengths")
        shape = -(-first.band.channels // width), *i.shape
        self._sums = [xp.zeros(shape, dtype) for dtype in (np.complex64, np.float32, np.float32, np.float32)]
        self._sums += [xp.zeros(shape[:1], np.float64) for _ in ("thermal", "channels with autos")]

    def add(self, dump: Visibilities) -> bool:
        """Add a dump, unless the whole model is below the horizon: then return False."""
        model, sources = None, 0
        if self._sky is not None:
            model = self._place(self._sky, dump)
            if not (sources := model.flux.shape[-1]):
                return False
        length = piece_length(self._xp, max(dump.vis.shape[1], dump.telescope.n_inputs * sources))
        for channels in self._pieces(dump.band.channels, length):
            first = channels.start // self._width
            for total, terms in zip(self._sums, self._terms(dump, channels, model), strict=True):
                runs = self._sum_runs(terms)
                total[first : first + len(runs)] += runs
        return True

    def problems(self) -> Iterator[tuple[slice, Problems]]:
        """Batches of the problems ``[interval * pol]``, each with its place among them all."""
        *pair_sums, thermal, known = self._sums
        cross, model_power, data_power, measurements = (s.reshape(-1, s.shape[-1]) for s in pair_sums)
        thermal = self._xp.where(known > 0, thermal / known, np.inf).astype(np.float32).repeat(self._pols)
        length = piece_length(self._xp, self._antennas**2 // 4)
        for start in range(0, len(cross), length):
            part = slice(start, start + length)
            totals = (self._matrix(pairs[part]).sum(axis=2) for pairs in (data_power, measurements))
            matrices = self._matrix(cross[part]), self._matrix(model_power[part])
            yield part, Problems(*matrices, next(totals), next(totals), thermal[part])

    def _pieces(self, channels: int, length: int) -> Iterator[slice]:
        """Each is a run of whole intervals, or lies within one."""
        stride = max(length // self._width, 1) * self._width
        for first in range(0, channels, stride):
            end = min(first + stride, channels)
            yield from (slice(start, min(start + length, end)) for start in range(first, end, length))

    def _sum_runs(self, terms: Any) -> Any:
        if self._width == 1:
            return terms
        if len(terms) <= self._width:
            return terms.sum(axis=0, keepdims=True)
        if spare := -len(terms) % self._width:
            terms = self._xp.concatenate([terms, self._xp.zeros((spare, *terms.shape[1:]), terms.dtype)])
        return terms.reshape(-1, self._width, *terms.shape[1:]).sum(axis=1)

    def _terms(self, dump: Visibilities, channels: slice, model: _Model | None) -> tuple[Any, ...]:
        xp = self._xp
        vis = xp.asarray(dump.vis[channels])
        counts = xp.asarray(channels_of(dump.counts, channels)).astype(np.float32)
        counts = counts * (xp.asarray(channels_of(dump.flags, channels)) == 0)
        inverse_noise, mean_auto = self._noise(vis, counts)
        weights = inverse_noise.take(self._i, axis=1) * inverse_noise.take(self._j, axis=1)
        weights *= counts.take(self._baselines, axis=1) if counts.shape[1] > 1 else counts[:, :, None]
        if self._shortest_m is not None:
            weights *= self._lengths_m >= self._shortest_m[channels][:, None, None]
        measured = vis.take(self._baselines, axis=1)
        used = (weights > 0) & xp.isfinite(measured)
        measured, weights = xp.where(used, measured, np.complex64(0)), xp.where(used, weights, np.float32(0))
        thermal_terms = mean_auto**2 / self._full_count, (mean_auto > 0).astype(np.float64)
        data_terms = weights * power(measured), used.astype(np.float32), *thermal_terms
        if model is None:
            return weights * measured, weights, *data_terms
        predicted = self._predict(model, channels)
        return weights * measured * predicted.conj(), weights * power(predicted), *data_terms

    def _noise(self, vis: Any, counts: Any) -> tuple[Any, Any]:
        """One over the power ``[channel, input]``, scaled to keep weights near 1, and the mean power."""
        xp = self._xp
        autos = vis.take(self._autos, axis=1).real
        counts = counts.take(self._autos, axis=1) if counts.shape[1] > 1 else counts
        known = (counts > 0) & (autos > 0) & xp.isfinite(autos)
        autos, counts = xp.where(known, autos, np.float32(0)), counts * known
        mean = autos.sum(axis=1, keepdims=True) / xp.maximum(known.sum(axis=1, keepdims=True), 1)
        noise = (counts * autos / xp.maximum(mean, 1e-37) + _PRIOR_SAMPLES) / (counts + _PRIOR_SAMPLES)
        return (self._working / (noise * self._full_count**0.5)).astype(np.float32), mean[:, 0]

    def _place(self, sky: Sequence[Source], dump: Visibilities) -> _Model:
        toward, frequencies_hz = directions(sky, dump), dump.band.frequencies_hz()
        up = toward[:, 2] >= 0
        risen = [source for source, is_up in zip(sky, up, strict=True) if is_up]
        flux = np.einsum("scpp->cps", brightness(risen, frequencies_hz, dump.telescope.polarizations)).real
        early_s = leads_s(toward[up], dump)[:, :: self._pols].T
        return _Model(*map(self._xp.asarray, (early_s, flux.astype(np.float32), frequencies_hz)))

    def _predict(self, model: _Model, channels: slice) -> Any:
        """The model's visibilities ``[channel, pol, pair]``."""
        xp = self._xp
        turns = model.frequencies_hz[channels][:, None, None] * model.early_s
        steering = xp.exp(2j * np.pi * turns).astype(np.complex64)
        lit = steering[:, None, :, :] * model.flux[channels][:, :, None, :]
        matrices = lit.reshape(len(lit), -1, lit.shape[-1]) @ steering.conj().transpose(0, 2, 1)
        return matrices.reshape(len(lit), self._pols, -1).take(self._lower, axis=2)

    def _matrix(self, pairs: Any) -> Any:
        sides = [pairs, pairs.conj(), self._xp.zeros((len(pairs), 1), pairs.dtype)]
        return self._xp.concatenate(sides, axis=1).take(self._places, axis=1)
