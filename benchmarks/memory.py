"""Peak memory of `xengine correlate` for a capture, and an integration, ten times as long."""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

INPUTS, CHANNELS = 32, 256
MEASURED = """
import re, sys
from xengine.cli.main import main
assert main(sys.argv[1:]) == 0
host = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
cupy = sys.modules.get("cupy")
print(host, cupy.get_default_memory_pool().total_bytes() if cupy else 0)
"""


def peaks(device, samples, integration):
    with tempfile.TemporaryDirectory() as folder:
        capture = Path(folder) / "silence.ci8"
        with capture.open("wb") as file:
            file.truncate(2 * INPUTS * CHANNELS * samples)
        flags = (
            f"--inputs {INPUTS} --channels {CHANNELS} --integration-samples {integration} --device {device}"
        )
        words = [
            sys.executable,
            "-c",
            MEASURED,
            "correlate",
            capture,
            *flags.split(),
            "--out",
            f"{capture}.npz",
        ]
        output = subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [int(word) / 2**20 for word in output.splitlines()[-1].split()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    device = parser.parse_args().device
    samples, integration = (2**16, 2**14) if device == "gpu" else (2**14, 2**10)
    cases = [(samples, integration), (10 * samples, integration), (10 * samples, 10 * integration)]
    with ThreadPoolExecutor() as pool:
        for case, (host, gpu) in zip(cases, pool.map(lambda case: peaks(device, *case), cases), strict=True):
            print(f"{case[0]:>7} samples, {case[1]:>7} a dump: host {host:.0f} MiB, GPU {gpu:.0f} MiB")
