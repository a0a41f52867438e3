"""Vectors of the host's width for hand-written numba kernels, where auto-vectorisation cannot be relied on."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from opgraph.dtypes import DType
from opgraph.kernels.cpu import host
from opgraph.kernels.cpu.jit import cgutils, intrinsic, numba, types, words_type
from opgraph.kernels.cpu.vector import INT64, Vector, element_type, whole_or_masked


@functools.cache
def _vector_class() -> Any:
    class VectorType(types.Type):  # type: ignore[misc]
        def __init__(self, element: DType, width: int) -> None:
            self.element, self.width = element, width
            super().__init__(f"{element}x{width}")

    class Model(numba.extending.models.PrimitiveModel):  # type: ignore[misc]
        def __init__(self, manager: Any, kind: VectorType) -> None:
            super().__init__(manager, kind, ir.VectorType(element_type(kind.element), kind.width))

    numba.extending.register_model(VectorType)(Model)
    return VectorType


def _vector_type(pointer: Any) -> Any:
    dtype = np.dtype(pointer.dtype.name)
    return _vector_class()(dtype, host.lanes(dtype))


@intrinsic
def lanes(typing: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda *_: INT64(_vector_type(pointer).width)


@intrinsic
def itemsize(typing: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda *_: INT64(_vector_type(pointer).element.itemsize)


@intrinsic
def load(typing: Any, pointer: Any, offset: Any, count: Any) -> Any:
    """A vector from `pointer + offset`. If only `count` elements are left there, the other lanes are 0."""
    kind = _vector_type(pointer)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        source = builder.gep(values[0], [values[1]])
        read = functools.partial(Vector.load, builder, source, kind.width, kind.element)
        arms = whole_or_masked(builder, values[2], kind.width, read)
        merged = builder.phi(context.get_value_type(kind))
        for vector, block in arms:
            merged.add_incoming(vector.value, block)
        return merged

    return kind(pointer, types.int64, types.int64), generate


@intrinsic
def store(typing: Any, pointer: Any, offset: Any, count: Any, vector: Any) -> Any:
    """Writes a vector, or its first `count` lanes, to `pointer + offset`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        target, value = builder.gep(values[0], [values[1]]), Vector(builder, values[3], vector.element)
        whole_or_masked(builder, values[2], vector.width, lambda mask: value.store(target, mask))

    return types.none(pointer, types.int64, types.int64, vector), generate


def lanewise(function: Callable[..., Vector]) -> Callable[..., Any]:
    """Lets kernels call a function of `Vector`s. Scalars are broadcast, and the result has the first operand's type."""

    def definition(typing: Any, *kinds: Any) -> Any:
        first, operands = kinds[0], types.StarArgTuple.from_types(kinds)

        def as_vector(builder: Any, kind: Any, value: Any) -> Vector:
            if isinstance(kind, _vector_class()):
                return Vector(builder, value, kind.element)
            filled = Vector.splat(builder, value, first.width, types.unliteral(kind).name)
            return filled.cast(first.element) if filled.is_float else filled

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            pairs = zip(kinds, cgutils.unpack_tuple(builder, values[0]), strict=True)
            return function(*(as_vector(builder, *pair) for pair in pairs)).value

        return first(operands), generate

    return intrinsic(definition)


@intrinsic
def zeros(typing: Any, pointer: Any) -> Any:
    kind = _vector_type(pointer)
    return kind(pointer), lambda context, *_: context.get_value_type(kind)(None)


@intrinsic
def splat(typing: Any, pointer: Any) -> Any:
    """The element there, in every lane."""
    kind = _vector_type(pointer)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return Vector.splat(builder, builder.load(values[0]), kind.width, kind.element).value

    return kind(pointer), generate


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        folded = Vector(builder, values[0], vector.element).folded(operator.add, 1)
        return builder.extract_element(folded.value, INT64(0))

    return numba.from_dtype(vector.element)(vector), generate


add, subtract, multiply = map(lanewise, (operator.add, operator.sub, operator.mul))
if_beats = lanewise(lambda a, b, then, otherwise: (~(a <= b) & (b == b)).select(then, otherwise))
"""`then` in the lanes where a > b, or where only `a` is NaN."""


def _converting(vector: Any, result: Any) -> Callable[..., Any]:
    return lambda context, builder, _, values: Vector(builder, values[0], vector.element).cast(result.element).value


@intrinsic
def widened(typing: Any, vector: Any) -> Any:
    """Floats as float64, for a long sum."""
    dtype = np.dtype(np.float64) if vector.element.kind == "f" else vector.element
    wide = _vector_class()(dtype, vector.width)
    return wide(vector), _converting(vector, wide)


@intrinsic
def narrowed(typing: Any, vector: Any, model: Any) -> Any:
    """Back to the model's dtype."""
    return model(vector, model), _converting(vector, model)


@intrinsic
def transpose_square(typing: Any, source: Any, row_offsets: Any, target: Any, target_offsets: Any) -> Any:
    """Reads a vector at each of the first `lanes` offsets, and writes their transpose at the target's."""
    kind = _vector_type(source)
    lanes = kind.width

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        source, offsets, target, places = values
        pointers = (builder.gep(source, [builder.load(builder.gep(offsets, [INT64(i)]))]) for i in range(lanes))
        rows = [Vector.load(builder, pointer, lanes, kind.element) for pointer in pointers]
        step = lanes // 2
        while step:  # swaps the off-diagonal blocks of each size
            low = [i if not i & step else lanes + i - step for i in range(lanes)]
            high = [lane + step for lane in low]
            rows = [rows[i & ~step].shuffle(high if i & step else low, rows[i | step]) for i in range(lanes)]
            step //= 2
        for i, row in enumerate(rows):
            row.store(builder.gep(target, [builder.load(builder.gep(places, [INT64(i)]))]))

    return types.none(source, words_type(), target, words_type()), generate
