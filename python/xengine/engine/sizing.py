"""How much the engine allocates for a shape. None of it depends on the length of an integration."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from xengine.engine.fine_channels import FineChannels, Framing
from xengine.engine.ring import PortFormat, held_sample
from xengine.engine.sample_reader import aligned_bytes
from xengine.kernels.device import array_module
from xengine.kernels.gpu.tiles import tile_bytes
from xengine.model import Array
from xengine.model.baselines import baseline_count

# The usual bytes in a chunk, and the most that it grows to for many inputs. A GPU's chunk must take several
# times as long to upload as the host takes to launch it.
_CHUNK_BYTES = {"cpu": (2**23, 2**28), "gpu": (2**28, 2**30)}
_MAX_CHUNK = 2**22
# The fine voltages of a chunk. In floating point they take four times as much.
_CHUNK_FINE_VALUES = {"cpu": 2**21, "gpu": 2**26}
# Levels are measured within a chunk, so it is not made shorter than the first for the sake of memory.
_CACHED_FINE_VALUES, _LEAST_CACHED_SPECTRA = 2**19, 128
_CHUNK_SPECTRA = 16, 2**14
_PENDING_BYTES = {"cpu": 2**26, "gpu": 2**29}
# The interpolator reads runs of samples that must not wrap around the ring twice.
_LEAST_REACH = 64


@dataclass(frozen=True)
class Sizes:
    """chunk: the samples, or spectra, in a launch. pending: the dumps that may wait to be collected.

    The rest count the stream's samples: ``write`` is the most in one upload, ``span`` is what a chunk is made
    of, and ``reach`` is how far to either side of that the ring can be read.
    """

    chunk: int
    write: int
    span: int
    reach: int
    pending: int

    @property
    def capacity(self) -> int:
        """The samples in the ring."""
        return self.span + 2 * self.write + 2 * self.reach


def usual_chunk(summed: Array, sample_bytes: int, device: str) -> int:
    """The samples in a launch, for the shape that is summed."""
    (usual, most), inputs = _CHUNK_BYTES[device], summed.telescope.n_inputs
    row_bytes = (
        summed.band.channels
        * (inputs + -inputs % 8)
        * (sample_bytes if device == "gpu" else max(sample_bytes, 2))
    )
    # Each chunk passes over all the sums once, which only a chunk of several times N samples repays.
    fitting = max(usual // row_bytes, min(4 * inputs, most // row_bytes), 1)
    chunk = nearest_power_of_two(fitting) if device == "gpu" else 1 << (fitting.bit_length() - 1)
    return min(chunk, _MAX_CHUNK)


def nearest_power_of_two(number: int) -> int:
    """By ratio, and at least 1."""
    return 1 << round(math.log2(max(number, 1)))


def choose_sizes(
    form: PortFormat, summed: Array, fine: FineChannels | None, device: str, chunk: int, reach: int
) -> Sizes:
    """From the longest chunk that is wanted, and the reach that the delays need."""
    channels, inputs = summed.band.channels, summed.telescope.n_inputs
    if fine:
        least, most = _CHUNK_SPECTRA
        chunk = min(chunk, max(_CHUNK_FINE_VALUES[device] // (channels * inputs), least), most)
        if device == "cpu":  # a small ring stays in the cache, and is quick to touch for the first time
            chunk = min(chunk, max(_CACHED_FINE_VALUES // (channels * inputs), _LEAST_CACHED_SPECTRA))
    framing = fine.framing if fine else Framing()
    samples = chunk * framing.length
    write = max(samples // form.unit_samples, 1) * form.unit_samples
    pending = min(max(_PENDING_BYTES[device] // (8 * channels * baseline_count(inputs)), 2), 64)
    span = samples + framing.window - framing.length
    return Sizes(chunk, write, span, max(reach, samples // 2, _LEAST_REACH), pending)


def ring_bytes(form: PortFormat, capacity: int) -> int:
    """The memory of a ring of so many samples."""
    stored, held = form.layout.sample, held_sample(form.layout.sample)
    sample_bytes = stored.size + (held.size if held is not stored else 0)
    return capacity * form.array.band.channels * form.array.telescope.n_inputs * sample_bytes


def check_memory(
    form: PortFormat,
    summed: Array,
    fine: FineChannels | None,
    device: str,
    sizes: Sizes,
    *,
    has_delays: bool,
    host_extra: int,
    device_extra: int,
) -> None:
    """Refuse a shape that cannot fit, before anything is allocated."""
    channels, inputs = summed.band.channels, summed.telescope.n_inputs
    columns, values = channels * inputs, channels * baseline_count(inputs)
    dump = 8 * values + 12 * columns
    if fine:  # floating-point spectra and their copies
        reading = columns * (2 * sizes.chunk + 48) + 24 * sizes.span * columns // fine.split
    else:
        reading = columns * (sizes.chunk * aligned_bytes(held_sample(form.layout.sample).size) + 36)
    sums = (32 if has_delays and not fine else 16) * values + 40 * columns
    working = ring_bytes(form, sizes.capacity) + reading + sums + sizes.pending * dump + device_extra
    needs = f"{inputs} inputs x {channels} channels need"
    if device == "gpu":
        require_memory(device, working + tile_bytes(sizes.chunk, channels, inputs), needs)
    require_memory("cpu", host_extra + 2 * dump + (working if device == "cpu" else 0), needs)


def require_memory(device: str, needed: int, who_needs: str) -> None:
    """Raise MemoryError, whose words start with ``who_needs``, unless so many bytes are free."""
    if device == "gpu":
        cupy = array_module(device)
        free = cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()
    else:
        free = free_host_bytes()
    if needed > free:
        raise MemoryError(
            f"{who_needs} {needed / 2**30:,.1f} GiB of {'GPU ' * (device == 'gpu')}memory, and "
            f"{free / 2**30:,.1f} GiB is free: take fewer channels at a time"
        )


def free_host_bytes() -> int:
    """What the machine has available, within any container's limit."""
    free = int(re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0]) * 1024
    container_limit = Path("/sys/fs/cgroup/memory.max")
    if container_limit.exists() and (limit := container_limit.read_text().strip()).isdecimal():
        return min(free, int(limit))
    return free
