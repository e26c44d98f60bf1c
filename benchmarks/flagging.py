"""Compare the flagger with the aoflagger package on one core, and check that its memory stays flat.

Both get the same simulated visibilities and their default settings. Rates are medians of alternating
runs, by the process's CPU time. Ours includes every check and the output; AOFlagger's is its strategy
alone, on data already laid out for it. Exits 1 if a target is missed.
"""

import argparse
import os
import statistics
import sys
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path
from typing import Any

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "process"))

import numpy as np
from flag_scenes import as_dumps, flags_of, run, scene
from numpy.typing import NDArray

from xengine.process import Flagger

COUNT = 10_000
SIGMAS = 6
MIN_SPEED_RATIO = 3
MIN_RECALL = 0.95
MAX_FALSE = 0.005
MAX_GROWTH = 1.1


def ours(vis: NDArray[np.complex64]) -> tuple[NDArray[np.bool_], float]:
    """Flags ``[time, channel, baseline]``, and the seconds that they took."""
    dumps = as_dumps(vis, COUNT)
    start = time.process_time()
    out = run(Flagger(device="cpu"), dumps)
    seconds = time.process_time() - start
    return flags_of(out) != 0, seconds


def theirs(vis: NDArray[np.complex64]) -> tuple[NDArray[np.bool_], float]:
    import aoflagger

    flagger = aoflagger.AOFlagger()
    strategy = flagger.load_strategy_file(flagger.find_strategy_file(aoflagger.TelescopeId.Generic))
    times, channels, baselines = vis.shape
    images = flagger.make_image_set(times, channels, 2)
    flags, seconds = np.empty(vis.shape, bool), 0.0
    for baseline in range(baselines):
        for index, part in enumerate((vis.real, vis.imag)):
            images.set_image_buffer(index, np.ascontiguousarray(part[:, :, baseline].T, np.float64))
        start = time.process_time()
        mask = strategy.run(images)
        seconds += time.process_time() - start
        flags[:, :, baseline] = mask.get_buffer().T
    return flags, seconds


def compare(shape: dict[str, Any], repeats: int) -> bool:
    clean, _ = scene(101, count=COUNT, **shape)
    dirty, masks = scene(102, count=COUNT, sigmas=SIGMAS, **shape)
    seconds: dict[Any, list[float]] = {ours: [], theirs: []}
    flags = {}
    for _ in range(repeats):
        for method, spent in seconds.items():
            flags[method], taken = method(dirty)
            spent.append(taken)
    rates = {method: dirty.size / statistics.median(spent) for method, spent in seconds.items()}
    recalls = {method: [flags[method][mask].mean() for mask in masks.values()] for method in seconds}
    false = {method: method(clean)[0].mean() for method in seconds}
    print("{} dumps, {} channels, {} baselines; interference at {} sigma".format(*dirty.shape, SIGMAS))
    print(f"{'':10}", *(f"{title:>13}" for title in ("M vis/s", *masks, "false flags")))
    for name, method in ("xengine", ours), ("aoflagger", theirs):
        shares = (f"{share:13.2%}" for share in (*recalls[method], false[method]))
        print(f"{name:10} {rates[method] / 1e6:13.1f}", *shares)
    ratio = rates[ours] / rates[theirs]
    print(f"speed ratio: {ratio:.1f}")
    return bool(ratio >= MIN_SPEED_RATIO and min(recalls[ours]) >= MIN_RECALL and false[ours] <= MAX_FALSE)


def peak_bytes(length: int) -> int:
    dumps = as_dumps(scene(103, count=COUNT, sigmas=SIGMAS)[0], COUNT)
    tracemalloc.start()
    flagger = Flagger(device="cpu")
    for index in range(length):
        dump = dumps[index % len(dumps)]
        flagger.push(replace(dump, vis=dump.vis.copy(), first_sample=index * COUNT))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dumps", type=int, default=128)
    parser.add_argument("--channels", type=int, default=512)
    parser.add_argument("--inputs", type=int, default=12)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    passed = compare({"times": args.dumps, "channels": args.channels, "inputs": args.inputs}, args.repeats)
    short, long = peak_bytes(64), peak_bytes(640)
    print(f"peak memory: {short / 1e6:.1f} MB over 64 dumps, {long / 1e6:.1f} MB over 640")
    passed &= long < MAX_GROWTH * short
    print("passed" if passed else "FAILED")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
