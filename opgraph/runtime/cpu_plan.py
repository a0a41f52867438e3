"""A plan on the CPU: tables of launches for the native loop, with any Python kernels between them."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from threading import RLock
from typing import Any, TypeAlias

import numpy as np

from opgraph.errors import KernelError, ShapeError
from opgraph.kernels.cpu.loop import Entry, Table
from opgraph.kernels.cpu.pool import pool
from opgraph.kernels.storage import COUNTER, View
from opgraph.kernels.work import Address, Launch, NativeLaunch, PythonLaunch
from opgraph.runtime.interrupts import interruptibly
from opgraph.runtime.memory import Task
from opgraph.runtime.plan import Blueprint, Plan, Slots
from opgraph.schema import Array

Segment: TypeAlias = Callable[..., None]


def out_of_memory(error: MemoryError) -> ShapeError:
    return ShapeError(f"the tensors of this step do not fit in memory. {error}")


class CpuPlan(Plan):
    def __init__(self, blueprint: Blueprint, threads: int) -> None:
        super().__init__(blueprint)
        self._threads = threads
        self._segments = self._segments_of(self.tasks)
        self.is_one_call = all(isinstance(launch, NativeLaunch) for task in self.tasks for launch in task.launches)

    def run(self, arena: Array, prepared: Array, inputs: Sequence[Array], lock: RLock | None = None) -> list[Array]:
        results = []
        try:
            for shape, dtype, _ in self.results:
                results.append(np.empty(shape, dtype))
            arrays = (arena, prepared, *inputs, *results)
            for segment in self._segments:
                segment(arrays, lock)
        except MemoryError as error:
            raise out_of_memory(error) from None
        return results

    def stepwise(self, slots: Slots) -> list[Callable[[], None]]:
        def run(segments: list[Segment]) -> None:
            for segment in segments:
                segment(slots)

        return [functools.partial(run, self._segments_of([task])) for task in self.tasks]

    def _segments_of(self, tasks: Sequence[Task]) -> list[Segment]:
        """The calls that run these tasks: one for each run of native launches, and one for each Python kernel."""
        launches = [(task, launch) for task in tasks for launch in task.launches]
        segments: list[Segment] = []
        for is_native, run in itertools.groupby(launches, key=lambda pair: isinstance(pair[1], NativeLaunch)):
            pairs = list(run)
            segments += [self._native(pairs)] if is_native else [functools.partial(self._python, *p) for p in pairs]
        return segments

    def _native(self, launches: list[tuple[Task, Any]]) -> Segment:
        table = Table([self._entry(launch) for _, launch in launches])

        def run(arrays: Slots, lock: RLock | None = None) -> None:
            if table.team > pool.size:
                pool.grow(table.team)
            if lock is None:
                refused = table.run(arrays)
            else:  # No bytecode runs between these calls, so no signal handler runs with the lock held.
                _, refused, _ = itertools.starmap(
                    operator.call, ((lock.acquire,), (table.run, arrays), (lock.release,))
                )
            if refused:
                task, launch = launches[refused - 1]
                self._python(task, launch.diagnosis, arrays)
                with task.blamed():
                    raise KernelError("its kernel failed, but not when it was run again")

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
                slot, offset = self.places[word.buffer]
                words.append(offset + word.offset)
                relocations.append((position, slot))
        team = min(self._threads, launch.tasks) if launch.parallel else 1
        return Entry(launch.address, launch.tasks, team, words, relocations)

    def _python(self, task: Task, launch: Launch, arrays: Slots, lock: None = None) -> None:
        assert isinstance(launch, PythonLaunch)
        operands = [self._array(view, arrays) for view in launch.views]
        with task.blamed():
            if task.work.instructions[0].op == "call":
                interruptibly(launch.function, *operands)
            else:
                launch.function(*operands)

    def _array(self, view: View, arrays: Slots) -> Array:
        if not view.size:
            return np.empty(view.shape, view.dtype)
        memory, start = view.buffer.contents, 0
        if memory is None:
            slot, start = self.places[view.buffer]
            memory = arrays[slot]
        itemsize = view.dtype.itemsize
        return np.ndarray(
            view.shape, view.dtype, memory, start + view.offset * itemsize, [step * itemsize for step in view.strides]
        )
