"""Operators that read or write single elements, strided boxes and triangles, by ONNX's rules."""

import functools
import math
from typing import Any

from opgraph import ir
from opgraph.dims import Dim, FreeDim, Shape, fixed, known, number, shapes_differ
from opgraph.dtypes import DTYPES, INDICES
from opgraph.ir import Tensor, add_up, math as m
from opgraph.ir.regions import Span
from opgraph.operators import combining, shapes
from opgraph.operators.declare import builtin, require
from opgraph.operators.tensors import valid_indices
from opgraph.schema import Args, Port, TensorSpec

declare = functools.partial(builtin, "shape", dtypes=DTYPES)

# Exporters write "to the end" as the largest int32 or int64.
_ENDLESS = 2**31 - 1

strided_slice = declare(
    "StridedSlice",
    "`x[start:end:step]` along each listed axis. Negative bounds count from the end, and are held to the size.",
    inputs={
        "x": "A tensor.",
        **{name: Port("One for each sliced axis.", dtypes=INDICES) for name in ("starts", "ends", "axes", "steps")},
    },
    outputs={"y": "The slice."},
)


def _cut(size: int, start: int, end: int, step: int) -> slice:
    return slice(max(start, -size), end, step)  # going backwards, Python would not hold the start to the first cell


def _sliced_size(size: Dim, start: Dim, end: Dim, step: Dim) -> Dim:
    require(step != 0, "a step must not be 0")
    if known(size, start, end, step):
        return Span.of(number(size), _cut(*fixed([size, start, end, step]))).size
    whole = (start, step) == (0, 1) and known(end) and end >= _ENDLESS
    return size if whole else FreeDim(f"{size}[{start}:{end}:{step}]")


@strided_slice.shape
def strided_slice_shape(args: Args, x: TensorSpec, *given: TensorSpec) -> TensorSpec:
    shapes.require_same_shape(*given)
    starts, ends, axes, steps = map(shapes.listed, given)
    if not known(*axes):
        return x.with_shape(f"{x.blob}.sliced({given[2].blob})[{axis}]" for axis in range(x.ndim))
    cuts = {shapes.axis_of(x, axis): cut for axis, *cut in zip(axes, starts, ends, steps, strict=True)}
    require(len(cuts) == len(axes), f"axes {axes} must be distinct")
    return x.with_shape(_sliced_size(size, *cuts[axis]) if axis in cuts else size for axis, size in enumerate(x.shape))


@strided_slice.lowering
def strided_slice_lowering(args: Args, x: Tensor, *given: Tensor) -> Tensor:
    cuts = [slice(None)] * x.ndim
    for start, end, axis, step in zip(*map(shapes.contents, given), strict=True):
        cuts[axis] = _cut(x.shape[axis], start, end, step)
    return x[tuple(cuts)]


class ElementArgs(Args):
    axis: int = 0

    def check(self, x: TensorSpec, indices: TensorSpec) -> None:
        axis = shapes.axis_of(x, self.axis)
        shapes.require_rank(indices, x.ndim, x.ndim)
        others = zip(shapes.with_size(indices.shape, axis), shapes.with_size(x.shape, axis), strict=True)
        fits = all(count <= size for count, size in others if known(count, size))
        require(fits, f"indices {indices} may be larger than {x} only along axis {axis}")

    def flat_positions(self, x: Tensor, indices: Tensor) -> Tensor:
        def coordinate(axis: int) -> Tensor:
            if axis == self.axis % x.ndim:
                return valid_indices(indices, x.shape[axis], wrap=True)
            return ir.iota(indices.shape, axis)

        return add_up(coordinate(axis) * math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim))


class ScatterArgs(Args):
    reduction: combining.Reduction = "none"
    """How the updates of a place combine with what x has there. With `none`, the last of them wins."""
    add: bool = False
    """Short for `reduction="add"`."""

    @property
    def kind(self) -> combining.Reduction:
        return "add" if self.add else self.reduction

    def check_reduction(self, x: TensorSpec) -> None:
        require(not self.add or self.reduction in ("none", "add"), "give `add` or `reduction`, not both")
        require(self.kind != "mean" or x.dtype.kind != "b", f"there is no mean of the flags in {x}")


class ScatterElementsArgs(ElementArgs, ScatterArgs):
    pass


ELEMENTS = {"x": "A tensor.", "indices": Port("Along `axis`. Negative ones count from the end.", dtypes=INDICES)}

gather_elements = declare(
    "GatherElements",
    "`numpy.take_along_axis`, without broadcasting.",
    inputs=ELEMENTS,
    outputs={"y": "In the shape of the indices."},
    args=ElementArgs,
)
gather_elements.lowering(lambda args, x, indices: ir.take(x.reshape(x.size), args.flat_positions(x, indices)))


