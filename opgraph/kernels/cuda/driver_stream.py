"""A stream on a real GPU, through the driver's API.

numba compiles each kernel to PTX, which is cached, and the driver launches it with its arguments packed once.
numba's own launcher would pack them again on each call, and cannot cache a generated function.
"""

import ctypes
import functools
import gc
import os
import re
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver

from opgraph.errors import DeviceError, Error, ShapeError
from opgraph.kernels import cache, debugging
from opgraph.kernels.cuda import hardware
from opgraph.kernels.cuda.launching import Kernel
from opgraph.kernels.cuda.machine import BLOCK, cuda
from opgraph.kernels.cuda.memory import DeviceArray
from opgraph.kernels.cuda.stream import Stream, Thunk
from opgraph.sizes import ceil_divide

_RANK_ON_ITS_HOST = "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"
_LOG_BYTES = 2**14
_PROBLEMS = {
    driver.CUresult.CUDA_ERROR_NO_DEVICE: "the NVIDIA driver finds no GPU; check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
    driver.CUresult.CUDA_ERROR_NOT_INITIALIZED: (
        "CUDA does not work in a process that was forked after it began: start workers by the method 'spawn'"
    ),
}


def _checked(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if not status:
        return results[0] if results else None
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise ShapeError("the tensors do not fit in the GPU's memory")
    raise DeviceError(_PROBLEMS.get(status) or f"{function.__name__} failed with {status.name}")


def _chosen_gpu(index: int | None) -> int:
    """By default the ranks of a host take its GPUs in turn."""
    try:
        _checked(driver.cuInit, 0)
    except (RuntimeError, OSError) as error:
        raise DeviceError("there is no NVIDIA driver; install one for CUDA 13, version 580 or later") from error
    count: int = _checked(driver.cuDeviceGetCount)
    if index is None:
        return next((int(os.environ[name]) for name in _RANK_ON_ITS_HOST if name in os.environ), 0) % count
    if index >= count:
        raise DeviceError(f"there is no 'cuda:{index}', as the driver finds {count} {'GPUs' if count > 1 else 'GPU'}")
    return index


class _Context(threading.local):
    """A GPU's primary context, which PyTorch and CuPy use too. Leaving it puts back the caller's."""

    def __init__(self, handle: Any) -> None:
        self._handle, self._depth = handle, 0

    def __enter__(self) -> None:
        if not self._depth:
            _checked(driver.cuCtxPushCurrent, self._handle)
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            driver.cuCtxPopCurrent()


@functools.cache
def _primary_context(gpu: int) -> Any:
    return _checked(driver.cuDevicePrimaryCtxRetain, _checked(driver.cuDeviceGet, gpu))


def _capability(gpu: int) -> tuple[int, int]:
    names = (f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}" for part in ("MAJOR", "MINOR"))
    device = _checked(driver.cuDeviceGet, gpu)
    major, minor = (
        _checked(driver.cuDeviceGetAttribute, getattr(driver.CUdevice_attribute, name), device) for name in names
    )
    return major, minor


def ptx_of(kernel: Kernel, words: int, capability: tuple[int, int]) -> bytes:
    def compile() -> bytes:
        return hardware.compile_ptx(kernel.make(*kernel.variant), words, capability).encode()

    return cache.fetch(cache.key((capability, hardware.compilers()), repr(kernel)), f"the GPU kernel {kernel}", compile)


@functools.cache
def _function(kernel: Kernel, words: int, gpu: int) -> Any:
    ptx = ptx_of(kernel, words, _capability(gpu))
    if debugging.wants("kernels"):
        debugging.show(repr(kernel), ptx.decode())
    (name,) = re.findall(rb"\.entry\s+([\w$]+)", ptx)
    image = ctypes.create_string_buffer(ptx)
    try:
        return _checked(driver.cuModuleGetFunction, _checked(driver.cuModuleLoadData, ctypes.addressof(image)), name)
    except DeviceError as error:
        raise DeviceError(f"the driver refuses the kernel {kernel}: {error}. {_log_of_loading(image)}") from None


def _log_of_loading(image: Any) -> str:
    log, options = bytearray(_LOG_BYTES), driver.CUjit_option
    wanted = [options.CU_JIT_ERROR_LOG_BUFFER, options.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    driver.cuModuleLoadDataEx(ctypes.addressof(image), len(wanted), wanted, [log, len(log)])
    return log.partition(b"\0")[0].decode(errors="replace")


class _Held:
    """Releases something of the driver's when it is dropped. The end of the process releases all."""

    def __init__(self, gpu: int, release: Any, handle: Any) -> None:
        self.handle = handle
        weakref.finalize(self, _release, _primary_context(gpu), release, handle).atexit = False


def _release(context: Any, release: Any, handle: Any) -> None:
    driver.cuCtxPushCurrent(context)  # any thread may drop the last reference
    release(handle)
    driver.cuCtxPopCurrent()


class DriverStream(Stream):
    def __init__(self, tf32: bool, gpu: int | None = None) -> None:
        super().__init__(tf32, _chosen_gpu(gpu))
        self.current = _Context(_primary_context(self.gpu))
        if not int(_checked(driver.cuCtxGetCurrent)):  # a thread that has chosen no GPU takes this one, as under cudart
            _checked(driver.cuCtxSetCurrent, _primary_context(self.gpu))
        # A blocking stream, so it waits for what PyTorch has queued on the default one.
        self._stream = self._held(driver.cuStreamDestroy, driver.cuStreamCreate, 0)
        self.handle = int(self._stream.handle)
        self.launching = self._stream.handle

    def _held(self, release: Any, make: Any, *arguments: Any) -> _Held:
        with self.current:
            return _Held(self.gpu, release, _checked(make, *arguments))

    def allocate(self, nbytes: int, *, pinned: bool = False) -> tuple[int, object]:
        calls = (driver.cuMemFreeHost, driver.cuMemAllocHost) if pinned else (driver.cuMemFree, driver.cuMemAlloc)
        try:
            held = self._held(*calls, nbytes)
        except ShapeError:
            gc.collect()  # Python does not know that the GPU's memory is short
            held = self._held(*calls, nbytes)
        return int(held.handle), held

    def copy(self, target: int, source: int, nbytes: int) -> None:
        if nbytes:
            with self.current:
                _checked(driver.cuMemcpyAsync, target, source, nbytes, self._stream.handle)

    def prepare(self, kernel: Kernel, words: list[int], blocks: int, threads: int) -> Thunk:
        function = _function(kernel, len(words), self.gpu)
        # The words, then the pointer to each that the driver wants.
        packed = np.array(words * 2, np.int64)
        packed[len(words) :] = packed.ctypes.data + 8 * np.arange(len(words))
        pointers = packed.ctypes.data + 8 * len(words)

        def launch(keep_alive: object = packed) -> None:
            _checked(driver.cuLaunchKernel, function, blocks, 1, 1, threads, 1, 1, 0, self.launching, pointers, 0)

        return launch

    def capture(self, launches: Sequence[Thunk]) -> Thunk | None:
        """It captures on a non-blocking stream of its own, so that other threads may use ours and the default one."""
        flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value
        apart = self._held(driver.cuStreamDestroy, driver.cuStreamCreate, flags)
        _checked(driver.cuStreamBeginCapture, apart.handle, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            try:
                self.launching = apart.handle
                for launch in launches:
                    launch()
            finally:
                self.launching = self._stream.handle
                graph = self._held(driver.cuGraphDestroy, driver.cuStreamEndCapture, apart.handle)
            executable = self._held(driver.cuGraphExecDestroy, driver.cuGraphInstantiate, graph.handle, 0)
        except Error:
            return None
        return lambda keep_alive=launches: _checked(driver.cuGraphLaunch, executable.handle, self._stream.handle)  # type: ignore[misc]

    def run_users_kernel(self, kernel: Any, threads: int, arguments: Sequence[Any]) -> None:
        arrays = [cuda.as_cuda_array(x, sync=False) if isinstance(x, DeviceArray) else x for x in arguments]
        kernel[ceil_divide(threads, BLOCK), BLOCK, cuda.external_stream(self.handle)](*arrays)

    def wait_for(self, handle: int) -> None:
        with self.current:
            _checked(driver.cuStreamSynchronize, handle)
