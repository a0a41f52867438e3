"""A plan on the host, as a list of calls."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from threading import RLock
from typing import Any, TypeAlias

import numpy as np

from opgraph.dtypes import Array
from opgraph.errors import in_memory
from opgraph.kernels.buffers import View
from opgraph.kernels.device import Device, Plan, Storage
from opgraph.kernels.schedule import Group, Schedule

Segment: TypeAlias = Callable[..., None]
"""Takes the array in each slot, and perhaps a lock."""


class ReferencePlan(Plan[Array]):
    def __init__(self, schedule: Schedule, device: Device[Array]) -> None:
        super().__init__(schedule, device)
        self._fresh = [(result.shape, result.spec.dtype) for result in schedule.fresh]
        self._segments = self.segments(schedule.groups)

    def run(self, arena: Array, prepared: Array, inputs: Sequence[Storage], lock: RLock | None = None) -> list[Storage]:
        results: list[Storage] = []
        try:
            for shape, dtype in self._fresh:
                results.append(np.empty(shape, dtype))
        except MemoryError:
            with in_memory("the tensors of this step"):  # only now, as entering it would slow each eager call
                raise
        slots = (arena, prepared, *inputs, *results)
        for segment in self._segments:
            segment(slots, lock)
        return results

    def stepwise(self, slots: tuple[Array, ...]) -> list[Callable[[], None]]:
        def run(segments: list[Segment]) -> None:
            for segment in segments:
                segment(slots)

        return [functools.partial(run, self.segments([group])) for group in self.schedule.groups]

    def segments(self, groups: Sequence[Group]) -> list[Segment]:
        """The calls that run these groups."""
        return [functools.partial(self.call, group, launch) for group in groups for launch in group.launches]

    def call(self, group: Group, launch: Any, slots: Sequence[Array], lock: None = None) -> None:
        with group.origin.blamed():
            launch.function(*(self._array(view, slots) for view in launch.words))

    def _array(self, view: View, slots: Sequence[Array]) -> Array:
        if not view.size:
            return np.empty(view.shape, view.dtype)
        memory, start, itemsize = view.buffer.contents, 0, view.dtype.itemsize
        if memory is None:
            slot, start = self.schedule.places[view.buffer]
            memory = slots[slot]
        strides = [step * itemsize for step in view.strides]
        return np.ndarray(view.shape, view.dtype, memory, start + view.offset * itemsize, strides)
