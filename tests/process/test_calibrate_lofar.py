"""A LOFAR station's own matrix, against the gains that the observatory found for it."""

import json

import numpy as np
import pytest

from xengine.model import Band, Clock, Site, Telescope, Visibilities, baseline_inputs
from xengine.model.clock import parse_time
from xengine.model.sky import Source
from xengine.process.calibrate import solve_gains

SKY = [
    Source("Cas A", 1.0, ra_deg=350.85, dec_deg=58.815),
    Source("Cyg A", 0.74, ra_deg=299.868, dec_deg=40.734),
    Source("Sun", 0.52),
]


@pytest.fixture(scope="module")
def station(shared_data):
    facts = json.loads((shared_data / "lofar" / "rs509.json").read_text())
    matrix = np.fromfile(shared_data / "lofar" / facts["file"], "<c16").reshape(96, 96)
    telescope = Telescope(
        tuple(f"L{index}" for index in range(48)),
        ("x", "y"),
        site=Site(*facts["site"].values()),
        positions_m=tuple(map(tuple, facts["antenna_enu_m"])),
    )
    dump = Visibilities(
        vis=matrix[baseline_inputs(96)][None].astype(np.complex64),
        counts=np.full((1, 1), 195312, np.int64),
        flags=np.zeros((1, 1), np.uint16),
        first_sample=0,
        samples=195312,
        telescope=telescope,
        band=Band(1, facts["freq_hz"], 195312.5),
        clock=Clock(parse_time(facts["time_utc"]), 195312.5),
    )
    return dump, np.array(facts["gain_re_im"]) @ [1, 1j]


def rms_degrees(ours, theirs):
    """Over the live inputs, once each polarisation's common phase is taken out."""
    ratios = np.delete((ours / theirs).reshape(48, 2), 46, axis=0)
    ratios /= abs(ratios)
    return np.degrees(np.sqrt(np.mean(np.angle(ratios / ratios.mean(axis=0)) ** 2)))


def test_our_phases_are_within_30_degrees_of_the_observatorys(station, device):
    dump, observatory = station
    solution = solve_gains(dump, sky=SKY, min_baseline_wavelengths=4, device=device)
    error = rms_degrees(solution.gains.values[0], observatory)
    print(f"{error:.1f} degrees rms, residual {solution.residual}")
    assert solution.converged.all()
    assert np.flatnonzero(solution.gains.flagged[0]).tolist() == [92, 93]
    assert error < 30 < rms_degrees(1, observatory)
