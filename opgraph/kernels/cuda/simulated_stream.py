"""A stream for numba's simulator. Device memory is host memory, and work is done at once."""

import bisect
import ctypes
import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.kernels.buffers import array_at
from opgraph.kernels.cuda import simulated
from opgraph.kernels.cuda.launching import Function, Kernel
from opgraph.kernels.cuda.machine import BLOCK
from opgraph.kernels.cuda.memory import DeviceArray
from opgraph.kernels.cuda.simulated_blocks import simulate
from opgraph.kernels.cuda.stream import Stream, Thunk
from opgraph.sizes import ceil_divide

_ALIGNMENT = 256
_GARBAGE = 0xFF  # a NaN as a float


@functools.cache
def _function(kernel: Kernel) -> Function:
    return kernel.make(*kernel.variant)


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
        return functools.partial(simulate, _function(kernel), blocks, threads, words)

    def capture(self, launches: Sequence[Thunk]) -> Thunk:
        def replay() -> None:
            for launch in launches:
                launch()

        return replay

    def run_users_kernel(self, kernel: Any, threads: int, arguments: Sequence[Any]) -> None:
        arrays = [array_at(x.address, x.shape, x.dtype) if isinstance(x, DeviceArray) else x for x in arguments]
        simulate(kernel.py_func, ceil_divide(threads, BLOCK), BLOCK, arrays)

    def wait_for(self, handle: int) -> None:
        """There is nothing to wait for."""
