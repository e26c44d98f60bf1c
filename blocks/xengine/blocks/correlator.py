"""The correlator block."""

import gc
import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from xengine.blocks.base import WORK_DONE, Ending, Ports
from xengine.blocks.beam_output import WORK_CALLED_PRODUCE, BeamOutput, beam_item
from xengine.blocks.dump_blocks import DumpProducer
from xengine.blocks.voltage_input import VoltageInput, buffer_items
from xengine.engine.beamformer import Beams
from xengine.engine.driver import Engine
from xengine.engine.dumps import input_levels
from xengine.engine.fringe_watch import FringeWatch
from xengine.engine.gaps import checked_gaps
from xengine.engine.ring import PortFormat
from xengine.engine.settings import CorrelatorSettings
from xengine.engine.steering import CONTROLS
from xengine.kernels.device import choose_device
from xengine.model import Array, Layout, Visibilities
from xengine.model.clock import parse_time
from xengine.model.stream import no_gaps
from xengine.process.calibrate import GainsFile

logger = logging.getLogger(__name__)


class Correlator(DumpProducer):
    """Voltages in, a dump out for each integration period. On a GPU, the dumps' arrays stay there.

    layout: the order and type of the voltages; by default complex int8 ``[time, channel, input]``.
    ports: "single", or a port for each "antenna" or each "input", whose items then lack those axes.
    start_time: the UTC time of sample 0 in ISO 8601, or "now", in place of what ``rx_time`` tags say.
    options: the fields of `CorrelatorSettings`. ``beams`` adds a second output, of vectors
        ``[beam, pol, channel]``. The control ``gains`` replaces ``beam_gains``, and takes a Calibrator's
        messages.
    """

    Settings = CorrelatorSettings
    controls = CONTROLS
    dumps_ahead = 1  # uploads go on while a dump is copied out

    def __init__(
        self,
        array: Array,
        *,
        layout: Layout | None = None,
        ports: str = "single",
        start_time: str | None = None,
        **options: Any,
    ) -> None:
        self.settings = CorrelatorSettings(**options)
        self._clock = array.clock(parse_time(start_time) if start_time else None)
        form, device = PortFormat(array, layout or Layout(), ports), choose_device(self.settings.device)
        resolved = {
            "device": device,
            "beam_gains": _read_gains(self.settings.beam_gains, self._clock.epoch_ns),
        }
        buffer_bytes = form.ports * form.item_bytes * buffer_items(form, device)
        self._engine = engine = Engine(
            form, self._clock, self.settings.model_copy(update=resolved), buffer_bytes
        )
        beam_ports = [beam_item(engine.beams)] if engine.beams else []
        super().__init__("correlator", [(np.uint8, (form.item_bytes,))] * form.ports, beam_ports)
        self._beam_output = BeamOutput(self, 1, engine.beams) if engine.beams else None
        self._input = VoltageInput(self, form, self._clock, device, realigns=self.settings.align)
        self._watch = FringeWatch(1 if engine.alignment else form.ports)  # which keeps its own watch
        self._array = array
        self._samples_in = 0
        self._latest: Visibilities | None = None
        logger.debug("correlating with the %s kernel", engine.kernel)

    @property
    def empty_beams(self) -> Beams | None:
        """No rows, with the shape, type and axes of the second output's. None where there are no beams."""
        return self._engine.beams.empty if self._engine.beams else None

    def example_dump(self) -> Visibilities | None:
        if self._engine.plan.device == "cpu":
            return None
        dump = self._engine.example_dump()
        input_levels(dump.changed(counts=dump.vis.view(np.int64)))  # these two compile what they need
        FringeWatch(self._engine.plan.form.ports).push(dump)
        return dump

    def prepare_change(self, request: Mapping[str, Any]) -> Callable[[], None]:
        if "gains" in request:
            latest = self._latest
            timed = latest and latest.clock.epoch_ns is not None and latest.clock.sample_rate_hz
            now_ns = latest.midpoint_ns() if latest and timed else self._clock.epoch_ns
            request = {**request, "gains": _read_gains(request["gains"], now_ns)}
        return self._engine.prepare_change(request)

    def counters(self) -> dict[str, Any]:
        rate, aligner, dump = self._clock.sample_rate_hz, self._input.aligner, self._latest
        counters: dict[str, Any] = {
            "samples_in": self._samples_in,
            "seconds_in": self._samples_in / rate if rate else None,
            "dumps": self.dumps_out,
            "missing_samples": aligner.missing,
            "discarded_samples": aligner.discarded,
            "ring_fill": self._input.fill,
        }
        if alignment := self._engine.alignment:
            counters["unaligned_ports"] = int((~alignment.lock.locked).sum())
            counters["port_slips"] = alignment.flags.slips
        if dump is not None:
            counters["input_power"], counters["input_clipped_fraction"] = input_levels(dump)
        return counters

    def summary(self) -> list[str]:
        engine, scans, lines = self._engine, len(self.settings.scans), self._watch.summary()
        if engine.alignment:
            lines += engine.alignment.flags.summary(engine.alignment.lock)
        if engine.scans_left:
            lines.append(f"the samples ended with {engine.scans_left} of the {scans} scans not finished")
        elif engine.samples_after_scans:
            lines.append("the last scan ended before the samples did, and the rest were not correlated")
        return lines

    def progress(self) -> int:
        return self._samples_in + self.dumps_out

    def end_input(self) -> None:
        self._input.end()

    def get_ready(self, is_first_start: bool) -> None:
        super().get_ready(is_first_start)
        if self._engine.plan.device == "gpu":
            # A full collection would search all that the imports made, and idle the bus for 30 to 150 ms.
            gc.collect()
            gc.freeze()

    def stop(self) -> bool:
        if self._engine.plan.device == "gpu":
            gc.unfreeze()
        return super().stop()

    def close(self) -> None:
        engine = self._engine
        if self.ending is Ending.RAN_ITS_COURSE and not self._output.ended:
            engine.drain()  # a whole dump may still wait for the samples that its delays would read
            while engine.busy:
                self._pass_on(engine.collect(wait=True)[0])
            self.emit(self._watch.flush())
            self._input.warn_of_uneven_end()
        engine.wait_until_idle()
        if (samples := engine.unpublished_samples) and self.ending is Ending.STOPPED:
            logger.warning("the correlator was stopped early, and still holds %d samples", samples)
        elif samples:
            logger.warning(
                "the last %d samples were not published, as the source did not mark its end", samples
            )

    def items_needed(self, ports: int) -> list[int]:
        return [0] * ports if self._engine.busy else self._input.items_needed()

    def forecast(self, noutput_items: int, ninputs: int) -> list[int]:
        return [0] * ninputs if self._beam_output else super().forecast(noutput_items, ninputs)

    def step(self, inputs: Ports, outputs: Ports) -> int:
        if self._beam_output is None:
            return super().step(inputs, outputs)
        if not self._beam_output:  # or no more is taken in until they have left
            if (items := super().step(inputs, outputs)) == WORK_DONE:
                return WORK_DONE
            self.produce(0, items)
        self.produce(1, self._beam_output.write(outputs[1]))
        return WORK_CALLED_PRODUCE

    def produce_dumps(self, inputs: Ports) -> None:
        with self._engine.queues.inspecting():
            self._correlate(inputs)

    def _correlate(self, inputs: Ports) -> None:
        engine, samples_before = self._engine, self._samples_in
        self._input.begin(inputs)
        if engine.alignment:
            engine.alignment.is_live = self._input.is_live
        while not (engine.backlog or engine.scans_ended) and (
            taken := self._input.next_step(engine.sizes.write)
        ):
            step, data = taken
            self._clock = step.clock
            engine.describe_stream(step.clock, step.retune_hz, step.time_known)
            gaps = checked_gaps(np.concatenate(step.gaps), self._array) if step.gaps else no_gaps()
            engine.write(data, step.first_sample, step.samples, gaps)
            self._samples_in += step.samples
        self._input.release(engine.queues.uploaded())
        at_end = (self._input.aligner.ended or engine.scans_ended) and not engine.backlog
        if at_end:
            engine.close_dump()
        # Waiting for results while samples still come would leave the bus idle.
        dumps, beams = engine.collect(wait=self._samples_in == samples_before and not self._input.copying)
        self._pass_on(dumps)
        if self._beam_output is not None:
            self._beam_output.put(beams)
        if (at_end or engine.scans_ended) and not engine.busy:
            self.emit(self._watch.flush())
            self.end_stream()

    def _pass_on(self, dumps: list[Visibilities]) -> None:
        """Even a port that has tagged its time can lose samples unannounced, which only fringes show."""
        for dump in dumps:
            self._latest = dump
            self.emit(self._watch.push(dump))


def _read_gains(value: Any, time_ns: int | None) -> Any:
    """A file's solution nearest to a time. Anything but a path is for the engine to judge."""
    if isinstance(value, str | os.PathLike):
        return GainsFile(value).nearest(time_ns) if value else None
    return value
