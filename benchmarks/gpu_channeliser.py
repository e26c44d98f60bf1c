"""A channelising flowgraph against the pinned upload rate, at 64 inputs x 4,096 fine channels."""

import cupy as cp
import numpy as np
from gnuradio import gr
from gpu_flowgraph import FreeSource
from gpu_timing import upload_rate

from xengine.blocks import Correlator, run_flowgraph
from xengine.blocks.dump_blocks import DumpSink
from xengine.kernels.device import gpu_name
from xengine.model import Array

INPUTS, CHANNELS, TAPS = 64, 4096, 8
SPECTRA, DUMPS = 2**15, 5
LAST_SPECTRA = 1024  # one more dump, short enough to check
CHECKED = slice(None, None, CHANNELS // 8)


class Keep(DumpSink):
    """Keeps a few channels of each dump."""

    def __init__(self):
        super().__init__("keep")
        self.vis = []

    def take(self, dump):
        self.vis.append(dump.vis[CHECKED].copy())
        return True


def samples_per_second(source, length, dumps):
    """The median over dumps, the first left out."""
    times, samples = np.array(source.progress[1:]).T
    return length / np.median(np.diff(np.interp(length * np.arange(1, dumps + 1), samples, times)))


def reference(lap):
    """The last dump's checked channels in float64, for a stream that repeats ``lap``."""
    x = (np.arange(TAPS * CHANNELS) + 0.5) / CHANNELS - TAPS / 2
    window = np.sinc(x) * np.cos(np.pi * x / TAPS) ** 2
    cycles = (np.arange(CHANNELS)[CHECKED] - CHANNELS // 2) / CHANNELS
    basis = window / np.linalg.norm(window) * np.exp(-2j * np.pi * np.outer(cycles, np.arange(len(x))))
    first = DUMPS * SPECTRA * CHANNELS - (TAPS - 1) * CHANNELS // 2
    times = np.arange(first, first + (LAST_SPECTRA + TAPS - 1) * CHANNELS) % len(lap)
    rows = lap[cp.asarray(times)].astype(np.float64).view(np.complex128).reshape(-1, CHANNELS, INPUTS)
    spectra = sum(
        (cp.asarray(np.ascontiguousarray(part)) @ rows).get()[tap : tap + LAST_SPECTRA]
        for tap, part in enumerate(np.split(basis, TAPS, axis=1))
    )
    i, j = np.tril_indices(INPUTS)
    return (spectra[..., i] * spectra[..., j].conj()).mean(axis=0)


def main():
    ceiling, array = upload_rate(), Array.from_shape(INPUTS, 1, polarizations=2)
    source, sink = FreeSource(array, 1, (DUMPS * SPECTRA + LAST_SPECTRA + TAPS // 2) * CHANNELS), Keep()
    correlator = Correlator(
        array, integration_samples=SPECTRA, device="gpu", fft_channels=CHANNELS, fft_taps=TAPS
    )
    flowgraph = gr.top_block()
    flowgraph.connect(source, correlator, sink)
    run_flowgraph(flowgraph)
    rate = 2 * INPUTS * samples_per_second(source, SPECTRA * CHANNELS, DUMPS)
    print(f"{gpu_name()}: pinned upload {ceiling / 1e9:.1f} GB/s")
    print(f"{INPUTS} x {CHANNELS}, {TAPS} taps: {rate / 1e9:.1f} GB/s, {rate / ceiling:.0%}", flush=True)
    expected = reference(source.lap)
    error = abs(sink.vis[-1] - expected).max() / abs(expected).max()
    print(f"largest difference from float64, over the largest auto: {error:.2%}")
    assert len(sink.vis) == DUMPS + 1 and error < 0.01


if __name__ == "__main__":
    main()
