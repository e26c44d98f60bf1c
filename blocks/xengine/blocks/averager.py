"""The averager as a block."""

from collections.abc import Iterable

from xengine.blocks.dump_blocks import DumpFilter
from xengine.model import Visibilities
from xengine.process import average


class Averager(DumpFilter):
    """Averages dumps in time and frequency, weighted by counts and leaving out what is flagged.

    Where everything is flagged it averages everything, and the result carries all the causes.

    dumps: how many to average. Averages begin on multiples of their length in samples.
    channels: how many neighbouring channels to average, which must divide the band.
    device: "auto", "cpu" or "gpu".
    """

    def __init__(self, *, dumps: int = 1, channels: int = 1, device: str = "auto") -> None:
        self._averager = average.Averager(dumps=dumps, channels=channels, device=device)
        super().__init__("averager")

    def process(self, dump: Visibilities) -> Iterable[Visibilities]:
        return self._averager.push(dump)

    def flush(self) -> Iterable[Visibilities]:
        return self._averager.flush()
