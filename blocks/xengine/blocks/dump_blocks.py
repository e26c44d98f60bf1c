"""Bases for the blocks that make, change or take dumps.

Readers wait and work in ``forecast``. In ``general_work``, GNU Radio's buffer lock would stall their writer.
"""

import logging
import time
from collections import deque
from collections.abc import Iterable
from typing import Any

from xengine.blocks.base import STEP_SECONDS, WORK_DONE, Block, Ports
from xengine.blocks.dump_ports import DumpInput, DumpOutput
from xengine.blocks.dump_stream import BUFFER_ITEMS, ITEM
from xengine.kernels.device import module_of, wait_for_device
from xengine.kernels.gpu.locked_memory import stock_up
from xengine.model import Visibilities
from xengine.model.visibilities import ARRAY_TYPES

logger = logging.getLogger(__name__)

# How long a sink that takes nothing may hold up a stop.
_STOP_PATIENCE_SECONDS = 1.0


class DumpProducer(Block):
    """A block whose first output carries dumps.

    `produce_dumps` is called whenever its readers have room. Where dumps travel as stream items, that is when
    no more than ``dumps_ahead`` are waiting to be written out.
    """

    dumps_ahead = 0

    def __init__(self, name: str, in_sig: list[Any], more_outputs: Iterable[Any] = ()) -> None:
        super().__init__(name, in_sig, [ITEM, *more_outputs])
        self.set_min_output_buffer(0, BUFFER_ITEMS)
        self.dumps_out = 0
        self._output = DumpOutput(self, self.dumps_ahead)

    def produce_dumps(self, inputs: Ports) -> None:
        """Consume input and `emit` what is ready; call `end_stream` after the last dump."""
        raise NotImplementedError

    def example_dump(self) -> Visibilities | None:
        """A dump like those to come, with which the stages after this block compile their kernels."""
        return None

    def items_needed(self, ports: int) -> list[int]:
        """What `produce_dumps` needs on each port. GNU Radio ends the block if that cannot come."""
        return [1] * ports

    def emit(self, dumps: Iterable[Visibilities]) -> None:
        for dump in dumps:
            self._output.put(dump)
            self.dumps_out += 1

    def end_stream(self) -> None:
        self._output.end()

    def get_ready(self, is_first_start: bool) -> None:
        if is_first_start and (example := self.example_dump()) is not None:
            for block in self.downstream():
                block.warm_up(example)

    def progress(self) -> int:
        return self.dumps_out

    def forecast(self, noutput_items: int, ninputs: int) -> list[int]:
        output = self._output
        if not (output.has_items or output.ended or self.failure) and output.has_room(STEP_SECONDS):
            with self.guard():
                return self.items_needed(ninputs)
        return [0] * ninputs

    def step(self, inputs: Ports, outputs: Ports) -> int:
        output = self._output
        if (output.ended or output.is_abandoned) and not output.has_items:
            return WORK_DONE
        if not inputs:
            self._produce_for_a_while()
        elif not output.ended and output.has_room():
            began_s = time.perf_counter()
            self.produce_dumps(inputs)
            self.busy_seconds += time.perf_counter() - began_s
        return output.write(outputs[0])

    def _produce_for_a_while(self) -> None:
        """A source that returns with no items is put to sleep, so it stays for as long as dumps come."""
        output, deadline = self._output, time.monotonic() + STEP_SECONDS
        while not output.ended and output.has_room(STEP_SECONDS):
            before = self.dumps_out
            self.produce_dumps(())
            if self.dumps_out == before or output.has_items or time.monotonic() > deadline:
                return


