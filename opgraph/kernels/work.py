"""What the planner hands to an engine, and what the engine hands back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from opgraph.kernels.lazy.tensor import COLLECTIVES, ELEMENTWISE, REDUCTIONS, Shape
from opgraph.kernels.storage import COUNTER, Buffer, View

Argument: TypeAlias = View | np.generic


@dataclass(eq=False, slots=True)
class Instruction:
    """A primitive on views. The inputs of an elementwise one are broadcast to its shape already."""

    op: str
    inputs: list[Argument]
    outputs: list[View]
    attrs: tuple[Any, ...]
    origin: Any
    updates: bool = False
    """Whether the outputs hold values beforehand, which are read."""

    @property
    def is_map(self) -> bool:
        return self.op in ELEMENTWISE or self.op in REDUCTIONS

    @property
    def shape(self) -> Shape:
        """The elements that a map visits."""
        return self.inputs[0].shape if self.op in REDUCTIONS else self.outputs[0].shape

    @property
    def is_collective(self) -> bool:
        return self.op in COLLECTIVES or self.op == "await"

    @property
    def is_product(self) -> bool:
        """Whether it multiplies data by weights, its second input, and can take an epilogue."""
        return self.op in ("product", "packed_product", "winograd")

    @property
    def _axis_counts(self) -> Product:
        return Product(1, 2, 1) if self.op == "winograd" else Product(*self.attrs)

    @property
    def result_shape(self) -> tuple[int, int, int]:
        """A product's (batch, rows, columns)."""
        shape, (batch, rows, _) = self.outputs[0].shape, self._axis_counts
        return math.prod(shape[:batch]), math.prod(shape[batch : batch + rows]), math.prod(shape[batch + rows :])

    @property
    def result_matrices(self) -> View:
        """A product's result as (*batch, rows, columns). An epilogue may store the batch's axes in any order."""
        y = self.outputs[0]
        matrices = y.reshape(y.shape[: self._axis_counts.batch] + self.result_shape[1:])
        assert matrices
        return matrices

    @property
    def depth(self) -> int:
        """How many terms each element of a product has, by its definition."""
        batch, rows, _ = self.result_shape
        return int(self.attrs[-1]) if self.op == "winograd" else self.reads[0].size // (batch * rows)

    @property
    def reads(self) -> list[View]:
        return [x for x in self.inputs if isinstance(x, View)] + self.outputs * self.updates

    @property
    def may_fail(self) -> bool:
        return self.op in ("check", "call")


class Operation(NamedTuple):
    op: str
    operands: tuple[int, ...]
    dtype: str


class Formula(NamedTuple):
    """Scalar code. Values are numbered: the inputs, then the result of each operation."""

    input_dtypes: tuple[str, ...]
    operations: tuple[Operation, ...]
    results: tuple[tuple[int, str | None], ...]
    """The value that goes to each output, and the reduction that it goes through, if any."""

    @classmethod
    def copy_of(cls, dtype: np.dtype[Any]) -> Formula:
        return cls((dtype.name,), (), ((0, None),))


class Map(NamedTuple):
    """One pass of a formula over `shape`. Every view has that shape; a reduction's has zero strides."""

    formula: Formula
    shape: Shape
    inputs: list[Argument]
    outputs: list[View]

    @property
    def stored(self) -> list[View]:
        return [x for x in [*self.outputs, *self.inputs] if isinstance(x, View) and x.buffer is not COUNTER]

    def in_memory_order(self) -> Map:
        """With the axes as they lie in the first operand that is broadcast least."""
        order = max(self.stored, key=lambda view: sum(map(bool, view.strides))).order
        return self.with_views([self.shape[axis] for axis in order], lambda view: view.transpose(order))

    def with_views(self, shape: Sequence[int], change: Callable[[View], View]) -> Map:
        inputs = [change(x) if isinstance(x, View) else x for x in self.inputs]
        return Map(self.formula, tuple(shape), inputs, [change(y) for y in self.outputs])


class Product(NamedTuple):
    """The attributes of a matrix product: how many axes make up the batch, the rows and the columns.

    It takes (*batch, *rows, *depth) and (*batch, *depth, *columns), and gives (*batch, *rows, *columns).
    """

    batch: int
    rows: int
    columns: int

    def operand_axes(self, right_ndim: int) -> tuple[tuple[slice, slice, slice], ...]:
        """Of each operand: the batch, its lines (rows or columns), and the depth."""
        batch, kept, split = slice(self.batch), self.batch + self.rows, right_ndim - self.columns
        left = batch, slice(self.batch, kept), slice(kept, None)
        right = batch, slice(split, None), slice(self.batch, split)
        return left, right


@dataclass(frozen=True)
class ArraySlot:
    """Among a call's arguments, the array at this position of the inputs followed by the outputs."""

    position: int


class Call(NamedTuple):
    """The attributes of a user's kernel."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]

    def arguments_for(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """What the function is called with. `inputs` lacks those that are passed as the output that they become."""
        arrays = [*inputs, *outputs]
        return [arrays[each.position] if isinstance(each, ArraySlot) else each for each in self.arguments]


@dataclass(eq=False)
class Work:
    """One step of a plan: a map, any other primitive, or a product with a map as its epilogue."""

    instructions: list[Instruction]
    primitive: Instruction | None
    map: Map | None


class Address(NamedTuple):
    """A word that points into a buffer."""

    buffer: Buffer
    offset: int
    """In bytes."""


Word: TypeAlias = int | Address
Access: TypeAlias = Literal["scalar", "counter", "uniform", "dense", "strided"]
"""How an operand is reached along its last axis. A uniform one is the same element throughout."""


def address(view: View) -> Address:
    return Address(view.buffer, view.offset * view.dtype.itemsize)


def bits_of(scalar: np.generic) -> int:
    return int(np.asarray(scalar).view(f"i{scalar.itemsize}"))


def access_of(x: Argument) -> Access:
    if not isinstance(x, View):
        return "scalar"
    if x.buffer is COUNTER:
        return "counter"
    return "uniform" if x.strides[-1] == 0 else "dense" if x.strides[-1] == 1 else "strided"


class PythonLaunch(NamedTuple):
    """Calls `function` with an array for each view."""

    function: Callable[..., None]
    views: list[View]


class NativeLaunch(NamedTuple):
    """Calls the kernel at `address` as `kernel(words, task, worker)` for each task."""

    address: int
    words: list[Word]
    tasks: int
    parallel: bool
    diagnosis: PythonLaunch | None = None
    """Run if the kernel fails, to raise an error that says why."""


class DeviceLaunch(NamedTuple):
    """Work for a GPU."""

    prepare: Callable[[Any, list[int]], Callable[[], None]]
    """From a stream and the resolved words, a call that queues it."""
    words: list[Word]
    is_guarded: bool = True
    """Whether it does nothing once the step is refused."""
    diagnosis: Callable[[Any], None] | None = None
    """Raises if the status says that this launch refused the step."""


Launch: TypeAlias = NativeLaunch | PythonLaunch | DeviceLaunch
