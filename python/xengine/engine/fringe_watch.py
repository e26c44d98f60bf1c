"""Noticing that a port has slipped against the others, as an SDR's does when it drops samples unannounced."""

import logging
from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xengine.kernels.device import module_of, to_host
from xengine.kernels.flagging.compact import Compact, gather
from xengine.kernels.gpu.send import send
from xengine.model import Flag, Visibilities, baseline_index, baseline_inputs
from xengine.model.continuity import same_setup

logger = logging.getLogger(__name__)

Mask = NDArray[np.bool_]

# A fringe is watched if it has stood this far above the noise, and this steady, over the last few dumps.
_STRONG_SIGMAS = 10
_STEADY_SHARE = 0.15
_MIN_HISTORY, _MAX_HISTORY = 2, 8
# It is gone below this share of its level, and back above the next. The beat of two sources that falls as
# suddenly does not stay down for as many dumps.
_GONE_SHARE, _BACK_SHARE = 0.3, 0.6
_GONE_DUMPS = 3
_NOISE_SIGMAS = 3.5
# Each port is paired with this many of the next ones, by up to two of its inputs. The correlator waits for
# the watch, so with many ports it is paired with fewer, and by one input.
_PARTNERS, _PARTNERS_OF_MANY, _MANY_PORTS = 4, 2, 16
_OVERSAMPLING = 4


class _Fringes(NamedTuple):
    """One dump's correlation coefficients ``[lag, pair]``, their complex noise, and the inputs' powers.

    The noise ``[pair]`` is infinite where there is no data. ``power`` is ``[pair, first or second input]``,
    and ``peak`` has each pair's largest coefficient.
    """

    sizes: NDArray[np.floating]
    noise: NDArray[np.floating]
    power: NDArray[np.floating]
    peak: NDArray[np.floating]


class _Usual(NamedTuple):
    """Each ``[pair]``: the lag of the fringe, its size there, and whether it is one to watch."""

    lag: NDArray[np.intp]
    level: NDArray[np.floating]
    watched: Mask

    def now(self, fringes: _Fringes) -> NDArray[np.floating]:
        return fringes.sizes[self.lag, np.arange(len(self.lag))]


