"""A stand-in for CuPy that compiles the flagging kernels as C++, so that their logic runs with no GPU.

Their threads share nothing but atomics, so running them one after another, each as a warp of its own, gives
the same result. Its arrays refuse arithmetic, which on a GPU would have CuPy compile a kernel in mid-stream.
"""

import ctypes
import re
import subprocess
import tempfile
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

PRELUDE = """
#include <algorithm>
#include <bit>
#include <cmath>
#define __global__
#define __device__
#define __int_as_float std::bit_cast<float>
#define __float_as_int std::bit_cast<int>
#define __popc __builtin_popcount
#define __ballot_sync(mask, vote) ((vote) != 0)
using std::min;
struct float2 { float x, y; };
struct double2 { double x, y; };
inline float2 make_float2(float x, float y) { return {x, y}; }
template <class T> void atomicAdd(T* total, T more) { *total += more; }
inline void atomicMax(int* most, int value) { *most = std::max(*most, value); }
static struct { unsigned x; } threadIdx, blockIdx, blockDim;
constexpr int warpSize = 1;
"""
LAUNCHER = """
extern "C" int launch_{name}(unsigned blocks, unsigned threads, const void* argument, unsigned long bytes) {{
    if (bytes != sizeof({struct})) return 1;
    blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) {name}(*(const {struct}*)argument);
    return 0;
}}
"""


class Array:
    __module__ = "cupy"

    def __init__(self, values):
        assert values.flags.c_contiguous
        self._values, self.data = values, SimpleNamespace(ptr=values.ctypes.data)
        for name in "shape", "dtype", "size", "itemsize", "nbytes":
            setattr(self, name, getattr(values, name))

    def __len__(self):
        return len(self._values)

    def __getitem__(self, index):
        return Array(self._values[index])

    def reshape(self, *shape):
        return Array(self._values.reshape(*shape))

    def get(self, out=None):
        return self._values.copy()


class RawModule:
    libraries = {}  # noqa: RUF012

    def __init__(self, code, options):
        if code not in self.libraries:
            kernels = re.findall(r"^KERNEL (\w+)\((\S+) p\)", code, flags=re.MULTILINE)
            launchers = "".join(LAUNCHER.format(name=name, struct=struct) for name, struct in kernels)
            with tempfile.TemporaryDirectory() as folder:
                library = Path(folder, "kernels.so")
                command = [
                    "g++",
                    *options,
                    "-std=c++20",
                    "-O1",
                    "-shared",
                    "-fPIC",
                    "-o",
                    library,
                    "-xc++",
                    "-",
                ]
                subprocess.run(command, input=PRELUDE + code + launchers, text=True, check=True)
                self.libraries[code] = ctypes.CDLL(library)
        self._library = self.libraries[code]

    def get_function(self, name):
        def launch(grid, block, arguments):
            (argument,) = arguments
            where, size = ctypes.c_void_p(argument.ctypes.data), ctypes.c_ulong(argument.nbytes)
            assert not self._library[f"launch_{name}"](*grid, *block, where, size), f"{name}'s struct differs"

        return launch


def _poisoned(shape, dtype):
    values = np.empty(shape, dtype)
    values.view(np.uint8)[:] = 0x55
    return Array(values)


CUPY = ModuleType("cupy")
vars(CUPY).update(
    RawModule=RawModule,
    empty=_poisoned,
    zeros=lambda shape, dtype: Array(np.zeros(shape, dtype)),
    asarray=lambda values: Array(np.array(values, order="C")),
    ascontiguousarray=lambda values: values,
    cuda=SimpleNamespace(
        runtime=SimpleNamespace(getDevice=lambda: -1),
        get_current_stream=lambda: SimpleNamespace(synchronize=lambda: None),
    ),
)
CUPYX = SimpleNamespace(empty_pinned=np.empty)
