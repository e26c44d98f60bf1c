"""The correlator block."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from xengine.blocks.base import Ports
from xengine.blocks.dump_blocks import DumpProducer
from xengine.blocks.voltage_input import VoltageInput, buffer_items
from xengine.engine.correlator import create_integrator
from xengine.engine.gaps import checked_gaps
from xengine.engine.integrator import Integrator
from xengine.engine.ring import PortFormat
from xengine.engine.steering import CONTROLS
from xengine.kernels.device import choose_device
from xengine.model import Array, Layout, Visibilities
from xengine.model.baselines import auto_baselines
from xengine.model.clock import parse_time
from xengine.model.stream import no_gaps

logger = logging.getLogger(__name__)


class Correlator(DumpProducer):
    """Voltages in, a dump out for each integration period. A block runs once.

    integration_samples, integration_seconds: the period; give one. Seconds are rounded to samples.
    layout: the order and type of the voltages; by default complex int8 ``[time, channel, input]``.
    ports: "single", or a port for each "antenna" or each "input", whose items then lack those axes.
    start_time: the UTC time of sample 0 in ISO 8601, in place of what ``rx_time`` tags say.
    device: "auto", "cpu" or "gpu". kernel: "auto", or a name from docs/architecture.md.
    phase_centre: right ascension and declination in degrees to track, or None.
    cable_delays: whether to remove the array's cable delays, where it gives them.
    """

    controls = CONTROLS

    def __init__(
        self,
        array: Array,
        *,
        integration_samples: int | None = None,
        integration_seconds: float | None = None,
        layout: Layout | None = None,
        ports: str = "single",
        start_time: str | None = None,
        device: str = "auto",
        kernel: str = "auto",
        phase_centre: Sequence[float] | None = None,
        cable_delays: bool = True,
    ) -> None:
        clock = array.clock(parse_time(start_time) if start_time else None)
        if integration_seconds is not None and integration_samples is None:
            integration_samples = clock.samples(integration_seconds)
        elif integration_samples is None or integration_seconds is not None:
            raise ValueError("give the integration period either in samples or in seconds")
        form, device = PortFormat(array, layout or Layout(), ports), choose_device(device)
        self._integrator: Integrator = create_integrator(
            form,
            integration_samples,
            clock=clock,
            device=device,
            kernel=kernel,
            phase_centre=phase_centre,
            cable_delays=cable_delays,
            host_extra_bytes=form.ports * form.item_bytes * buffer_items(form, device),
        )
        super().__init__("correlator", [(np.uint8, (form.item_bytes,))] * form.ports)
        self._input = VoltageInput(self, form, clock, device)
        self._array = array
        self._retune_hz = 0.0
        self._samples_in = 0
        self._latest: Visibilities | None = None
        self._has_run = False
        logger.debug("correlating with the %s kernel", self._integrator.kernel)

    def prepare_change(self, request: Mapping[str, Any]) -> Callable[[], None]:
        return self._integrator.prepare_change(request)

    def counters(self) -> dict[str, Any]:
        rate, aligner, dump = self._array.sample_rate_hz, self._input.aligner, self._latest
        counters = {
            "samples_in": self._samples_in,
            "seconds_in": self._samples_in / rate if rate else None,
            "dumps": self.dumps_out,
            "missing_samples": aligner.missing,
            "discarded_samples": aligner.discarded,
            "ring_fill": self._input.fill,
        }
        if dump is not None and dump.clipped is not None:
            autos = auto_baselines(dump.telescope.n_inputs)
            counts = np.broadcast_to(dump.counts, dump.vis.shape)[:, autos]
            valid = np.maximum(counts.sum(axis=0), 1)
            counters["input_power"] = (dump.vis[:, autos].real * counts).sum(axis=0) / valid
            counters["input_clipped_fraction"] = dump.clipped.sum(axis=0) / valid
        return counters

    def open(self) -> None:
        if self._has_run:
            raise RuntimeError("a correlator block cannot be restarted: build a new flowgraph")
        self._has_run = True
        self._input.open()

    def close(self) -> None:
        self._integrator.wait_until_idle()
        self._input.close()
        if samples := self._integrator.unpublished_samples:
            logger.warning(
                "the last %d samples were not published, as the source did not mark its end", samples
            )

    def items_needed(self, ports: int) -> list[int]:
        return [0] * ports if self._integrator.busy else self._input.items_needed()

    def produce_dumps(self, inputs: Ports) -> None:
        integrator = self._integrator
        self._input.begin(inputs)
        while not integrator.backlog and (taken := self._input.next_step(integrator.sizes.write)):
            step, data = taken
            if (step.clock, step.retune_hz) != (integrator.clock, self._retune_hz):
                self._retune_hz = step.retune_hz
                integrator.retune(self._array.band.retuned(step.retune_hz), step.clock)
            gaps = checked_gaps(np.concatenate(step.gaps), self._array) if step.gaps else no_gaps()
            integrator.write(data, step.first_sample, step.samples, gaps)
            self._samples_in += step.samples
        self._input.release(integrator.queues.uploaded())
        at_end = self._input.aligner.ended and not integrator.backlog
        if at_end:
            integrator.close_dump()
        dumps = integrator.collect(wait=not self._input.copying)
        self.emit(dumps)
        self._latest = dumps[-1] if dumps else self._latest
        if at_end and not integrator.busy:
            self.end_stream()
