"""The rates of the all-to-all and of the gather, against bare MPI moving the same bytes.

mpirun --bind-to none -n 2 python benchmarks/scale_out.py
"""

import argparse
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from xengine.cluster.corner_turn import ROUND_BYTES, CornerTurn
from xengine.cluster.gather import DumpGatherer, DumpSender
from xengine.cluster.job import Job
from xengine.model import Array, Layout, Visibilities
from xengine.model.baselines import baseline_count
from xengine.model.stream import Chunk, LendingReader, Span

ANTENNAS, CHANNELS = 64, 512
LAYOUTS = {
    "time-major": Layout(),
    "packet order": Layout("antenna,channel,time,pol", samples_per_item=256),
}


class Untouched(LendingReader):
    """A reader that takes no time: it lends the same memory again and again, as bare MPI sends it."""

    def __init__(self, array: Array, layout: Layout, total_bytes: int) -> None:
        self.array, self.layout, self.clock = array, layout, array.clock()
        item_bytes = layout.item_bytes(array)
        self.lent_memory = np.ones((max(ROUND_BYTES // item_bytes, 1), item_bytes), np.uint8)
        self._samples = total_bytes // item_bytes * layout.samples_per_item
        self.total_samples: int | None = self._samples
        self._done = 0

    def lend(self, max_items: int) -> Chunk:
        first, items = self._done, self.lent_memory[:max_items]
        self._done = min(first + len(items) * self.layout.samples_per_item, self._samples)
        return Chunk(items, Span(first, self._done - first, last=self._done == self._samples), lambda: None)


def bare(
    job: Job, total_bytes: int, collective: Callable[..., None], received_parts: int
) -> Callable[[], None]:
    sent = np.ones(ROUND_BYTES // job.size * job.size, np.uint8)
    received = np.ones(sent.size * received_parts, np.uint8)

    def run() -> None:
        for _ in range(total_bytes // ROUND_BYTES):
            collective(sent, received)

    return run


def corner_turn(job: Job, total_bytes: int, layout: Layout) -> Callable[[], None]:
    own = Untouched(
        Array.from_shape(ANTENNAS // job.size * 2, CHANNELS, polarizations=2), layout, total_bytes
    )
    reader = CornerTurn(job, own)
    reader.lent_memory[:] = 0

    def run() -> None:
        while not (chunk := reader.lend(ROUND_BYTES)).span.last:
            chunk.release()
        reader.close()

    return run


def gather(job: Job, total_bytes: int) -> Callable[[], None]:
    baselines = baseline_count(2 * ANTENNAS)
    channels = ROUND_BYTES // (8 * baselines)
    array = Array.from_shape(2 * ANTENNAS, channels * job.size)
    band = array.band.select(channels * job.rank, channels * (job.rank + 1))
    arrays = (
        np.ones((channels, baselines), np.complex64),
        np.ones((1, 1), np.int64),
        np.zeros((1, 1), np.uint16),
    )
    dump = Visibilities(*arrays, 0, 1, array.telescope, band, array.clock())

    def send() -> None:
        sender = DumpSender(job)
        for number in range(total_bytes // ROUND_BYTES):
            while not sender.offer(replace(dump, first_sample=number)):
                pass
        while not sender.offer_end():
            pass

    def run() -> None:
        thread = threading.Thread(target=send)
        thread.start()
        if job.rank == 0:
            gatherer = DumpGatherer(job)
            while not gatherer.ended:
                gatherer.pull()
        thread.join()

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--mib", type=int, default=512, help="what each rank sends in each run (default: 512)"
    )
    parser.add_argument("--repeats", type=int, default=3, help="the median of this many is shown")
    args = parser.parse_args()
    total_bytes = args.mib * 2**20
    job = Job()

    def rate(run: Callable[[], None]) -> float:
        job.world.Barrier()
        started = time.monotonic()
        run()
        job.world.Barrier()
        return total_bytes / (time.monotonic() - started) / 1e9

    def compare(name: str, make_ours: Callable[[], Callable[[], None]], theirs: Callable[[], None]) -> None:
        ours, bare_rate = np.median([(rate(make_ours()), rate(theirs)) for _ in range(args.repeats)], axis=0)
        if job.rank == 0:
            rates = f"{ours:6.2f} GB/s a rank; bare MPI {bare_rate:6.2f}"
            print(f"{name:26} {rates}; ratio {ours / bare_rate:.2f}", flush=True)

    exchange = bare(job, total_bytes, job.world.Alltoall, 1)
    for name, layout in LAYOUTS.items():
        compare(f"all-to-all, {name}", partial(corner_turn, job, total_bytes, layout), exchange)
    compare("gather", partial(gather, job, total_bytes), bare(job, total_bytes, job.world.Gather, job.size))
    job.finish(None)


if __name__ == "__main__":
    main()
