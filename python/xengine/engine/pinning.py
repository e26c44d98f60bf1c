"""Page-locking GNU Radio's own buffers, so that the GPU copies straight out of them."""

import logging
from collections.abc import Iterable
from pathlib import Path

from xengine.kernels.device import array_module

logger = logging.getLogger(__name__)

_PORTABLE = 1  # cudaHostRegisterPortable


def buffer_extents(addresses: Iterable[int]) -> set[tuple[int, int]]:
    """The start and end of the circular buffer around each address: one file, mapped twice in a row."""
    extents: list[tuple[int, int, list[str]]] = []
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, permissions, _, *file = line.split()[:5]
        start, stop = (int(edge, 16) for edge in span.split("-"))
        if permissions == "rw-s":
            twin = extents and extents[-1][1:] == (start, file)
            extents.append((extents.pop()[0] if twin else start, stop, file))
    return {(start, stop) for address in addresses for start, stop, _ in extents if start <= address < stop}


def pin(addresses: Iterable[int]) -> list[int]:
    """Lock the buffers around the addresses, and return what to `unpin`."""
    runtime = array_module("gpu").cuda.runtime
    pinned = []
    for start, stop in buffer_extents(addresses):
        try:
            runtime.hostRegister(start, stop - start, _PORTABLE)
            pinned.append(start)
        except runtime.CUDARuntimeError as error:
            if "AlreadyRegistered" not in str(error):  # by another block that reads the same buffer
                logger.warning("uploads go through the driver's staging, and are slower: %s", error)
                break
    return pinned


def unpin(pinned: Iterable[int]) -> None:
    for start in pinned:
        array_module("gpu").cuda.runtime.hostUnregister(start)
