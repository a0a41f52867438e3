"""A plan: tables of launches for the native loop, with any Python kernels between them."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from opgraph.errors import KernelError, ShapeError
from opgraph.kernels.cpu.host import CACHE_LINE
from opgraph.kernels.cpu.loop import ARENA_SLOT, Entry, Table
from opgraph.kernels.cpu.pool import pool
from opgraph.kernels.storage import COUNTER, Buffer, View
from opgraph.kernels.work import Address, Launch, NativeLaunch, PythonLaunch
from opgraph.runtime.memory import Place, Task
from opgraph.schema import Array

Arrays: TypeAlias = tuple[Array, ...]
Segment: TypeAlias = Callable[[Arrays], None]


def out_of_memory(error: MemoryError) -> ShapeError:
    return ShapeError(f"the tensors of this step do not fit in memory. {error}")


class Plan:
    def __init__(
        self,
        tasks: Sequence[Task],
        places: Mapping[Buffer, Place],
        arena_bytes: int,
        results: Sequence[tuple[Any, ...]],
        threads: int,
    ) -> None:
        self.tasks, self.results = tasks, results
        self.arena_bytes = arena_bytes + CACHE_LINE if arena_bytes else 0
        self._places, self._threads = places, threads
        self._segments = self.segments(tasks)

    def run(self, arena: Array, inputs: Sequence[Array]) -> list[Array]:
        results = []
        try:
            for shape, dtype in self.results:
                results.append(np.empty(shape, dtype))
            arrays = (arena, *inputs, *results)
            for segment in self._segments:
                segment(arrays)
        except MemoryError as error:
            raise out_of_memory(error) from None
        return results

    def segments(self, tasks: Sequence[Task]) -> list[Segment]:
        """The calls that run these tasks: one for each run of native launches, and one for each Python kernel."""
        launches = [(task, launch) for task in tasks for launch in task.launches]
        segments: list[Segment] = []
        for is_native, run in itertools.groupby(launches, key=lambda pair: isinstance(pair[1], NativeLaunch)):
            pairs = list(run)
            segments += [self._native(pairs)] if is_native else [functools.partial(self._python, *p) for p in pairs]
        return segments

    def _native(self, launches: list[tuple[Task, Any]]) -> Segment:
        table = Table([self._entry(launch) for _, launch in launches])

        def run(arrays: Arrays) -> None:
            if table.team > pool.size:
                pool.grow(table.team)
            if refused := table.run(arrays):
                task, launch = launches[refused - 1]
                self._python(task, launch.diagnosis, arrays)
                origin = task.work.instructions[0].origin
                raise KernelError(
                    f"{origin.op.describe(origin.index)}: its kernel failed, but not when it was run again"
                )

        return run

    def _entry(self, launch: NativeLaunch) -> Entry:
        words, relocations = [], []
        for position, word in enumerate(launch.words):
            if not isinstance(word, Address):
                words.append(word)
            elif word.buffer.contents is not None:
                words.append(word.buffer.contents.ctypes.data + word.offset)
            elif word.buffer is COUNTER:
                words.append(word.offset)
            else:
                slot, offset = self._places[word.buffer]
                words.append(offset + word.offset)
                relocations.append((position, slot))
        return Entry(
            launch.address, launch.tasks, min(self._threads, launch.tasks) if launch.parallel else 1, words, relocations
        )

    def _python(self, task: Task, launch: Launch, arrays: Arrays) -> None:
        assert isinstance(launch, PythonLaunch)
        origin = task.work.instructions[0].origin
        with origin.op.blamed(origin.index):
            launch.function(*(self._array(view, arrays) for view in launch.views))

    def _array(self, view: View, arrays: Arrays) -> Array:
        if not view.size:
            return np.empty(view.shape, view.dtype)
        memory, start = view.buffer.contents, 0
        if memory is None:
            slot, start = self._places[view.buffer]
            memory = arrays[slot]
            start += -memory.ctypes.data % CACHE_LINE if slot == ARENA_SLOT else 0
        itemsize = view.dtype.itemsize
        return np.ndarray(
            view.shape, view.dtype, memory, start + view.offset * itemsize, [step * itemsize for step in view.strides]
        )
