"""The updates that `og.optim` appends to a net. They follow PyTorch's formulas.

One rule gives a dense operator, and a sparse one that merges repeated indices and touches only their rows.
"""

import functools
from typing import Annotated, Any, TypeAlias

import pydantic

from opgraph.dtypes import FLOATS
from opgraph.ir import Tensor, add_up, math as m
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, require
from opgraph.operators.lookups import ROW_INDICES
from opgraph.operators.scatters import require_rows, update_rows, write_rows
from opgraph.schema import Args, Port, TensorSpec

LOSES_STEPS = "small steps would be rounded away. Keep the parameter in float32, and cast it where the net reads it"

declare = functools.partial(builtin, "optim", dtypes=FLOATS, differentiable=False, refuses_halves=LOSES_STEPS)

RATE = Port("The learning rate: one number.", dtypes=FLOATS)
STEPS = Port("The number of steps before this one.", dtypes=("int64",))

Amount: TypeAlias = Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)]
Decay: TypeAlias = Annotated[float, pydantic.Field(ge=0, lt=1)]


class Rule(Args):
    """An optimizer's hyperparameters, and its step."""

    weight_decay: Amount = 0.0
    maximize: bool = False

    @property
    def state(self) -> list[str]:
        """The names of the tensors that it keeps for each parameter."""
        return []

    @property
    def leaves_other_rows(self) -> bool:
        """Whether a row with a zero gradient stays as it is, and so does its state."""
        return False

    def step(self, param: Tensor, grad: Tensor, lr: Tensor, done: Tensor, *state: Tensor) -> list[Tensor]:
        """The new parameter and state. `lr` and `done`, the steps so far, are float64 scalars."""
        raise NotImplementedError

    def effective_gradient(self, param: Tensor, grad: Tensor, decay: bool = True) -> Tensor:
        """Negated for `maximize`, and with the weight decay added if `decay` is set."""
        grad = -grad if self.maximize else grad
        return grad + self.weight_decay * param if decay and self.weight_decay else grad


class SGDRule(Rule):
    momentum: Amount = 0.0
    dampening: float = 0.0
    nesterov: bool = False

    @pydantic.model_validator(mode="after")
    def _nesterov_has_momentum(self) -> "SGDRule":
        if self.nesterov and (not self.momentum or self.dampening):
            raise ValueError("nesterov needs a momentum, and no dampening")
        return self

    @property
    def state(self) -> list[str]:
        return ["velocity"] if self.momentum else []

    @property
    def leaves_other_rows(self) -> bool:
        return not (self.momentum or self.weight_decay)

    def step(self, param: Tensor, grad: Tensor, lr: Tensor, done: Tensor, *state: Tensor) -> list[Tensor]:
        grad, rate = self.effective_gradient(param, grad), lr.astype(param.dtype)
        if not state:
            return [param - rate * grad]
        damped = grad * m.where(done > 0, 1 - self.dampening, 1).astype(param.dtype) if self.dampening else grad
        velocity = self.momentum * state[0] + damped
        return [param - rate * (grad + self.momentum * velocity if self.nesterov else velocity), velocity]


class AdamRule(Rule):
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    eps: Amount = 1e-8
    amsgrad: bool = False
    decoupled_weight_decay: bool = False
    """AdamW's."""

    @property
    def state(self) -> list[str]:
        return ["mean", "square", "max_square"] if self.amsgrad else ["mean", "square"]

    def step(self, param: Tensor, grad: Tensor, lr: Tensor, done: Tensor, *state: Tensor) -> list[Tensor]:
        grad = self.effective_gradient(param, grad, decay=not self.decoupled_weight_decay)
        if self.decoupled_weight_decay and self.weight_decay:
            param = param * (1 - lr * self.weight_decay).astype(param.dtype)
        first, second = self.betas
        mean, square = first * state[0] + (1 - first) * grad, second * state[1] + (1 - second) * grad * grad
        squares = [square, m.maximum(state[2], square)] if self.amsgrad else [square]
        rate = (lr / (1 - first ** (done + 1))).astype(param.dtype)
        unbias = (1 / m.sqrt(1 - second ** (done + 1))).astype(param.dtype)
        return [param - rate * mean / (m.sqrt(squares[-1]) * unbias + self.eps), mean, *squares]


class AdagradRule(Rule):
    lr_decay: Amount = 0.0
    eps: Amount = 1e-10

    @property
    def state(self) -> list[str]:
        return ["sum"]

    @property
    def leaves_other_rows(self) -> bool:
        return not self.weight_decay

    def step(self, param: Tensor, grad: Tensor, lr: Tensor, done: Tensor, *state: Tensor) -> list[Tensor]:
        grad, rate = self.effective_gradient(param, grad), (lr / (1 + done * self.lr_decay)).astype(param.dtype)
        total = state[0] + grad * grad
        return [param - rate * grad / (m.sqrt(total) + self.eps), total]


