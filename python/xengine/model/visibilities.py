"""One dump of the correlator."""

import enum
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.kernels.device import DeviceArray, module_of, to_device
from xengine.kernels.gpu.send import send
from xengine.model.band import Band
from xengine.model.baselines import baseline_count
from xengine.model.clock import Clock
from xengine.model.quantisation import Quantisation
from xengine.model.telescope import Telescope


class Flag(enum.IntFlag):
    """The causes in a dump's ``flags``. A visibility with any bit set should not be used.

    NO_DATA: the count is 0, or the value is not finite.
    MASKED: a mask says so, or the array file marks the input as bad.
    LOW_COUNT: by default, under a quarter of the dump's samples are valid.
    DEAD: an input is silent or, by default, has under 5% of the median input's power. Comparing inputs
        takes three of them and 32 samples. A fault in part of the band must also stand out from the rest
        of it.
    HOT: by default, an input has over 8 times the inputs' upper quartile of power, in three channels or
        more.
    SATURATED: by default, an input clips 1% more of its samples than noise at a sound level would. That
        level reaches 1.3 times the rms at which the quantiser loses least, where 4 bits clip a fifth of
        the samples and 7 or more clip none. After the channeliser, that is judged by the power of the
        coarse channel. The correlator also sets it where a burst has overflowed the channeliser's output.
    KURTOSIS: an input's spectral kurtosis shows pulses or a carrier. By default it differs from that of
        quantised noise by 5 standard deviations and a factor of 1.2. This takes 32 samples, and fourth
        moments, which other telescopes' files lack.
    INTERFERENCE: the flagger's search in time and frequency found it.
    CALIBRATION: a gain that it needs is unknown, too weak or too old.
    IMPORTED: another program flagged it in the file that it was read from.
    TIME_UNKNOWN: the time cannot be vouched for, as after a sample counter has restarted. Tracked dumps
        also get it when the IERS table is too old for the longest baseline.
    CHANNEL_EDGE: a fine channel reaches over the edge of the sampled band, and so mixes two frequencies.
    UNALIGNED: a port is out of step with the others, as after an SDR drops samples or before it is aligned.
    DC_SPIKE: the channel that a receiver is tuned to stands above its neighbours. It is looked for in the
        middle of each channel that the correlator split, or else in the middle of the band.
    BELOW_HORIZON: the tracked position is below the horizon.
    """

    NO_DATA = 1
    MASKED = 2
    LOW_COUNT = 4
    DEAD = 8
    HOT = 16
    SATURATED = 32
    KURTOSIS = 64
    INTERFERENCE = 128
    CALIBRATION = 256
    IMPORTED = 512
    TIME_UNKNOWN = 1024
    CHANNEL_EDGE = 2048
    UNALIGNED = 4096
    DC_SPIKE = 8192
    BELOW_HORIZON = 16384


ARRAY_TYPES: dict[str, np.dtype[Any]] = {
    "vis": np.dtype("<c8"),
    "counts": np.dtype("<i8"),
    "flags": np.dtype("<u2"),
    "clipped": np.dtype("<i8"),
    "fourth_moment": np.dtype("<f4"),
    "input_weights": np.dtype("<f4"),
}
_BROADCAST_ARRAYS = "counts", "flags"


@dataclass(frozen=True, eq=False)
class ChannelRuns:
    """Counts or flags that neighbouring channels share, as those of a lost packet do.

    rows: ``[run, baseline]``, on the dump's device.
    lengths: the channels in each run, on the host.
    """

    rows: DeviceArray
    lengths: NDArray[np.int64]

    @property
    def shape(self) -> tuple[int, ...]:
        return int(self.lengths.sum()), *self.rows.shape[1:]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.rows.dtype

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.lengths.nbytes

    def expanded(self) -> DeviceArray:
        """``[channel, baseline]``."""
        run_of_channel = np.repeat(np.arange(len(self.lengths)), self.lengths)
        return self.rows[send(module_of(self.rows), run_of_channel)]


