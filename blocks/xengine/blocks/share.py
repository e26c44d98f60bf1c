"""The share of an observation that falls to this process."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from gnuradio import gr

from xengine.blocks.adapters import SinkBlock, SourceBlock, StageBlock
from xengine.blocks.base import Block
from xengine.blocks.capture_source import CaptureSource
from xengine.blocks.packet_source import PacketSource, open_packet_source
from xengine.blocks.rank_source import RankSource
from xengine.blocks.voltage_source import VoltageSource
from xengine.captures import open_capture
from xengine.cluster.antennas import own_antennas
from xengine.cluster.common_end import CommonEnd
from xengine.cluster.common_start import CommonStart
from xengine.cluster.corner_turn import CornerTurn
from xengine.cluster.first_dump import FirstDump
from xengine.cluster.gather import DumpGatherer, DumpSender
from xengine.cluster.launch import divide, is_in_job
from xengine.cluster.rank import Rank, as_rank
from xengine.engine.settings import CorrelatorSettings
from xengine.operations.observation import Observation
from xengine.packets.settings import PacketSettings, described_array


@contextmanager
def own_share(observation: Observation) -> Iterator["Share"]:
    """Starts MPI only under a launcher, where a failure inside the context ends every rank."""
    shard = observation.shards.shard
    if shard or not (observation.has(CorrelatorSettings) and is_in_job()):
        yield Share(observation, *(shard or (0, 1)))
    else:
        with as_rank(observation) as rank:
            yield _RankShare(rank)


class Share:
    """Range ``index`` of ``count`` ranges of channels, in a process that stands alone."""

    def __init__(self, observation: Observation, index: int = 0, count: int = 1) -> None:
        self.observation, self._index, self._count = observation, index, count

    def voltage_source(self) -> VoltageSource:
        if self.observation.shards.antennas_per_rank:
            raise ValueError("--antennas-per-rank is for MPI: start the command with mpirun or srun")
        observation = self.observation
        if self._count > 1:
            own = divide(_channels(observation), self._count)[self._index]
            observation = observation.changed(observation.source, channel_range=(own.start, own.stop))
        return _open_source(observation)

    def join(self, flowgraph: gr.top_block, correlator: Block) -> Block | None:
        """The block whose dumps this process carries on with, if any."""
        return correlator

    def wait_for_all(self) -> None:
        """Called once the flowgraph is built, so that no process starts unless all can."""

    def tick(self) -> None:
        """Called about ten times a second while the flowgraph runs."""

    def labelled(self, line: str) -> str:
        return line


class _RankShare(Share):
    def __init__(self, rank: Rank) -> None:
        super().__init__(rank.observation, rank.job.rank, rank.job.size)
        self._rank, self._job = rank, rank.job
        self._flowgraph: Any = None

    def voltage_source(self) -> VoltageSource:
        real_time = self.observation.keywords(self.observation.source).get("real_time", False)
        if self.observation.shards.antennas_per_rank:
            own = own_antennas(self.observation, self._job)
            source = _open_source(own.observation)
            own.check(source.reader.array.telescope)
            turned = CornerTurn(self._job, source.reader, telescope=own.whole, paced=real_time)
            return RankSource(source.name(), turned, real_time=real_time)
        source = super().voltage_source()
        if self._rank.gathers:
            return RankSource(source.name(), CommonEnd(self._job, source.reader), real_time=real_time)
        if self.observation.is_live and self.observation.keywords(CorrelatorSettings).get("scans"):
            assert isinstance(source, PacketSource)
            return RankSource(source.name(), CommonStart(self._job, source.reader))
        return source

    def join(self, flowgraph: gr.top_block, correlator: Block) -> Block | None:
        self._flowgraph = flowgraph
        if self._rank.gathers:
            flowgraph.connect(correlator, SinkBlock("gather_sink", DumpSender(self._job)))
            return SourceBlock("gather_source", DumpGatherer(self._job)) if self._index == 0 else None
        if self.observation.is_live and not self.observation.shards.antennas_per_rank:
            flowgraph.connect(correlator, agreed := StageBlock("first_dump", FirstDump(self._job)))
            return agreed
        return correlator

    def wait_for_all(self) -> None:
        self._job.share(None)

    def tick(self) -> None:
        blocks = self._flowgraph.xengine_blocks
        is_ending = any(block.end_requested or block.failure for block in blocks)
        if self._rank.is_asked_to_stop(is_ending, sum(block.progress() for block in blocks)):
            for block in blocks:
                block.request_end()

    def labelled(self, line: str) -> str:
        return self._rank.labelled(line)


def _open_source(observation: Observation) -> VoltageSource:
    opener = open_packet_source if observation.source is PacketSettings else CaptureSource
    return opener(observation.inputs, **observation.keywords(observation.source))


def _channels(observation: Observation) -> range:
    keywords = observation.keywords(observation.source)
    settings: Any = observation.source(**keywords)
    if settings.channel_range:
        return range(*settings.channel_range)
    if isinstance(settings, PacketSettings):
        return range(described_array(settings)[0].band.channels)
    logging.disable(logging.WARNING)  # the capture is opened again, and would warn twice
    try:
        with closing(open_capture(observation.inputs, **keywords)) as whole:
            return range(whole.array.band.channels)
    finally:
        logging.disable(logging.NOTSET)
