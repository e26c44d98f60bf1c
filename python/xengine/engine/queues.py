"""The order of uploads, computing and downloads: all that differs between devices in the engine's logic."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from xengine.kernels.device import DeviceArray, array_module, module_of


class Event(Protocol):
    @property
    def done(self) -> bool: ...

    def synchronize(self) -> None: ...


class _Past:
    done = True

    def synchronize(self) -> None:
        pass


class Queues:
    """On the CPU, where everything has happened by the time its call returns."""

    device = "cpu"

    def __init__(self) -> None:
        self.xp = array_module(self.device)

    def upload(self, ring: DeviceArray, offset: int, source: DeviceArray) -> None:
        """Copy flat bytes into the flat ring. They must stay unchanged until `uploaded`."""
        ring[offset : offset + source.size] = source

    def uploaded(self) -> Event:
        """The end of the uploads asked for so far."""
        return _Past()

    def hold_uploads_until(self, event: Event) -> None:
        pass

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Array work inside follows the uploads asked for so far."""
        yield

    def computed(self) -> Event:
        """The end of the array work asked for so far."""
        return _Past()

    @contextmanager
    def inspecting(self) -> Iterator[None]:
        """For work on finished dumps. It waits neither for uploads nor for the stages of other threads."""
        yield

    def download(self, arrays: list[DeviceArray]) -> tuple[list[NDArray[Any]], Event]:
        """Host copies, valid after the event, until which the caller keeps the originals."""
        return arrays, _Past()


class CudaQueues(Queues):
    """A stream for each kind of work, so that they overlap."""

    device = "gpu"

    def __init__(self) -> None:
        super().__init__()
        self._cuda = self.xp.cuda
        self._gpu = self._cuda.Device()  # the current GPU belongs to a thread, and blocks have their own
        # Later stages can wait for the GPU, and the samples cannot. Priorities came with CuPy 14.
        urgent = {"priority": -1} if hasattr(self._cuda.Stream, "priority") else {}
        streams = (self._cuda.Stream(non_blocking=True, **urgent) for _ in range(4))
        self._upload, self._compute, self._inspect, self._download = streams

    def upload(self, ring: Any, offset: int, source: Any) -> None:
        address = source.ctypes.data if module_of(source) is np else source.data.ptr
        runtime = self._cuda.runtime
        with self._gpu:
            runtime.memcpyAsync(
                ring.data.ptr + offset, address, source.size, runtime.memcpyDefault, self._upload.ptr
            )

    def uploaded(self) -> Event:
        return self._end_of(self._upload)

    def hold_uploads_until(self, event: Event) -> None:
        self._upload.wait_event(event)

    @contextmanager
    def computing(self) -> Iterator[None]:
        with self._gpu, self._compute:
            self._compute.wait_event(self.uploaded())
            yield

    def computed(self) -> Event:
        return self._end_of(self._compute)

    @contextmanager
    def inspecting(self) -> Iterator[None]:
        with self._gpu, self._inspect:
            yield

    def download(self, arrays: list[DeviceArray]) -> tuple[list[NDArray[Any]], Event]:
        self._download.wait_event(self.computed())
        copies = []
        for array in arrays:
            memory = self._cuda.alloc_pinned_memory(array.nbytes)
            copies.append(np.frombuffer(memory, array.dtype, array.size).reshape(array.shape))
            cast(Any, array).data.copy_to_host_async(memory.ptr, array.nbytes, self._download)
        return copies, self._end_of(self._download)

    def _end_of(self, stream: Any) -> Event:
        with self._gpu:
            event: Event = stream.record(self._cuda.Event(disable_timing=True))
        return event


def create_queues(device: str) -> Queues:
    return CudaQueues() if device == "gpu" else Queues()
