"""What 64 power beams cost a flowgraph that correlates 128 inputs x 512 channels.

The array is 3 km wide at 1.4 GHz, each beam has both polarisations, and all but one follow the sky.
"""

import cupy as cp
import numpy as np
from gnuradio import gr
from gpu_channeliser import CHECKED, Keep, samples_per_second
from gpu_flowgraph import FreeSource
from gpu_timing import exact_means

from xengine.blocks import Correlator, run_flowgraph
from xengine.blocks.base import Block
from xengine.kernels.device import gpu_name
from xengine.model import Array, Band, Site, Telescope

ANTENNAS, CHANNELS, BEAMS = 64, 512, 64
SAMPLES, DUMPS, BEAM_SAMPLES = 2**16, 6, 2048
POSITIONS = np.random.default_rng(0).uniform(-1500, 1500, (ANTENNAS, 3)) * [1, 1, 0]
TELESCOPE = Telescope(
    tuple(map(str, range(ANTENNAS))), ("x", "y"), site=Site(40, 10), positions_m=tuple(map(tuple, POSITIONS))
)
ARRAY = Array(TELESCOPE, Band(CHANNELS, 1.3e9, 4e5), 4e5)
FIXED = {"l": 0.3, "m": -0.2}


class FirstBeam(Block):
    """Keeps the first beam of each row."""

    def __init__(self):
        super().__init__("first_beam", [(np.float32, (BEAMS * 2 * CHANNELS,))], [])
        self.rows = []

    def forecast(self, noutput_items, ninputs):
        return [1]

    def step(self, inputs, outputs):
        self.rows += list(inputs[0][:, : 2 * CHANNELS].reshape(-1, 2, CHANNELS).copy())
        self.consume(0, len(inputs[0]))
        return 0


def run(beams):
    source, dumps, rows = FreeSource(ARRAY, 1, DUMPS * SAMPLES), Keep(), FirstBeam()
    correlator = Correlator(
        ARRAY,
        integration_samples=SAMPLES,
        start_time="2024-06-01",
        device="gpu",
        beams=beams,
        beam_samples=BEAM_SAMPLES,
    )
    flowgraph = gr.top_block()
    flowgraph.connect(source, correlator, dumps)
    if beams:
        flowgraph.connect((correlator, 1), rows)
    run_flowgraph(flowgraph)
    return (
        4 * ANTENNAS * CHANNELS * samples_per_second(source, SAMPLES, DUMPS),
        source.lap,
        dumps.vis,
        rows.rows,
    )


def reference(lap):
    """``[pol, every 64th channel]``: the fixed beam's mean power in float64."""
    x = (lap[:, ::64].get() @ np.array([1, 1j])).reshape(len(lap), -1, ANTENNAS, 2)
    lead_s = POSITIONS[:, :2] @ [FIXED["l"], FIXED["m"]] / 299792458
    weights = np.exp(-2j * np.pi * np.outer(ARRAY.band.frequencies_hz()[::64], lead_s)) / ANTENNAS
    repeats = np.bincount(np.arange(DUMPS * SAMPLES) % len(lap))
    return np.average(abs(np.einsum("tcap,ca->tpc", x, weights)) ** 2, axis=0, weights=repeats)


def main():
    alone, *_ = run(None)
    print(f"{gpu_name()}: correlation alone {alone / 1e9:.1f} GB/s", flush=True)
    beside, lap, vis, rows = run([FIXED, *({"ra_deg": n / 10, "dec_deg": 30} for n in range(1, BEAMS))])
    print(
        f"with {BEAMS} power beams {beside / 1e9:.1f} GB/s, which costs {1 - beside / alone:.1%}", flush=True
    )
    assert len(rows) == DUMPS * SAMPLES // BEAM_SAMPLES
    repeats = np.bincount(np.arange(SAMPLES) % len(lap), minlength=len(lap))
    assert np.array_equal(vis[0], exact_means(lap[:, CHECKED], cp.asarray(repeats)).get())
    error = abs(np.mean(rows, axis=0, dtype=np.float64)[:, ::64] / reference(lap) - 1).max()
    print(f"largest difference from float64: {error:.1e}")
    assert error < 1e-3


if __name__ == "__main__":
    main()
