"""Compiling CUDA as CuPy does, but for any architecture and with no GPU."""

import pytest

# Pascal, Turing, Ampere, Ada, Hopper and Blackwell.
ARCHITECTURES = 61, 75, 80, 86, 89, 90, 100, 120


def compile_with_nvrtc(source, options, capability):
    """Compile to machine code, and return the compiler's log."""
    from cuda.bindings import nvrtc

    if capability not in nvrtc.nvrtcGetSupportedArchs()[1]:
        pytest.skip(f"this NVRTC does not know sm_{capability}")
    if not any(option.startswith("-arch") for option in options):
        options = [*options, f"-arch=sm_{capability}"]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
    log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    size = nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcDestroyProgram(program)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    assert size > 0
    return log.decode()
