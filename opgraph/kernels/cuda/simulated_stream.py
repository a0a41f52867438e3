"""A stream for numba's simulator. Device memory is host memory, and work is done at once."""

import bisect
import ctypes
import functools
import sys
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.kernels.buffers import array_at
from opgraph.kernels.cuda import simulated
from opgraph.kernels.cuda.launching import Function, Kernel
from opgraph.kernels.cuda.machine import BLOCK, cuda
from opgraph.kernels.cuda.memory import DeviceArray
from opgraph.kernels.cuda.stream import Stream, Thunk
from opgraph.sizes import ceil_divide

_ALIGNMENT = 256
_GARBAGE = 0xFF  # a NaN as a float
_one_kernel_at_a_time = threading.Lock()


@functools.cache
def _function(kernel: Kernel) -> Function:
    return kernel.make(*kernel.variant)


def _simulate(function: Function, blocks: int, threads: int, arguments: Sequence[Any]) -> None:
    assert blocks > 0, "the driver refuses an empty launch"
    simulator = cuda.jit(function)
    simulator.fn = _InTurns(function)
    with _one_kernel_at_a_time:
        interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-5)  # the simulator polls its threads, and would hold the GIL for 5 ms at each barrier
        try:
            simulator[blocks, threads](*arguments)
        finally:
            sys.setswitchinterval(interval)


class _InTurns:
    """Runs each thread alone from one barrier to the next.

    The simulator's threads would race to allocate shared memory, and this way a missing barrier always shows.
    """

    def __init__(self, function: Function) -> None:
        self._function, self.__globals__ = function, function.__globals__
        self._turn = threading.Lock()

    def __call__(self, *arguments: Any) -> None:
        thread: Any = threading.current_thread()
        thread.syncthreads = functools.partial(self._wait, thread.syncthreads)
        with self._turn, np.errstate(all="ignore"):
            self._function(*arguments)

    def _wait(self, barrier: Thunk) -> None:
        self._turn.release()
        try:
            barrier()
        finally:
            self._turn.acquire()


class SimulatedStream(Stream):
    handle = 0

    def allocate(self, nbytes: int, *, pinned: bool = False) -> tuple[int, object]:
        memory = np.full(nbytes + _ALIGNMENT, _GARBAGE, np.uint8)
        address = memory.ctypes.data + -memory.ctypes.data % _ALIGNMENT
        if not pinned:
            bisect.insort(simulated.allocations, span := (address, address + nbytes))
            weakref.finalize(memory, simulated.allocations.remove, span)
        return address, memory

    def copy(self, target: int, source: int, nbytes: int) -> None:
        ctypes.memmove(target, source, nbytes)

    def prepare(self, kernel: Kernel, words: list[int], blocks: int, threads: int) -> Thunk:
        return functools.partial(_simulate, _function(kernel), blocks, threads, words)

    def capture(self, launches: Sequence[Thunk]) -> Thunk:
        def replay() -> None:
            for launch in launches:
                launch()

        return replay

    def run_users_kernel(self, kernel: Any, threads: int, arguments: Sequence[Any]) -> None:
        arrays = [array_at(x.address, x.shape, x.dtype) if isinstance(x, DeviceArray) else x for x in arguments]
        _simulate(kernel.py_func, ceil_divide(threads, BLOCK), BLOCK, arrays)

    def wait_for(self, handle: int) -> None:
        """There is nothing to wait for."""
