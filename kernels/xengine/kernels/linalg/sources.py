"""The GPU programs of herk and gemm."""

import functools
from importlib.resources import files

from xengine.kernels.gpu.launch import Program
from xengine.kernels.gpu.tiled_herk import Kernel

# By numpy's character: the C type of a real number, or of one part of a complex one.
C_TYPES = {
    "b": "i8",
    "h": "short",
    "l": "i64",
    "e": "Half",
    "f": "float",
    "d": "double",
    "F": "float",
    "D": "double",
}


class LinalgProgram(Program):
    """A source in this folder, or one of the correlator's herks writing through matrix_output.cuh."""

    def source(self) -> str:
        ours, shared = files(__package__), files("xengine.kernels.gpu")
        own = ours / self.file
        body = [own] if own.is_file() else [ours / "matrix_output.cuh", shared / self.file]
        return "".join(path.read_text() for path in (shared / "common.cuh", *body))


@functools.cache
def transfer(source: str, target: str, is_complex: bool) -> Program:
    """From and to the types with these numpy characters."""
    number = "double" if {source, target} & set("ldD") else "float"
    defines = (
        f"FROM={C_TYPES[source]}",
        f"TO={C_TYPES[target]}",
        f"NUMBER={number}",
        f"PARTS={1 + is_complex}",
    )
    return LinalgProgram("transfer.cu", tuple(f"-D{define}" for define in defines))


@functools.cache
def pack(element: str, rows: int) -> Program:
    """For ci8, ci4 or int8, with 1 or 8 rows to a thread."""
    return LinalgProgram("pack.cu", (f"-D{element.upper()}", f"-DROWS={rows}"))


def multiply(kernel: Kernel, adds: bool) -> Program:
    """The variant that adds to int64, or the one that stores scaled floats."""
    return LinalgProgram(kernel.program.file, (*kernel.program.options, f"-DADD_TO_INT64={int(adds)}"))
