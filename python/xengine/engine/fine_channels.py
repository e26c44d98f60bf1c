"""How a filter bank splits each channel: its filter, and where its spectra lie in time and frequency."""

import math
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from xengine.engine.ring import PortFormat
from xengine.kernels.channeliser import Design
from xengine.model import Band, Clock
from xengine.model.layout import SampleType
from xengine.model.stream import Gaps

DEFAULT_TAPS = 8
MAX_TAPS = 32
MAX_SPLIT = 2**22
SIDEBANDS = ("auto", "upper", "lower")


@dataclass(frozen=True)
class FineChannels:
    """``split`` fine channels are kept of each FFT of ``length`` samples.

    Spectrum m stands for samples ``m * length`` to ``(m + 1) * length``, on which its filter is centred.
    falling: the band's frequency falls from channel to channel.
    lower_sideband: within a channel, the sky's frequency falls as the samples' frequency rises.
    """

    split: int
    length: int
    taps: int
    sample: SampleType
    falling: bool
    lower_sideband: bool

    @property
    def window(self) -> int:
        """The samples that a spectrum depends on."""
        return self.taps * self.length

    def first_sample(self, spectrum: int) -> int:
        """Where a spectrum's window starts."""
        return spectrum * self.length - (self.window - self.length) // 2

    def first_from(self, sample: int) -> int:
        """The first spectrum that needs nothing before a sample."""
        return -((self.first_sample(0) - sample) // self.length)

    def first_beyond(self, sample: int) -> int:
        """The first spectrum that needs this sample or a later one."""
        return (sample - self.first_sample(0)) // self.length - self.taps + 1

    def touched(self, gaps: Gaps, count: int) -> Gaps:
        """The spectra, of ``count``, that boxes measured from the first one's window spoil."""
        spoiled = gaps.copy()
        spoiled[:, 0, 0] = np.maximum(gaps[:, 0, 0] // self.length - self.taps + 1, 0)
        spoiled[:, 0, 1] = np.minimum(-(-gaps[:, 0, 1] // self.length), count)
        return spoiled

    def clock(self, coarse: Clock) -> Clock:
        return replace(coarse, sample_rate_hz=coarse.sample_rate_hz and coarse.sample_rate_hz / self.length)

    def band(self, coarse: Band, clock: Clock) -> Band:
        width_hz = coarse.channel_width_hz and coarse.channel_width_hz / self.split
        if clock.sample_rate_hz and (coarse.channels == 1 or not width_hz):
            width_hz = clock.sample_rate_hz / self.length * (-1 if self.falling else 1)
        first_hz = None
        if (
            coarse.first_channel_hz is not None
            and width_hz
            and (coarse.channel_width_hz or coarse.channels == 1)
        ):
            first_hz = coarse.first_channel_hz - self._middle * width_hz
        return Band(coarse.channels * self.split, first_hz, width_hz, coarse.channel_offset * self.split)

    def turns_per_sample(self) -> NDArray[np.float64]:
        """The phase that reading an input one sample later gives each fine channel of a coarse one."""
        return self._signed_bins() / self.length * (-1 if self.lower_sideband else 1)

    def design(self) -> Design:
        """A Hann-windowed sinc that is one channel wide, scaled so that white noise keeps its power."""
        position = (np.arange(self.window) + 0.5) / self.window
        weights = np.sinc(self.taps * (position - 0.5)) * np.sin(np.pi * position) ** 2
        weights = (weights / np.linalg.norm(weights)).astype(np.float32).reshape(self.taps, self.length)
        sample, bins = self.sample, (self._signed_bins() % self.length).astype(np.int32)
        nibbles = (sample.zero_byte, sample.real_shift) if sample.size == 1 and not sample.real else None
        return Design(weights, bins, self.lower_sideband, sample.part, sample.real, nibbles)

    @property
    def _middle(self) -> float:
        """The fine channel at the centre of its coarse one."""
        return self.split / 2 if self.sample.real else self.split // 2

    def _signed_bins(self) -> NDArray[np.int64]:
        direction = 1 if self.falling == self.lower_sideband else -1
        centre = self._middle if self.sample.real else 0
        return (centre + direction * (np.arange(self.split) - self._middle)).astype(np.int64)


def fine_channels(
    form: PortFormat, clock: Clock, split: int | None, taps: int, sideband: str
) -> FineChannels | None:
    """Check a user's options against the stream. None where they ask for no filter bank."""
    band, sample = form.array.band, form.layout.sample
    if not split:
        if sample.real:
            raise ValueError(
                f"{form.layout.sample_type} samples are real, and need --fft-channels (fft_channels)"
            )
        return None
    for name, value, least, most in ("channels", split, 2, MAX_SPLIT), ("taps", taps, 1, MAX_TAPS):
        if not (isinstance(value, Integral) and least <= value <= most):
            raise ValueError(f"the FFT's {name} must be a whole number from {least} to {most}, not {value!r}")
    if sideband not in SIDEBANDS:
        raise ValueError(f"the sideband must be one of {', '.join(SIDEBANDS)}, not {sideband!r}")
    falling = (band.channel_width_hz or 0.0) < 0
    lower_sideband = falling if sideband == "auto" else sideband == "lower"
    length = _fft_length(band, clock, int(split), sample.real)
    return FineChannels(int(split), length, int(taps), sample, falling, lower_sideband)


def _fft_length(band: Band, clock: Clock, split: int, real: bool) -> int:
    """Oversampled channels overlap, and take a longer FFT of which only the middle is kept."""
    least, rate_hz, width_hz = split * (2 if real else 1), clock.sample_rate_hz, band.channel_width_hz
    if band.channels == 1 or rate_hz is None or width_hz is None:
        return least
    exact = split * rate_hz / abs(width_hz)
    length = round(min(exact, 2 * least))
    if length < least or (real and length > least) or not math.isclose(exact, length, rel_tol=1e-6):
        raise ValueError(
            f"channels {abs(width_hz):.9g} Hz apart at {rate_hz:.9g} samples a second cannot be split "
            f"evenly into {split}: that takes an FFT of {exact:.9g} points"
        )
    return length
