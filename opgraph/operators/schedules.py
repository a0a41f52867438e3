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

_REQUIRED = {
    "step": ["gamma", "stepsize"],
    "exp": ["gamma"],
    "inv": ["gamma", "power"],
    "poly": ["power", "max_iter"],
    "hill": ["gamma", "power"],
    "alter": ["active_period", "inactive_period"],
    "gate": ["multiplier_1", "multiplier_2"],
    "slope": ["multiplier_1", "multiplier_2", "num_iter_1", "num_iter_2"],
    "cyclical": ["stepsize", "max_lr"],
}


class LearningRateArgs(Args):
    base_lr: float
    policy: Literal[
        "fixed",
        "step",
        "exp",
        "inv",
        "poly",
        "linearWarmup",
        "cosine",
        "constantWarmup",
        "pieceWarmup",
        "hill",
        "alter",
        "gate",
        "slope",
        "cyclical",
    ]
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
    multiplier: float = 0.5
    """constantWarmup: this before `num_iter`, and then 1."""
    m1: float = 0.5
    """pieceWarmup: this before `n1`, `m2` before `n2`, and then `m3`."""
    n1: int = 0
    m2: float = 0.5
    n2: int = 0
    m3: float = 0.5
    end_multiplier: float = 0.0
    """hill: linearWarmup, and from `num_iter` on inv, but no less than this."""
    active_period: pydantic.NonNegativeInt | None = None
    """alter: 1 for this many steps and 0 for `inactive_period`, in turn."""
    inactive_period: pydantic.NonNegativeInt | None = None
    active_first: bool = True
    multiplier_1: float | None = None
    """gate: this before `num_iter`, and then `multiplier_2`. slope: a fall between them, from `num_iter_1` to `_2`."""
    multiplier_2: float | None = None
    num_iter_1: int | None = None
    num_iter_2: int | None = None
    decay: float = 1.0
    """cyclical: the rate goes to `max_lr` in `stepsize` steps, and back. Each cycle's rise is this times the last."""
    dtype: Literal["float32", "float64"] = "float32"

    @pydantic.model_validator(mode="after")
    def _policy_has_its_arguments(self) -> "LearningRateArgs":
        given = {name for name in self.model_fields_set if getattr(self, name) is not None}
        if missing := [name for name in _REQUIRED.get(self.policy, []) if name not in given]:
            raise ValueError(f"policy {self.policy!r} needs {' and '.join(missing)}")
        if self.policy == "alter" and not (self.active_period or self.inactive_period):
            raise ValueError("policy 'alter' needs a period that is not 0")
        if self.policy == "slope" and (self.num_iter_1 or 0) >= (self.num_iter_2 or 0):
            raise ValueError("policy 'slope' needs num_iter_1 to be less than num_iter_2")
        if self.policy == "cyclical" and not self.base_lr:
            raise ValueError("policy 'cyclical' needs a base_lr that is not 0")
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


def _stages(t: Tensor, *factors_and_ends: Any) -> Tensor:
    """`factor, end, factor, ..., factor`: each factor holds before the step that follows it."""
    factor, *later = factors_and_ends
    return m.where(t < later[0], factor, _stages(t, *later[1:])) if later else ir.constant(factor, t.dtype)


def _hill(args: Any, t: Tensor) -> Tensor:
    falling = m.maximum(m.pow(1 + args.gamma * (t - args.num_iter), -args.power), args.end_multiplier)
    return m.where(t < args.num_iter, _linear_warmup(args, t), falling)


def _alternating(args: Any, t: Tensor) -> Tensor:
    period = args.active_period + args.inactive_period
    phase = t - m.floor(t / period) * period
    return _stages(phase, 1, args.active_period, 0) if args.active_first else _stages(phase, 0, args.inactive_period, 1)


def _slope(args: Any, t: Tensor) -> Tensor:
    progress = (t - args.num_iter_1) / (args.num_iter_2 - args.num_iter_1)
    line = args.multiplier_1 + progress * (args.multiplier_2 - args.multiplier_1)
    return m.where(t < args.num_iter_1, args.multiplier_1, m.maximum(line, args.multiplier_2))


def _cyclical(args: Any, t: Tensor) -> Tensor:
    cycle = m.floor(t / (2 * args.stepsize))
    height = 1 - abs(t / args.stepsize - 2 * cycle - 1)
    factor: Tensor = 1 + (abs(args.max_lr / args.base_lr) - 1) * height * m.pow(args.decay, cycle)
    return factor


_FACTORS: dict[str, Callable[[Any, Tensor], Tensor]] = {
    "fixed": lambda args, t: ir.constant(1.0),
    "step": lambda args, t: m.pow(args.gamma, m.floor(t / args.stepsize)),
    "exp": lambda args, t: m.pow(args.gamma, t),
    "inv": lambda args, t: m.pow(1 + args.gamma * t, -args.power),
    "poly": lambda args, t: m.pow(m.maximum(1 - t / args.max_iter, 0), args.power),
    "linearWarmup": _linear_warmup,
    "cosine": _cosine,
    "constantWarmup": lambda args, t: _stages(t, args.multiplier, args.num_iter, 1),
    "pieceWarmup": lambda args, t: _stages(t, args.m1, args.n1, args.m2, args.n2, args.m3),
    "gate": lambda args, t: _stages(t, args.multiplier_1, args.num_iter, args.multiplier_2),
    "hill": _hill,
    "alter": _alternating,
    "slope": _slope,
    "cyclical": _cyclical,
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
