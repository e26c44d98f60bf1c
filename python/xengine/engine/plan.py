"""A correlator's settings, checked against its stream and turned into sizes before anything is allocated."""

import logging
import math
from dataclasses import dataclass, replace

from xengine.engine.beam_products import takes_tiles
from xengine.engine.beam_weights import check_beams
from xengine.engine.beamformer import beamformer_bytes, longest_chunk
from xengine.engine.delays import DelayModel
from xengine.engine.fine_channels import DEFAULT_TAPS, FineChannels, Framing, fine_channels
from xengine.engine.ring import PortFormat, held_sample
from xengine.engine.settings import CorrelatorSettings
from xengine.engine.sizing import Sizes, check_memory, choose_sizes, usual_chunk
from xengine.engine.steering import Steering
from xengine.kernels.delay.taps import TAPS_BEFORE
from xengine.kernels.device import choose_device
from xengine.model import Array, Band, Clock
from xengine.model.layout import SAMPLE_TYPES, SampleType
from xengine.model.quantisation import Quantisation

logger = logging.getLogger(__name__)

# Full-scale samples cannot overflow an int64 sum this long.
MAX_INTEGRATION = {"i1": 2**47, "<i2": 2**32 - 1, "<f4": 2**47}
# With fewer bits, sound samples take the outermost level too often for that to be called saturation.
_LEAST_CLIPPING_BITS = 3
# Where the usual chunks do not fit in memory, shorter ones are tried, which are slower.
_SHORT_CHUNK_DIVISOR = 8


@dataclass(frozen=True)
class Plan:
    """form: the stream, with the sideband that the settings give it.

    summed: the type of what the herk takes, with the level at which it counts as saturated.
    dump_samples: the samples, or spectra, in a dump.
    tiles_beams: whether beams are formed on tensor cores.
    """

    form: PortFormat
    fine: FineChannels | None
    summed: SampleType
    quantisation: Quantisation | None
    device: str
    dump_samples: int
    steering: Steering
    sizes: Sizes
    tiles_beams: bool

    @property
    def framing(self) -> Framing:
        return self.fine.framing if self.fine else Framing()

    def summed_axes(self, band: Band, clock: Clock) -> tuple[Band, Clock]:
        """The band and clock of dumps, from those of the stream."""
        return self.fine.band(band, clock) if self.fine else band, self.framing.clock(clock)


