"""The correlator, for programs and notebooks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xengine.engine.delays import DelayModel
from xengine.engine.gaps import checked_gaps
from xengine.engine.integrator import Integrator
from xengine.engine.ring import PortFormat
from xengine.engine.sizing import check_memory, choose_sizes
from xengine.engine.steering import CONTROLS, Steering, checked_direction
from xengine.kernels.device import choose_device
from xengine.model import Array, Clock, Layout, Visibilities
from xengine.model.stream import no_gaps

# Full-scale samples cannot overflow an int64 sum this long.
MAX_INTEGRATION = {"i1": 2**47, "<i2": 2**32 - 1, "<f4": 2**47}


def create_integrator(
    form: PortFormat,
    integration_samples: int,
    *,
    clock: Clock,
    device: str,
    kernel: str,
    phase_centre: Sequence[float] | None,
    cable_delays: bool,
    chunk_samples: int | None = None,
    host_extra_bytes: int = 0,
) -> Integrator:
    """Check the settings and the memory that they need, then allocate and compile."""
    most = MAX_INTEGRATION[form.layout.sample.part]
    if not 1 <= integration_samples <= most or integration_samples % 1:
        raise ValueError(f"an integration must be a whole 1 to {most} samples, not {integration_samples}")
    if chunk_samples is not None and chunk_samples < 1:
        raise ValueError(f"a chunk must have at least one sample, not {chunk_samples}")
    telescope = form.array.telescope
    fixed_s = telescope.cable_delays_s if cable_delays else None
    steering = Steering(form.array, DelayModel(telescope, fixed_s, checked_direction(phase_centre)))
    steering.reach(clock, form.array.band)  # refuses delays that cannot be applied
    # Room for any pointing, so that tracking can start later.
    reach = clock.samples(steering.delays.longest_s()) if clock.sample_rate_hz else 0
    device = choose_device(device)
    sizes = choose_sizes(form, device, reach, chunk_samples)
    check_memory(form, device, sizes, steering.has_delays(), host_extra_bytes)
    return Integrator(form, sizes, int(integration_samples), clock, steering, device, kernel)


class Correlator:
    """Takes voltages in pieces of any length, and gives a dump for each ``integration_samples``.

    clock: the time of sample 0 and the sample rate; by default only the array's rate is known.
    layout: the order and type of the voltages; by default complex int8 ``[time, channel, input]``.
    device: "auto", "cpu" or "gpu". kernel: "auto", or a name from docs/architecture.md.
    phase_centre: right ascension and declination in degrees to track, or None.
    cable_delays: whether to remove the array's cable delays, where it gives them.
    chunk_samples: samples a launch. It trades memory for speed, and changes no result without delays.
    """

    def __init__(
        self,
        array: Array,
        *,
        integration_samples: int,
        clock: Clock | None = None,
        layout: Layout | None = None,
        device: str = "auto",
        kernel: str = "auto",
        phase_centre: Sequence[float] | None = None,
        cable_delays: bool = True,
        chunk_samples: int | None = None,
    ) -> None:
        self._integrator = create_integrator(
            PortFormat(array, layout or Layout()),
            integration_samples,
            clock=clock or array.clock(),
            device=device,
            kernel=kernel,
            phase_centre=phase_centre,
            cable_delays=cable_delays,
            chunk_samples=chunk_samples,
        )
        self._dumps: list[Visibilities] = []

    def push(
        self, voltages: NDArray[Any], first_sample: int | None = None, gaps: ArrayLike | None = None
    ) -> None:
        """Take whole items of the layout, as a numpy array of its type or of raw bytes.

        first_sample: the index of the first; by default they follow those pushed last.
        gaps: boxes of missing samples, ``[box, axis, start/stop]`` over sample index, channel and input.
        """
        integrator, form = self._integrator, self._integrator.form
        sample_type, part = form.layout.sample_type, np.dtype(form.layout.sample.part)
        if voltages.dtype not in (part, np.uint8, np.complex64 if sample_type == "cf32" else part):
            raise TypeError(f"{sample_type} voltages are {part} or raw uint8, not {voltages.dtype}")
        if voltages.nbytes % form.item_bytes:
            raise ValueError(
                f"voltages of shape {voltages.shape} are not whole items of {form.item_bytes} bytes"
            )
        boxes = no_gaps() if gaps is None else checked_gaps(gaps, form.array)
        start = integrator.next_sample if first_sample is None else int(first_sample)
        units = np.ascontiguousarray(voltages).reshape(-1).view(np.uint8).reshape(-1, form.unit_bytes)
        step = integrator.sizes.write // form.unit_samples
        for unit in range(0, len(units), step):
            piece = units[unit : unit + step]
            integrator.write(
                [piece.reshape(-1)], start + unit * form.unit_samples, len(piece) * form.unit_samples, boxes
            )
            boxes = no_gaps()
            while integrator.backlog:
                self._dumps += integrator.collect(wait=True)
        integrator.queues.uploaded().synchronize()

    def control(self, **request: Any) -> None:
        """Change pointing, delays or masks, as docs/delays.md describes. A bad request changes nothing."""
        if unknown := sorted(request.keys() - CONTROLS):
            raise ValueError(f"the correlator has no control named {unknown[0]!r}")
        self._integrator.prepare_change(request)()

    def pop(self) -> list[Visibilities]:
        """The dumps completed since the last call."""
        while self._integrator.busy:
            self._dumps += self._integrator.collect(wait=True)
        dumps, self._dumps = self._dumps, []
        return dumps

    def flush(self) -> list[Visibilities]:
        """As `pop`, with the dump under way closed at the last sample pushed."""
        self._integrator.close_dump()
        return self.pop()
