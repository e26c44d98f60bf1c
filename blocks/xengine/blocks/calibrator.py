"""Solve for gains and apply them, or apply given ones."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pmt

from xengine.blocks.dump_blocks import DumpFilter
from xengine.model import Band, Telescope, Visibilities
from xengine.model.gains import Gains, gains_from_message, gains_to_message
from xengine.model.sky import Source, as_sources
from xengine.process import calibrate
from xengine.process.calibrate import GainsFile, GainsWriter

FilePath = str | os.PathLike[str]


class Calibrator(DumpFilter):
    """Dumps in, calibrated dumps out. Baselines whose gains are unknown get `Flag.CALIBRATION`.

    sky: a sky file, or a list of sources or of their fields. None or "" is a unit source at the phase centre.
    gains: a .calh5 file, or `Gains`, to apply in place of solving. None or "" solves.
    save_gains: a .calh5 file that receives every solution. None or "" saves none.
    overwrite: let ``save_gains`` replace a file.
    solution_dumps: dumps in a solution, and so held back at most. 0 is all, and needs ``apply=False``.
    solution_channels: channels in a solution. 0 is the whole band.
    min_baseline_wavelengths: shorter baselines are left out of the fit, but still calibrated.
    reference: name of the antenna whose phase is zero. None or "" is the first good one.
    min_snr: a gain less than this many times its error is flagged.
    warm_start: begin from the previous solution wherever it fits better than a fresh guess.
    apply: False only solves, and passes dumps on unchanged.
    device: "auto", "cpu" or "gpu".

    The message port ``gains`` sends each solution as ``{"gains": {...}}``, which the ``control`` port of
    another Calibrator takes. The control ``gains`` also takes the path of a file, or None to solve again.
    """

    controls = frozenset({"gains"})

    def __init__(
        self,
        *,
        sky: FilePath | Sequence[Source | Mapping[str, Any]] | None = None,
        gains: FilePath | Gains | None = None,
        save_gains: FilePath | None = None,
        overwrite: bool = False,
        solution_dumps: int = 1,
        solution_channels: int = 1,
        min_baseline_wavelengths: float = 0.0,
        reference: str | None = None,
        min_snr: float = 2.0,
        warm_start: bool = True,
        apply: bool = True,
        device: str = "auto",
    ) -> None:
        if gains and (sky or save_gains or not apply):
            raise ValueError(
                "given gains are applied with no solving, so there is no sky to fit or gains to save"
            )
        sources = None if sky is None or sky == "" else as_sources(sky)
        self._given = _read_gains(gains)
        self._writer = GainsWriter(save_gains, overwrite=overwrite) if save_gains else None
        self._solver = calibrate.Calibrator(
            sky=sources,
            solution_dumps=solution_dumps,
            solution_channels=solution_channels,
            min_baseline_wavelengths=min_baseline_wavelengths,
            reference=None if reference == "" else reference,
            min_snr=min_snr,
            warm_start=warm_start,
            apply=apply,
            device=device,
            on_solution=self._report,
        )
        super().__init__("calibrator")
        self.message_port_register_out(pmt.intern("gains"))
        self._seen: tuple[Telescope, Band] | None = None
        self._counters: dict[str, Any] = {"calibration_solutions": 0}

    @property
    def solution(self) -> calibrate.Solution | None:
        """The latest solution, if any. Safe to read from any thread, and after the flowgraph ends."""
        return self._solver.solution

    def process(self, dump: Visibilities) -> Iterable[Visibilities]:
        self._seen = dump.telescope, dump.band
        if self._given is None:
            return self._solver.push(dump)
        timed = dump.clock.epoch_ns is not None and dump.clock.sample_rate_hz is not None
        gains = self._given(dump.midpoint_ns() if timed else None)
        return [calibrate.apply_gains(dump, gains, device=self._solver.device)]

    def flush(self) -> Iterable[Visibilities]:
        return self._solver.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def counters(self) -> dict[str, Any]:
        return dict(self._counters)

    def prepare_change(self, request: Mapping[str, Any]) -> Callable[[], None]:
        if "gains" not in request:
            return lambda: None
        given = _read_gains(request["gains"])
        if given and self._seen:
            given(None).matched_to(*self._seen)

        def change() -> None:
            self.emit(self._solver.flush())
            self._given = given

        return change

    def _report(self, solution: calibrate.Solution) -> None:
        self._counters = {
            "calibration_solutions": self._counters["calibration_solutions"] + 1,
            "calibration_converged": float(solution.converged.mean()),
            "calibration_residual": solution.typical_residual,
            "calibration_flagged": float(solution.gains.flagged.mean()),
        }
        if self._writer:
            self._writer.write(solution)
        port = pmt.intern("gains")
        if not pmt.is_null(self.message_subscribers(port)):  # PMT is slow, so make none for nobody
            self.message_port_pub(port, pmt.to_pmt({"gains": gains_to_message(solution.gains)}))


def _read_gains(value: Any) -> Callable[[int | None], Gains] | None:
    """What gives the gains for a Unix time, or None where they are to be solved for."""
    if isinstance(value, Mapping):
        value = gains_from_message(value)
    if isinstance(value, Gains):
        return lambda _: value
    if value is None or isinstance(value, str | os.PathLike):
        return GainsFile(value).nearest if value else None
    raise ValueError(f"gains must be the path of a .calh5 file or a table of values, not {value!r:.40}")
