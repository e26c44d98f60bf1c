"""Takes the correlator's kernels down each of their paths, for compute-sanitizer to watch."""

import cupy
import numpy as np

import oracle
from xengine.engine import Correlator
from xengine.kernels.gpu.tiled_herk import usable_kernels
from xengine.model import Array, Layout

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