class RMSPropRule(Rule):
    alpha: Amount = 0.99
    eps: Amount = 1e-8
    momentum: Amount = 0.0
    centered: bool = False

    @property
    def state(self) -> list[str]:
        names = ["square", "mean"] if self.centered else ["square"]
        return [*names, "velocity"] if self.momentum else names

    def step(self, param: Tensor, grad: Tensor, lr: Tensor, done: Tensor, *state: Tensor) -> list[Tensor]:
        grad = self.effective_gradient(param, grad)
        variance = square = self.alpha * state[0] + (1 - self.alpha) * grad * grad
        new_state = [square]
        if self.centered:
            mean = self.alpha * state[1] + (1 - self.alpha) * grad
            variance = m.maximum(square - mean * mean, 0)
            new_state.append(mean)
        direction = grad / (m.sqrt(variance) + self.eps)
        if self.momentum:
            direction = self.momentum * state[-1] + direction
            new_state.append(direction)
        return [param - lr.astype(param.dtype) * direction, *new_state]


def require_scalars(*specs: TensorSpec) -> None:
    for spec in specs:
        shapes.require_size(spec, 1, "as it is a learning rate or a count")


def wide_scalar(x: Tensor) -> Tensor:
    return x.reshape().astype("float64")


def _check(rule: Rule, param: TensorSpec, lr: TensorSpec, done: TensorSpec, *state: TensorSpec) -> list[TensorSpec]:
    wanted = rule.state
    require(len(state) == len(wanted), f"with these arguments its state is {wanted}, but {len(state)} inputs came")
    shapes.require_same_shape(param, *state)
    require_scalars(lr, done)
    return [param, *state]


def update(name: str, rule: type[Rule]) -> None:
    others = {
        "lr": RATE,
        "iter": STEPS,
        "state": Port("What the arguments need, shaped like the parameter.", optional=True, variadic=True),
    }
    options: dict[str, Any] = {"outputs": {"new": Port("The parameter, then the state.", variadic=True)}, "args": rule}
    options["output_count"] = lambda rule, inputs: 1 + len(rule.state)
    dense = declare(
        f"{name}Update",
        f"One step of `og.optim.{name}`.",
        inputs={"param": "The parameter.", "grad": "Its gradient.", **others},
        **options,
    )
    sparse = declare(
        f"Sparse{name}Update",
        f"{name}Update on some rows. Repeated indices are merged.",
        inputs={"param": "The table.", "indices": ROW_INDICES, "rows": "The gradient of each.", **others},
        **options,
    )

    @dense.shape
    def dense_shape(
        rule: Rule, param: TensorSpec, grad: TensorSpec, *others: TensorSpec, outputs: int
    ) -> list[TensorSpec]:
        shapes.require_same_shape(param, grad)
        return _check(rule, param, *others)

    @dense.lowering
    def dense_lowering(
        rule: Rule, param: Tensor, grad: Tensor, lr: Tensor, done: Tensor, *state: Tensor, outputs: int
    ) -> list[Tensor]:
        return rule.step(param, grad, wide_scalar(lr), wide_scalar(done), *state)

    @sparse.shape
    def sparse_shape(
        rule: Rule, param: TensorSpec, indices: TensorSpec, rows: TensorSpec, *others: TensorSpec, outputs: int
    ) -> list[TensorSpec]:
        require_rows(param, indices, rows)
        return _check(rule, param, *others)

    @sparse.lowering
    def sparse_lowering(
        rule: Rule, param: Tensor, indices: Tensor, rows: Tensor, lr: Tensor, done: Tensor, *state: Tensor, outputs: int
    ) -> list[Tensor]:
        if rule.leaves_other_rows and not state:  # plain SGD is linear, so the scatter merges the repeats
            rate = lr.reshape().astype(param.dtype)
            return [write_rows(param, indices, rows * (rate if rule.maximize else -rate), add=True)]
        scalars = wide_scalar(lr), wide_scalar(done)

        def on_rows(grad: Tensor, param: Tensor, *state: Tensor) -> list[Tensor]:
            return rule.step(param, grad, *scalars, *state)

        return update_rows([param, *state], indices, rows, on_rows)


update("SGD", SGDRule)
update("Adam", AdamRule)
update("Adagrad", AdagradRule)
update("RMSProp", RMSPropRule)


class ClipArgs(Args):
    max_norm: pydantic.PositiveFloat


clip_by_norm = builtin(
    "optim",
    "ClipByGlobalNorm",
    "Scales all inputs by `min(1, max_norm / (norm + 1e-6))`, where the L2 norm is over all of them together.",
    inputs={"grads": Port("Gradients.", dtypes=FLOATS, variadic=True)},
    outputs={"clipped": Port("Each of them, scaled.", variadic=True)},
    args=ClipArgs,
    output_count=lambda args, inputs: inputs,
)
clip_by_norm.shape(lambda args, *grads, outputs: grads)


def _joint_norm(args: Args, *tensors: Tensor) -> Tensor:
    return m.sqrt(add_up((x.astype("float64") ** 2).sum() for x in tensors))


@clip_by_norm.lowering
def clip_by_norm_lowering(args: ClipArgs, *grads: Tensor, outputs: int) -> list[Tensor]:
    factor = m.minimum(1, args.max_norm / (_joint_norm(args, *grads) + 1e-6))
    return [grad * factor.astype(grad.dtype) for grad in grads]


global_norm = builtin(
    "optim",
    "GlobalNorm",
    "The L2 norm of all inputs together.",
    inputs={"grads": Port("Gradients.", dtypes=FLOATS, variadic=True)},
    outputs={"norm": "A float64 scalar."},
)
global_norm.shape(lambda args, *grads: TensorSpec((), "float64"))
global_norm.lowering(_joint_norm)
