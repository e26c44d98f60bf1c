"""Notices when the correlator tracks a position that the telescope cannot see."""

import logging

from xengine.model import Visibilities
from xengine.model.clock import NS_PER_SECOND, format_time
from xengine.model.sky import stopped_direction

logger = logging.getLogger(__name__)


class HorizonWatch:
    """Warns as a phase centre is found below the horizon. Astrometry is slow, so it looks once a minute."""

    def __init__(self) -> None:
        self._looked: tuple[tuple[float, float], int] | None = None
        self._below: tuple[float, float] | None = None

    def see(self, dump: Visibilities) -> None:
        if (centre := dump.phase_centre) is None:
            return
        time_ns = dump.midpoint_ns()
        if (moment := (centre, time_ns // (60 * NS_PER_SECOND))) == self._looked:
            return
        below = centre if stopped_direction(dump)[2] < 0 else None
        if below and below != self._below:
            logger.warning(
                "the phase centre, RA %g and Dec %g degrees, is below the horizon at %s",
                *below,
                format_time(time_ns),
            )
        self._looked, self._below = moment, below
