"""Between the packed triangle and the ``[antenna pair, channel, product]`` of observatories' formats."""

import functools
import logging
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xengine.model import Flag, Visibilities, baseline_index
from xengine.model.astrometry import load_tables
from xengine.model.baselines import baseline_count, baseline_inputs
from xengine.model.geodesy import enu_axes, site_ecef
from xengine.model.geometry import julian_date
from xengine.model.telescope import standard_feeds
from xengine.writers.base import DumpOutput
from xengine.writers.compact import compact

logger = logging.getLogger(__name__)

# The two feeds of each polarisation product, by its code in AIPS Memo 117.
PRODUCTS = {-1: "rr", -2: "ll", -3: "rl", -4: "lr", -5: "xx", -6: "yy", -7: "xy", -8: "yx"}
FEED_ORDER = "xyrl"
_PLACELESS = "the site and the antennas' positions are unknown: give an array file"
_ONLY_IN_DESCRIPTIONS = "cable_delays_s", "start_offsets_s", "bad_inputs"


def packed_places(
    first: NDArray[Any], second: NDArray[Any], feeds: str, codes: list[int]
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """For pairs of antennas, ``[pair, product]``: the baseline, and whether UVH5 holds its conjugate.

    UVH5 holds ``conj(V[i,j])`` for input i of the first antenna and j of the second.
    """
    p, q = np.array([[feeds.index(feed) for feed in PRODUCTS[code]] for code in codes]).T
    i, j = first[:, None] * len(feeds) + p, second[:, None] * len(feeds) + q
    return baseline_index(i, j), i > j


class Rows:
    """The rows that each dump fills in a file: every pair of antennas, with every product.

    ``first`` and ``second`` index the telescope's antennas, and the first has the lower number.
    """

    def __init__(self, dump: Visibilities) -> None:
        telescope = dump.telescope
        if telescope.site is None or telescope.positions_m is None:
            raise ValueError(_PLACELESS)
        self.telescope, self.site = telescope, telescope.site
        self.name = telescope.name or "unknown"
        self.positions = np.array(telescope.positions_m)
        self.ecef_offsets = self.positions @ enu_axes(self.site)
        self.site_ecef = site_ecef(self.site)
        self.numbers = np.array(telescope.antenna_numbers or range(telescope.n_antennas))
        self.by_number = np.argsort(self.numbers)
        self.first, self.second = (self.by_number[side] for side in np.triu_indices(telescope.n_antennas))
        letters = standard_feeds(telescope.polarizations)
        self.codes = [code for code, product in PRODUCTS.items() if set(product) <= set(letters)]
        self._baselines, self._conjugated = packed_places(self.first, self.second, letters, self.codes)
        self.feeds = "".join(sorted(letters, key=FEED_ORDER.index))
        self.feed_angles_deg = np.tile([90.0 * (feed == "y") for feed in self.feeds], (len(self.numbers), 1))
        if telescope.feed_angles_deg is not None:
            stated = np.reshape(telescope.feed_angles_deg, (-1, len(letters))).astype(np.float64)
            self.feed_angles_deg = stated[:, [letters.index(feed) for feed in self.feeds]]
        self.frequencies = dump.band.frequencies_hz()
        self.channel_widths = np.full(dump.band.channels, abs(dump.band.channel_width_hz or 0.0))
        self.shape = len(self.first), dump.band.channels, len(self.codes)

    def numbers_from(self, lowest: int, highest: int) -> NDArray[np.int64]:
        """The antennas' numbers in a format's range: as they are, else one higher, else by their order."""
        for numbers in self.numbers, self.numbers + 1:
            if lowest <= numbers.min() and numbers.max() <= highest:
                return numbers
        logger.warning(
            "the format takes antenna numbers from %d to %d, so they are renumbered", lowest, highest
        )
        return np.argsort(self.by_number) + lowest

    def uvw(self, axes: NDArray[np.float64]) -> NDArray[np.float64]:
        """Metres ``[pair, u/v/w]`` from the first antenna to the second."""
        projected = self.positions @ axes.T
        return projected[self.second] - projected[self.first]

    def data(self, dump: Visibilities) -> NDArray[np.complex64]:
        """The visibilities, with UVH5's sign."""
        data = self.spread(dump.vis)
        pairs, products = np.nonzero(self._conjugated)
        data.imag[pairs, :, products] *= -1
        return data

    def flags(self, dump: Visibilities) -> NDArray[np.bool_]:
        return self.spread(dump.flags != 0)

    def fractions(self, dump: Visibilities) -> NDArray[np.float32]:
        """The share of the samples that were valid."""
        return self.spread((dump.counts / dump.full_count).astype(np.float32))

    def weights(self, dump: Visibilities, unit_count: float) -> NDArray[np.float32]:
        """Each count, in units of ``unit_count``, times the weights of its two inputs."""
        weights = (dump.counts / unit_count).astype(np.float32)
        if dump.input_weights is not None:
            i, j = baseline_inputs(self.telescope.n_inputs)
            weights = weights * dump.input_weights[:, i] * dump.input_weights[:, j]
        return self.spread(weights)

    def spread(self, packed: NDArray[Any]) -> NDArray[Any]:
        """``[pair, channel, product]`` from an array that broadcasts to ``[channel, baseline]``."""
        if packed.shape[1] > 1:
            chosen = packed.take(self._baselines, axis=1).transpose(1, 0, 2)
        else:
            chosen = packed[None]
        return np.broadcast_to(chosen, self.shape).copy()

    def pack(self, values: NDArray[Any]) -> NDArray[Any]:
        """Undo `data` or `spread`."""
        packed = np.empty((self.shape[1], baseline_count(self.telescope.n_inputs)), values.dtype)
        for conjugated in True, False:  # an antenna's own xy and yx have one place
            pairs, products = np.nonzero(self._conjugated == conjugated)
            chosen = values[pairs, :, products].T
            flips = conjugated and values.dtype.kind == "c"
            packed[:, self._baselines[pairs, products]] = chosen.conj() if flips else chosen
        return packed

    def causes(self, flags: NDArray[np.uint16], flagged: NDArray[np.bool_]) -> NDArray[np.uint16]:
        """A dump's flags, given the file's. Another program may have changed those, and they prevail."""
        packed = self.pack(flagged)
        if ((flags != 0) == packed).all():
            return flags
        return compact(np.where(flags != 0, flags, np.uint16(Flag.IMPORTED)) * packed)


class RowOutput(DumpOutput):
    """A format with one array, one band and one unit, whose times are Julian dates.

    ``unit`` is that of the first dump that is not all flagged, as dumps are before the first solution.
    """

    _last: tuple[float, int] | None = None
    _unit_is_settled = False

    @staticmethod
    def load() -> None:
        load_tables()
        history()

    @staticmethod
    def lacks(dump: Visibilities) -> str | None:
        try:
            dump.midpoint_ns()
            dump.band.frequencies_hz()
        except ValueError as error:
            return str(error)
        return _PLACELESS if None in (dump.telescope.site, dump.telescope.positions_m) else None

    def misfit(self, dump: Visibilities) -> str | None:
        if self._last is None:
            return None
        if _setup(dump) != self._setup:
            return "the band or the array changed"
        if dump.unit != self.unit and self._unit_is_settled and not dump.flags.all():
            return "the unit changed"
        if float(julian_date(dump.midpoint_ns())) != self._last[0]:
            return None
        if dump.samples != self._last[1]:
            return "two dumps were too close for a Julian date to tell apart"
        raise ValueError(
            f"{self.path} cannot tell apart dumps less than 41 microseconds apart: "
            "integrate for longer, or write a .npz"
        )

    def write(self, dump: Visibilities) -> None:
        if not self.dumps:
            self.rows, self._setup = Rows(dump), _setup(dump)
        if not self._unit_is_settled:
            self.unit, self._unit_is_settled = dump.unit, not dump.flags.all()
        super().write(dump)
        self._last = float(julian_date(dump.midpoint_ns())), dump.samples


def _setup(dump: Visibilities) -> list[Any]:
    """What a file's header states once for all its dumps."""
    fields = vars(dump.telescope).items()
    return [dump.band, *(value for name, value in fields if name not in _ONLY_IN_DESCRIPTIONS)]


@functools.cache
def history() -> str:
    """The line that says what wrote a file."""
    try:
        return f"Written by gr-xengine {version('gr-xengine')}."
    except PackageNotFoundError:  # run from a source tree
        return "Written by gr-xengine."
