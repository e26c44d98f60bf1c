"""Count a mishap every time, and log it without flooding the log."""

import logging
import math
import time

_QUIET_SECONDS = 5.0


class Tally:
    """The first mishap is logged at once, and later ones as a total every few seconds and on `flush`."""

    def __init__(self, logger: logging.Logger, what: str) -> None:
        self.total = 0
        self._logger = logger
        self._what = what
        self._unlogged_cause: str | None = None
        self._logged_at = -math.inf

    def add(self, cause: str, count: int = 1) -> None:
        self.total += count
        self._unlogged_cause = cause
        if time.monotonic() - self._logged_at >= _QUIET_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self._unlogged_cause is not None:
            self._logger.warning("%s: %d so far (%.200s)", self._what, self.total, self._unlogged_cause)
            self._unlogged_cause, self._logged_at = None, time.monotonic()
