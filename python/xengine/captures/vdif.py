"""VDIF, decoded by baseband. Each thread is an input."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.captures.capture import Capture, Declared, Job, Run, file_size, optional_library, shaped
from xengine.model import Array, Layout
from xengine.model.clock import parse_time
from xengine.model.stream import Gaps

logger = logging.getLogger(__name__)

# By bits a part: the scale and offset that turn baseband's levels back into integers.
_TO_INTEGERS = {1: (1.0, 0.0), 2: (1.0, 0.0), 4: (2.95, 0.0), 8: (35.5, -0.5)}
# Decoding is slow, and a read must return promptly.
_READ_BYTES = 2**21
# A file that claims to span this many times the frames it holds has a corrupt time in it.
_MAX_SPARSENESS = 100


@dataclass
class _Decoder:
    path: Path
    stream: Any
    block_samples: int = 1
    lock: Any = field(default_factory=threading.Lock)
    has_warned: bool = False

    def jobs(self, sample: int, first_channel: int, target: NDArray[Any]) -> Iterator[Job]:
        yield partial(self._decode, sample, first_channel, target[:, 0])

    def _decode(self, sample: int, first_channel: int, target: NDArray[Any]) -> Gaps:
        samples, channels = target.shape[:2]
        with self.lock:
            levels = self._read(sample, samples)[..., first_channel : first_channel + channels]
        lost = np.isnan(levels[..., 0])
        scale, offset = _TO_INTEGERS[self.stream.bps]
        parts = np.zeros((samples, channels, levels.shape[1], 2), np.int8)
        for index, values in enumerate([levels.real, levels.imag] if self.stream.complex_data else [levels]):
            parts[..., index] = np.rint(np.nan_to_num(values) * scale + offset).transpose(0, 2, 1)
        target[...] = parts.view(np.uint16).reshape(target.shape)
        threads, edges = np.nonzero(np.diff(lost.T, prepend=False, append=False))
        if len(edges) and not self.has_warned:
            self.has_warned = True
            logger.warning("%s has invalid or missing frames, which count as gaps", self.path)
        boxes = np.empty((len(edges) // 2, 3, 2), np.int64)
        boxes[:, 0], boxes[:, 1], boxes[:, 2] = (
            edges.reshape(-1, 2),
            (0, channels),
            threads[::2, None] + (0, 1),
        )
        return boxes

    def _read(self, sample: int, samples: int) -> NDArray[Any]:
        """``[time, thread, channel]``, with NaN for whatever cannot be decoded."""
        levels = np.full((samples, *self.stream.sample_shape), np.nan, self.stream.dtype)
        per_frame, done = self.stream.samples_per_frame, 0
        while done < samples:
            self.stream.seek(sample + done)
            try:
                self.stream.read(out=levels[done:])
                break
            except Exception as error:  # baseband has no one type for a damaged frame
                logger.debug("%s: %r", self.path, error)
                failed = max(self.stream.tell(), sample + done)
                done = (failed // per_frame + 1) * per_frame - sample
                levels[failed - sample : done] = np.nan
        return levels


def describe(paths: list[Path], declared: Declared) -> list[Capture]:
    return [_describe_file(path, declared) for path in paths]


def _describe_file(path: Path, declared: Declared) -> Capture:
    size = file_size(path)
    with _baseband_errors(path):
        stream = _open(path, declared.sample_rate_hz)
        samples, threads, channels = map(int, stream.shape)
        rate_hz = float(stream.sample_rate.to_value("Hz"))
        start = stream.start_time.copy()
        start.precision = 9
        epoch_ns = Fraction(parse_time(start.isot))
    if stream.bps not in _TO_INTEGERS:
        raise ValueError(f"{path} has {stream.bps} bits a sample, and only 1, 2, 4 and 8 can be read")
    frames = samples // stream.samples_per_frame * threads
    if not 0 < frames * stream.header0.frame_nbytes <= _MAX_SPARSENESS * size:
        raise ValueError(
            f"{path} is corrupt: the times of its first and last frames are {frames} frames apart"
        )
    if size % stream.header0.frame_nbytes:
        logger.warning("%s is cut off mid-frame, or damaged: only its whole frames are read", path)
    if not stream.complex_data:
        logger.warning("%s has real samples: they are read with an imaginary part of zero", path)
    with shaped(path):
        array = Array.from_shape(
            threads, channels, polarizations=declared.pols_in(threads), sample_rate_hz=rate_hz
        )
    runs = [Run(_Decoder(path, stream), 0, samples)]
    return Capture(path, array, Layout(), runs, epoch_ns, held=stream, read_bytes=_READ_BYTES)


def _open(path: Path, declared_hz: float | None) -> Any:
    from astropy import units
    from baseband import vdif

    with vdif.open(str(path), "rb") as frames:
        header = frames.read_header()
        if header.frame_nbytes > file_size(path):
            raise ValueError(f"its first frame takes {header.frame_nbytes} bytes, which is more than it has")
        has_rate = getattr(header, "sample_rate", 0) != 0
    rate = None if has_rate or declared_hz is None else declared_hz * units.Hz
    try:
        return vdif.open(str(path), "rs", sample_rate=rate, squeeze=False, fill_value=np.nan)
    except EOFError:
        if has_rate or rate is not None:
            raise ValueError("it has too few frames") from None
        raise ValueError(
            "its headers give no sample rate, and it lasts under a second: give --sample-rate"
        ) from None


@contextmanager
def _baseband_errors(path: Path) -> Iterator[None]:
    optional_library("baseband", "VDIF")
    from astropy.utils import iers

    # baseband warns of each damaged frame in Python's way; we count them as gaps and say so once.
    warnings.filterwarnings("ignore", module="baseband")
    try:
        with iers.conf.set_temp("auto_download", False), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except Exception as error:  # baseband has no one type for a damaged file
        cause = error.args[0] if error.args else "its headers are not valid"
        raise ValueError(f"{path} cannot be read as VDIF: {cause}") from None
