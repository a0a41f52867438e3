"""The step counter, and learning rates that follow it."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import pydantic

from opgraph import ir
from opgraph.ir import Tensor, math as m
from opgraph.operators import shapes
from opgraph.operators.declare import builtin
from opgraph.operators.updates import require_scalars, wide_scalar
from opgraph.schema import Args, Port, TensorSpec

declare = functools.partial(
    builtin, "optim", inputs={"iter": "The steps so far."}, dtypes=["int64"], differentiable=False
)

step_counter = declare(
    "Iter", "Adds 1 to a counter.", outputs={"new_iter": Port("One more.", updates="iter")}, inplace=[(0, 0)]
)
step_counter.shape(shapes.like_first)
step_counter.lowering(lambda args, count: count + 1)

_REQUIRED = {"step": ["gamma", "stepsize"], "exp": ["gamma"], "inv": ["gamma", "power"], "poly": ["power", "max_iter"]}


class LearningRateArgs(Args):
    base_lr: float
    policy: Literal["fixed", "step", "exp", "inv", "poly", "linearWarmup", "cosine"]
    gamma: float | None = None
    """step: `gamma ** (t // stepsize)`. exp: `gamma ** t`."""
    stepsize: pydantic.PositiveInt | None = None
    power: float | None = None
    """inv: `(1 + gamma * t) ** -power`. poly: `(1 - t / max_iter) ** power`, and 0 after that."""
    max_iter: pydantic.PositiveInt | None = None
    start_multiplier: float = 0.0
    """linearWarmup: a line from this to 1 at `num_iter`."""
    num_iter: pydantic.NonNegativeInt = 0
    min_lr: float = 0.1
    max_lr: float = 0.5
    period: pydantic.PositiveInt = 50
    """cosine: cycle i falls from `max_lr` to `min_lr` in `period * t_mult ** i` steps, times `lr_shrink ** i`."""
    t_mult: float = pydantic.Field(1.0, ge=1)
    lr_shrink: float = 0.99
    dtype: Literal["float32", "float64"] = "float32"

    @pydantic.model_validator(mode="after")
    def _policy_has_its_arguments(self) -> "LearningRateArgs":
        if missing := [name for name in _REQUIRED.get(self.policy, []) if getattr(self, name) is None]:
            raise ValueError(f"policy {self.policy!r} needs {' and '.join(missing)}")
        return self


def _linear_warmup(args: LearningRateArgs, t: Tensor) -> Tensor:
    rising = args.start_multiplier + (1 - args.start_multiplier) * t / args.num_iter
    return m.where(t < args.num_iter, rising, 1)


def _cosine(args: LearningRateArgs, t: Tensor) -> Tensor:
    if args.t_mult == 1:
        cycle = m.floor(t / args.period)
        progress = t / args.period - cycle
    else:
        growth = 1 + t / args.period * (args.t_mult - 1)  # t_mult ** i, as cycle i begins
        cycle = m.floor(m.log(growth) / math.log(args.t_mult) + 1e-12)
        progress = (growth / args.t_mult**cycle - 1) / (args.t_mult - 1)
    return args.lr_shrink**cycle * (args.min_lr + (args.max_lr - args.min_lr) * (1 + m.cos(math.pi * progress)) / 2)


_FACTORS: dict[str, Callable[[Any, Tensor], Tensor]] = {
    "fixed": lambda args, t: ir.constant(1.0),
    "step": lambda args, t: m.pow(args.gamma, m.floor(t / args.stepsize)),
    "exp": lambda args, t: m.pow(args.gamma, t),
    "inv": lambda args, t: m.pow(1 + args.gamma * t, -args.power),
    "poly": lambda args, t: m.pow(m.maximum(1 - t / args.max_iter, 0), args.power),
    "linearWarmup": _linear_warmup,
    "cosine": _cosine,
}

learning_rate = declare(
    "LearningRate",
    "`base_lr` times a factor that depends on the step t.",
    outputs={"lr": "A scalar."},
    args=LearningRateArgs,
)


@learning_rate.shape
def learning_rate_shape(args: LearningRateArgs, count: TensorSpec) -> TensorSpec:
    require_scalars(count)
    return TensorSpec((), args.dtype)


@learning_rate.lowering
def learning_rate_lowering(args: LearningRateArgs, count: Tensor) -> Tensor:
    factor = _FACTORS[args.policy](args, wide_scalar(count))
    return (args.base_lr * factor).astype(args.dtype)
