"""`xengine correlate` on a capture in the page cache, against the upload rate and a plain CuPy flowgraph."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cupy as cp
import numpy as np
from gnuradio import blocks, gr
from gpu_timing import exact_means, noise, upload_rate

from xengine.kernels.device import gpu_name

SAMPLES, CHANNELS, INPUTS = 16384, 512, 128  # 2 GiB
LAPS_IN_A_DUMP, DUMPS = 24, 4
SAMPLE_BYTES = 2 * CHANNELS * INPUTS


class PlainCupy(gr.sync_block):
    def __init__(self):
        super().__init__("plain_cupy", [(np.int8, SAMPLE_BYTES)], None)
        self.sums = cp.zeros((CHANNELS, INPUTS, INPUTS), np.complex64)

    def work(self, inputs, outputs):
        x = cp.asarray(inputs[0]).astype(np.float32).view(np.complex64).reshape(-1, CHANNELS, INPUTS)
        self.sums += x.transpose(1, 2, 0) @ x.transpose(1, 0, 2).conj()
        return len(x)


def plain_rate(capture):
    source, sink, flowgraph = blocks.file_source(SAMPLE_BYTES, str(capture)), PlainCupy(), gr.top_block()
    source.set_min_output_buffer(2**26 // SAMPLE_BYTES)  # the default would be slower still
    sink.work([np.ones((4, SAMPLE_BYTES), np.int8)], None)  # compiles
    flowgraph.connect(source, sink)
    started = time.monotonic()
    flowgraph.run()
    cp.cuda.Device().synchronize()
    return SAMPLES * SAMPLE_BYTES / (time.monotonic() - started)


def our_rate(capture, expected):
    """From the command's own summary, which times the flowgraph from start to closed file."""
    out, length = capture.with_suffix(".npz"), LAPS_IN_A_DUMP * SAMPLES
    flags = f"--inputs {INPUTS} --channels {CHANNELS} --integration-samples {length} --device gpu"
    flags += f" --sample-rate 1 --loop --duration {DUMPS * length}"
    words = [sys.executable, "-m", "xengine.cli", "correlate", capture, *flags.split(), "--out", out]
    summary = subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True).stdout
    with np.load(out) as result:
        assert result["vis"].shape[0] == DUMPS and (result["vis"] == expected).all()
    return float(re.search(r"([\d.]+) GB/s", summary)[1]) * 1e9


if __name__ == "__main__":
    ceiling, voltages = upload_rate(), noise(SAMPLES, CHANNELS, INPUTS, 2)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        capture = Path(folder) / "noise.ci8"
        voltages.get().tofile(capture)
        ours, plain = our_rate(capture, exact_means(voltages).get()), plain_rate(capture)
    print(f"{gpu_name()}: pinned upload {ceiling / 1e9:.1f} GB/s")
    print(f"xengine correlate: {ours / 1e9:.1f} GB/s, {ours / ceiling:.0%} of it")
    print(f"file source into a CuPy block: {plain / 1e9:.1f} GB/s; ours is {ours / plain:.1f} times that")
