"""The one stream that a workspace's GPU work goes through."""

import abc
import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

from opgraph.kernels.cuda import cublas
from opgraph.kernels.cuda.launching import Kernel

Thunk: TypeAlias = Callable[[], None]


class Stream(abc.ABC):
    """Everything but `wait` only queues work."""

    handle: int
    launching: Any = 0
    """The stream that kernels are queued on: this one, or during a capture another."""

    def __init__(self, tf32: bool, gpu: int = 0) -> None:
        self._tf32, self.gpu = tf32, gpu
        self.current: AbstractContextManager[None] = nullcontext()
        """Inside it, this stream's GPU is the thread's current one. Launches must be queued inside it."""

    @functools.cached_property
    def blas(self) -> cublas.Handle:
        return cublas.Handle(self, self._tf32)

    @abc.abstractmethod
    def allocate(self, nbytes: int, *, pinned: bool = False) -> tuple[int, object]:
        """The address of device memory, or of page-locked host memory, and an object that frees it when dropped."""

    @abc.abstractmethod
    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Between any two kinds of memory."""

    @abc.abstractmethod
    def prepare(self, kernel: Kernel, words: list[int], blocks: int, threads: int) -> Thunk:
        """A call that launches the kernel."""

    @abc.abstractmethod
    def capture(self, launches: Sequence[Thunk]) -> Thunk | None:
        """A call that replays these launches as a graph, unless something else in the process spoils the capture."""

    @abc.abstractmethod
    def run_users_kernel(self, kernel: Any, threads: int, arguments: Sequence[Any]) -> None:
        """Launches a `@cuda.jit` function on at least this many threads."""

    @abc.abstractmethod
    def wait_for(self, handle: int) -> None: ...

    def wait(self) -> None:
        self.wait_for(self.handle)
