"""Primitives on views of buffers, and loops of fused ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeAlias

import numpy as np
from typing_extensions import TypeVar

from opgraph.dtypes import Array, DType, name_of
from opgraph.ir import Origin, Primitive, Shape
from opgraph.ir.primitives.elementwise import Binary, Elementwise
from opgraph.ir.primitives.reductions import Reduction
from opgraph.ir.primitives.sources import Table
from opgraph.kernels.buffers import COUNTER, Buffer, View

Argument: TypeAlias = View | np.generic | Table
"""A table here has one element, and travels in a kernel's words as any scalar does."""
P = TypeVar("P", bound=Primitive, default=Any, covariant=True)


class Gemm(Primitive):
    """A batch of matrix products, of (*batch, *rows, *depth) and (*batch, *depth, *columns).

    Its attributes count the axes of its result, which is (*batch, *rows, *columns), and give the depth's size.
    A back end's own primitive that can take an epilogue derives from it.
    """

    batch: int
    rows: int
    columns: int
    depth: int

    def evaluate(self, a: Array, b: Array) -> Array:
        shape = a.shape[: self.batch + self.rows] + b.shape[b.ndim - self.columns :]
        batch, rows, columns = self.sizes(shape)
        left, right = a.reshape(batch, rows, self.depth), b.reshape(batch, self.depth, columns)
        return np.reshape(left.astype(float) @ right.astype(float), shape)

    def flops(self, y: View, *inputs: View) -> int:
        return 2 * y.size * self.depth

    def sizes(self, shape: Shape) -> tuple[int, int, int]:
        """The batch, M and N of a result."""
        split = self.batch + self.rows
        return math.prod(shape[: self.batch]), math.prod(shape[self.batch : split]), math.prod(shape[split:])

    def matrices(self, y: View) -> View:
        """A result as (*batch, M, N). An epilogue may store the batch's axes in any order."""
        matrices = y.reshape(y.shape[: self.batch] + self.sizes(y.shape)[1:])
        assert matrices
        return matrices

    def operand_axes(self, right_ndim: int) -> tuple[tuple[slice, slice, slice], ...]:
        """Of each operand: the batch, the outer axes (rows or columns), and the depth."""
        batch, kept, split = slice(self.batch), self.batch + self.rows, right_ndim - self.columns
        left = batch, slice(self.batch, kept), slice(kept, None)
        return left, (batch, slice(split, None), slice(self.batch, split))


class OnRows(Primitive, abstract=True):
    """A back end's own primitive, whose operands may lie at any strides if their last axis is contiguous.

    `Output` picks each of its results.
    """

    def results(self, *inputs: Any, **_: Any) -> list[View]:
        raise NotImplementedError

    @staticmethod
    def laid_out_like(x: View, shape: Shape) -> View:
        """A new tensor with contiguous rows, whose other axes lie in the order of x's. Any extra ones come first."""
        extra, last = len(shape) - x.ndim, len(shape) - 1
        order = [extra + axis for axis in x.order if extra + axis != last]
        return View.allocate(shape, x.dtype, [*range(extra), *order, last])


class Await(Primitive):
    """Waits for an Allreduce, which has run beside the instructions since it began."""

    is_pure = False

    def evaluate(self, y: Array, request: Array) -> Array:
        return y


@dataclass(eq=False, slots=True, frozen=True)
class Instruction(Generic[P]):
    """A primitive on views. The inputs of an elementwise one are broadcast to its shape already."""

    primitive: P
    inputs: list[Argument]
    outputs: list[View]
    origin: Origin
    updates: bool = False
    """Whether the outputs hold values beforehand, which are read."""

    @property
    def is_map(self) -> bool:
        return isinstance(self.primitive, Elementwise | Reduction)

    @property
    def is_reduction(self) -> bool:
        return isinstance(self.primitive, Reduction)

    @property
    def shape(self) -> Shape:
        """The elements that a map visits."""
        return self.inputs[0].shape if self.is_reduction else self.outputs[0].shape

    @property
    def reads(self) -> list[View]:
        """The inputs that are not scalars, and the outputs if it updates them."""
        views = [x for x in self.inputs if isinstance(x, View)]
        return views + self.outputs if self.updates else views


class Operation(NamedTuple):
    primitive: Elementwise
    operands: tuple[int, ...]
    dtype: str


class Body(NamedTuple):
    """The scalar code of a loop. Values are numbered: the inputs, then the result of each operation."""

    input_dtypes: tuple[str, ...]
    operations: tuple[Operation, ...]
    results: tuple[tuple[int, Binary | None], ...]
    """The value that goes to each output, and for a reduction the function that combines its terms."""

    @classmethod
    def copy_of(cls, dtype: DType) -> Body:
        return cls((name_of(dtype),), (), ((0, None),))


class Map(NamedTuple):
    """One pass of a body over `shape`. Every view has that shape; a reduction's has zero strides."""

    body: Body
    shape: Shape
    inputs: list[Argument]
    outputs: list[View]

    @property
    def stored(self) -> list[View]:
        return [x for x in [*self.outputs, *self.inputs] if isinstance(x, View) and x.buffer is not COUNTER]

    @property
    def reductions(self) -> list[View]:
        return [y for y, (_, reduction) in zip(self.outputs, self.body.results, strict=True) if reduction]

    def in_memory_order(self) -> Map:
        """With the axes as they lie in the first operand that is broadcast least."""
        order = max(self.stored, key=lambda view: sum(map(bool, view.strides))).order
        return self.with_views([self.shape[axis] for axis in order], lambda view: view.transpose(order))

    def with_views(self, shape: Sequence[int], change: Callable[[View], View]) -> Map:
        inputs = [change(x) if isinstance(x, View) else x for x in self.inputs]
        return Map(self.body, tuple(shape), inputs, [change(y) for y in self.outputs])


class RowMaps(NamedTuple):
    """Maps over (*rows, lines, columns), with the same rows. Each may read what earlier ones wrote for the same row."""

    maps: list[Map]
    private: frozenset[Buffer] = frozenset()
    """The buffers that nothing else reads. Each holds one dense row after another."""
