"""The tutorial's commands, as they are printed, in an empty folder."""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import command, xengine
from xengine.process import make_image
from xengine.writers import read_dumps

PAGE = (Path(__file__).resolve().parents[1] / "docs/tutorial.md").read_text()
FROM_FILES, LIVE = PAGE.split("## The same, live")
SOURCES = [(0.3, -0.2, 1.0), (-0.4, 0.1, 0.7), (0.1, 0.55, 0.5)]

pytest.importorskip("pyuvdata")
tables = pytest.importorskip("casacore.tables")


def commands(text):
    script = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", "")
    return [shlex.split(line.removeprefix("xengine ")) for line in script.splitlines()]


def assert_shows_the_sources(path):
    for peak, (east, north, flux) in zip(make_image(read_dumps(path)).peaks(3), SOURCES, strict=True):
        assert (peak.l, peak.m) == pytest.approx((east, north), abs=0.01)
        assert peak.value == pytest.approx(flux, abs=0.1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")
    for words in commands(FROM_FILES):
        result = xengine(*words, cwd=folder)
        assert result.returncode == 0, result.stderr
        assert "warning" not in result.stderr
    return folder


def test_calibration_brings_out_the_sources(folder):
    assert make_image(read_dumps(folder / "raw.uvh5")).peak().sigma < 7
    assert_shows_the_sources(folder / "calibrated.uvh5")
    assert {path.stem for path in folder.glob("*.png")} >= {"raw", "flags", "calibrated"}


def test_the_measurement_set_has_every_row(folder):
    with tables.table(str(folder / "calibrated.ms"), ack=False) as table:
        assert table.nrows() == 20 * 48 * 49 // 2


def test_the_python_prints_each_dump(folder):
    (code,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    assert len(subprocess.check_output([sys.executable, "-c", code], cwd=folder).splitlines()) == 20


def test_the_live_pipeline_images_the_sources_and_ends(folder):
    with ExitStack() as stack:
        terminals = []
        for words in commands(LIVE):
            process = subprocess.Popen(command(*words), cwd=folder, stdout=subprocess.PIPE, text=True)
            terminals.append(stack.enter_context(process))
            stack.callback(process.kill)
        printed = [process.communicate(timeout=120)[0] for process in terminals]
    assert [process.returncode for process in terminals] == [0] * 4
    assert re.match(r"peak at l = \+0\.(29|30)", printed[0])
    assert (folder / "live.png").exists()
    assert_shows_the_sources(folder / "live.uvh5")
