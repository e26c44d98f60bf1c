"""Choosing a device, with a stand-in for CuPy."""

import logging
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from xengine.kernels import device


class CompileException(Exception):
    pass


@pytest.fixture
def install_cupy(monkeypatch):
    """Puts in a CuPy for CUDA 13 with one card, whose compiler may raise `failure`."""

    def install(capability, failure=None):
        def compile_kernel():
            if failure:
                raise failure

        cuda = SimpleNamespace(
            Device=lambda: SimpleNamespace(id=0, compute_capability=str(capability)),
            runtime=SimpleNamespace(
                is_hip=False, getDeviceCount=lambda: 1, getDeviceProperties=lambda _: {"name": b"a card"}
            ),
            nvrtc=SimpleNamespace(getSupportedArchs=lambda: (75, 80, 86, 89, 90, 100, 120)),
            compiler=SimpleNamespace(CompileException=CompileException),
        )
        cupy = SimpleNamespace(cuda=cuda, RawKernel=lambda *_: SimpleNamespace(compile=compile_kernel))
        monkeypatch.setitem(sys.modules, "cupy", cupy)
        for name in "why_no_gpu", "array_module":  # without their caches
            monkeypatch.setattr(device, name, getattr(device, name).__wrapped__)

    return install


@pytest.mark.parametrize("capability", [75, 90, 130])
def test_auto_takes_a_card_that_compiles(install_cupy, capability):
    install_cupy(capability)
    assert device.choose_device("auto") == device.choose_device("gpu") == "gpu"


@pytest.mark.parametrize(
    ("capability", "failure", "words"),
    [
        (70, None, "compute capability 7.0, and CuPy's compiler needs 7.5"),
        (110, CompileException("nvrtc: error:\n invalid value for -arch"), "error: invalid value for -arch"),
        (90, RuntimeError("CUDA_ERROR_UNSUPPORTED_PTX_VERSION"), "UNSUPPORTED_PTX_VERSION"),
    ],
)
def test_a_card_that_cannot_be_targeted_is_passed_over_or_refused(
    install_cupy, caplog, capability, failure, words
):
    install_cupy(capability, failure)
    with caplog.at_level(logging.INFO, device.logger.name):
        assert device.choose_device("auto") == "cpu"
    assert words in caplog.text
    with pytest.raises(RuntimeError, match=f"a GPU was asked for, but .*{words}"):
        device.choose_device("gpu")


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7), (1100, 1001)])
def test_downloads_keep_their_shape_and_order(shape):
    values = np.array(np.random.default_rng(0).random(shape))
    there = device.to_device(values, "gpu").T
    for back in device.to_host(there), device.to_device(there, "cpu"):
        np.testing.assert_array_equal(back, values.T, strict=True)


@pytest.mark.gpu
def test_downloads_that_are_kept_lock_little_memory():
    cupy = device.array_module("gpu")
    kept = [device.to_device(cupy.full(2**24 + 1, value, np.int16), "cpu") for value in range(6)]
    assert all((each == value).all() for value, each in enumerate(kept))
    kinds = [cupy.cuda.runtime.pointerGetAttributes(each.ctypes.data).type for each in kept]
    assert np.count_nonzero(kinds) <= 2  # ordinary memory is of type 0
