"""What the formats share: the base of their outputs, and what their readers give."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.model import Visibilities
from xengine.storage.destination import Destination
from xengine.storage.output import Output
from xengine.writers.settings import WriterSettings

_DAMAGE = OSError, LookupError, RuntimeError, TypeError, ValueError, AttributeError, ArithmeticError


@dataclass
class FlagTally:
    """How many values a file holds, and how many of them are flagged.

    A dump has a place for every baseline and product, but another telescope's file may lack some, and
    observatories' formats hold an antenna's own cross product twice.
    """

    values: int = 0
    flagged: int = 0

    def add(self, other: "FlagTally") -> None:
        self.values += other.values
        self.flagged += other.flagged

    @classmethod
    def of(cls, flags: NDArray[Any], n_values: int | None = None) -> "FlagTally":
        """From an array that is not zero where a value is flagged, and that broadcasts to ``n_values``."""
        n_values = n_values or flags.size
        return cls(n_values, int(np.count_nonzero(flags)) * (n_values // flags.size))


@dataclass(frozen=True)
class Entry:
    """A dump that was read, and the tally of its values as they lie in the file.

    absent_values: the places in the dump, flagged NO_DATA, for which the file has no row or channel.
    """

    dump: Visibilities
    tally: FlagTally
    absent_values: int = 0


class DumpOutput(Output):
    """A file of dumps, whole after each. `append` adds to ``tally`` what it has put in the file."""

    always_readable = True

    def __init__(self, destination: Destination, settings: WriterSettings) -> None:
        super().__init__(destination, settings.sync_seconds)
        self.settings = settings
        self.tally = FlagTally()

    @staticmethod
    def load() -> None:
        """Read ahead of the run what the first dump would otherwise wait for."""

    @staticmethod
    def lacks(dump: Visibilities) -> str | None:
        """What a dump lacks that every file of this format needs."""
        return None


@contextmanager
def damage_named(path: Path, format_name: str, *more: type[Exception]) -> Iterator[None]:
    """Turns what a library or a parser raises on a damaged file into one line that names the file."""
    kinds: tuple[type[Exception], ...] = *_DAMAGE, *more
    try:
        yield
    except kinds as error:
        reason = str(error.args[0] if isinstance(error, KeyError) else error).strip().partition("\n")[0]
        raise ValueError(f"cannot read {path} as {format_name}: {reason}") from None