@gather_elements.shape
def gather_elements_shape(args: ElementArgs, x: TensorSpec, indices: TensorSpec) -> TensorSpec:
    args.check(x, indices)
    return x.with_shape(indices.shape)


scatter_elements = declare(
    "ScatterElements",
    "A copy of x with updates at the places that GatherElements reads.",
    inputs={**ELEMENTS, "updates": "In the shape of the indices."},
    outputs={"y": "In the shape of x."},
    args=ScatterElementsArgs,
)


@scatter_elements.shape
def scatter_elements_shape(args: Any, x: TensorSpec, indices: TensorSpec, updates: TensorSpec) -> TensorSpec:
    args.check(x, indices)
    args.check_reduction(x)
    shapes.require_same_shape(indices, updates)
    return x


@scatter_elements.lowering
def scatter_elements_lowering(args: Any, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return combining.scatter(x.reshape(x.size), args.flat_positions(x, indices), updates, args.kind).reshape(*x.shape)


class GatherNDArgs(Args):
    batch_dims: int = 0
    """How many leading axes x and the indices share."""


def _addressed_shape(x: TensorSpec, indices: TensorSpec, batch_dims: int) -> Shape:
    require(0 <= batch_dims < indices.ndim, f"indices {indices} must have more than {batch_dims} axes")
    depth = indices.shape[-1]
    require(known(depth) and 0 < depth <= x.ndim - batch_dims, f"the last axis of {indices} does not address {x}")
    same_batch = not shapes_differ(x.shape[:batch_dims], indices.shape[:batch_dims])
    require(same_batch, f"inputs {x} and {indices} must share their first {batch_dims} axes")
    return (*indices.shape[:-1], *x.shape[batch_dims + depth :])


def _addressed_rows(x: Tensor, indices: Tensor, batch_dims: int) -> tuple[Tensor, Tensor]:
    """x with its addressed axes as one, and the row that each address means."""
    depth = batch_dims + indices.shape[-1]
    row = ir.iota(indices.shape[:batch_dims] + (1,) * (indices.ndim - batch_dims))
    for position, size in enumerate(x.shape[batch_dims:depth]):
        row = row * size + valid_indices(indices.cut(-1, position, position + 1), size, wrap=True)
    return x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:]), row.reshape(*indices.shape[:-1])


ADDRESSES = {"x": "A tensor.", "indices": Port("The last axis holds an index for each leading axis.", dtypes=INDICES)}

gather_nd = declare(
    "GatherND",
    "The slices of x at tuples of indices.",
    inputs=ADDRESSES,
    outputs={"y": "A slice for each tuple."},
    args=GatherNDArgs,
)
gather_nd.shape(lambda args, x, indices: x.with_shape(_addressed_shape(x, indices, args.batch_dims)))
gather_nd.lowering(lambda args, x, indices: ir.take(*_addressed_rows(x, indices, args.batch_dims)))

scatter_nd = declare(
    "ScatterND",
    "A copy of x with updates at the places that GatherND reads.",
    inputs={**ADDRESSES, "updates": "A slice for each tuple."},
    outputs={"y": "In the shape of x."},
    args=ScatterArgs,
)


@scatter_nd.shape
def scatter_nd_shape(args: ScatterArgs, x: TensorSpec, indices: TensorSpec, updates: TensorSpec) -> TensorSpec:
    args.check_reduction(x)
    wanted = _addressed_shape(x, indices, 0)
    require(not shapes_differ(updates.shape, wanted), f"updates {updates} must have the shape {wanted}")
    return x


@scatter_nd.lowering
def scatter_nd_lowering(args: ScatterArgs, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return combining.scatter(*_addressed_rows(x, indices, 0), updates, args.kind).reshape(*x.shape)


class TriangleArgs(Args):
    upper: bool = False
    k: int = 0
    """The diagonal that bounds it: 0 is the main one, and 1 the one above."""


triangle = declare(
    "Triangle",
    "Zeroes what is outside the lower, or upper, triangle of the last two axes.",
    inputs={"x": "Matrices."},
    outputs={"y": "In the shape of x."},
    args=TriangleArgs,
)


@triangle.shape
def triangle_shape(args: TriangleArgs, x: TensorSpec) -> TensorSpec:
    shapes.require_rank(x, 2)
    return x


@triangle.lowering
def triangle_lowering(args: TriangleArgs, x: Tensor) -> Tensor:
    diagonal = ir.iota(x.shape, -1) - ir.iota(x.shape, -2)
    return m.where(diagonal >= args.k if args.upper else diagonal <= args.k, x, ir.constant(0, x.dtype))
