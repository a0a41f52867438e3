"""A plan on the host, as a list of calls."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from opgraph.dtypes import Array
from opgraph.errors import in_memory
from opgraph.ir.primitives.sources import Table
from opgraph.kernels.buffers import View
from opgraph.kernels.device import Device, LockCalls, Plan, Storage
from opgraph.kernels.interrupts import let_signals_in
from opgraph.kernels.loops import CONDITION_SLOT, LoopLaunch, blaming_iteration, launches_of
from opgraph.kernels.schedule import Group, Schedule
from opgraph.sizes import concrete

Segment: TypeAlias = Callable[..., None]
"""A part of a plan that one call runs. It takes the plan with its sizes, the array in each slot, and perhaps locks."""


class ReferencePlan(Plan[Array]):
    def __init__(self, schedule: Schedule, device: Device[Array]) -> None:
        super().__init__(schedule, device)
        self._segments = self.segments(schedule.groups)
        # Only what stays in the workspace is aligned, since aligning takes a microsecond.
        self._allocators: list[Any] = [device.empty_result if y.fetched else device.empty for y in schedule.fresh]

    def run(self, arena: Array, inputs: Sequence[Storage], locks: LockCalls | None = None) -> list[Storage]:
        results: list[Storage] = []
        try:
            for allocate, (shape, dtype) in zip(self._allocators, self.fresh):  # noqa: B905 - `strict` is slow
                results.append(allocate(shape, dtype))
        except MemoryError:
            with in_memory("the tensors of this step"):  # only now, as entering it would slow each eager call
                raise
        slots = (arena, *inputs, *results)
        for segment in self._segments:
            segment(self, slots, locks)
        return results

    def stepwise(self, slots: tuple[Array, ...]) -> list[Callable[[], None]]:
        def run(segments: list[Segment]) -> None:
            for segment in segments:
                segment(self, slots)

        return [functools.partial(run, self.segments([group])) for group in self.schedule.groups]

    def segments(self, groups: Sequence[Group]) -> list[Segment]:
        """The calls that run these groups."""
        return [self.segment(group, launch) for group, launch in launches_of(groups)]

    def segment(self, group: Group, launch: Any) -> Segment:
        if not isinstance(launch, LoopLaunch):
            return lambda plan, slots, locks=None: plan.call(group, launch, slots)
        body = self.body_plan(launch.body)

        def run(plan: ReferencePlan, slots: Sequence[Array], locks: object = None) -> None:
            if launch not in plan.cache:
                plan.cache[launch] = body.at(plan.values)
            for iteration in plan.values.applied(launch.iterations):
                inner = plan.slots_at(launch, iteration, slots)
                if launch.course.is_conditional and not inner[CONDITION_SLOT].item():
                    break
                with blaming_iteration(group, launch, iteration):
                    for each in body._segments:
                        each(plan.cache[launch], inner)
                if launch.course.is_interruptible:
                    let_signals_in()

        return run

    def body_plan(self, body: Schedule) -> ReferencePlan:
        return ReferencePlan(body, self.device)

    def slots_at(self, loop: LoopLaunch, iteration: int, slots: Sequence[Array]) -> tuple[Array, ...]:
        """The arrays in the slots of the loop's body, in this iteration."""
        inner = self.values.applied(lambda: [self.array(concrete(x.at(iteration)), slots) for x in loop.slots])
        return tuple(inner)

    def call(self, group: Group, launch: Any, slots: Sequence[Array]) -> None:
        with group.origin.blamed():
            self.values.applied(lambda: launch.function(*(self.array(concrete(x), slots) for x in launch.words)))

    def array(self, view: View, slots: Sequence[Array]) -> Array:
        if not view.size:
            return np.empty(view.shape, view.dtype)
        memory, start, itemsize = view.buffer.contents, 0, view.dtype.itemsize
        if isinstance(memory, Table):
            memory = self.evaluated(memory)
        if memory is None:
            slot, start = self.schedule.places[view.buffer]
            memory = slots[slot]
        strides = [step * itemsize for step in view.strides]
        return np.ndarray(view.shape, view.dtype, memory, int(start) + view.offset * itemsize, strides)