class DumpFilter(DumpProducer):
    """Dumps in, dumps out. They come with numpy arrays, unless ``takes_device_dumps`` is set."""

    takes_device_dumps = False

    def __init__(self, name: str) -> None:
        super().__init__(name, [ITEM])
        self.dumps_in = 0
        self._input = DumpInput(self)
        # The sample after each dump that it has taken and not passed on.
        self._held_stops: deque[int] = deque()

    def process(self, dump: Visibilities) -> Iterable[Visibilities]:
        """The dumps that are ready once this one is taken."""
        raise NotImplementedError

    def flush(self) -> Iterable[Visibilities]:
        """The dumps still held when the stream ends."""
        return ()

    def idle(self) -> Iterable[Visibilities]:
        """The dumps that are ready although none has come for a fraction of a second."""
        return ()

    def emit(self, dumps: Iterable[Visibilities]) -> None:
        for dump in dumps:
            super().emit([dump])
            while self._held_stops and self._held_stops.popleft() != dump.first_sample + dump.samples:
                pass

    def progress(self) -> int:
        return self.dumps_in + self.dumps_out

    def unfinished(self) -> dict[str, int]:
        return {"dumps": self._input.unfinished()["dumps"] + len(self._held_stops)}

    def save_held(self) -> None:
        while not self._output.ended and self._input.inbox.has_more():
            self._process_next()
        if not self._output.ended:
            self.emit(self.flush())
            self._held_stops.clear()

    def stop(self) -> bool:
        super().stop()
        if (held := self.unfinished()["dumps"]) and not self.is_open:
            logger.warning("%s was stopped early, and still holds %d dumps", self.name(), held)
        return True

    def items_needed(self, ports: int) -> list[int]:
        inbox, deadline = self._input.inbox, time.monotonic() + STEP_SECONDS
        self._input.wait(STEP_SECONDS)
        if not inbox.items:
            self.apply_changes()
            self.emit(self.idle())
        while inbox.items and not self._output.ended and self._output.has_room():
            began_s = time.perf_counter()
            self._process_next()
            self.busy_seconds += time.perf_counter() - began_s
            if time.monotonic() > deadline:
                break
        has_work = inbox.items or self._output.has_items or self._output.ended
        return [0 if has_work or self._input.is_linked else 1]

    def produce_dumps(self, inputs: Ports) -> None:
        self._input.read(inputs[0])

    def step(self, inputs: Ports, outputs: Ports) -> int:
        is_cut_off = self._input.inbox.is_exhausted and not self._output.has_items
        return WORK_DONE if is_cut_off else super().step(inputs, outputs)

    def _process_next(self) -> None:
        self.apply_changes()
        if (shared := self._input.inbox.take()) is None:
            self.emit(self.flush())
            self._held_stops.clear()
            self.end_stream()
            return
        self.dumps_in += 1
        self._held_stops.append(shared.dump.first_sample + shared.dump.samples)
        self.emit(self.process(shared.dump if self.takes_device_dumps else shared.on_host()))
        wait_for_device(shared.dump.vis)  # before its memory can go back to the block that made it


class DumpSink(Block):
    """Dumps in, with numpy arrays. Files and sockets are released in `close`, however the stream ends."""

    def __init__(self, name: str, out_sig: Iterable[Any] = ()) -> None:
        super().__init__(name, [ITEM], list(out_sig))
        self.dumps_in = 0
        self._input = DumpInput(self)
        self._ended = False

    def take(self, dump: Visibilities) -> bool:
        """Return False, within a fraction of a second, to be offered the same dump again."""
        raise NotImplementedError

    def take_end(self) -> bool:
        """Like `take`, for the end of the stream. One cut off by a failure or a stop has none."""
        return True

    def idle(self) -> None:
        """Called while no dump has come for a fraction of a second."""

    def progress(self) -> int:
        return self.dumps_in

    def warm_up(self, example: Visibilities) -> None:
        """Lock the host memory for the largest such dump now, while that holds up no samples."""
        sizes = (example.vis.size * ARRAY_TYPES[name].itemsize for name in ("vis", "counts", "flags"))
        stock_up(module_of(example.vis), sizes)

    def start(self) -> bool:
        self._ended = False
        return super().start()

    def save_held(self) -> None:
        inbox, taken_at_s = self._input.inbox, time.monotonic()
        while not self._ended and inbox.has_more():
            before = self.dumps_in
            self._take_for_a_while()
            if self.dumps_in > before:
                taken_at_s = time.monotonic()
            elif time.monotonic() - taken_at_s > _STOP_PATIENCE_SECONDS:
                break
        if held := self.unfinished()["dumps"]:
            logger.warning("%s was stopped early, and still holds %d dumps", self.name(), held)

    def forecast(self, noutput_items: int, ninputs: int) -> list[int]:
        if not (self.failure or self._ended):
            with self.guard():
                self._take_for_a_while()
        return [1]

    def step(self, inputs: Ports, outputs: Ports) -> int:
        if self._input.is_linked and (self._ended or self._input.inbox.is_exhausted):
            return WORK_DONE
        self._ended = False
        self._input.read(inputs[0])
        return 0

    def _take_for_a_while(self) -> None:
        inbox, deadline = self._input.inbox, time.monotonic() + STEP_SECONDS
        self._input.wait(STEP_SECONDS)
        if not inbox.items:
            self.idle()
        while inbox.items and not self._ended:
            self.apply_changes()
            shared, began_s = inbox.items[0], time.perf_counter()
            is_taken = self.take_end() if shared is None else self.take(shared.on_host())
            if shared is not None:
                self.busy_seconds += time.perf_counter() - began_s
            if not is_taken:
                return
            inbox.take()
            self._ended = shared is None
            self.dumps_in += shared is not None
            if time.monotonic() > deadline:
                return
