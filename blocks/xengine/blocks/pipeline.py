"""The one place that turns an `Observation` into a flowgraph, and runs it."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

from gnuradio import blocks as stock
from gnuradio import gr

from xengine import blocks, process
from xengine.blocks.base import Block
from xengine.blocks.beam_sink import BeamSink
from xengine.blocks.dump_stream import ITEM_BYTES
from xengine.blocks.share import Share, own_share
from xengine.blocks.supervision import supervise
from xengine.blocks.voltage_source import VoltageSource
from xengine.engine import Beams
from xengine.engine.settings import CorrelatorSettings
from xengine.model import Visibilities
from xengine.model.clock import format_time
from xengine.model.stage import Stage
from xengine.net.beams import BeamPublisher
from xengine.net.settings import PublisherSettings, SubscriberSettings
from xengine.operations.observation import Observation
from xengine.operations.signals import counted_signals
from xengine.operations.status import correlation_summary
from xengine.process.average import AveragerSettings
from xengine.process.calibrate.settings import CalibratorSettings
from xengine.process.flag.settings import FlaggerSettings
from xengine.process.imager import ImagerSettings
from xengine.writers import read_dumps
from xengine.writers.beams import BeamRecording
from xengine.writers.settings import ReaderSettings, WriterSettings

logger = logging.getLogger(__name__)


def run_observation(observation: Observation) -> list[str]:
    """Run this process's share of the chain to its end, and return the lines that sum it up."""
    with own_share(observation) as share:
        return Pipeline(share).run()


