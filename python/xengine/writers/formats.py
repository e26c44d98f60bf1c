"""The table of visibility formats. A new format is one module and one row of `FORMATS`."""

import importlib.util
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from xengine.model.settings import SettingError, Settings
from xengine.writers.base import DumpOutput, Entry
from xengine.writers.csv_series import CsvOutput
from xengine.writers.measurement_set import MeasurementSetOutput
from xengine.writers.ms_reader import read_measurement_set
from xengine.writers.npz import NpzOutput, read_npz
from xengine.writers.settings import ReaderSettings
from xengine.writers.uvfits import UvfitsOutput
from xengine.writers.uvfits_reader import read_uvfits
from xengine.writers.uvh5 import Uvh5Output
from xengine.writers.uvh5_reader import read_uvh5


@dataclass(frozen=True)
class Format:
    """A kind of visibility file.

    output: builds one file.
    read: gives a file's dumps in order. None where the format is only written.
    libraries: the modules that it needs from optional packages.
    options: the settings that it takes and some other formats do not.
    """

    output: type[DumpOutput]
    read: Callable[[Path, ReaderSettings], Iterator[Entry]] | None
    libraries: tuple[str, ...] = ()
    options: tuple[str, ...] = ()

    def load(self) -> None:
        """Import what writing needs. In mid-run that would take the GIL from the correlator."""
        for module in self.libraries:
            importlib.import_module(module)
        self.output.load()


FORMATS = {
    ".npz": Format(NpzOutput, read_npz),
    ".uvh5": Format(Uvh5Output, read_uvh5, ("h5py",), ("spectral_window",)),
    ".ms": Format(
        MeasurementSetOutput,
        read_measurement_set,
        ("casacore.tables",),
        ("spectral_window", "data_column", "casa_alias"),
    ),
    ".uvfits": Format(UvfitsOutput, read_uvfits, ("astropy.io.fits",), ("spectral_window", "casa_alias")),
    ".csv": Format(CsvOutput, None, options=("baselines", "subbands")),
}
WRITE_SUFFIXES = tuple(FORMATS)
READ_SUFFIXES = tuple(suffix for suffix, format in FORMATS.items() if format.read)
_PACKAGE_NAMES = {"casacore": "python-casacore"}


def listed(suffixes: tuple[str, ...]) -> str:
    """Suffixes as words for a message or a help text, such as ".npz, .uvh5 or .ms"."""
    return " or ".join(filter(None, (", ".join(suffixes[:-1]), suffixes[-1])))


def is_visibility_file(path: str | os.PathLike[str]) -> bool:
    """Whether the name is that of a format that can be read."""
    return Path(path).suffix.lower() in READ_SUFFIXES


def format_of(path: Path, verb: str, settings: Settings) -> Format:
    """The format in which to "read" or "write" a file.

    Raises if there is none, if it lacks a library, or if a setting is only for other formats.
    """
    known = READ_SUFFIXES if verb == "read" else WRITE_SUFFIXES
    if path.suffix.lower() not in known:
        raise ValueError(f"cannot {verb} visibilities as {path}: the name must end in {listed(known)}")
    format = FORMATS[path.suffix.lower()]
    for name in settings.model_dump(exclude_defaults=True):
        takers = tuple(suffix for suffix, other in FORMATS.items() if name in other.options)
        if takers and name not in format.options:
            raise SettingError(name, f"is for a {listed(takers)}, and not for {path}")
    packages = [module.partition(".")[0] for module in format.libraries]
    absent = [name for name in packages if importlib.util.find_spec(name) is None]
    if missing := [_PACKAGE_NAMES.get(name, name) for name in absent]:
        raise ModuleNotFoundError(
            f"{path} needs {' and '.join(missing)}: run `pip install {' '.join(missing)}`"
        )
    return format
