"""The updates that `og.optim` appends to a net. They follow PyTorch's formulas."""

import functools

from opgraph.kernels.lazy import Tensor
from opgraph.kernels.lazy import math as m
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, require
from opgraph.schema import FLOATS, Args, Port, TensorSpec

declare = functools.partial(builtin, "optim", dtypes=FLOATS, differentiable=False)

RATE = Port("The learning rate: one positive number.", dtypes=FLOATS)


class SGDArgs(Args):
    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False


sgd = declare(
    "SGDUpdate",
    "One step of `og.optim.SGD`.",
    inputs={
        "param": "The parameter.",
        "grad": "Its gradient.",
        "lr": RATE,
        "velocity": Port("Needed with momentum.", optional=True),
        "iter": Port("The steps so far, needed with dampening.", dtypes=("int64",), optional=True),
    },
    outputs={
        "new_param": Port("The parameter.", updates="param"),
        "new_velocity": Port("The velocity.", optional=True, updates="velocity"),
    },
    args=SGDArgs,
    inplace=[(0, 0), (3, 1)],
)


@sgd.shape
def sgd_shape(
    args: SGDArgs, param: TensorSpec, grad: TensorSpec, lr: TensorSpec, *state: TensorSpec
) -> list[TensorSpec]:
    needed = bool(args.momentum) * (1 + bool(args.dampening))
    require(len(state) == needed, f"these arguments need {3 + needed} inputs")
    shapes.require_same_shape(param, grad, *state[:1])
    shapes.require_size(lr, 1, "as it is the learning rate")
    return [param, *state[:1]]


@sgd.lowering
def sgd_lowering(
    args: SGDArgs, param: Tensor, grad: Tensor, lr: Tensor, velocity: Tensor | None = None, count: Tensor | None = None
) -> list[Tensor]:
    rate = lr.reshape().astype(param.dtype)
    grad = grad + args.weight_decay * param if args.weight_decay else grad
    if velocity is None:
        return [param - rate * grad]
    velocity = args.momentum * velocity + (
        grad if count is None else m.where(count.reshape() > 0, (1 - args.dampening) * grad, grad)
    )
    return [param - rate * (grad + args.momentum * velocity if args.nesterov else velocity), velocity]


step_counter = builtin(
    "optim",
    "Iter",
    "Adds 1 to a counter.",
    inputs={"iter": "The steps so far."},
    outputs={"new_iter": Port("One more.", updates="iter")},
    dtypes=["int64"],
    inplace=[(0, 0)],
    differentiable=False,
)
step_counter.shape(shapes.like_first)
step_counter.lowering(lambda args, count: count + 1)
