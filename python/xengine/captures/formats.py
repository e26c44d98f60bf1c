"""Tells a capture's format from its name."""

from collections.abc import Callable
from pathlib import Path

from xengine.captures import dada, guppi, raw, sigmf, sigmf_files, vdif
from xengine.captures.capture import Capture, Declared, file_size
from xengine.model import Layout

FORMATS: dict[str, Callable[[list[Path], Declared], list[Capture]]] = {
    "raw": raw.describe,
    "sigmf": sigmf.describe,
    "guppi": guppi.describe,
    "dada": dada.describe,
    "vdif": vdif.describe,
}
_SUFFIXES = {
    "sigmf": (sigmf_files.META, sigmf_files.DATA, sigmf_files.COLLECTION, *sigmf_files.ARCHIVES),
    "guppi": (".guppi",),
    "dada": (".dada",),
    "vdif": (".vdif",),
}
# Any bytes correlate, so these would give a result, and a wrong one.
_NOT_RAW = {
    "has a header: save the samples with numpy's tofile": (".npy",),
    "holds visibilities, not voltages": (".npz", ".uvh5", ".uvfits", ".ms"),
    "holds gains, not voltages": (".calh5",),
    "is packed: unpack it first": (".gz", ".bz2", ".xz", ".zst", ".zip", ".tar"),
    "describes a telescope, and is no capture: see --array": (".toml", ".csv"),
    "is in a format that cannot be read": (".h5", ".hdf", ".hdf5", ".fits", ".fil", ".wav", ".m5b", ".cu8"),
}


def format_of(path: Path) -> str:
    """Any name may be a raw file's, so one that starts with a GUPPI or PSRDADA header is taken for that."""
    for name, suffixes in _SUFFIXES.items():
        if path.name.lower().endswith(suffixes):
            return name
    if guppi.NUMBERED.fullmatch(path.name):
        return "guppi"
    if not path.exists() and Path(f"{path}{sigmf_files.META}").exists():
        return "sigmf"
    for cause, suffixes in _NOT_RAW.items():
        if path.suffix.lower() in suffixes and path.exists():
            raise ValueError(f"{path} {cause} (if it is bare samples after all, give --format raw)")
    file_size(path)
    with open(path, "rb") as file:
        start = file.read(4096)
    return "guppi" if guppi.FIRST_CARD.match(start) else "dada" if dada.HEADER_START.match(start) else "raw"


def describe(paths: list[Path], format: str | None, declared: Declared) -> list[Capture]:
    """What each file of a capture says of itself."""
    if not paths:
        raise ValueError("no capture file is given")
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("a capture file is given twice")
    names = sorted({format} if format else set(map(format_of, paths)))
    if len(names) > 1:
        raise ValueError(f"the files of a capture must have one format, not {' and '.join(names)}")
    if names[0] not in FORMATS:
        raise ValueError(f"the format {names[0]!r} is not one of {', '.join(FORMATS)}")
    captures = FORMATS[names[0]](paths, declared)
    path, layout = captures[0].path, captures[0].layout
    if declared.sample_type not in (None, layout.sample_type):
        raise ValueError(f"{path} has samples of type {layout.sample_type}, not {declared.sample_type}")
    if declared.order and Layout(declared.order).axes != layout.axes:
        raise ValueError(f"{path} has the order {layout.order}, not {declared.order}")
    return captures
