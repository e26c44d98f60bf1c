"""Compiling the CUDA sources, and passing them arguments. CuPy keeps what it compiles on disk."""

import functools
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xengine.kernels.device import array_module


class Program(NamedTuple):
    """A source file beside this one, and the compiler options that pick a variant of it."""

    file: str
    options: tuple[str, ...] = ()

    def source(self) -> str:
        return "".join((files(__package__) / name).read_text() for name in ("common.cuh", self.file))

    def all_options(self) -> tuple[str, ...]:
        return ("-std=c++17", *self.options)

    def kernel(self, name: str, shared_bytes: int = 0) -> Any:
        """The compiled kernel, for the current GPU."""
        return _kernel(self, name, shared_bytes, array_module("gpu").cuda.runtime.getDevice())


@functools.cache
def _kernel(program: Program, name: str, shared_bytes: int, gpu: int) -> Any:
    module = array_module("gpu").RawModule(code=program.source(), options=program.all_options())
    kernel = module.get_function(name)
    if shared_bytes:
        kernel.max_dynamic_shared_size_bytes = shared_bytes
    return kernel


def struct(*fields: int) -> NDArray[np.void]:
    """A kernel argument that is a struct of 64-bit integers."""
    return np.array(fields, np.int64).view(_struct_type(len(fields)))


@functools.cache
def _struct_type(fields: int) -> np.dtype[np.void]:
    return np.dtype([("fields", np.int64, (fields,))])


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
