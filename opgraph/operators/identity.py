"""Operators that pass a tensor on as it is."""

import functools

from opgraph.gradients.makers import pass_through
from opgraph.operators import shapes
from opgraph.operators.declare import builtin
from opgraph.schema import PLAIN, Args, Layout, TensorSpec

declare = functools.partial(builtin, "shape", inputs={"x": "A tensor."}, outputs={"y": "Its values."}, inplace=[(0, 0)])

passing = functools.partial(declare, keeps_layout=lambda args: True)

copy = passing("Copy", "The same values under another name. In a compiled step it costs nothing.")
copy.gradient(pass_through)
stop_gradient = passing("StopGradient", "The same values, through which no gradient passes.", differentiable=False)

for schema in (copy, stop_gradient):
    schema.shape(shapes.like_first)
    schema.lowering(lambda args, x: x)


class ReorderArgs(Args):
    layout: Layout = PLAIN
    """`nChw8c` and `nChw16c` keep channels in blocks, padded with zeros. `nhwc` keeps them last."""


reorder = declare(
    "Reorder", "Changes how an image of shape (N, C, H, W) is stored, not what it means.", args=ReorderArgs
)
reorder.gradient(pass_through)
reorder.lowering(lambda args, x: x)  # the planner stores any result in the layout of its spec


@reorder.shape
def reorder_shape(args: ReorderArgs, x: TensorSpec) -> TensorSpec:
    if args.layout != PLAIN:
        shapes.require_rank(x, 4, 4)
    return TensorSpec(x.shape, x.dtype, args.layout)
