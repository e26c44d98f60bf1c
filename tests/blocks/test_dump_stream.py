import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from gnuradio import blocks

from harness import Feed, Gather, gather, random_dump, run_chain
from xengine.blocks.dump_blocks import DumpFilter
from xengine.blocks.dump_stream import ITEM_BYTES


class OneBehind(DumpFilter):
    def __init__(self, fail_at=None):
        super().__init__("one_behind")
        self.held, self.fail_at = [], fail_at

    def process(self, dump):
        if dump.first_sample == self.fail_at:
            raise ArithmeticError("dump 2 is cursed")
        ready, self.held = self.held, [dump]
        return ready

    def flush(self):
        return self.held


def test_one_wire_carries_dumps_of_any_size():
    shapes = [(1, 1), (4, 3), (128, 400), (2, 2), (1, 8100), (1, 8192), (40, 50)]
    sent = [random_dump(index, inputs, channels) for index, (inputs, channels) in enumerate(shapes)]
    received = gather(Feed(sent), OneBehind())
    assert [dump.first_sample for dump in received] == [dump.first_sample for dump in sent]
    for got, wanted in zip(received, sent, strict=True):
        np.testing.assert_array_equal(got.vis, wanted.vis)
        assert (got.telescope, got.band) == (wanted.telescope, wanted.band)


def test_a_sink_that_is_not_ready_loses_nothing():
    class Reluctant(Gather):
        offers = 0

        def take(self, dump):
            self.offers += 1
            return self.offers % 3 == 0 and super().take(dump)

    sink = Reluctant()
    run_chain(Feed(random_dump(index) for index in range(20)), sink)
    assert [dump.first_sample for dump in sink.dumps] == list(range(0, 2000, 100))


def test_a_stream_of_something_else_is_refused():
    with pytest.raises(ValueError, match="not a whole stream of visibility dumps"):
        gather(blocks.null_source(ITEM_BYTES))


def test_the_runner_raises_a_failure_from_an_endless_flowgraph():
    with pytest.raises(ArithmeticError, match="cursed"):
        gather(Feed(random_dump(index) for index in range(10**9)), OneBehind(fail_at=200))


def run_script(body):
    head = (
        "import gc; from gnuradio import gr; from harness import *; from test_dump_stream import OneBehind\n"
    )
    here = Path(__file__).parent
    paths = f"import sys; sys.path[:0] = [{str(here)!r}, {str(here.parent)!r}]\n"
    script = paths + head + textwrap.dedent(body)
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)


def test_a_plain_script_exits_non_zero_with_the_cause():
    result = run_script("""
        flowgraph = gr.top_block()
        flowgraph.connect(Feed(random_dump(n) for n in range(10**9)), OneBehind(fail_at=200), Gather())
        flowgraph.run()
    """)
    assert result.returncode == 1
    assert "dump 2 is cursed" in result.stderr


def test_blocks_held_only_by_connect_survive_collection():
    result = run_script("""
        flowgraph, sink = gr.top_block(), Gather()
        flowgraph.connect(Feed(random_dump(n) for n in range(3)), OneBehind(), sink)
        gc.collect()
        flowgraph.run()
        print([dump.first_sample for dump in sink.dumps])
    """)
    assert (result.returncode, result.stdout) == (0, "[0, 100, 200]\n")


def test_the_items_alone_describe_the_dumps(tmp_path):
    sent = [random_dump(0, 128, 400), random_dump(1, 2, 2)]
    file_sink = blocks.file_sink(ITEM_BYTES, str(tmp_path / "items"))
    run_chain(Feed(sent), file_sink)
    file_sink.close()
    received = gather(blocks.file_source(ITEM_BYTES, str(tmp_path / "items")))
    for got, wanted in zip(received, sent, strict=True):
        np.testing.assert_array_equal(got.vis, wanted.vis)
