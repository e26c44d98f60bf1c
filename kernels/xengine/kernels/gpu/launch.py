"""Compiling the CUDA sources, and passing them arguments. CuPy keeps what it compiles on disk."""

import functools
import re
from collections.abc import Callable
from importlib.resources import files
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from xengine.kernels.device import DeviceArray, array_module


def read_source(name: str) -> str:
    """A file in this folder, with the text of each ``#include "file"`` put in, so that caches see it."""
    text = (files(__package__) / name).read_text()
    return re.sub(r'^#include "(.+)"$', lambda line: read_source(line[1]), text, flags=re.MULTILINE)


class Launcher(Protocol):
    """A compiled kernel, which a call queues on the current stream."""

    def __call__(
        self,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        arguments: tuple[object, ...],
        /,
        shared_mem: int = 0,
    ) -> None: ...


class Program(NamedTuple):
    """A source file beside this one, and the compiler options that pick a variant of it."""

    file: str
    options: tuple[str, ...] = ()

    def source(self) -> str:
        """The whole text to compile."""
        return read_source("common.cuh") + read_source(self.file)

    def all_options(self) -> tuple[str, ...]:
        return ("-std=c++17", *self.options)

    def kernel(self, name: str, shared_bytes: int = 0) -> Launcher:
        """The compiled kernel, for the current GPU."""
        return _kernel(self, name, shared_bytes, array_module("gpu").cuda.runtime.getDevice())


@functools.cache
def _kernel(program: Program, name: str, shared_bytes: int, gpu: int) -> Launcher:
    module = array_module("gpu").RawModule(code=program.source(), options=program.all_options())
    kernel = module.get_function(name)
    if shared_bytes:
        kernel.max_dynamic_shared_size_bytes = shared_bytes
    return cast(Launcher, kernel)


def as_one_launch(launch_all: Callable[[], None]) -> Callable[[], None]:
    """Record some launches as a graph, since each one from Python would take the GIL from other threads."""
    cuda = array_module("gpu").cuda
    if cuda.runtime.is_hip:  # for which CuPy has no graphs
        return launch_all
    with cuda.Stream(non_blocking=True) as recorder:
        recorder.begin_capture()
        launch_all()
        return cast(Callable[[], None], recorder.end_capture().launch)


def address_of(array: DeviceArray) -> int:
    """Where a CuPy array's first element lies in the GPU's memory."""
    return int(cast(Any, array.data).ptr)


def compute_capability() -> int:
    """The current GPU's, such as 86, or 0 for AMD's."""
    cuda = array_module("gpu").cuda
    return 0 if cuda.runtime.is_hip else int(cuda.Device().compute_capability)


def multiprocessors() -> int:
    """How many the current GPU has."""
    return _multiprocessors(array_module("gpu").cuda.runtime.getDevice())


@functools.cache
def _multiprocessors(gpu: int) -> int:
    return int(array_module("gpu").cuda.Device(gpu).attributes["MultiProcessorCount"])


def struct(*fields: int) -> NDArray[np.void]:
    """A kernel argument that is a struct of 64-bit integers."""
    return np.array(fields, np.int64).view(_struct_type(len(fields)))


@functools.cache
def _struct_type(fields: int) -> np.dtype[np.void]:
    return np.dtype([("fields", np.int64, (fields,))])


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
