"""Draw flowgraphs with Companion's own model, and build what it generates from them."""

import functools
import inspect
import runpy
from pathlib import Path

import pytest
from gnuradio import gr

ROOT = Path(__file__).resolve().parents[2]


@functools.cache
def companion():
    module = pytest.importorskip("gnuradio.grc.core.platform")
    options = {"version": gr.version(), "prefs": gr.prefs(), "install_prefix": gr.prefix()}
    known = inspect.signature(module.Platform.Config).parameters
    platform = module.Platform(**{name: value for name, value in options.items() if name in known})
    platform.build_library([str(Path(gr.prefix()) / "share/gnuradio/grc/blocks"), str(ROOT / "grc")])
    return platform


def draw(blocks, wires=(), **options):
    """`blocks` maps a name to a block id and what is typed into it. A wire is "a>b" or "a:1>b:control"."""

    def entry(name, key, typed):
        return {
            "name": name,
            "id": key,
            "parameters": {field: str(value) for field, value in typed.items()},
            "states": {"state": "enabled"},
        }

    options = {"id": "drawn", "generate_options": "no_gui", "run_options": "run"} | options
    ends = [[part for end in wire.split(">") for part in f"{end}:0".split(":")[:2]] for wire in wires]
    graph = companion().make_flow_graph()
    graph.import_data(
        {
            "options": {"parameters": options, "states": {"state": "enabled"}},
            "blocks": [entry(name, *block) for name, block in blocks.items()],
            "connections": ends,
            "metadata": {"file_format": 1},
        }
    )
    graph.rewrite()
    graph.validate()
    assert len(graph.connections) == len(wires), errors(graph)
    return graph


def errors(graph):
    """What Companion would show in red."""
    return [f"{element}: {message}" for element, message in graph.iter_error_messages()]


def build(graph, folder):
    """The top block of the generated script."""
    assert errors(graph) == []
    generator = companion().Generator(graph, str(folder))
    generator.write()
    return runpy.run_path(generator.file_path)[graph.get_option("id")]()