@dataclass(frozen=True, eq=False)
class Visibilities:
    """The mean of ``x_i * conj(x_j)`` over the ``samples`` that start at ``first_sample``.

    vis: complex64 ``[channel, baseline]``.
    counts: int64, the valid samples behind each value. Two axes that broadcast to ``vis``.
    flags: uint16 bits of `Flag`. Two axes that broadcast to ``vis``.
    clipped: int64 ``[channel, input]``, the saturated samples, where known.
    fourth_moment: float32 ``[channel, input]``, the mean of ``|x|**4``, where known.
    phase_centre: ICRS right ascension and declination in degrees; None where no geometric delay is removed.
    channels_averaged: how many of the correlator's channels each channel here combines.
    input_weights: float32 ``[channel, input]``. A value's weight is its count times the weights of its
        two inputs. None where all are 1, as they are before calibration.
    quantisation: how the samples were quantised, where known.
    fixed_delays_s: the cable delay that was removed from each input, zeros included; None where unknown.
    field_name: the name of the field that was tracked, or "".
    unit: "Jy" once calibrated against a sky model, else "".
    sky_frame: whether calibration has turned the polarisations of alt-az mounts into the sky's frame.

    The arrays are numpy's or, where `device` is "gpu", all CuPy's. They may be shared and read-only, so
    make other dumps with `changed`. That takes counts and flags as `ChannelRuns` too. They are then
    expanded each time that they are read, and `stored_arrays` gives them as they are held.
    """

    vis: DeviceArray
    counts: DeviceArray
    flags: DeviceArray
    first_sample: int
    samples: int
    telescope: Telescope
    band: Band
    clock: Clock
    clipped: DeviceArray | None = None
    fourth_moment: DeviceArray | None = None
    phase_centre: tuple[float, float] | None = None
    channels_averaged: int = 1
    input_weights: DeviceArray | None = None
    quantisation: Quantisation | None = None
    fixed_delays_s: tuple[float, ...] | None = None
    field_name: str = ""
    unit: str = ""
    sky_frame: bool = False

    def __post_init__(self) -> None:
        if self.samples < 1 or self.channels_averaged < 1:
            raise ValueError("a dump spans at least one sample and one channel")
        per_baseline = self.band.channels, baseline_count(self.telescope.n_inputs)
        per_input = self.band.channels, self.telescope.n_inputs
        for name, values in self.stored_arrays().items():
            if values.dtype != ARRAY_TYPES[name]:
                raise ValueError(f"{name} must be {ARRAY_TYPES[name]}, not {values.dtype}")
            shape = per_baseline if name in ("vis", *_BROADCAST_ARRAYS) else per_input
            broadcasts = len(values.shape) == 2 and all(
                n in (1, m) for n, m in zip(values.shape, shape, strict=True)
            )
            if not (broadcasts if name in _BROADCAST_ARRAYS else values.shape == shape):
                raise ValueError(f"{name} has shape {values.shape}, which does not fit {shape}")
        if self.fixed_delays_s is not None and len(self.fixed_delays_s) != self.telescope.n_inputs:
            raise ValueError("fixed_delays_s must have a value for each input")

    def arrays(self) -> dict[str, DeviceArray]:
        """The arrays that this dump has, by name."""
        return {name: getattr(self, name) for name in self.stored_arrays()}

    def stored_arrays(self) -> dict[str, DeviceArray | ChannelRuns]:
        """As `arrays`, with nothing expanded."""
        return {name: values for name in ARRAY_TYPES if (values := vars(self)[name]) is not None}

    def changed(self, **fields: Any) -> "Visibilities":
        """Like ``dataclasses.replace``, but counts and flags that are left alone stay small."""
        return Visibilities(**vars(self) | fields)

    @property
    def device(self) -> str:
        """Where the arrays are: "cpu" or "gpu"."""
        return "cpu" if module_of(self.vis) is np else "gpu"

    def on(self, device: str) -> "Visibilities":
        """This dump with its arrays on "cpu" or "gpu". Those that are already there are not copied."""
        held = self.stored_arrays()
        moved = {name: _moved(values, device) for name, values in held.items()}
        return self if all(moved[name] is held[name] for name in held) else self.changed(**moved)

    @property
    def nbytes(self) -> int:
        """The memory that the arrays take."""
        return sum(values.nbytes for values in self.stored_arrays().values())

    @property
    def full_count(self) -> int:
        """What ``counts`` would be with nothing missing."""
        return self.samples * self.channels_averaged

    def midpoint_ns(self) -> int:
        """Unix time of the middle of the dump."""
        return self.clock.time_ns(self.first_sample + Fraction(self.samples, 2))


def _expanded_on_reading(name: str) -> property:
    """A field that may be given as `ChannelRuns`, and always reads as an array."""

    def read(dump: Visibilities) -> DeviceArray:
        values = vars(dump)[name]
        return values.expanded() if isinstance(values, ChannelRuns) else values

    return property(read, lambda dump, values: vars(dump).update({name: values}))


for _name in _BROADCAST_ARRAYS:
    setattr(Visibilities, _name, _expanded_on_reading(_name))


def _moved(values: DeviceArray | ChannelRuns, device: str) -> DeviceArray | ChannelRuns:
    if not isinstance(values, ChannelRuns):
        return to_device(values, device)
    rows = to_device(values.rows, device)
    return values if rows is values.rows else ChannelRuns(rows, values.lengths)
