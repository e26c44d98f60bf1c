"""Describe a capture or a visibility file."""

import argparse
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from xengine.captures import open_capture
from xengine.captures.capture import file_size, optional_library
from xengine.captures.formats import format_of
from xengine.cli import _capture_options
from xengine.model import Band, Clock, Telescope
from xengine.model.clock import format_time
from xengine.writers import read_dumps
from xengine.writers.formats import READ_SUFFIXES

Facts = Iterator[tuple[str, object]]
_NAMES_SHOWN = 6
_UNIX_EPOCH_JD = 2440587.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="a visibility file, or the files of one capture"
    )
    _capture_options.add_format_arguments(parser)


def run(args: argparse.Namespace) -> None:
    paths = [Path(name) for name in args.files]
    suffix = "" if args.format else paths[0].suffix.lower()
    if suffix in READ_SUFFIXES:
        facts = [fact for path in paths for fact in _visibility_facts(path)]
    elif suffix in (".ms", ".uvfits"):
        facts = [fact for path in paths for fact in _exported_facts(path)]
    else:
        facts = list(_capture_facts(paths, args))
    for name, value in facts:
        # Names come from the file, and must not steer the terminal.
        print(f"{name + ':':17}" + "".join(c if c.isprintable() else "?" for c in str(value)))


def _capture_facts(paths: list[Path], args: argparse.Namespace) -> Facts:
    format = args.format or format_of(paths[0])
    yield "file", ", ".join(map(str, paths))
    yield "format", format
    if format == "raw" and (args.array, args.inputs, args.channels) == (None, None, None):
        yield "bytes", sum(map(file_size, paths))
        yield "shape", "not in the file: give --array, or --inputs and --channels"
        return
    reader = open_capture(paths, **_capture_options.format_options(args))
    reader.close()
    yield from _array_facts(reader.array.telescope, reader.array.band, reader.clock)
    yield "sample type", reader.layout.sample_type
    yield "order", reader.layout.order
    if reader.layout.samples_per_item > 1:
        yield "samples an item", reader.layout.samples_per_item
    runs = [track.runs for track in reader.tracks]
    first, stop = (
        min(r.first_sample for part in runs for r in part),
        max(r.stop for part in runs for r in part),
    )
    yield "samples", max(sum(run.samples for run in part) for part in runs)
    yield from _time_facts(reader.clock, first, stop)
    steps = [step for part in runs for step in pairwise(part)]
    gaps = [after.first_sample - run.stop for run, after in steps if after.first_sample > run.stop]
    yield "gaps", f"{len(gaps)}, of {sum(gaps)} samples in all" if gaps else "none"
    if retunes := sum(run.retune_hz != after.retune_hz for run, after in steps):
        yield "retunes", retunes


def _visibility_facts(path: Path) -> Facts:
    first = None
    dumps = values = flagged = 0
    for dump in read_dumps(path):
        first = first or dump
        dumps, values = dumps + 1, values + dump.vis.size
        flagged += int(np.count_nonzero(dump.flags)) * (dump.vis.size // dump.flags.size)
    if first is None:
        raise ValueError(f"{path} holds no dumps")
    yield "file", path
    yield "format", f"{path.suffix[1:].lower()} visibilities"
    yield from _array_facts(first.telescope, first.band, first.clock)
    yield "baselines", first.vis.shape[1]
    yield "dumps", dumps
    yield "integration", f"{first.samples} samples{_seconds(first.clock, first.samples, ', ')}"
    yield from _time_facts(first.clock, first.first_sample, dump.first_sample + dump.samples)
    centre = first.phase_centre
    yield "phase centre", f"RA {centre[0]:.5f} deg, Dec {centre[1]:.5f} deg" if centre else "none"
    yield "flagged", f"{flagged / values:.1%}"


def _exported_facts(path: Path) -> Facts:
    """The formats that we write but do not replay, from their metadata alone."""
    path.stat()
    read = _measurement_set if path.suffix.lower() == ".ms" else _uvfits
    try:
        name, antennas, frequencies_hz, julian_dates = read(path)
    except (OSError, RuntimeError, KeyError) as error:
        raise ValueError(f"{path} cannot be read: {error}") from None
    yield "file", path
    yield "format", f"{path.suffix[1:].lower()} visibilities"
    yield "telescope", name
    yield "antennas", antennas
    yield "channels", len(frequencies_hz)
    yield "band", f"centres {frequencies_hz[0] / 1e6:.10g} to {frequencies_hz[-1] / 1e6:.10g} MHz"
    yield "dumps", len(julian_dates)
    for which, date in ("first", julian_dates[0]), ("last", julian_dates[-1]):
        yield f"{which} midpoint", format_time(round((date - _UNIX_EPOCH_JD) * 86_400_000) * 10**6)[:23] + "Z"


def _measurement_set(path: Path) -> tuple[str, int, Any, Any]:
    (path / "table.dat").stat()
    optional_library("casacore", "Measurement Set", package="python-casacore")
    from casacore.tables import table

    def column(part: str, name: str) -> Any:
        with table(str(path / part), ack=False) as rows:
            return [rows.getcell(name, row) for row in range(len(rows))] if part else rows.getcol(name)

    frequencies_hz = np.concatenate(column("SPECTRAL_WINDOW", "CHAN_FREQ"))
    dates = np.unique(column("", "TIME")) / 86400 + 2400000.5
    return column("OBSERVATION", "TELESCOPE_NAME")[0], len(column("ANTENNA", "NAME")), frequencies_hz, dates


def _uvfits(path: Path) -> tuple[str, int, Any, Any]:
    data = optional_library("pyuvdata", "UVFITS").UVData.from_file(
        str(path), read_data=False, run_check=False
    )
    return data.telescope.name, data.telescope.Nants, data.freq_array, np.unique(data.time_array)


def _array_facts(telescope: Telescope, band: Band, clock: Clock) -> Facts:
    if telescope.name:
        yield "telescope", telescope.name
    if site := telescope.site:
        yield (
            "site",
            f"latitude {site.latitude_deg:.5f}, longitude {site.longitude_deg:.5f}, {site.height_m:.1f} m",
        )
    more = ", ..." if telescope.n_antennas > _NAMES_SHOWN else ""
    yield "antennas", f"{telescope.n_antennas} ({', '.join(telescope.antennas[:_NAMES_SHOWN])}{more})"
    yield "polarisations", f"{telescope.n_pols} ({', '.join(telescope.polarizations)})"
    yield "inputs", telescope.n_inputs
    yield "channels", band.channels
    if band.first_channel_hz is None or band.channel_width_hz is None:
        yield "band", "unknown"
    else:
        low, high = band.frequencies_hz()[[0, -1]] / 1e6
        yield "band", f"centres {low:.10g} to {high:.10g} MHz, in steps of {band.channel_width_hz:.10g} Hz"
    yield "sample rate", f"{clock.sample_rate_hz:.10g} Hz" if clock.sample_rate_hz else "unknown"


def _time_facts(clock: Clock, first: int, stop: int) -> Facts:
    if clock.epoch_ns is None or (first and not clock.sample_rate_hz):
        yield "start", "unknown"
    else:
        yield "start", format_time(clock.time_ns(first) if first else clock.epoch_ns)
    yield "duration", _seconds(clock, stop - first) or "unknown"


def _seconds(clock: Clock, samples: int, prefix: str = "") -> str:
    return f"{prefix}{float(clock.seconds(samples)):.6g} s" if clock.sample_rate_hz else ""
