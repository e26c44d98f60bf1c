"""How much the engine allocates for a shape. None of it depends on the length of an integration."""

import re
from dataclasses import dataclass
from pathlib import Path

from xengine.engine.ring import PortFormat
from xengine.kernels.device import array_module
from xengine.kernels.gpu.tiles import tile_bytes
from xengine.model.baselines import baseline_count

# The usual bytes in a chunk, and the most that it grows to for many inputs.
_CHUNK_BYTES = {"cpu": (2**23, 2**28), "gpu": (2**27, 2**30)}
_MAX_CHUNK = 2**22
_PENDING_BYTES = 2**26


@dataclass(frozen=True)
class Sizes:
    """In samples: a launch, a write, the largest delay, the ring. ``pending`` dumps may await download."""

    chunk: int
    write: int
    reach: int
    capacity: int
    pending: int


def choose_sizes(form: PortFormat, device: str, reach: int, chunk: int | None = None) -> Sizes:
    channels, inputs = form.array.band.channels, form.array.telescope.n_inputs
    if chunk is None:
        usual, most = _CHUNK_BYTES[device]
        sample_bytes = channels * (inputs + -inputs % 8) * max(form.layout.sample.size, 2)
        # Each chunk passes over all the sums once, which only a chunk of several times N samples repays.
        fitting = max(usual // sample_bytes, min(4 * inputs, most // sample_bytes), 1)
        chunk = min(1 << (fitting.bit_length() - 1), _MAX_CHUNK)
    write = max(chunk // form.unit_samples, 1) * form.unit_samples
    reach = max(reach, chunk // 2)
    pending = min(max(_PENDING_BYTES // (8 * channels * baseline_count(inputs)), 2), 64)
    return Sizes(chunk, write, reach, chunk + 2 * write + 2 * reach, pending)


def check_memory(
    form: PortFormat, device: str, sizes: Sizes, rotates: bool, host_extra: int = 0, device_extra: int = 0
) -> None:
    """Refuse a shape that cannot fit, before anything is allocated."""
    channels, inputs = form.array.band.channels, form.array.telescope.n_inputs
    values, sample_size = channels * baseline_count(inputs), form.layout.sample.size
    dump = 8 * values + 12 * channels * inputs
    voltages = channels * inputs * (sizes.capacity * sample_size + sizes.chunk * max(sample_size, 2))
    working = voltages + (32 if rotates else 16) * values + 16 * channels * inputs + sizes.pending * dump
    working, host = working + device_extra, host_extra + 2 * dump
    if device == "gpu":
        cupy = array_module(device)
        free = cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()
        _require(form, working + tile_bytes(sizes.chunk, channels, inputs), free, "GPU memory")
        host += sizes.pending * dump
    else:
        host += working
    _require(form, host, _free_host_bytes(), "memory")


def _require(form: PortFormat, needed: int, free: int, kind: str) -> None:
    if needed > free:
        raise MemoryError(
            f"{form.array.telescope.n_inputs} inputs x {form.array.band.channels} channels need "
            f"{needed / 2**30:,.1f} GiB of {kind}, and {free / 2**30:,.1f} GiB is free: "
            "take fewer channels at a time"
        )


def _free_host_bytes() -> int:
    free = int(re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0]) * 1024
    container_limit = Path("/sys/fs/cgroup/memory.max")
    if container_limit.exists() and (limit := container_limit.read_text().strip()).isdecimal():
        return min(free, int(limit))
    return free
