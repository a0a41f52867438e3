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

LockCalls: TypeAlias = tuple[Sequence[Callable[[], object]], Sequence[Callable[[], object]]]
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
    has_epilogues = False
    """Whether a GEMM can end in a map, which may store at any strides."""
    spare_bytes: float = 0
    """How much memory a plan may spend on temporaries that share it with no other. The smallest get it first."""
    has_narrow_products = False
    """Whether its GEMM multiplies uint8 by int8, and takes bfloat16 operands even without an instruction for them."""
    precision = "float32"
    """What the operands of float32 products are rounded to."""
    empty_result: Any = staticmethod(np.empty)
    """Allocates a result that goes to the caller, and so need not be aligned."""

    @property
    def threads(self) -> int:
        return 1

    @property
    def multiplies_bfloat16(self) -> bool:
        """Whether it has an instruction that multiplies bfloat16."""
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
        """Whether it runs this kind of primitive. If not, the primitive is decomposed."""

    @abc.abstractmethod
    def launches(self, group: Group) -> Sequence[Launch]: ...

    @abc.abstractmethod
    def plan(self, schedule: Schedule) -> Plan[S]: ...

    def can_fuse(self, rows: RowMaps) -> bool:
        """Whether it can run these maps as one kernel."""
        return False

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
    cache: dict[object, Any]
    """What has been computed for these sizes, such as tables."""
    fresh: list[tuple[Shape, DType]]
    """The shape and dtype of each result that overwrites no input."""
    is_one_call = False
    """Whether one native call runs it all, so that no signal handler can run in the middle."""

    def __init__(self, schedule: Schedule, device: Device[S]) -> None:
        self.schedule, self.device = schedule, device
        self.preparation = schedule.preparation and device.plan(schedule.preparation)

    def at(self, values: Values) -> Self:
        """A copy for these sizes."""
        plan = object.__new__(type(self))
        vars(plan).update(vars(self), values=values, cache={})
        plan.fresh = [(tuple([values[size] for size in y.shape]), y.spec.dtype) for y in self.schedule.fresh]
        return plan

    def evaluated(self, table: Table) -> Array:
        if (array := self.cache.get(table)) is None:
            array = self.cache[table] = self.values.applied(table.evaluate)
        return np.asarray(array)

    @abc.abstractmethod
    def run(self, arena: S, inputs: Sequence[Storage], locks: LockCalls | None = None) -> list[Storage]:
        """Returns the results that overwrite no input. Only a plan that is one call is given `locks`."""

    @abc.abstractmethod
    def stepwise(self, slots: tuple[S, ...]) -> list[Callable[[], None]]:
        """For each group, a call that runs it to its end."""
