"""The flagger as a block."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from xengine.blocks.dump_blocks import DumpFilter
from xengine.model import Visibilities
from xengine.process import flag


class Flagger(DumpFilter):
    """Adds cause bits to the flags of dumps, and changes nothing else.

    Its options are those of `xengine.process.Flagger`:

    flag_inputs=(): inputs to mask, as input numbers, antennas ("S05") or feeds ("S05:y").
    flag_channels=(): channels to mask, as numbers or ranges ("10:20" is 10 to 19).
    flag_frequencies_hz=(): ranges to mask, as pairs or text ("88e6:108e6").
        Each of these three is a list, or text with commas.
    threshold=6.0: SumThreshold's level for one value, in standard deviations; 0 turns the search off.
    window=None: dumps searched together, which come out when the last has gone in. None means 16,
        or as many as fit in 2 GiB.
    kurtosis_threshold=5.0: the limit on spectral kurtosis, in standard deviations; 0 turns it off.
    max_clipped=0.01: the share of an input's samples in a channel that may saturate; 1 turns it off.
    min_valid=0.25: the share of a dump's samples that must be valid; 0 turns it off.
    dead_below=0.05, hot_above=8.0: limits on an input's power over the others'; 0 turns either off.
    device="auto": or "cpu" or "gpu".

    The controls flag_inputs, flag_channels and flag_frequencies_hz each replace that mask, from the
    next dump that goes in.
    """

    controls = frozenset({"flag_inputs", "flag_channels", "flag_frequencies_hz"})

    def __init__(self, **options: Any) -> None:
        self._flagger = flag.Flagger(**options)
        super().__init__("flagger")

    def process(self, dump: Visibilities) -> Iterable[Visibilities]:
        return self._flagger.push(dump)

    def flush(self) -> Iterable[Visibilities]:
        return self._flagger.flush()

    def counters(self) -> dict[str, Any]:
        return {"flag_occupancy": self._flagger.occupancy}

    def prepare_change(self, request: Mapping[str, Any]) -> Callable[[], None]:
        self._flagger.check_masks(**request)
        return lambda: self._flagger.set_masks(**request)
