"""Memory for results, which is used again once PyTorch has let go of it.

A training step gives PyTorch all its activations and gradients. Fresh pages for those cost up to half its time.
"""

import math
import threading
import weakref
from collections import deque

import numpy as np

from opgraph.dtypes import BYTE, Array, DType
from opgraph.ir import Shape
from opgraph.kernels.cpu.device import Cpu

_LEAST_BYTES = 2**16  # the C library does as well below this
_SIZE_BITS = 4


def _rounded_up(nbytes: int) -> int:
    """By at most an eighth, so that a block serves similar sizes."""
    unit = 1 << (nbytes.bit_length() - _SIZE_BITS)
    return -(-nbytes // unit) * unit


class Recycler:
    """It never holds more than was once in use at the same time."""

    def __init__(self) -> None:
        self._lock, self._host = threading.RLock(), Cpu()
        self._returned: deque[Array] = deque()  # a finalizer may run at any moment, so it touches only this
        self._idle: dict[int, list[Array]] = {}
        """Blocks by size. The size that has been unwanted for longest comes first."""
        self._used = self._held = self._most_used = 0

    def empty(self, shape: Shape, dtype: DType) -> Array:
        nbytes = math.prod(shape) * dtype.itemsize
        if nbytes < _LEAST_BYTES:
            return np.empty(shape, dtype)
        with self._lock:
            block = self._take(_rounded_up(nbytes))
        lent = np.frombuffer(block.data, dtype, math.prod(shape))  # every view of it keeps it alive
        weakref.finalize(lent, self._returned.append, block).atexit = False
        return lent.reshape(shape)

    def _take(self, size: int) -> Array:
        while self._returned:
            block = self._returned.popleft()
            self._idle.setdefault(block.size, []).append(block)
            self._used -= block.size
        blocks = self._idle[size] = self._idle.pop(size, [])
        if not blocks:
            self._release(self._held + size - max(self._most_used, self._used + size))
            blocks.append(self._host.empty((size,), BYTE))
            self._held += size
        self._used += size
        self._most_used = max(self._most_used, self._used)
        return blocks.pop()

    def _release(self, nbytes: int) -> None:
        for blocks in self._idle.values():
            while blocks and nbytes > 0:
                size = blocks.pop().size
                nbytes, self._held = nbytes - size, self._held - size


class RecyclingCpu(Cpu):
    empty_result = staticmethod(Recycler().empty)
