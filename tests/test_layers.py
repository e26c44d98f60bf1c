"""Each top-level folder imports only from itself and from those below it."""

import ast
import importlib.util
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["kernels", "python", "blocks", "apps"]


def layer_of(module):
    """The layer that a dotted name belongs to; None for a library that any layer may use."""
    top, *rest = module.split(".")
    if top in ("gnuradio", "pmt"):
        return "blocks"
    if top != "xengine" or not rest:
        return None
    return {"kernels": "kernels", "blocks": "blocks", "cli": "apps"}.get(rest[0], "python")


def imports(source, package):
    """Every name that the source imports, also inside functions, as an absolute dotted name."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def upward_imports(source, package):
    above = LAYERS[LAYERS.index(layer_of(package)) + 1 :]
    return [name for name in imports(source, package) if layer_of(name) in above]


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_nothing_from_above(layer):
    files = sorted((ROOT / layer / "xengine").rglob("*.py"))
    assert files
    for path in files:
        package = ".".join(path.parent.relative_to(ROOT / layer).parts)
        assert layer_of(package) == layer, f"{path} is outside its layer's packages"
        assert upward_imports(path.read_bytes(), package) == [], path


@pytest.mark.parametrize(
    ("package", "source", "expected"),
    [
        ("xengine.kernels", "import xengine.model", ["xengine.model"]),
        ("xengine.kernels", "from ..model import Band", ["xengine.model.Band"]),
        ("xengine.net", "def f():\n    from gnuradio import gr", ["gnuradio.gr"]),
        ("xengine.net", "import numpy, pmt", ["pmt"]),
        ("xengine.blocks", "from xengine import cli, model", ["xengine.cli"]),
    ],
)
def test_an_upward_import_is_caught(package, source, expected):
    assert upward_imports(source, package) == expected