class Pipeline:
    """A share of an observation, wired into ``flowgraph``. ``more_sinks`` take its final dumps too.

    Its blocks are the ``source``, the one that gives the raw ``dumps``, the ``stages`` and the ``sinks``.
    """

    def __init__(self, share: Share, more_sinks: Sequence[Block] = ()) -> None:
        self._share, self._observation = share, share.observation
        self.flowgraph = gr.top_block()
        self.stages: list[Block] = []
        self.sinks: list[Block] = []
        joined: Block | None
        if self._observation.has(CorrelatorSettings):
            self.source: Block = (voltages := share.voltage_source())
            self.dumps = self._correlator(voltages)
            joined = share.join(self.flowgraph, self.dumps)
        else:
            self.source = self.dumps = joined = self._dump_source()
        if joined is not None:
            self.stages = list(self._stages())
            self.sinks = [*self._sinks(), *more_sinks]
            *_, last = chain = [joined, *self.stages]
            ends = self.sinks or [stock.null_sink(ITEM_BYTES)]  # where only gains or beams are kept
            for writer, reader in [*pairwise(chain), *((last, sink) for sink in ends)]:
                self.flowgraph.connect(writer, reader)

    def run(self) -> list[str]:
        """Run to the end, and return the lines that sum up its stages. Raises what failed or was lost."""
        reader = self.source.reader if isinstance(self.source, VoltageSource) else None
        with counted_signals(), self._telling_what_was_saved():
            self._share.wait_for_all()
            started_s = time.monotonic()
            totals = supervise(
                self.flowgraph,
                self._observation.supervision,
                reader.total_samples if reader else None,
                self._share.tick,
            )
        lines = [correlation_summary(reader, totals, time.monotonic() - started_s)] if reader else []
        lines += [line for stage in self.stages for line in stage.summary()]
        # The correlator's line has the count of dumps that were written.
        sinks = (sink for sink in self.sinks if not (reader and isinstance(sink, blocks.VisibilityWriter)))
        for block in dict.fromkeys([self.source, self.dumps, *sinks]):
            for line in block.summary():
                logger.info("%s", line)
        return [self._share.labelled(line) for line in lines]

    @contextmanager
    def _telling_what_was_saved(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            if writers := [sink for sink in self.sinks if sink.counters().get("dumps_written")]:
                for line in (line for block in (self.source, *writers) for line in block.summary()):
                    logger.info("%s", line, extra={"despite_failure": True})
            raise

    def _dump_source(self) -> Block:
        inputs, keywords = self._observation.inputs, self._observation.keywords(self._observation.source)
        if self._observation.source is SubscriberSettings:
            return blocks.ZmqSource(",".join(inputs), **keywords)
        return blocks.VisibilityReader(inputs, **keywords)

    def _correlator(self, source: VoltageSource) -> Block:
        reader, keywords = source.reader, self._observation.keywords(CorrelatorSettings)
        # Steering needs the time before the first samples bring it.
        is_timed = reader.clock.epoch_ns is not None and reader.clock.sample_rate_hz is not None
        tracks = keywords.get("phase_centre") or keywords.get("scans")
        if is_timed and (tracks or keywords.get("beams")):
            keywords["start_time"] = format_time(reader.clock.time_ns(0))
        elif tracks and not reader.brings_epoch:
            reader.clock.time_ns(0)  # refuses, and says what is missing
        correlator = blocks.Correlator(reader.array, layout=reader.layout, **keywords)
        self.flowgraph.connect(source, correlator)
        for sink in self._beam_sinks(correlator.empty_beams) if correlator.empty_beams else ():
            self.flowgraph.connect((correlator, 1), sink)
        return correlator

    def _beam_sinks(self, empty_beams: Beams) -> Iterator[Block]:
        observation = self._observation
        if path := observation.beam_output.beams_out:
            overwrite = observation.keywords(WriterSettings).get("overwrite", False)
            yield BeamSink("beam_writer", empty_beams, BeamRecording(path, overwrite=overwrite))
        if endpoint := observation.beam_output.beams_publish:
            publisher = BeamPublisher(endpoint, **self._publisher_keywords())
            yield BeamSink("beam_publisher", empty_beams, publisher)

    def _stages(self) -> Iterator[Block]:
        observation = self._observation
        if observation.has(FlaggerSettings):
            yield blocks.Flagger(**observation.keywords(FlaggerSettings))
        if self._averages:
            yield blocks.Averager(**observation.keywords(AveragerSettings))
        if observation.has(CalibratorSettings):
            preview = self._dumps_before_calibration if observation.source is ReaderSettings else None
            is_paced = observation.is_live or observation.keywords(observation.source).get("real_time", False)
            yield blocks.Calibrator(
                preview=preview, replay=not is_paced, **observation.keywords(CalibratorSettings)
            )

    def _sinks(self) -> Iterator[Block]:
        observation = self._observation
        if path := observation.output.out:
            only_flags_change = not (self._averages or observation.has(CalibratorSettings))
            is_one_whole_file = observation.source is ReaderSettings and len(observation.inputs) == 1
            is_copy = only_flags_change and is_one_whole_file and not observation.keywords(ReaderSettings)
            copy_of = observation.inputs[0] if is_copy else None
            writer = blocks.VisibilityWriter(path, copy_of=copy_of, **observation.keywords(WriterSettings))
            if replaced := next(filter(writer.stage.would_replace, observation.inputs), None):
                raise ValueError(f"{replaced} is the input: give the output another name")
            yield writer
        if endpoint := observation.output.publish:
            sink = blocks.ZmqSink(endpoint, **self._publisher_keywords())
            is_relay = "policy" not in observation.keywords(PublisherSettings)
            if is_relay and isinstance(self.source, blocks.ZmqSource):
                sink.stage.relay(self.source.stage.is_replay)
            yield sink
        if observation.has(ImagerSettings):
            yield blocks.Imager(**observation.keywords(ImagerSettings))

    def _publisher_keywords(self) -> dict[str, Any]:
        policy = "live" if self._observation.is_live else "replay"
        return {"policy": policy} | self._observation.keywords(PublisherSettings)

    @property
    def _averages(self) -> bool:
        settings = AveragerSettings(**self._observation.keywords(AveragerSettings))
        return (settings.dumps, settings.channels) != (1, 1)

    def _dumps_before_calibration(self) -> Iterable[Visibilities]:
        observation = self._observation
        dumps: Iterable[Visibilities] = read_dumps(observation.inputs, **observation.keywords(ReaderSettings))
        if observation.has(FlaggerSettings):
            dumps = _through(process.Flagger(**observation.keywords(FlaggerSettings)), dumps)
        if self._averages:
            dumps = _through(process.Averager(**observation.keywords(AveragerSettings)), dumps)
        return dumps


def _through(stage: Stage, dumps: Iterable[Visibilities]) -> Iterator[Visibilities]:
    for dump in dumps:
        yield from stage.push(dump)
    yield from stage.flush()
