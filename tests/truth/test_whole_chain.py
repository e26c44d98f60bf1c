"""Whatever the array, channels, bits, sideband, delays and loss, a source has its flux and its place."""

import re
from dataclasses import replace

import numpy as np
import pytest

from harness import run_chain, xengine_here
from truth.simulator import BEST_STEP, C, Instrument, Star, quantise, stored
from truth.truth_rig import HIGH_IN_THE_SKY
from xengine import blocks
from xengine.blocks.voltage_source import VoltageSource
from xengine.model import Layout
from xengine.model.array_file import load_array
from xengine.model.clock import parse_time
from xengine.model.stream import Span, VoltageReader

SCAN_SAMPLES, PACKET_SAMPLES, NOISE = 2**14, 256, 2.0
CALIBRATOR = Star(*HIGH_IN_THE_SKY, flux=1.5)
TARGET_FIELD = HIGH_IN_THE_SKY[0] + 3, HIGH_IN_THE_SKY[1] - 3.5


class LossyReader(VoltageReader):
    def __init__(self, array, layout, clock, items, gaps):
        self.array, self.layout, self.clock, self.total_samples = array, layout, clock, len(items)
        self.items, self.gaps, self.done = items, gaps, 0

    def read_into(self, room):
        first, self.done = self.done, min(self.done + len(room), len(self.items))
        room[: self.done - first] = self.items[first : self.done]
        gaps = self.gaps if first == 0 else self.gaps[:0]
        return Span(first, self.done - first, gaps, last=self.done == len(self.items))

    def close(self):
        pass


def random_instrument(random):
    antennas, width_hz = int(random.integers(6, 10)), 10 ** random.uniform(4.3, 6.6)
    return Instrument(
        antennas,
        pols=int(random.integers(1, 3)),
        channels=4,
        first_channel_hz=random.choice([610e6, 1.3e9, 4.9e9]),
        channel_width_hz=round(width_hz) * random.choice([-1, 1]),
        sideband=random.choice(["upper", "lower"]),
        positions_m=random.uniform(-1, 1, (antennas, 3)) * [1, 1, 0.01] * 10 ** random.uniform(1.3, 3),
    )


def record(folder, instrument, target, bits, random):
    """A SigMF recording of the calibrator and then the target, with the thresholds left as they were set."""
    gains = random.uniform(0.85, 1.15, instrument.inputs) * np.exp(
        2j * np.pi * random.random(instrument.inputs)
    )
    scans = [
        instrument.voltages(SCAN_SAMPLES, [star], NOISE, gains, random.integers(2**31), number * SCAN_SAMPLES)
        for number, star in enumerate([CALIBRATOR, target])
    ]
    levels = quantise(np.concatenate(scans), bits, BEST_STEP[bits] * np.sqrt((NOISE + 1) / 2))
    layout = Layout(sample_type="ci4" if bits == 4 else "ci8")
    items, pols = stored(levels, layout.sample_type), instrument.pols
    lost = random.random((len(items) // PACKET_SAMPLES, instrument.antennas)) < random.choice([0, 0.01, 0.1])
    gaps = [
        [
            (packet * PACKET_SAMPLES, (packet + 1) * PACKET_SAMPLES),
            (0, 4),
            (antenna * pols, (antenna + 1) * pols),
        ]
        for packet, antenna in np.argwhere(lost)
    ]
    array = load_array(instrument.write_array(folder, bits=bits))
    clock, gaps = array.clock(parse_time(instrument.start)), np.array(gaps, np.int64).reshape(-1, 3, 2)
    source = VoltageSource("lossy", LossyReader(array, layout, clock, items, gaps))
    run_chain(source, blocks.Recorder(folder / "night", array, layout=layout))


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 12))]
)
def test_a_source_has_its_flux_and_its_place(device, seed, tmp_path, monkeypatch):
    pytest.importorskip("sigmf")
    monkeypatch.chdir(tmp_path)
    random, bits = np.random.default_rng(seed), [2, 4, 8][seed % 3]
    instrument = random_instrument(random)
    instrument = replace(
        instrument, cables_s=random.uniform(0, 3, instrument.inputs) / instrument.sample_rate_hz
    )
    beam_deg = np.degrees(C / instrument.first_channel_hz / np.ptp(instrument.positions_m, axis=0).max())
    east_deg, north_deg = random.choice([-1, 1], 2) * random.uniform(1, 2.5, 2) * beam_deg
    ra_deg = TARGET_FIELD[0] + east_deg / np.cos(np.radians(TARGET_FIELD[1]))
    target = Star(ra_deg, TARGET_FIELD[1] + north_deg, flux=0.7)
    record(tmp_path, instrument, target, bits, random)

    (tmp_path / "sky.csv").write_text(
        f"name,flux,ra_deg,dec_deg\ncal,1.5,{CALIBRATOR.ra_deg},{CALIBRATOR.dec_deg}\n"
    )
    scans = "".join(
        f'[[scan]]\nname = "{name}"\nphase_centre = {list(centre)}\n'
        f"seconds = {SCAN_SAMPLES / instrument.sample_rate_hz}\n"
        for name, centre in [("cal", HIGH_IN_THE_SKY), ("target", TARGET_FIELD)]
    )
    (tmp_path / "night.toml").write_text(
        f'device = "{device}"\n[input]\ncapture = "night.sigmf-meta"\n'
        "[correlate]\nintegration_samples = 2048\n"
        f'[flag]\n[calibrate]\nsky = "sky.csv"\nsolution_dumps = 8\n[output]\nout = "night.npz"\n{scans}'
    )
    result = xengine_here("observe", "night.toml")
    assert result.returncode == 0, result.stderr
    size = "--size", 256, "--field-deg", 8 * beam_deg
    peak = xengine_here("image", "night.npz", "--field", "target", *size, "--device", device).stdout
    east, north, height = map(float, re.search(r"l = (\S+), m = (\S+), height (\S+)", peak).groups())
    assert height == pytest.approx(target.flux, rel=0.02)  # the noise is 0.5% rms
    turn, (centre, dec) = np.radians(ra_deg - TARGET_FIELD[0]), np.radians([TARGET_FIELD[1], target.dec_deg])
    place = (
        np.cos(dec) * np.sin(turn),
        np.sin(dec) * np.cos(centre) - np.cos(dec) * np.sin(centre) * np.cos(turn),
    )
    assert (east, north) == pytest.approx(place, abs=0.03 * np.radians(beam_deg))
