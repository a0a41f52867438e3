"""Runs a kernel on numba's simulator, with the threads of a block taking turns.

The simulator's own threads all run at once, while it polls them in a busy loop. That is slow, they race to allocate
shared memory, and a missing barrier shows only by chance. Here each thread runs alone from one barrier to the next.
"""

import functools
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.cuda.simulator import kernel as simulator

from opgraph.kernels.cuda.machine import cuda

_one_kernel_at_a_time = threading.Lock()


def simulate(function: Callable[..., None], blocks: int, threads: int, arguments: Sequence[Any]) -> None:
    assert blocks > 0, "the driver refuses an empty launch"
    with _one_kernel_at_a_time:
        usual = simulator.BlockManager
        try:
            simulator.BlockManager = _Block
            cuda.jit(function)[blocks, threads](*arguments)
        finally:
            simulator.BlockManager = usual


class _Block(simulator.BlockManager):  # type: ignore[misc]
    def run(self, position: tuple[int, ...], *arguments: Any) -> None:
        work = functools.partial(self._f, *arguments)
        threads = [_Thread(work, self, position, index) for index in np.ndindex(*self._block_dim)]
        running = threads
        while running:
            running = [thread for thread in running if thread.advance()]
        for thread in threads:
            if thread.exception:
                error, traceback = thread.exception
                raise error.with_traceback(traceback)


class _Thread(simulator.BlockThread):  # type: ignore[misc]
    def __init__(self, work: Callable[[], None], block: _Block, position: Sequence[int], index: Sequence[int]) -> None:
        super().__init__(work, block, position, index, debug=False)
        self._resumes: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._pauses: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def advance(self) -> bool:
        """Runs it up to its next barrier, and returns True, or to its end."""
        if self.ident is None:
            self.start()
        else:
            self._resumes.put(None)
        return self._pauses.get()

    def run(self) -> None:
        try:
            with np.errstate(all="ignore"):
                super().run()
        finally:
            self._pauses.put(False)

    def syncthreads(self) -> None:
        self._pauses.put(True)
        self._resumes.get()