class FringeWatch:
    """Flags a port as `Flag.UNALIGNED` from the dump in which all its strong fringes vanish at once.

    Each of the ``ports`` has an equal run of the inputs. The flag stays until the fringes are back where they
    were, or the delays are changed. Of two ports, both are named. Dumps may be on either device, and pass
    straight through, except that a few wait while a loss is confirmed.
    """

    def __init__(self, ports: int) -> None:
        self._ports = ports
        self._history: deque[_Fringes] = deque(maxlen=_MAX_HISTORY)
        self._waiting: list[tuple[Visibilities, _Fringes]] = []
        self._lost: dict[int, _Usual] = {}
        self._ever_lost: dict[int, str] = {}
        self._last: Visibilities | None = None

    def push(self, dump: Visibilities) -> list[Visibilities]:
        """Take a dump, and return those that are finished, in order."""
        if self._ports < 2:
            return [dump]
        finished, last = [], self._last
        if last is None or not same_setup(last, dump):
            finished = self.flush()
            self._history.clear()
            if last is None or _alignment(last) != _alignment(dump):
                self._lost.clear()
                self._choose_pairs(dump.telescope.n_inputs)
        self._last = dump
        self._waiting.append((dump, self._measure(dump)))
        return finished + self._settle(at_end=False)

    def flush(self) -> list[Visibilities]:
        """Return the dumps still waiting."""
        return self._settle(at_end=True)

    def summary(self) -> list[str]:
        """A line for each port that has slipped."""
        return list(self._ever_lost.values())

    def _choose_pairs(self, inputs: int) -> None:
        self._per_port = inputs // self._ports
        partners, used = (_PARTNERS_OF_MANY, 1) if self._ports > _MANY_PORTS else (_PARTNERS, 2)
        steps = range(1, partners + 1)
        ports = {(port, (port + step) % self._ports) for port in range(self._ports) for step in steps}
        pairs = np.array(sorted({(max(pair), min(pair)) for pair in ports if pair[0] != pair[1]}))
        self._pairs = np.concatenate([pairs * self._per_port + k for k in range(min(self._per_port, used))])
        self._on_port = (self._pairs // self._per_port == np.arange(self._ports)[:, None, None]).any(axis=2)

    def _measure(self, dump: Visibilities) -> _Fringes:
        xp, (i, j), channels = module_of(dump.vis), self._pairs.T, dump.band.channels
        baselines = np.concatenate([baseline_index(i, j), baseline_index(i, i), baseline_index(j, j)])
        where = [send(xp, index.astype(np.int32)) for index in (np.arange(channels), baselines)]
        vis, counts, flags = (
            to_host(gather(Compact(xp.ascontiguousarray(values)), *where)).reshape(channels, 3, -1)
            for values in (dump.vis, dump.counts, dump.flags)
        )
        power = np.abs(vis[:, 1:]).astype(float)
        usable = (flags[:, 0] == 0) & np.isfinite(vis).all(axis=1) & (power > 0).all(axis=1)
        weights, power = counts[:, 0] * usable, np.where(usable[:, None], power, 1)
        total = weights.sum(axis=0)
        weighted = np.where(usable, vis[:, 0], 0) * (
            weights / np.maximum(total, 1) / np.sqrt(power.prod(axis=1))
        )
        lags = channels * _OVERSAMPLING if channels > 1 else 1
        sizes = np.abs(np.fft.fft(np.ascontiguousarray(weighted.T, np.complex64), lags)).T
        noise = np.where(total > 0, np.maximum(total, 1) ** -0.5, np.inf)
        # The geometric mean, which a source changes by the same share as the coefficients have.
        mean_power = np.exp(np.log(power).sum(axis=0) / np.maximum(usable.sum(axis=0), 1))
        return _Fringes(sizes, noise, mean_power.T, sizes.max(axis=0))

    def _settle(self, at_end: bool) -> list[Visibilities]:
        finished = []
        while self._waiting:
            usual = self._usual()
            if usual is not None and len(weakened := self._ports_where(usual, self._weakened(usual))):
                slipped, undecided = self._slipped(usual, weakened, at_end)
                if undecided:
                    break
                self._name(slipped, usual)
            dump, fringes = self._waiting.pop(0)
            if np.isfinite(fringes.noise).any():
                self._history.append(fringes)
            self._notice_returns(dump, fringes)
            finished.append(self._flagged(dump))
        return finished

    def _usual(self) -> _Usual | None:
        if len(self._history) < _MIN_HISTORY:
            return None
        latest = self._history[-1]
        lag = latest.sizes.argmax(axis=0)
        levels = np.array([fringes.peak for fringes in self._history])
        noise = np.array([fringes.noise for fringes in self._history])
        level = levels[-_MIN_HISTORY:].mean(axis=0)
        steady = (np.abs(levels - level) < _STEADY_SHARE * level + 2.5 * noise).all(axis=0)
        strong = (levels > _STRONG_SIGMAS * noise / 2**0.5)[-_MIN_HISTORY:].all(axis=0)
        return _Usual(lag, level, steady & strong & ~self._on_port[list(self._lost)].any(axis=0))

    def _weakened(self, usual: _Usual) -> Mask:
        """``[pair]``, for the first waiting dump, in which the samples may have slipped part-way."""
        fringes = self._waiting[0][1]
        allowance = 0.03 * usual.level + 2.5 * fringes.noise
        return (usual.now(fringes) < usual.level - allowance) | np.isinf(fringes.noise)

    def _ports_where(self, usual: _Usual, condition: Mask) -> NDArray[np.intp]:
        """The ports that have fringes to watch, all of which meet a condition ``[pair]``."""
        watched = self._on_port & usual.watched
        return np.flatnonzero(watched.any(axis=1) & ~(watched & ~condition).any(axis=1))

    def _slipped(self, usual: _Usual, ports: NDArray[np.intp], at_end: bool) -> tuple[list[int], bool]:
        """Those of some ports whose fringes have stayed away, and whether it takes more dumps to tell."""
        later = [fringes for _, fringes in self._waiting[1:]] or ([self._waiting[0][1]] if at_end else [])
        holding = np.zeros_like(usual.watched)
        for fringes in later:
            size, seen = usual.now(fringes), np.isfinite(fringes.noise)
            faint = size < np.maximum(_GONE_SHARE * usual.level, _NOISE_SIGMAS * fringes.noise / 2**0.5)
            moved = (size < _BACK_SHARE * usual.level) & (fringes.peak > 0.8 * usual.level)
            ports = np.intersect1d(ports, self._ports_where(usual, (faint | moved) & seen))
            holding |= usual.watched & (size > _BACK_SHARE * usual.level)
        if len(ports) and len(later) < _GONE_DUMPS and not at_end:
            return [], True
        if len(ports) and not holding.any():
            # A source that sets, or is switched off, takes its power from the inputs too.
            before, after = (
                fringes.power[usual.watched].prod(axis=1) for fringes in (self._history[-1], later[-1])
            )
            if np.mean(1 - np.sqrt(after / before)) > np.mean(usual.level[usual.watched]) / 2:
                return [], False
        return ports.tolist(), False

    def _name(self, ports: list[int], usual: _Usual) -> None:
        dump = self._waiting[0][0]
        for port in ports:
            self._lost[port] = usual._replace(watched=usual.watched & self._on_port[port])
            self._ever_lost[port] = (
                f"{self._described(port, dump)} lost its fringes at sample {dump.first_sample:,}, as after a "
                "drop of samples, and is flagged UNALIGNED from there"
            )
            logger.warning("%s", self._ever_lost[port])

    def _notice_returns(self, dump: Visibilities, fringes: _Fringes) -> None:
        for port, usual in list(self._lost.items()):
            back = usual.now(fringes) > np.maximum(_BACK_SHARE * usual.level, _NOISE_SIGMAS * fringes.noise)
            # The dump in which it slipped may hold most of its fringes yet.
            earlier = usual.now(self._history[-2]) if len(self._history) > 1 else usual.level
            if (back & (earlier < _BACK_SHARE * usual.level))[usual.watched].any():
                del self._lost[port]
                self._ever_lost[port] += f" until sample {dump.first_sample:,}"
                logger.info("%s has its fringes again", self._described(port, dump))

    def _described(self, port: int, dump: Visibilities) -> str:
        return f"port {port} ({dump.telescope.antennas[port * self._per_port // dump.telescope.n_pols]})"

    def _flagged(self, dump: Visibilities) -> Visibilities:
        if not self._lost:
            return dump
        i, j = (inputs // self._per_port for inputs in baseline_inputs(dump.telescope.n_inputs))
        slipped = (np.isin(i, list(self._lost)) | np.isin(j, list(self._lost))) & (i != j)
        flags = to_host(dump.flags) | slipped * np.uint16(Flag.UNALIGNED)
        return dump.changed(flags=module_of(dump.vis).asarray(flags))


def _alignment(dump: Visibilities) -> tuple[object, ...]:
    return dump.telescope, dump.fixed_delays_s, dump.band.channels