def make_plan(form: PortFormat, clock: Clock, settings: CorrelatorSettings, host_extra_bytes: int) -> Plan:
    """Raises ValueError or MemoryError for what cannot be done. The caller needs ``host_extra_bytes`` too."""
    band = replace(form.array.band, sideband=_sideband(form, settings))
    form = replace(form, array=replace(form.array, band=band))
    _warn_of_doubtful(settings, form.array.band)
    fine = fine_channels(form, clock, settings.fft_channels, settings.fft_taps)
    quantisation = _quantisation(form, settings.fft_channels or 1)
    summed, array, summed_clock = _clipping(held_sample(form.layout.sample), quantisation), form.array, clock
    if fine:
        summed, summed_clock = SAMPLE_TYPES["ci8"], fine.framing.clock(clock)
        array = Array(array.telescope, fine.band(array.band, clock), summed_clock.sample_rate_hz)
    dump_samples = _checked_periods(settings, summed_clock, MAX_INTEGRATION[summed.part])
    steering = _first_steering(array, settings)
    check_beams(steering, array.band, len(steering.beams))
    pointings = [steering.changed({"phase_centre": scan.phase_centre}) for scan in settings.scans]
    lag = max(each.longest_lag(clock, array.band) for each in (steering, *pointings))

    device = choose_device(settings.device)
    tiled, period = takes_tiles(summed, device, settings.kernel), settings.beam_samples
    chunk = usual_chunk(array, summed.size, device)
    if steering.beams:
        chunk = min(chunk, longest_chunk(steering, period, tiled, device))
    reach = math.ceil(lag) + TAPS_BEFORE

    def plan_with(chunk: int) -> Plan:
        sizes = choose_sizes(form, array, fine, device, chunk, reach)
        beam_bytes = beamformer_bytes(steering, period, tiled, sizes.chunk)
        extra = {"host_extra": host_extra_bytes, "device_extra": beam_bytes}
        check_memory(form, array, fine, device, sizes, has_delays=lag > 0, **extra)
        return Plan(form, fine, summed, quantisation, device, dump_samples, steering, sizes, tiled)

    try:
        return plan_with(settings.chunk_samples or chunk)
    except MemoryError:
        if settings.chunk_samples or fine:  # the channeliser measures its levels within a chunk
            raise
    return plan_with(max(chunk // _SHORT_CHUNK_DIVISOR, 1))


def _sideband(form: PortFormat, settings: CorrelatorSettings) -> str | None:
    """Real samples whose frequency falls are those of an even Nyquist zone, unless stated otherwise."""
    band = form.array.band
    if settings.fft_sideband != "auto":
        return settings.fft_sideband
    return band.sideband or (
        "lower" if form.layout.sample.real and (band.channel_width_hz or 0.0) < 0 else None
    )


def _warn_of_doubtful(settings: CorrelatorSettings, band: Band) -> None:
    if settings.fft_taps != DEFAULT_TAPS and not settings.fft_channels:
        logger.warning("fft_taps has no effect, as no fft_channels are asked for")
    if settings.beam_samples and settings.beams is None:
        logger.warning("beam_samples has no effect, as no beams are asked for")
    if settings.fft_channels and band.sideband is None and (band.channel_width_hz or 0.0) < 0:
        logger.warning(
            "the channels fall in frequency and no sideband is stated, so the samples are taken as not "
            "conjugated: give the band's sideband, as upper or lower"
        )


def _checked_periods(settings: CorrelatorSettings, clock: Clock, most: int) -> int:
    samples = settings.integration_samples
    if samples is None:
        samples = clock.samples(settings.integration_seconds or 0.0)
    if not 1 <= samples <= most:
        raise ValueError(f"an integration must be from 1 to {most:,} whole samples, and this is {samples}")
    if not 0 <= settings.beam_samples <= most:
        raise ValueError(
            f"beam_samples must be a whole 1 to {most}, or 0 for voltages, not {settings.beam_samples}"
        )
    for number, scan in enumerate(settings.scans, 1):
        if clock.samples(scan.seconds) < 1:
            raise ValueError(f"scan {number} lasts {scan.seconds:g} s, which is less than one sample")
    return samples


def _first_steering(summed: Array, settings: CorrelatorSettings) -> Steering:
    telescope, centre, name = summed.telescope, settings.phase_centre, settings.field_name
    if settings.scans:
        centre, name = settings.scans[0].phase_centre, settings.scans[0].name
    cables_s = telescope.cable_delays_s if settings.cable_delays else None
    steering = Steering(summed, DelayModel(telescope, cables_s, None, telescope.start_offsets_s))
    beams = () if settings.beams is None else settings.beams
    return steering.changed(
        {"phase_centre": centre, "field_name": name, "beams": beams, "gains": settings.beam_gains}
    )


def _quantisation(form: PortFormat, split: int) -> Quantisation | None:
    """What the array states, or else what the type of the samples implies."""
    sample, stated = form.layout.sample, form.array.quantisation
    if stated is None and (sample.part != "<f4" or split > 1):  # for floats, it only records the split
        bits = 8 * sample.size // (1 if sample.real else 2)
        levels = tuple(code - sample.zero_level for code in range(2**bits)) if sample.zero_level else None
        stated = Quantisation(bits, levels)
    return stated and replace(stated, real=stated.real or sample.real, fine_channels=split)


def _clipping(sample: SampleType, quantisation: Quantisation | None) -> SampleType:
    """Samples with fewer bits than their type saturate at their own outermost level."""
    if quantisation is None or quantisation.bits < _LEAST_CLIPPING_BITS:
        return sample
    levels = quantisation.levels
    outermost = min(-levels[0], levels[-1]) if levels else 2 ** (quantisation.bits - 1) - 1
    return replace(sample, clip_level=min(sample.clip_level, outermost)) if outermost >= 1 else sample
