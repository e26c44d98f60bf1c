"""The corner turn, with clip counts and fourth moments, against the device's copy rate."""

import cupy as cp
import numpy as np
from gpu_timing import copy_rate, exact_means, noise, seconds

from xengine.kernels.device import gpu_name
from xengine.kernels.gpu.corner_turn import corner_turn
from xengine.kernels.gpu.tiled_herk import TiledHerk
from xengine.kernels.gpu.tiles import tile_bytes

SAMPLES, CHANNELS, ANTENNAS, POLS = 8192, 512, 64, 2
AXES = "item", "time", "channel", "antenna", "pol"
# The axes in memory, slowest first, and the samples in an item.
ORDERS = {
    "time, channel, input": ("item time channel antenna pol", SAMPLES),
    "time, input, channel": ("item time antenna pol channel", SAMPLES),
    "time, antenna, channel, pol": ("item time antenna channel pol", SAMPLES),
    "channel, time, input": ("item channel time antenna pol", 1024),
    "a port per antenna": ("item antenna time channel pol", SAMPLES),
    "a port per input": ("item antenna pol time channel", SAMPLES),
    "antenna, channel, time, pol (SPEAD heaps)": ("item antenna channel time pol", 256),
    "antenna, channel, time, pol (GUPPI blocks)": ("item antenna channel time pol", 4096),
    "channel, input, time": ("item channel antenna pol time", 4096),
}


def rates():
    """Bytes a second for each order."""
    inputs = ANTENNAS * POLS
    voltages = noise(SAMPLES, CHANNELS, inputs, 2)
    expected = exact_means(voltages)
    expected_clipped = ((voltages >= 60) | (voltages <= -60)).any(axis=3).sum(axis=0)
    expected_fourth = cp.square(cp.square(voltages[:, :8].astype(np.float64)).sum(axis=3)).sum(axis=0)
    tiles, vis = cp.empty(tile_bytes(SAMPLES, CHANNELS, inputs), np.int8), cp.empty_like(expected)
    for name, (order, item_samples) in ORDERS.items():
        permutation = [AXES.index(axis) for axis in order.split()]
        plain = voltages.view(np.uint16).reshape(-1, item_samples, CHANNELS, ANTENNAS, POLS)
        stored = plain.transpose(permutation).copy().transpose(np.argsort(permutation).tolist())
        clipped, fourth = cp.zeros((CHANNELS, inputs), np.int64), cp.zeros((CHANNELS, inputs))
        arguments = stored, 0, SAMPLES, tiles, clipped, fourth, 60
        tiles.fill(0)
        corner_turn(*arguments)
        assert (clipped == expected_clipped).all() and (fourth[:8] == expected_fourth).all(), name
        taken = seconds(lambda arguments=arguments: corner_turn(*arguments[:-1]))
        TiledHerk(CHANNELS, inputs).store_means(tiles, SAMPLES, vis)
        assert (vis == expected).all(), name
        yield name, voltages.nbytes / taken


if __name__ == "__main__":
    ceiling = copy_rate()
    print(f"{gpu_name()}: copies {ceiling / 1e9:.0f} GB/s")
    for name, rate in rates():
        print(f"{name:45} {rate / 1e9:5.0f} GB/s {rate / ceiling:4.0%}")
