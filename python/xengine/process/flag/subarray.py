"""A few antennas' visibilities over a window, on the host, for asking where a signal comes from."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from xengine.kernels.device import DeviceArray, module_of, to_host
from xengine.kernels.flagging.compact import Compact, gather
from xengine.kernels.gpu.send import send
from xengine.model import Flag, Visibilities, baseline_index
from xengine.model.astrometry import SPEED_OF_LIGHT, icrs_to_enu, sun_position
from xengine.process.flag.readings import Readings

_MAX_ANTENNAS = 12
# Values with only these causes are the very ones in question.
_IN_QUESTION = Flag.INTERFERENCE | Flag.KURTOSIS


def working_antennas(faulty: NDArray[np.bool_], n_pols: int) -> NDArray[np.intp]:
    """A few antennas, spread through the list, of those with the fewest ``faulty`` inputs ``[input]``."""
    faults = faulty.reshape(-1, n_pols).sum(axis=1)
    working = np.flatnonzero(faults == 0)
    if len(working) < 2:
        working = np.flatnonzero(faults < n_pols)
    return working[np.linspace(0, len(working) - 1, min(len(working), _MAX_ANTENNAS)).round().astype(int)]


class Subarray:
    """The parallel hands of some antennas, in some ``channels`` of each dump of a window.

    cross: complex64 ``[time, channel, pol, pair]``, which is 0 where not ``usable``.
    power: ``[time, channel, pol, antenna]``, likewise.
    counts: ``[time, channel]``, the usual number of samples behind them.
    pairs: the two antennas of each pair, as places in ``power``.
    """

    def __init__(
        self,
        dumps: Sequence[Visibilities],
        flags: Sequence[DeviceArray],
        readings: Sequence[Readings],
        channels: NDArray[np.intp],
        antennas: NDArray[np.intp],
    ) -> None:
        self.dumps, self.channels, self.antennas = dumps, channels, antennas
        self.pairs = a, b = np.tril_indices(len(antennas), -1)
        xp, n_pols = module_of(dumps[0].vis), dumps[0].telescope.n_pols
        inputs = antennas * n_pols + np.arange(n_pols)[:, None]
        baselines = np.hstack([baseline_index(inputs[:, a], inputs[:, b]), baseline_index(inputs, inputs)])
        where = send(xp, channels.astype(np.int32)), send(xp, baselines.ravel().astype(np.int32))
        vis, causes = (
            np.stack([to_host(gather(Compact(plane), *where)) for plane in planes]).reshape(
                len(dumps), len(channels), *baselines.shape
            )
            for planes in ([dump.vis for dump in dumps], flags)
        )
        usable = causes & ~np.uint16(_IN_QUESTION) == 0
        if not usable.all():
            np.copyto(vis, 0, where=~usable)
        self.cross, self.power = vis[..., : len(a)], np.abs(vis[..., len(a) :])
        self.usable = usable[..., : len(a)]
        if not (heard := self.power > 0).all():
            self.usable = self.usable & heard.take(a, axis=3) & heard.take(b, axis=3)
        counts = np.stack([each.counts.T[inputs.ravel()].take(channels, axis=1) for each in readings])
        self.counts = np.maximum(counts.sum(axis=1) / np.maximum((counts > 0).sum(axis=1), 1), 1)

    @property
    def has_geometry(self) -> bool:
        """Whether positions, frequencies and times are known, as the rest of this class needs."""
        dump = self.dumps[0]
        known = (
            dump.telescope.site,
            dump.telescope.positions_m,
            dump.clock.epoch_ns,
            dump.clock.sample_rate_hz,
        )
        return None not in (*known, dump.band.first_channel_hz, dump.band.channel_width_hz)

    @cached_property
    def frequencies_hz(self) -> NDArray[np.float64]:
        """``[channel]``."""
        return self.dumps[0].band.frequencies_hz()[self.channels]

    @cached_property
    def baselines_s(self) -> NDArray[np.float64]:
        """``[pair, east/north/up]``, in light seconds."""
        places_s = np.array(self.dumps[0].telescope.positions_m)[self.antennas] / SPEED_OF_LIGHT
        return places_s[self.pairs[0]] - places_s[self.pairs[1]]

    @cached_property
    def toward_centre(self) -> NDArray[np.float64]:
        """``[time, east/north/up]``, the direction whose delay was removed: zero where none was."""
        return np.array([_toward(dump.phase_centre, dump) for dump in self.dumps])

    @cached_property
    def toward_sun(self) -> NDArray[np.float64]:
        """``[time, east/north/up]``."""
        site = self.dumps[0].telescope.site
        assert site is not None
        return np.array([_toward(sun_position(site, dump.midpoint_ns()), dump) for dump in self.dumps])

    def fringes(self, offsets: NDArray[np.float64]) -> NDArray[np.complex64]:
        """The phase ``[time, channel, 1, pair]`` of a source at ``[time, east/north/up]`` from the centre."""
        turns = (offsets @ self.baselines_s.T)[:, None, None, :] * self.frequencies_hz[:, None, None]
        return phasors(turns)


def phasors(turns: NDArray[np.float64]) -> NDArray[np.complex64]:
    """``exp(2πi turns)``."""
    radians = ((turns - np.rint(turns)) * math.tau).astype(np.float32)
    return np.stack([np.cos(radians), np.sin(radians)], axis=-1).view(np.complex64)[..., 0]


def _toward(position: tuple[float, float] | None, dump: Visibilities) -> NDArray[np.float64]:
    if position is None or dump.telescope.site is None:
        return np.zeros(3)
    return icrs_to_enu(*position, dump.telescope.site, dump.midpoint_ns())
