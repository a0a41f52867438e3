"""Operators that stop a gradient which would be wrong, as around a user's gradient maker. They compute nothing."""

import functools

from opgraph.dims import shapes_differ
from opgraph.dtypes import INTEGERS
from opgraph.errors import GradientError
from opgraph.gradients import GradientContext
from opgraph.operators.declare import builtin, require
from opgraph.schema import Args, Port, TensorSpec

declare = functools.partial(builtin, "shape", outputs={"y": "The first input's values."})


class EnforceArgs(Args):
    input: str = "the input"
    """What an error calls x."""


enforce = declare(
    "EnforceGradientShape",
    "Passes on what a gradient maker gave for x, if it has the shape and dtype of x.",
    inputs={
        "gradient": "The gradient, or its rows if it is sparse.",
        "x": Port("A tensor, whose values are not read.", differentiable=False),
        "indices": Port("For a sparse gradient, a vector.", dtypes=INTEGERS, optional=True),
    },
    args=EnforceArgs,
)
enforce.lowering(lambda args, gradient, *others: gradient)
enforce.gradient(lambda g: [g.output_grad(0), None, None][: g.input_count])


@enforce.shape
def enforce_shape(
    args: EnforceArgs, gradient: TensorSpec, x: TensorSpec, indices: TensorSpec | None = None
) -> TensorSpec:
    what, wanted = f"the gradient of {args.input}, {x},", x.bare()
    if indices is not None:
        require(x.ndim > 0 and indices.ndim == 1, f"{what} cannot be sparse with the indices {indices}")
        what, wanted = f"the rows of {what}", x.with_shape((*indices.shape, *x.shape[1:]))
    fits = not shapes_differ(gradient.shape, wanted.shape) and gradient.dtype == x.dtype
    require(fits, f"{what} must be {wanted}, but its gradient maker gives {gradient.bare()}")
    return gradient


class SavedArgs(Args):
    output: str = "the output"
    """What an error calls it."""


saved = declare(
    "SavedOutput",
    "An output without a gradient, as its operator's gradient maker reads it. Differentiating it is an error.",
    inputs={"saved": "The output.", "sources": Port("The inputs that it depends on.", variadic=True)},
    args=SavedArgs,
)
saved.shape(lambda args, output, *sources: output)
saved.lowering(lambda args, output, *sources: output)


@saved.gradient
def saved_gradient(g: GradientContext) -> list[None]:
    if g.may_be_float(g.input(0)):
        raise GradientError(
            f"a gradient maker reads {g.args.output}, which is not differentiable, so there is no gradient of this "
            "order. Compute that value in the maker from `g.input`, or pass it through StopGradient if it is constant"
        )
    return [None] * g.input_count


class RefuseArgs(Args):
    reason: str = "it has none"
    """What the error says."""


refuse = declare(
    "RefuseGradient",
    "Passes x on. Differentiating through it is an error.",
    inputs={"x": "A tensor whose gradient is not known."},
    args=RefuseArgs,
)
refuse.shape(lambda args, x: x)
refuse.lowering(lambda args, x: x)


@refuse.gradient
def refuse_gradient(g: GradientContext) -> list[None]:
    raise GradientError(f"no gradient can pass here: {g.args.reason}")
