"""PSRDADA files: a text header of keys and values, then samples."""

import logging
import os
import re
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

from xengine.captures.capture import MAX_SAMPLE, Capture, Declared, Run, clip, file_size, shaped, whole_units
from xengine.captures.file_store import FileStore
from xengine.captures.header import Header, band_and_rate, later_ns, mjd_ns
from xengine.model import Array, Layout
from xengine.model.clock import NS_PER_SECOND, parse_time

logger = logging.getLogger(__name__)

HEADER_START = re.compile(rb"([\t-~]*\n)?(HDR_SIZE|HDR_VERSION|NBIT)[ \t]")
_USUAL_HEADER_BYTES = 4096
_MAX_HEADER_BYTES = 2**20
_SAMPLE_TYPES = {8: "ci8", 16: "ci16", 32: "cf32", -32: "cf32"}
_AXES = {"T": "time", "F": "channel", "P": "pol", "A": "antenna", "S": "antenna"}
_SHAPE_KEYS = ("NBIT", "NDIM", "NPOL", "NCHAN", "NANT", "ORDER", "UTC_START")


def describe(paths: list[Path], declared: Declared) -> list[Capture]:
    return [_describe_file(path, declared, first_file=path == paths[0]) for path in paths]


def _describe_file(path: Path, declared: Declared, *, first_file: bool) -> Capture:
    size = file_size(path)
    with open(path, "rb", buffering=0) as file:
        frames = _frames(path, file.fileno(), size)
    first = frames[0][0]
    array = _array(first)
    layout = _layout(first, array, declared)
    lengths = array.telescope.n_antennas, array.telescope.n_pols, array.band.channels
    if first_file and sorted(lengths)[1] > 1 and not (declared.order or first.fields.get("ORDER")):
        logger.info("%s has no ORDER: taking %s, which --order changes", path, layout.order)
    per_block, block_bytes = layout.samples_per_item, layout.item_bytes(array)
    sample_bytes = block_bytes // per_block
    origin = first.count("OBS_OFFSET", 0, least=0)
    runs: list[Run] = []
    for header, offset, length in frames:
        blocks = whole_units(path, length, block_bytes, "block" if per_block > 1 else "sample")
        start = (header.count("OBS_OFFSET", 0, least=0) - origin) // sample_bytes
        run = Run(FileStore.packed(path, offset, array, layout), start, blocks * per_block)
        runs += clip([run], runs[-1].stop, MAX_SAMPLE) if runs else [run]
    epoch_ns = later_ns(_start_ns(first), origin // sample_bytes, array.sample_rate_hz)
    overlap = first.count("OBS_OVERLAP", 0, least=0) // sample_bytes
    return Capture(path, array, layout, runs, epoch_ns, overlap=overlap)


def _frames(path: Path, descriptor: int, size: int) -> list[tuple[Header, int, int]]:
    """Each header, with the offset and length of its data. Only baseband puts several in a file."""
    frames: list[tuple[Header, int, int]] = []
    offset = 0
    while offset < size:
        try:
            header, start = _read_header(path, descriptor, offset, size)
            stated = header.count("FILE_SIZE", 0, least=0)
            if frames and any(header.fields.get(key) != frames[0][0].fields.get(key) for key in _SHAPE_KEYS):
                raise header.error(f"the header at byte {offset} is of another observation")
        except ValueError as error:
            if not frames:
                raise
            logger.warning("%s; ignoring the last %d bytes", error, size - offset)
            break
        offset = start + stated
        if offset > size:
            logger.warning("%s holds %d bytes of data, though FILE_SIZE is %d", path, size - start, stated)
        # Where frames follow each other, whatever comes after one is the next, even if it is damaged.
        more = 0 < stated < size - start and (
            frames or HEADER_START.match(os.pread(descriptor, 4096, offset))
        )
        offset = offset if more else size
        frames.append((header, start, offset - start))
    return frames


def _read_header(path: Path, descriptor: int, offset: int, size: int) -> tuple[Header, int]:
    """A header, and the offset of its data."""

    def read(length: int) -> Header:
        text = os.pread(descriptor, length, offset).partition(b"\0")[0].decode("latin-1")
        lines = (line.partition("#")[0].split(None, 1) for line in reversed(text.split("\n")))
        return Header(path, {words[0]: words[1].strip() for words in lines if len(words) == 2})

    header = read(_USUAL_HEADER_BYTES)
    if not header.fields.keys() & {"HDR_SIZE", "NBIT"}:
        raise ValueError(f"{path} has no PSRDADA header at byte {offset}")
    length = header.count("HDR_SIZE", _USUAL_HEADER_BYTES)
    if length > _MAX_HEADER_BYTES:
        raise header.error(f"HDR_SIZE is {length}, which is over the limit of {_MAX_HEADER_BYTES}")
    if offset + length >= size:
        raise header.error(f"no data follows the header of {length} bytes")
    return header if length == _USUAL_HEADER_BYTES else read(length), offset + length


def _array(header: Header) -> Array:
    if header.count("NDIM", 1) != 2:
        raise header.error("NDIM is not 2, and only complex samples can be correlated")
    antennas, pols, channels = (header.count(key, 1) for key in ("NANT", "NPOL", "NCHAN"))
    total_mhz, sample_us, centre_mhz = map(header.number, ("BW", "TSAMP", "FREQ"))
    with shaped(header.path):
        telescope = Array.from_shape(antennas * pols, channels, polarizations=pols).telescope
        band, rate_hz = band_and_rate(
            channels, centre_mhz, [total_mhz and total_mhz / channels], sample_us and sample_us / 10**6
        )
        name = header.fields.get("TELESCOPE", "")
        return Array(replace(telescope, name="" if name == "unset" else name), band, rate_hz)


def _layout(header: Header, array: Array, declared: Declared) -> Layout:
    bits = header.number("NBIT")
    sample_type = declared.sample_type or _SAMPLE_TYPES.get(int(bits or 0))
    if sample_type is None:
        raise header.error(f"NBIT is {bits}: 8, 16 and 32 can be read, and 4 with --sample-type")
    layout = Layout(declared.order or _order(header, array), sample_type)
    if 4 * layout.sample.size != abs(bits or 0):
        raise header.error(f"NBIT is {bits}, which does not fit samples of type {sample_type}")
    if layout.axes[0] == "time":
        return layout
    by_resolution, extra = divmod(header.count("RESOLUTION", 0, least=0), layout.item_bytes(array))
    samples = declared.samples_per_item or (0 if extra else by_resolution)
    if not samples:
        raise header.error(
            "time is not its slowest axis, and RESOLUTION is not a block's size: give --samples-per-item"
        )
    return replace(layout, samples_per_item=samples)


def _order(header: Header, array: Array) -> str:
    lengths = {
        "antenna": array.telescope.n_antennas,
        "pol": array.telescope.n_pols,
        "channel": array.band.channels,
    }
    long_axes = [axis for axis, length in lengths.items() if length > 1]
    letters = header.fields.get("ORDER", "").upper()
    if not letters:
        axes = ["time", *long_axes]
    else:
        axes = [_AXES.get(letter, "") for letter in letters]
        if "pol" not in axes:  # polarisations lie side by side unless the header places them
            axes.append("pol")
        axes = [axis for axis in axes if lengths.get(axis) != 1]
        if sorted(axes) != sorted(["time", *long_axes]):
            raise header.error(f"ORDER {letters!r:.20} does not place each axis once: give --order")
    return ",".join(axes + [axis for axis in lengths if axis not in axes])


def _start_ns(header: Header) -> Fraction | None:
    """When the observation began, which OBS_OFFSET counts from."""
    mjd = header.number("MJD_START")
    text = header.fields.get("UTC_START", "unset")
    if text.lower() == "unset":
        return mjd and mjd_ns(mjd)
    with shaped(header.path):
        start_ns = parse_time(f"{text[:10]}T{text[11:]}") + Fraction(header.number("PICOSECONDS") or 0, 1000)
    if mjd and not start_ns % NS_PER_SECOND:
        # Some writers keep the fraction of a second only in MJD_START, which is no finer than a double.
        decimals = min(len(header.fields["MJD_START"].partition(".")[2]), 11)
        if 2 * 86400 * NS_PER_SECOND / 10**decimals < mjd_ns(mjd) - start_ns < NS_PER_SECOND:
            return mjd_ns(mjd)
    return start_ns
