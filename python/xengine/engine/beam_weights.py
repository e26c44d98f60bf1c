"""The weights that add a direction's signal in phase: from the delay model, the gains and the masks."""

import functools
import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.engine.delays import DelayModel
from xengine.engine.steering import Steering
from xengine.model import Band, Clock, Site
from xengine.model.astrometry import SPEED_OF_LIGHT
from xengine.model.clock import NS_PER_SECOND
from xengine.model.sky import Source, input_positions

logger = logging.getLogger(__name__)


def check_beams(steering: Steering, band: Band, count: int, clock: Clock | None = None) -> None:
    """Refuse beams and gains that cannot be used. ``clock`` is given once the time should be known."""
    telescope = steering.array.telescope
    if len(steering.beams) != count:
        raise ValueError(f"the correlator was made with {count} beams, and cannot take {len(steering.beams)}")
    if steering.gains is not None:
        if not count:
            raise ValueError("the correlator uses gains only for beams, and has none")
        steering.gains.matched_to(telescope, band)
    if count:
        input_positions(telescope)
        band.frequencies_hz()
    if any(beam.moves for beam in steering.beams):
        if telescope.site is None:
            raise ValueError("beams that follow the sky need an array file with a [site] table")
        if clock:
            clock.time_ns(0)


def steady_samples(steering: Steering, clock: Clock, band: Band) -> int | None:
    """How long the phases may be held: as long as the correlator's, and a second at most. None for ever."""
    if not any(beam.moves for beam in steering.beams):
        return None
    steady = DelayModel(steering.array.telescope, None, (0.0, 0.0)).steady_samples(clock, band)
    return max(min(steady or 2**62, clock.samples(1)), 1)


def delays_s(steering: Steering, time_ns: int | None) -> NDArray[np.float64]:
    """Seconds ``[input, beam]`` by which each beam's signal is late. Only beams that move need the time."""
    telescope = steering.array.telescope
    if time_ns is None:
        toward = _directions(steering.beams, telescope.site, None)
    else:
        # Astrometry for every beam is slow, and within a second the sky moves straight to 1e-9 radians.
        second, nanoseconds = divmod(time_ns, NS_PER_SECOND)
        early, late = (
            _directions(steering.beams, telescope.site, whole * NS_PER_SECOND)
            for whole in (second, second + 1)
        )
        toward = early + (late - early) * (nanoseconds / NS_PER_SECOND)
    fixed_s = np.array(steering.delays.fixed_s or [0.0])
    return fixed_s[:, None] - input_positions(telescope) @ toward.T / SPEED_OF_LIGHT


def input_factors(steering: Steering, band: Band) -> NDArray[np.complex64]:
    """``[channel, input]``: the inverse gain over the number of inputs used, or zero for one left out."""
    telescope = steering.array.telescope
    used: Any = np.ones((band.channels, telescope.n_inputs), bool)
    used[:, [*telescope.bad_inputs, *steering.mask_inputs]] = False
    values: Any = 1
    if steering.gains is not None:
        try:
            gains = steering.gains.matched_to(telescope, band)
            values, used = np.where(gains.flagged, 1, gains.values), used & ~gains.flagged
        except ValueError as error:  # they matched when they were given
            logger.warning("since the retune, the beams go without gains: %s", error)
    feeds = used.reshape(band.channels, -1, telescope.n_pols)
    shares = feeds / np.maximum(feeds.sum(axis=1, keepdims=True), 1)
    return (shares.reshape(used.shape) / values).astype(np.complex64)


@functools.lru_cache(maxsize=8)
def _directions(beams: tuple[Source, ...], site: Site | None, time_ns: int | None) -> NDArray[np.float64]:
    return np.array([beam.direction(site, time_ns) for beam in beams])
