"""A loop on its way to a back end. Its body is a schedule of its own, whose slots lie in the outer one's buffers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opgraph.errors import blaming
from opgraph.ir import Primitive
from opgraph.ir.primitives.loops import Course
from opgraph.kernels.buffers import Buffer, View
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.schedule import FIRST_INPUT_SLOT, Group, Result, Schedule
from opgraph.sizes import concrete, estimate

CONDITION_SLOT = FIRST_INPUT_SLOT

_ITERATION_NANOSECONDS, _GROUP_NANOSECONDS, _BYTES_PER_NANOSECOND = 10, 50, 16


class Slot(NamedTuple):
    """Where one of a body's buffers lies in the first iteration, and by how many elements it then moves."""

    view: View
    step: int = 0

    @classmethod
    def of(cls, buffer: Buffer) -> Slot:
        return cls(View(buffer, (buffer.size,), (1,)))

    @classmethod
    def of_rows(cls, x: View, row: Buffer, reverse: bool) -> Slot:
        first = x.offset + (x.shape[0] - 1) * x.strides[0] if reverse else x.offset
        return cls(View(x.buffer, (row.size,), (1,), first), -x.strides[0] if reverse else x.strides[0])

    def at(self, iteration: int) -> View:
        return self.view._replace(offset=self.view.offset + iteration * self.step)


class LoopOnViews(Primitive, eq=False):
    """A loop whose body is instructions. It updates its carries in place."""

    is_pure = False
    course: Course
    refuses: bool = field(repr=False)
    body: Sequence[Instruction] = field(repr=False)
    carries: Sequence[Buffer] = field(repr=False)
    rows: Mapping[Buffer, Slot] = field(repr=False)
    """The body's buffers that are a row of a scanned or a stacked tensor."""
    results: Mapping[Buffer, Result] = field(repr=False)

    __hash__, __eq__ = object.__hash__, object.__eq__

    @property
    def may_refuse(self) -> bool:  # type: ignore[override]
        return self.refuses

    def flops(self, *_: object) -> int:
        """Of one iteration, if their number is not known."""
        each = sum(x.primitive.flops(x.outputs[0], *x.inputs) for x in self.body if x.outputs)
        return each * (1 if self.course.length is None else self.course.length)


@dataclass(frozen=True, eq=False)
class LoopLaunch:
    course: Course
    body: Schedule
    slots: Sequence[Slot]
    status: View
    """Two words, in which a native loop leaves the launch that refused, and the iteration."""
    is_guarded = True

    @property
    def words(self) -> list[View]:
        return [self.status, *(slot.view for slot in self.slots)]

    @property
    def cost(self) -> int:
        """Very roughly, the nanoseconds of one iteration."""
        touched = (sum(estimate(buffer.nbytes) for buffer in group.buffers) for group in self.body.groups)
        return _ITERATION_NANOSECONDS + sum(_GROUP_NANOSECONDS + nbytes // _BYTES_PER_NANOSECOND for nbytes in touched)

    def iterations(self) -> Iterator[int]:
        """The numbers of its iterations. Its condition may end it sooner."""
        return itertools.count() if self.course.length is None else iter(range(concrete(self.course.length)))


def launches_of(groups: Sequence[Group]) -> list[tuple[Group, Any]]:
    return [(group, launch) for group in groups for launch in group.launches]


def all_launches(groups: Sequence[Group]) -> Iterator[tuple[Group, object]]:
    """With the launches in the body of each loop, after that loop's own."""
    for group, launch in launches_of(groups):
        yield group, launch
        if isinstance(launch, LoopLaunch):
            yield from all_launches(launch.body.groups)


def blaming_iteration(group: Group, loop: LoopLaunch, iteration: int) -> AbstractContextManager[None]:
    title = group.origin.title
    return blaming(lambda: f"{title}, in iteration {iteration}" if loop.course.repeats else title)
