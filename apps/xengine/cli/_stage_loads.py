"""Times the correlator's stages on noise. They overlap in a flowgraph, so the slowest sets the pace."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from xengine.engine.correlator import create_integrator
from xengine.engine.integrator import Integrator
from xengine.engine.ring import PortFormat
from xengine.model import Array, Layout, Visibilities
from xengine.model.stream import no_gaps
from xengine.net import Publisher, Subscriber


def stage_loads(array: Array, length: int, device: str, seconds: float) -> dict[str, float]:
    """The seconds that each stage needs for a second of the telescope, with ``length`` samples a dump."""
    form, clock = PortFormat(array, Layout()), array.clock()
    integrator = create_integrator(form, length, clock=clock, device=device)
    samples = min(integrator.sizes.chunk, length)
    noise = np.random.default_rng(0).integers(0, 256, samples * form.item_bytes, np.uint8)
    on_device = integrator.queues.xp.asarray(noise)
    dumps: list[Visibilities] = []

    def correlate(close: bool) -> None:
        integrator.write([on_device], integrator.next_sample, samples, no_gaps())
        if close:
            integrator.close_dump()
        dumps[:] = (dumps + integrator.collect(wait=False))[-1:]
        while integrator.backlog:
            dumps[:] = (dumps + integrator.collect(wait=True))[-1:]

    chunk = _seconds_each(seconds, lambda: correlate(False), finish=integrator.wait_until_idle)
    # A long dump may not end within the trial, so the cost of ending one is found apart.
    closed = _seconds_each(seconds / 2, lambda: correlate(True), integrator.wait_until_idle)
    dumps += integrator.collect(wait=True)
    per_dump = {"correlate": chunk * length / samples + max(closed - chunk, 0)}
    if device == "gpu":
        per_dump = {"upload": _upload_seconds(integrator, on_device, seconds) * length / samples} | per_dump
    per_dump["publish"] = _publish_seconds(dumps[-1], seconds)
    return {stage: taken / float(clock.seconds(length)) for stage, taken in per_dump.items()}


def _upload_seconds(integrator: Integrator, on_device: Any, seconds: float) -> float:
    queues = integrator.queues
    (pinned,), downloaded = queues.download([on_device])
    downloaded.synchronize()
    return _seconds_each(seconds, lambda: queues.upload(on_device, 0, pinned), integrator.wait_until_idle)


def _publish_seconds(dump: Visibilities, seconds: float) -> float:
    with closing(Publisher("tcp://127.0.0.1:*")) as publisher, Subscriber(publisher.endpoint) as subscriber:
        return _seconds_each(seconds, lambda: publisher.publish(dump), subscriber.receive)


def _seconds_each(
    seconds: float, *steps: Callable[[], object], finish: Callable[[], None] = lambda: None
) -> float:
    """The mean time of a round of the steps, repeated for about ``seconds``."""
    for step in *steps, finish:  # the first round touches fresh memory
        step()
    started, times = time.perf_counter(), 0
    while not times or time.perf_counter() - started < seconds:
        for step in steps:
            step()
        times += 1
    finish()
    return (time.perf_counter() - started) / times
