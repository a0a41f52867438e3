"""Operators that read rows by index. A looked-up table gets a sparse gradient."""

import functools
from collections.abc import Callable
from typing import Any

import pydantic

from opgraph import ir
from opgraph.dtypes import DTYPES, INTEGERS
from opgraph.gradients import GradientContext, SparseGradient, makers
from opgraph.ir import Tensor
from opgraph.ir.primitives.sources import number_in
from opgraph.operators import shapes
from opgraph.operators.declare import Operator, builtin, check_gradient_fits, in_place_of, require
from opgraph.operators.tensors import valid_indices
from opgraph.schema import Args, Port, TensorSpec

ROW_INDICES = Port("Indices of rows.", dtypes=INTEGERS)


def with_sparse_gradient(
    forward: Operator,
    reduce: Callable[..., Tensor],
    is_sparse: Callable[[Any], bool] = lambda args: True,
) -> None:
    """For an operator that is `reduce(rows, *other_inputs)` of the rows that it looks up in its first input."""
    position = list(forward.inputs).index("indices")
    rows_gradient = builtin(
        "sparse",
        f"{forward.name}RowsGradient",
        f"The gradient of {forward.name} by the rows that it looks up.",
        inputs={**forward.inputs, "dy": "The output's gradient."},
        outputs={"row_indices": Port("A vector.", dtypes=("int64",)), "rows": "The gradient of each."},
        args=forward.args,
        dtypes=forward.dtypes,
        gradient_of=forward,
    )

    @rows_gradient.shape
    def shape(args: Any, *specs: TensorSpec) -> list[TensorSpec]:
        require(is_sparse(args), f"with these arguments the gradient of {forward.name} is not by rows")
        *inputs, dy = specs
        check_gradient_fits(dy, forward.infer(args, inputs, 1)[0])
        table, count = inputs[0], inputs[position].size
        return [TensorSpec([count], "int64"), table.with_shape((count, *table.shape[1:]))]

    @rows_gradient.lowering
    def lowering(args: Any, *tensors: Tensor) -> list[Tensor]:
        table, *others, dy = tensors
        indices = valid_indices(tensors[position], table.shape[0], wrap=getattr(args, "wrap_negative", False))
        (rows,) = ir.gradients(lambda rows: [reduce(rows, *others)], [ir.take(table, indices)], {0: dy}, [0])
        return [indices.reshape(indices.size), rows.reshape(indices.size, *table.shape[1:])]

    def maker(g: GradientContext) -> list[Any]:
        if not (is_sparse(g.args) and g.needs(0)):
            return makers.from_inputs(g)
        pair = g.op(rows_gradient.name, [*g.inputs(), g.output_grad(0)], 2, **g.definition.args)
        return [SparseGradient(*pair), *makers.from_inputs(g, first=1)[1:]]

    forward.gradient(maker, forward.gradient_operator)


class GatherArgs(Args):
    axis: int = 0
    dense_gradient: bool = False
    """Give x a dense gradient on axis 0 too."""
    wrap_negative: bool = True
    """Without it, a negative index is an error."""


def _gathered(x: TensorSpec, indices: TensorSpec, axis: int) -> TensorSpec:
    return x.with_shape(shapes.with_size(x.shape, shapes.axis_of(x, axis), *indices.shape))


def _gather(x: Tensor, indices: Tensor, axis: int, wrap: bool = True) -> Tensor:
    axis, size = axis % x.ndim, x.shape[axis]
    index = number_in(indices) if indices.shape in ((), (1,)) else None
    if index is not None and (-size if wrap else 0) <= index < size:  # the compiler sees through a slice
        return x.cut(axis, int(index), int(index) + 1 or None).reshape(*shapes.with_size(x.shape, axis, *indices.shape))
    return ir.take(x, valid_indices(indices, size, wrap=wrap), axis)


declare_gather = functools.partial(
    builtin,
    "shape",
    inputs={"x": "A tensor.", "indices": Port("Of any shape. Negative ones count from the end.", dtypes=INTEGERS)},
    outputs={"y": "What they pick."},
    dtypes=DTYPES,
)

gather = declare_gather("Gather", "`numpy.take`. On axis 0 the gradient is sparse.", args=GatherArgs)
gather.shape(lambda args, x, indices: _gathered(x, indices, args.axis))
gather.lowering(lambda args, x, indices: _gather(x, indices, args.axis, args.wrap_negative))
with_sparse_gradient(gather, lambda rows, indices: rows, lambda args: args.axis == 0 and not args.dense_gradient)

batch_gather = declare_gather("BatchGather", "Gather on axis 1.")
batch_gather.shape(lambda args, x, indices: _gathered(x, indices, 1))
batch_gather.lowering(lambda args, x, indices: _gather(x, indices, 1))


class OneHotArgs(Args):
    size: pydantic.NonNegativeInt | None = None
    """The number of classes, if there is no second input."""


one_hot = builtin(
    "shape",
    "OneHot",
    "float32 zeros, with a 1 at each index.",
    inputs={
        "indices": Port("Classes.", dtypes=INTEGERS),
        **in_place_of("size"),
    },
    outputs={"y": "With a last axis of `size`."},
    args=OneHotArgs,
    differentiable=False,
)


@one_hot.shape
def one_hot_shape(args: Any, indices: TensorSpec, size: TensorSpec | None = None) -> TensorSpec:
    shapes.require_one_source("size", size, args.size)
    if size is None:
        return TensorSpec((*indices.shape, args.size))
    shapes.require_size(size, 1, "the number of classes")
    return TensorSpec((*indices.shape, *shapes.listed(size)))


@one_hot.lowering
def one_hot_lowering(args: Any, indices: Tensor, size: Tensor | None = None) -> Tensor:
    count = args.size if size is None else shapes.contents(size)[0]
    classes = ir.iota((*indices.shape, count), -1)
    return (classes == valid_indices(indices, count).reshape(*indices.shape, 1)).astype("float32")
