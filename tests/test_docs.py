import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from harness import Feed, gather, random_dump
from xengine.cli.main import _parser

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_the_correlator_examples_run(tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", python_of("docs/correlator.md")], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "2000 [[500]] (16, 8, 8)" in result.stdout
    assert (tmp_path / "vis.npz").exists()


def python_of(page):
    return "".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_printed_commands_have_only_real_flags(page):
    text = page.read_text().replace("\\\n", "")
    for line in re.findall(
        r"^(?:\$ |\./run |sudo |mpirun .*? |\w+=\w+ )?xengine ([^[\n]*)$", text, re.MULTILINE
    ):
        words = shlex.split(line, comments=True)
        _parser(words).parse_args(words)


def test_the_migration_example_gives_sums_in_triangular_order():
    names = {}
    exec(python_of("docs/migrating.md"), names)
    x = names["array_h"] @ [1, 1j]
    a, b = np.tril_indices(x.shape[2])
    sums = np.einsum("tfkp,tfkq->fkpq", x[:, :, a], x[:, :, b].conj())
    np.testing.assert_allclose(names["matrix_h"], sums, rtol=2e-7)


def test_the_example_block_runs():
    names = {}
    exec(python_of("CONTRIBUTING.md"), names)
    (scaled,) = gather(Feed([random_dump()]), names["Scaler"](factor=2))
    np.testing.assert_array_equal(scaled.vis, 2 * random_dump().vis)
