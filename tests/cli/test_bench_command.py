import re

import pytest

from harness import assert_refused, xengine

QUICK = "--inputs", 16, "--channels", 8, "--seconds", 0.05


@pytest.mark.parametrize(("rate", "verdict"), [(10, "keeps up"), (1e13, "does not keep up")])
def test_the_verdict_follows_the_slowest_stage(device, rate, verdict):
    result = xengine("bench", *QUICK, "--sample-rate", rate, "--integration-seconds", 10, "--device", device)
    assert result.returncode == 0, result.stderr
    factors = {
        name: float(x.replace(",", "")) for name, x in re.findall(r"  (\w+) +([\d.,]+)x", result.stdout)
    }
    assert set(factors) == {"correlate", "publish"} | ({"upload"} if device == "gpu" else set())
    limit = re.search(rf"This machine {verdict}: .* limited by (\w+)", result.stdout)[1]
    assert factors[limit] == min(factors.values())


def test_it_needs_the_sample_rate():
    assert_refused(xengine("bench", *QUICK), "--sample-rate")
