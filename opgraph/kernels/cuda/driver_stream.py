"""A stream on a real GPU, through the driver's API.

numba compiles each kernel to PTX, which is cached, and the driver launches it with its arguments packed once.
numba's own launcher would pack them again on each call, and cannot cache a generated function.
"""

import ctypes
import functools
import re
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver

from opgraph.errors import DeviceError, ShapeError
from opgraph.kernels import cache, debugging
from opgraph.kernels.cuda import hardware
from opgraph.kernels.cuda.launching import Kernel
from opgraph.kernels.cuda.machine import BLOCK, cuda
from opgraph.kernels.cuda.memory import DeviceArray
from opgraph.kernels.cuda.stream import Stream, Thunk
from opgraph.sizes import ceil_divide


def _checked(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise ShapeError("the tensors do not fit in the GPU's memory")
    if status == driver.CUresult.CUDA_ERROR_NO_DEVICE:
        raise DeviceError("the NVIDIA driver finds no GPU; check `nvidia-smi` and CUDA_VISIBLE_DEVICES")
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None


@functools.cache
def _context() -> tuple[Any, tuple[int, int]]:
    """The first GPU's primary context, which PyTorch and CuPy use too, and its compute capability."""
    try:
        _checked(driver.cuInit, 0)
    except (RuntimeError, OSError) as error:
        raise DeviceError("there is no NVIDIA driver; install one for CUDA 13, version 580 or later") from error
    device = _checked(driver.cuDeviceGet, 0)
    attributes = driver.CUdevice_attribute
    major = _checked(driver.cuDeviceGetAttribute, attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    minor = _checked(driver.cuDeviceGetAttribute, attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    return _checked(driver.cuDevicePrimaryCtxRetain, device), (major, minor)


def ptx_of(kernel: Kernel, words: int, capability: tuple[int, int]) -> bytes:
    def compile() -> bytes:
        return hardware.compile_ptx(kernel.make(*kernel.variant), words, capability).encode()

    return cache.fetch(cache.key((capability, hardware.compilers()), repr(kernel)), f"the GPU kernel {kernel}", compile)


@functools.cache
def _function(kernel: Kernel, words: int) -> Any:
    ptx = ptx_of(kernel, words, _context()[1])
    if debugging.wants("kernels"):
        debugging.show(repr(kernel), ptx.decode())
    (name,) = re.findall(rb"\.entry\s+([\w$]+)", ptx)
    image = ctypes.create_string_buffer(ptx)
    return _checked(driver.cuModuleGetFunction, _checked(driver.cuModuleLoadData, ctypes.addressof(image)), name)


class _Held:
    """Releases something of the driver's when it is dropped. The end of the process releases all."""

    def __init__(self, release: Any, handle: Any) -> None:
        self.handle = handle
        weakref.finalize(self, _release, release, handle).atexit = False


def _release(release: Any, handle: Any) -> None:
    driver.cuCtxPushCurrent(_context()[0])  # any thread may drop the last reference
    release(handle)
    driver.cuCtxPopCurrent()


class DriverStream(Stream):
    def __init__(self, tf32: bool) -> None:
        super().__init__(tf32)
        self.activate()
        # A blocking stream, so it waits for what PyTorch has queued on the default one.
        self._stream = _Held(driver.cuStreamDestroy, _checked(driver.cuStreamCreate, 0))
        self.handle = int(self._stream.handle)

    def activate(self) -> None:
        _checked(driver.cuCtxSetCurrent, _context()[0])

    def allocate(self, nbytes: int, *, pinned: bool = False) -> tuple[int, object]:
        self.activate()
        if pinned:
            held = _Held(driver.cuMemFreeHost, _checked(driver.cuMemAllocHost, nbytes))
        else:
            held = _Held(driver.cuMemFree, _checked(driver.cuMemAlloc, nbytes))
        return int(held.handle), held

    def copy(self, target: int, source: int, nbytes: int) -> None:
        if nbytes:
            self.activate()
            _checked(driver.cuMemcpyAsync, target, source, nbytes, self._stream.handle)

    def prepare(self, kernel: Kernel, words: list[int], blocks: int, threads: int) -> Thunk:
        function, stream = _function(kernel, len(words)), self._stream.handle
        # The words, then the pointer to each that the driver wants.
        packed = np.array(words * 2, np.int64)
        packed[len(words) :] = packed.ctypes.data + 8 * np.arange(len(words))
        pointers = packed.ctypes.data + 8 * len(words)

        def launch(keep_alive: object = packed) -> None:
            _checked(driver.cuLaunchKernel, function, blocks, 1, 1, threads, 1, 1, 0, stream, pointers, 0)

        return launch

    def capture(self, launches: Sequence[Thunk]) -> Thunk:
        stream = self._stream.handle
        _checked(driver.cuStreamBeginCapture, stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            for launch in launches:
                launch()
        finally:
            graph = _Held(driver.cuGraphDestroy, _checked(driver.cuStreamEndCapture, stream))
        executable = _Held(driver.cuGraphExecDestroy, _checked(driver.cuGraphInstantiate, graph.handle, 0))
        return lambda: _checked(driver.cuGraphLaunch, executable.handle, stream)

    def run_users_kernel(self, kernel: Any, threads: int, arguments: Sequence[Any]) -> None:
        arrays = [cuda.as_cuda_array(x, sync=False) if isinstance(x, DeviceArray) else x for x in arguments]
        kernel[ceil_divide(threads, BLOCK), BLOCK, cuda.external_stream(self.handle)](*arrays)

    def wait_for(self, handle: int) -> None:
        self.activate()
        _checked(driver.cuStreamSynchronize, handle)
