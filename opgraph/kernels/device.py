"""What a back end provides: a device, which holds tensors and makes launches, and a plan, which runs them."""

from __future__ import annotations

import abc
from collections.abc import Callable, Container, Sequence
from typing import Any, Generic, Protocol, Self, TypeAlias

import numpy as np
from typing_extensions import TypeVar

from opgraph.dtypes import Array, DType
from opgraph.ir import Shape, Tensor
from opgraph.ir.primitives.sources import Table
from opgraph.kernels.buffers import Buffer
from opgraph.kernels.instructions import Instruction, RowMaps
from opgraph.kernels.launches import Launch
from opgraph.kernels.schedule import Group, Schedule
from opgraph.schema.op_schema import ENGINES
from opgraph.sizes import Values

MAX_THREADS = 1024

Around: TypeAlias = tuple[Sequence[Callable[[], object]], Sequence[Callable[[], object]]]
"""Methods of locks, to call just before and just after a native call, with no Python code between."""


class Storage(Protocol):
    """A contiguous array on a device."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def size(self) -> int: ...
    def __setitem__(self, everything: Any, source: Any, /) -> None: ...


S = TypeVar("S", bound=Storage, default=Any)


class Device(abc.ABC, Generic[S]):
    name: str
    largest_group = 64
    """How many maps may fuse into one loop. Beyond some such number, registers spill and compiling is slow."""
    keeps_buffers_apart = False
    """Whether each temporary gets memory of its own, so that `check_memory` can put guards around it."""
    has_epilogues = False
    """Whether a GEMM can end in a map, which may store at any strides."""
    fuses_rows = False
    """Whether it runs groups of `RowMaps`."""
    spare_bytes = 0
    """What a plan may spend on giving its smallest temporaries memory of their own."""
    has_narrow_products = False
    """Whether a GEMM takes a uint8 and an int8 operand, and two of bfloat16 even without an instruction for them."""
    precision = "float32"
    """What the operands of float32 products are rounded to."""
    empty_result: Any = staticmethod(np.empty)
    """Allocates an array that the caller gets."""

    @property
    def threads(self) -> int:
        return 1

    @property
    def multiplies_bfloat16(self) -> bool:
        """Whether it has an instruction for that."""
        return False

    @property
    def engines(self) -> Sequence[str]:
        return ENGINES[self.name]

    @abc.abstractmethod
    def empty(self, shape: Shape, dtype: DType) -> S: ...

    @abc.abstractmethod
    def accept(self, name: str, value: Any, dtype: DType | None) -> Storage:
        """A user's array as a plan can take it, without a copy where it can."""

    @abc.abstractmethod
    def view(self, array: S) -> S:
        """Another object for the same memory, which lives as long as any view of it does."""

    @abc.abstractmethod
    def may_overlap(self, a: Storage, b: S) -> bool: ...

    @abc.abstractmethod
    def has_kernel(self, kind: object, dtype: DType) -> bool:
        """For this kind of primitive. If not, it is decomposed."""

    @abc.abstractmethod
    def launches(self, group: Group) -> Sequence[Launch]: ...

    @abc.abstractmethod
    def plan(self, schedule: Schedule) -> Plan[S]: ...

    def can_fuse(self, rows: RowMaps) -> bool:
        return self.fuses_rows

    def specialize(self, node: Tensor) -> Tensor | None:
        """A quicker form of a node, in this back end's own primitives."""
        return None

    def prepare_operands(self, instructions: list[Instruction], invariant: Container[Buffer]) -> list[Instruction]:
        """Adds instructions that rearrange operands for its kernels. The `invariant` buffers seldom change."""
        return instructions

    def engine_of(self, group: Group) -> str:
        return group.origin.engine or self.engines[0]

    def copy(self, array: Storage) -> S:
        copy = self.empty(array.shape, array.dtype)
        copy[...] = array
        return copy

    def __str__(self) -> str:
        return self.name


class Plan(abc.ABC, Generic[S]):
    """A schedule that is ready to run, once `at` has given numbers for its free sizes."""

    values: Values
    made: dict[object, Any]
    """What has been computed for these sizes, such as tables."""
    fresh: list[tuple[Shape, DType]]
    is_one_call = False
    """Whether one native call runs it all, so that no signal handler can run in the middle."""

    def __init__(self, schedule: Schedule, device: Device[S]) -> None:
        self.schedule, self.device = schedule, device
        self.preparation = schedule.preparation and device.plan(schedule.preparation)

    def at(self, values: Values) -> Self:
        """A copy for these sizes."""
        plan = object.__new__(type(self))
        vars(plan).update(vars(self), values=values, made={})
        plan.fresh = [(tuple([values[size] for size in y.shape]), y.spec.dtype) for y in self.schedule.fresh]
        return plan

    def evaluated(self, table: Table) -> Array:
        if (array := self.made.get(table)) is None:
            array = self.made[table] = self.values.applied(table.evaluate)
        return np.asarray(array)

    @abc.abstractmethod
    def run(self, arena: S, inputs: Sequence[Storage], locks: Around | None = None) -> list[Storage]:
        """Returns the results that overwrite no input. Only a plan that is one call is given `locks`."""

    @abc.abstractmethod
    def stepwise(self, slots: tuple[S, ...]) -> list[Callable[[], None]]:
        """For each group, a call that runs it to its end."""
