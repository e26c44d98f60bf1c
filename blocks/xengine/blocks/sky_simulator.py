"""A source of simulated voltages."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from xengine.blocks.voltage_source import VoltageSource
from xengine.captures.simulator import Interference, Simulator
from xengine.model import Array
from xengine.model.sky import Source


class SkySimulator(VoltageSource):
    """Voltages of point sources, noise and interference. An item is int8 ``[channel, input, re/im]``.

    array: the telescope. What it lacks of positions, site and frequencies is made up, and None is a
        built-in one of 48 inputs and 32 channels. Give this block's ``array`` to the correlator.
    sources: a sky file, or a list such as ``[{"flux": 2, "l": 0.3, "m": -0.2}]``. None is one source there.
    samples: how many to make; None for no end.
    seed: the same seed gives the same voltages.
    start_time: ISO 8601 time of the first sample; None is 2025-01-01T00:00:00.
    noise: each input's own noise power, in the unit of the sources' flux.
    level: the rms, in counts, of a real or imaginary part, before gain errors and interference.
    gain_error: the rms error of each input's log amplitude; 0.1 is about 10%.
    phase_error_deg: the rms error of each input's phase.
    bandpass_slope_db: how much the power gain rises from the first channel to the last.
    interference: a list of "narrow", "broad" and "intermittent", or of the fields of an `Interference`.
    lost_fraction: the chance that a packet, up to 256 samples of one antenna, is lost.
    dead_inputs: numbers or names of inputs that give zeros.
    real_time: release samples no faster than the sample rate.

    ``gains`` holds the true complex gains, ``[channel, input]``.
    """

    def __init__(
        self,
        array: Array | None = None,
        *,
        sources: str | os.PathLike[str] | Sequence[Source | Mapping[str, Any]] | None = None,
        samples: int | None = None,
        seed: int = 0,
        start_time: str | None = None,
        noise: float = 1.0,
        level: float = 16.0,
        gain_error: float = 0.0,
        phase_error_deg: float = 0.0,
        bandpass_slope_db: float = 0.0,
        interference: Sequence[Interference | Mapping[str, Any] | str] = (),
        lost_fraction: float = 0.0,
        dead_inputs: Sequence[int | str] = (),
        real_time: bool = False,
    ) -> None:
        simulator = Simulator(
            array,
            sources=sources,
            samples=samples,
            seed=seed,
            start_time=start_time,
            noise=noise,
            level=level,
            gain_error=gain_error,
            phase_error_deg=phase_error_deg,
            bandpass_slope_db=bandpass_slope_db,
            interference=interference,
            lost_fraction=lost_fraction,
            dead_inputs=dead_inputs,
        )
        super().__init__("sky_simulator", simulator, real_time=real_time)
        self.array = simulator.array
        self.gains = simulator.gains
