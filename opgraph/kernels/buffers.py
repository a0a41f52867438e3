"""Where tensors lie, before any memory is allocated."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opgraph.dtypes import BFLOAT16, INT64, Array, DType
from opgraph.ir import Shape, Window
from opgraph.ir.primitives.sources import Table
from opgraph.ir.regions import Region, Span, whole
from opgraph.sizes import estimate, is_concrete

ALIGNMENT = 64  # a cache line, so that no vector straddles two


@dataclass(eq=False, slots=True)
class Buffer:
    """A run of elements. The memory pass gives it an address."""

    size: int
    dtype: DType
    contents: Array | Table | None = None
    """The array of a constant, or what computes it from the sizes."""
    is_aligned: bool = True
    """Whether it begins at a multiple of `ALIGNMENT`, which a row of a loop's tensor need not."""
    alias_of: Buffer | None = None
    """The buffer whose memory this one reads as another dtype."""

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


COUNTER = Buffer(0, INT64)
"""Its element i is i. It takes no memory: elementwise kernels compute it from the address."""

STATUS = Buffer(2, INT64)
"""Where a GPU's checks leave their verdict."""


def array_at(address: int, shape: Shape, dtype: DType) -> Array:
    """Host memory that something else owns."""
    memory: Any = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.ndarray(shape, dtype, memory)


def dense_strides(shape: Sequence[int], order: Iterable[int] | None = None) -> Shape:
    """Strides without gaps, for axes that lie in memory in `order`, outermost first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(list(range(len(shape)) if order is None else order)):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


class View(NamedTuple):
    """A tensor in a buffer. Strides and the offset count elements."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def allocate(cls, shape: Sequence[int], dtype: DType, order: Iterable[int] | None = None) -> View:
        return cls(Buffer(math.prod(shape), dtype), tuple(shape), dense_strides(shape, order))

    @classmethod
    def of_constant(cls, array: Array) -> View:
        contents = np.array(array, order="C")
        contents = contents.view(np.uint16) if array.dtype == BFLOAT16 else contents  # Python's buffers lack bfloat16
        return cls(Buffer(array.size, array.dtype, contents), array.shape, dense_strides(array.shape))

    @classmethod
    def of_table(cls, table: Table) -> View:
        if is_concrete(table.arguments):
            return cls.of_constant(table.evaluate())
        return cls(Buffer(math.prod(table.shape), table.dtype, table), table.shape, dense_strides(table.shape))

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def footprint(self) -> int:
        """About how many elements of memory it reaches."""
        return min(estimate(self.size), estimate(self.buffer.size))

    @property
    def order(self) -> list[int]:
        """The axes from the outermost in memory to the innermost."""
        return sorted(range(self.ndim), key=lambda axis: (-abs(estimate(self.strides[axis])), self.shape[axis] == 1))

    @property
    def is_contiguous(self) -> bool:
        expected = dense_strides(self.shape)
        return all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, expected, strict=True))

    @property
    def is_broadcast(self) -> bool:
        return any(size > 1 and not stride for size, stride in zip(self.shape, self.strides, strict=True))

    @property
    def is_whole(self) -> bool:
        """Whether this is all of its buffer, each element once, in any order of axes."""
        return not self.offset and self.size == self.buffer.size and self.transpose(self.order).is_contiguous

    def transpose(self, axes: Sequence[int]) -> View:
        buffer, shape, strides, offset = self
        return View(buffer, tuple([shape[axis] for axis in axes]), tuple([strides[axis] for axis in axes]), offset)

    def broadcast_to(self, shape: Sequence[int]) -> View:
        if shape == self.shape:
            return self
        extra = len(shape) - self.ndim
        axes = zip(self.strides, self.shape, shape[extra:], strict=True)
        kept = (0 if have == 1 != size else stride for stride, have, size in axes)
        return self._replace(shape=tuple(shape), strides=(0,) * extra + tuple(kept))

    def slice(self, region: Region) -> View:
        pairs = list(zip(region, self.strides, strict=True))
        offset = self.offset + sum(span.start * stride for span, stride in pairs)
        strides = tuple(span.step * stride for span, stride in pairs)
        return View(self.buffer, tuple(span.size for span in region), strides, offset)

    def cut(self, axis: int, span: Span) -> View:
        """A slice along one axis."""
        return self.slice((*whole(self.shape[:axis]), span, *whole(self.shape[axis + 1 :])))

    def windows(self, window: Window) -> View:
        image, *space, channel = self.strides
        *outer, channels = window.pooled(self.shape)
        positions = (stride * step for stride, step in zip(space, window.strides, strict=True))
        taps = (stride * step for stride, step in zip(space, window.dilations, strict=True))
        return self._replace(shape=(*outer, *window.kernel, channels), strides=(image, *positions, *taps, channel))

    def reshape(self, shape: Sequence[int]) -> View | None:
        """The same elements in another shape, or None if strides cannot express that."""
        if not self.size:
            return View(self.buffer, tuple(shape), dense_strides(shape))
        # From the last axis, each new size must divide what is left of a run of evenly spaced elements.
        sizes, (steps,) = coalesce(self.shape, [self.strides])
        runs = list(zip(sizes, steps, strict=True))
        strides = []
        left, stride = runs.pop()
        for size in reversed(shape):
            if left <= 1 < size:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return self._replace(shape=tuple(shape), strides=tuple(reversed(strides)))


def coalesce(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> tuple[list[int], list[list[int]]]:
    """The fewest axes, at least one, that walk the same elements of several tensors in the same order."""
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    if not axes:  # keeping the first stride makes a batch of one look like any other batch
        return [1], [[each[0] if each else 0] for each in strides]
    sizes: list[int] = []
    merged: list[list[int]] = [[] for _ in strides]
    for axis in axes:
        if sizes and all(done[-1] == each[axis] * shape[axis] for done, each in zip(merged, strides, strict=True)):
            sizes[-1] *= shape[axis]
            for done, each in zip(merged, strides, strict=True):
                done[-1] = each[axis]
        else:
            sizes.append(shape[axis])
            for done, each in zip(merged, strides, strict=True):
                done.append(each[axis])
    return sizes, merged
