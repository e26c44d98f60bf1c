"""The calibration stage."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from xengine.kernels.device import choose_device, wait_for_device
from xengine.kernels.gpu.calibration import compile_kernels
from xengine.model import Gains, Visibilities
from xengine.model.clock import NS_PER_SECOND
from xengine.model.sky import as_sources
from xengine.model.stage import Change, Stage
from xengine.process.calibrate.apply import calibrated
from xengine.process.calibrate.dump_arrays import dump_span_ns, has_lost_time, packed
from xengine.process.calibrate.fields import Fields
from xengine.process.calibrate.gains_file import GainsWriter
from xengine.process.calibrate.given_gains import GivenGains, usual_max_age_s
from xengine.process.calibrate.observation import Observer
from xengine.process.calibrate.plan import make_plan
from xengine.process.calibrate.report import Report
from xengine.process.calibrate.settings import CalibratorSettings
from xengine.process.calibrate.solution import Solution
from xengine.process.calibrate.solvers import ChainSolver, GainSolver, is_full
from xengine.process.calibrate.transfer import Transfer
from xengine.process.calibrate.van_vleck import VanVleck, is_one_bit

_MAX_REPLAY_BYTES = 2**28
_NO_CALIBRATOR = (
    "no field holds a source of the sky model, so there is nothing to solve on; "
    "if the antennas see further from the phase centre, say how far with --field-radius-deg"
)


class _Held(NamedTuple):
    """A dump that is ready for its gains, the ones given for it, and the device that it came on."""

    dump: Visibilities
    fixed: Gains | None
    origin: str
    is_target: bool = False


class Calibrator(Stage):
    """Dumps in, calibrated dumps out. The options are the fields of `CalibratorSettings`.

    preview: gives a fresh iterator over the dumps that will be pushed, where they can be read again. The
        first push then solves on all of them, if later solutions are needed. Without it, a target gets the
        latest solution.
    replay: the dumps cannot be read again, but nobody waits for them, as when a capture is correlated. A
        target is then held for the next solution too, as far as memory allows.
    on_solution: called with each `Solution`. The latest is also in ``solution``.

    The solver stops when a step changes the gains by under 1 part in 100,000, or after 300 steps. A gain
    with under 30% of the array's signal-to-noise ratio needs a ratio of 5, unless ``min_snr`` is 0, so
    that an input that sees only noise is flagged. In a chain, an outlier is over 30% from its neighbours and
    over 6 times their usual step. With 2 x 2 gains, one flagged product or feed flags the others. With two
    antennas, each gets the square root of the product of their amplitudes.
    """

    controls = frozenset({"gains"})

    def __init__(
        self,
        *,
        preview: Callable[[], Iterable[Visibilities]] | None = None,
        replay: bool = False,
        on_solution: Callable[[Solution], None] | None = None,
        **options: Any,
    ) -> None:
        self.settings = settings = CalibratorSettings(**options)
        self._preview, self._on_solution = preview, on_solution
        self._replay = replay
        self._plan = make_plan(settings)
        self._needs_sky = not self._plan or any(request.term.needs_sky for request in self._plan)
        self._fields = self._sky_fields()
        if settings.solution_dumps == 0 and settings.apply and not (preview or self._plan):
            raise ValueError(
                "applying one solution for all dumps would hold them all in memory: "
                "first only save the gains, then apply them in a second run"
            )
        self._max_age_s = None if settings.max_age_seconds is None else settings.max_age_seconds or math.inf
        self._given = self._open_gains(settings.gains)
        self.device = choose_device(settings.device)
        path = settings.save_gains
        self._writer = GainsWriter(path, overwrite=settings.overwrite) if path else None
        self._van_vleck, self._report = VanVleck(), Report(bool(self._fields and self._fields.is_polarised))
        self._observer, self._solver = Observer(self._fields, self._needs_sky), self._new_solver(whole=False)
        self._transfer = self._new_transfer(whole=False)
        self._solved_ahead = False
        self._solved_on: deque[bool] = deque()
        self._held: deque[_Held] = deque()
        self._seen: tuple[Any, ...] | None = None

    @property
    def solution(self) -> Solution | None:
        """The latest solution, if any. Safe to read from any thread."""
        return self._report.solution

    def warm_up(self, example: Visibilities) -> None:
        """Compile and load what dumps like this one will need. It changes no later result."""
        if self.device == "gpu":
            compile_kernels()
        dump = VanVleck().correct(packed(example, self.device))
        calibrated(dump, Gains.from_values(1, dump.telescope, dump.band))

    def push(self, dump: Visibilities) -> list[Visibilities]:
        """Take a dump, and return those that are ready.

        A change of array, band, delays or field, or a step back in time, ends a solution interval early.
        """
        self._seen = dump.telescope, dump.band, dump.fixed_delays_s
        self._report.dumps += 1
        if self._given and not self._plan:
            return [self._finish(self._prepare(dump, report=True), None)]
        if preview := self._preview:
            self._preview = None
            self._look_ahead(preview, dump)
        if self._solved_ahead:
            if not self.settings.apply:
                return [dump]
            held = self._prepare(dump, report=False)
            # Times may repeat, so a dump that was solved on finds its solution by its turn.
            is_own = self._solved_on and self._solved_on.popleft()
            return [self._finish(held, self._transfer.next_own()) if is_own else self._transfer_to(held)]
        ready = self._take(self._prepare(dump, report=True))
        return ready if self.settings.apply else [dump]

    def flush(self) -> list[Visibilities]:
        """Solve what is unfinished, and return the dumps that are held."""
        ready = self._judge_as_a_file() + self._release(self._solver.finish())
        return ready + self._release_targets(patient=False)

    def _take(self, held: _Held) -> list[Visibilities]:
        """Solve on a dump of a stream, or hold it as a target."""
        observation = self._observer.observe(held.dump, held.fixed)
        if self.settings.apply:
            self._report.targets += observation is None
        # With nothing to apply, only the first targets are held, in case they turn out to hold the sources.
        if self.settings.apply or (observation is None and len(self._held) + 1 == self._report.dumps):
            self._held.append(held._replace(is_target=observation is None))
        ready = self._release(self._solver.pause() if observation is None else self._solver.add(observation))
        return ready + self._release_targets(patient=True)

    def _judge_as_a_file(self) -> list[Visibilities]:
        """A stream that has ended while all of it waits for a calibrator can be surveyed after all."""
        waiting = [held for held in self._held if held.is_target]
        if not (self._fields and len(waiting) == self._report.dumps > 0):
            return []
        if True not in self._fields.survey(held.dump for held in waiting):
            return []
        self._held.clear()
        self._report.targets = 0
        return [dump for held in waiting for dump in self._take(held)]

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def reopen(self) -> None:
        if self._writer:
            self._writer.reopen()

    def counters(self) -> dict[str, Any]:
        return self._report.counters()

    def summary(self) -> list[str]:
        return self._report.summary(self._given.names if self._given else [])

    def shortfall(self) -> str | None:
        solving = self._plan or not self._given
        return (
            _NO_CALIBRATOR if solving and self._fields and self._report.dumps and not self.solution else None
        )

    def prepare_change(self, request: Mapping[str, Any]) -> Change:
        if "gains" not in request:
            return lambda: None
        value = request["gains"]
        given = self._open_gains(
            value if isinstance(value, list) else [] if value is None or value == "" else [value]
        )
        if given and self._seen:
            given.check(*self._seen)
        if self._plan and self._solved_ahead:
            raise ValueError(
                "the terms have been solved for the whole input, so the gains held fixed cannot change"
            )

        def change() -> list[Visibilities]:
            ready, self._given = self.flush(), given
            if self._plan:  # what was solved holds only with the gains that were fixed then
                self._solver, self._transfer = self._new_solver(whole=False), self._new_transfer(whole=False)
            return ready

        return change

    def _sky_fields(self) -> Fields | None:
        settings = self.settings
        sky = None if settings.sky is None else as_sources(settings.sky)
        if sky is not None and not sky:
            raise ValueError("the sky model is empty: it needs at least one source")
        if sky and not self._needs_sky:
            raise ValueError(
                "redundant calibration uses no sky model: add a term such as bandpass to fit one"
            )
        if not sky and settings.field_radius_deg is not None:
            raise ValueError("a field's radius chooses among the sources of a sky model, and none is given")
        fields = Fields(sky, settings.field_radius_deg) if sky else None
        if not (fields and fields.is_polarised) and any(
            request.term.hands == "crossed" for request in self._plan
        ):
            raise ValueError("the cross-hand phase needs a polarised source: give q and u in the sky file")
        return fields

    def _open_gains(self, values: Any) -> GivenGains | None:
        # Phases that are solved afresh take up whatever has drifted since the given gains.
        renewed = any(request.term.hands == "parallel" or request.term.drifts for request in self._plan)
        return GivenGains(values, math.inf if renewed else self._max_age_s) if values else None

    def _new_solver(self, *, whole: bool) -> GainSolver | ChainSolver:
        if self._plan:
            return ChainSolver(self._plan, self.settings, self.device, whole=whole)
        return GainSolver(self.settings, self.device)

    def _new_transfer(self, *, whole: bool) -> Transfer:
        usual_s = usual_max_age_s([request.term.name for request in self._plan] or ["gain"])
        return Transfer(whole, usual_s if self._max_age_s is None else self._max_age_s)

    def _look_ahead(self, preview: Callable[[], Iterable[Visibilities]], first: Visibilities) -> None:
        """Learn the fields, and solve on all the dumps unless each can be solved for as it comes."""
        is_tracked = first.phase_centre or has_lost_time(first)
        kinds = self._fields.survey(preview()) if self._fields and is_tracked else [True]
        if True not in kinds:
            raise ValueError(_NO_CALIBRATOR)
        needs_later = False in kinds or self.settings.solution_dumps == 0
        if self._plan or (self.settings.apply and needs_later):
            self.solve_all(preview())

    def solve_all(self, dumps: Iterable[Visibilities]) -> None:
        """Solve on a whole run. Dumps that are pushed afterwards get these solutions."""
        solver, self._solved_ahead = self._new_solver(whole=True), True
        self._transfer = self._new_transfer(whole=True)
        for dump in dumps:
            held = self._prepare(dump, report=True)
            observation = self._observer.observe(held.dump, held.fixed)
            if self.settings.apply:
                self._report.targets += observation is None
                self._solved_on.append(observation is not None)
            self._release(solver.pause() if observation is None else solver.add(observation))
        self._release(solver.finish())

    def _prepare(self, dump: Visibilities, *, report: bool) -> _Held:
        fixed, stale = self._given.for_dump(dump) if self._given else (None, False)
        working, uncorrected = packed(dump, self.device), fixed is not None and fixed.corrected is False
        if self.settings.van_vleck and not uncorrected:
            working = self._van_vleck.correct(working)
        coarse = (
            working.quantisation is not None
            and working.quantisation.bits < 8
            and not working.quantisation.corrected
        )
        for kind, holds in (
            ("stale", stale),
            ("again", fixed is not None and fixed.unit == dump.unit == "Jy"),
            ("one_bit", is_one_bit(working)),
            ("uncorrected", uncorrected and coarse),
        ):
            if holds and report:
                self._report.note(kind)
        return _Held(working, fixed, dump.device)

    def _release(self, solutions: Iterator[Solution]) -> list[Visibilities]:
        """Record solutions, and calibrate the held dumps that they were solved on."""
        ready = []
        for solution in solutions:
            self._report.add(solution)
            if self._writer:
                self._writer.write(solution)
            if self._on_solution:
                self._on_solution(solution)
            if self.settings.apply and (self._fields or self._solved_ahead):
                self._transfer.add(solution)
            if not self.settings.apply:
                self._held.clear()
            left = solution.dumps
            while self._held and left:
                held = self._held.popleft()
                ready.append(
                    self._transfer_to(held) if held.is_target else self._finish(held, solution.gains)
                )
                left -= not held.is_target
        return ready

    def _release_targets(self, *, patient: bool) -> list[Visibilities]:
        ready = []
        while self._held and self._held[0].is_target and not (patient and self._may_wait()):
            held = self._held.popleft()
            if self.settings.apply:
                ready.append(self._transfer_to(held))
        return ready

    def _may_wait(self) -> bool:
        """Whether the oldest target may stay held: for the next solution in a replay, or for the first."""
        first, last = self._held[0].dump, self._held[-1].dump
        nbytes = len(self._held) * last.nbytes
        if self._replay:
            return nbytes < _MAX_REPLAY_BYTES
        waited_ns = dump_span_ns(last)[1] - dump_span_ns(first)[0]
        seconds = waited_ns / NS_PER_SECOND if first.clock.sample_rate_hz else None
        return not (self.solution or is_full(len(self._held), nbytes, seconds, self.settings))

    def _transfer_to(self, held: _Held) -> Visibilities:
        gains, trouble = self._transfer.for_dump(held.dump)
        if trouble:
            self._report.note(trouble)
        return self._finish(held, gains)

    @staticmethod
    def _finish(held: _Held, solved: Gains | None) -> Visibilities:
        gains = held.fixed.then(solved) if held.fixed and solved else held.fixed or solved
        assert gains is not None
        result = calibrated(held.dump, gains)
        wait_for_device(result.vis)  # before the held dump's memory can go back to the block that made it
        return result.on(held.origin)


def solve_gains(dumps: Visibilities | Iterable[Visibilities], **options: Any) -> Solution:
    """One solution for a dump, or for a run of them. The options are those of `Calibrator`."""
    stream, found = iter([dumps] if isinstance(dumps, Visibilities) else dumps), []

    def keep(solution: Solution) -> None:
        found.append(solution)
        if len(found) > 1:
            raise ValueError("one solution needs dumps in time order, of one array, band and phase centre")

    calibrator = Calibrator(solution_dumps=0, apply=False, on_solution=keep, **options)
    try:
        calibrator.solve_all(stream)
    finally:
        calibrator.close()
    if not found:
        raise ValueError("there are no dumps of the sky model's sources to solve for gains")
    return found[0]
