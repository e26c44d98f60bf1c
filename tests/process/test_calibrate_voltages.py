"""From simulated voltages through the correlator, so that all three agree on the conventions."""

import numpy as np
import pytest
from calibration_cases import EPOCH_NS, placed_telescope, referenced

from harness import gather
from xengine import blocks
from xengine.model import Array, Band
from xengine.model.clock import format_time
from xengine.model.sky import Source

BRIGHT = Source("bright", 1.0, ra_deg=96.8, dec_deg=23.3)
OTHER = Source("other", 0.6, ra_deg=150.0, dec_deg=60.0)


@pytest.mark.parametrize(
    ("sources", "sky", "phase_centre"),
    [
        ([BRIGHT], None, (96.8, 23.3)),
        ([BRIGHT, OTHER], [BRIGHT, OTHER], (120.0, 40.0)),
        ([BRIGHT, OTHER], [BRIGHT, OTHER], None),
    ],
)
def test_the_simulators_phases_are_recovered(sources, sky, phase_centre):
    array, start = Array(placed_telescope(10), Band(3, 1e8, 1e4), 1e4), format_time(EPOCH_NS)
    simulator = blocks.SkySimulator(
        array, sources=sources, samples=8192, start_time=start, gain_error=0.1, phase_error_deg=90.0
    )
    correlator = blocks.Correlator(array, integration_samples=8192, phase_centre=phase_centre, device="cpu")
    calibrator = blocks.Calibrator(sky=sky, device="cpu")
    gather(simulator, correlator, calibrator)
    ratio = calibrator.solution.gains.values / referenced(simulator.gains, pols=2)
    assert np.degrees(abs(np.angle(ratio))).max() < 4
    assert abs(ratio).std() < 0.02 * abs(ratio).mean()
