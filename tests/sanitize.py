"""Takes the correlator's kernels down each of their paths, for compute-sanitizer to watch."""

import cupy
import numpy as np

import oracle
from xengine.engine import Correlator
from xengine.kernels.gpu.tiled_herk import usable_kernels
from xengine.model import Array, Band, Layout, Telescope

cupy.cuda.set_allocator(None)  # a pool would hide accesses just past an array

for kernel in usable_kernels():
    for inputs, length in (6, 256), (70, 200), (250, 256), (280, 1000):
        voltages, array = oracle.random_voltages(0, 300, 2, inputs), Array.from_shape(inputs, 2)
        correlator = Correlator(
            array, integration_samples=length, chunk_samples=256, device="gpu", kernel=kernel
        )
        correlator.push(voltages)
        np.testing.assert_array_equal(correlator.flush()[0].vis, oracle.correlate(voltages[:length])[0])

for order, sample_type, pols in [
    ("antenna,channel,time,pol", "ci8", 2),
    ("channel,input,time", "ci8", 1),
    ("time,input,channel", "ci4", 2),
]:
    array, layout = Array.from_shape(6, 3, polarizations=pols), Layout(order, sample_type, 32)
    correlator = Correlator(array, integration_samples=203, layout=layout, chunk_samples=64, device="gpu")
    items = np.random.default_rng(0).integers(0, 256, (20, layout.item_bytes(array)), np.uint8)
    correlator.push(items, gaps=[[(300, 333), (1, 3), (2, 6)]])
    assert len(correlator.flush()) == 4

for antennas, pols, beams, period in (5, "x", 1, 0), (9, "xy", 17, 0), (9, "xy", 17, 1), (37, "x", 35, 90):
    places = tuple((float(n), 0.0, 0.0) for n in range(antennas))
    array = Array(
        Telescope(tuple(map(str, range(antennas))), tuple(pols), positions_m=places), Band(3, 1e8, 1e4)
    )
    for kernel in "auto", "plain":
        options = {"beams": [{"l": 0.1, "m": 0.2}] * beams, "beam_samples": period, "kernel": kernel}
        correlator = Correlator(array, integration_samples=203, chunk_samples=150, device="gpu", **options)
        correlator.push(oracle.random_voltages(0, 450, 3, antennas * len(pols)))
        correlator.flush()
        assert sum(len(run.values) for run in correlator.pop_beams()) == 450 // (period or 1)
