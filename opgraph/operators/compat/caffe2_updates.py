"""Caffe2's optimizer operators, for nets that were written for it. `og.optim` uses those of `updates`.

Adam and Adagrad add `lr * step`, so descent needs a negative rate. MomentumSGDUpdate subtracts.
"""

from collections.abc import Callable
from typing import Any

from opgraph.ir import Tensor
from opgraph.ir.primitives.math import sqrt
from opgraph.operators import shapes
from opgraph.operators.lookups import ROW_INDICES
from opgraph.operators.scatters import require_rows, update_rows
from opgraph.operators.updates import RATE, STEPS, declare, require_scalars, wide_scalar
from opgraph.schema import Args, Port, TensorSpec

_PORTS: dict[str, str | Port] = {
    "param": "The parameter.",
    "grad": "Its gradient.",
    "m": "The first moment, or the momentum.",
    "v": "The second moment.",
    "lr": RATE,
    "iter": STEPS,
    "indices": ROW_INDICES,
}
_TABLES = ("param", "m", "v")

_Step = Callable[..., dict[str, Tensor]]


def update(name: str, doc: str, inputs: str, outputs: str, args: type[Args], step: _Step) -> None:
    """Declares an operator from its ports' names, with optional ones in brackets. `step` uses those names too."""
    names, results = inputs.split(), [each.strip("[]") for each in outputs.split()]
    tables = [each for each in _TABLES if each in names]
    schema = declare(
        name,
        doc,
        inputs={each: _PORTS[each] for each in names},
        outputs=dict(map(_output_port, outputs.split())),
        args=args,
        inplace=[(names.index(each), results.index(each)) for each in tables],
    )

    @schema.shape
    def shape(args: Any, *specs: TensorSpec) -> list[TensorSpec]:
        given = dict(zip(names, specs, strict=True))
        whole, grad = [given[each] for each in tables], given["grad"]
        require_scalars(*(given[each] for each in ("lr", "iter") if each in given))
        if "indices" in given:
            shapes.require_same_shape(*whole)
            require_rows(whole[0], given["indices"], grad)
        else:
            shapes.require_same_shape(*whole, grad)
        return [given.get(each, grad) for each in results]

    @schema.lowering
    def lowering(args: Any, *tensors: Tensor) -> list[Tensor]:
        given = dict(zip(names, tensors, strict=True))
        given["lr"] = given["lr"].reshape().astype(given["grad"].dtype)
        indices = given.pop("indices", None)
        new = step(args, **given) if indices is None else _sparse_step(step, args, given, indices)
        return [new[each] for each in results]


def _output_port(spelling: str) -> tuple[str, Port]:
    name = spelling.strip("[]")
    if name in _TABLES:
        return f"new_{name}", Port(f"{name} after the step.", updates=name)
    return name, Port(f"The {name} of each element.", optional=spelling != name)


def _sparse_step(step: _Step, args: Any, given: dict[str, Tensor], indices: Tensor) -> dict[str, Tensor]:
    """`step` on the indexed rows. The tables come back whole, and the other results in the gradient's shape."""
    tables = [each for each in _TABLES if each in given]
    new_rows: dict[str, Tensor] = {}

    def on_rows(grad: Tensor, *rows: Tensor) -> list[Tensor]:
        looked_up = dict(zip(tables, rows, strict=True), grad=grad)
        new_rows.update(step(args, **(given | looked_up)))
        return [new_rows[each] for each in tables]

    updated = update_rows([given[each] for each in tables], indices, given["grad"], on_rows)
    others = {name: rows.reshape(*given["grad"].shape) for name, rows in new_rows.items() if name not in tables}
    return dict(zip(tables, updated, strict=True)) | others


class MomentumArgs(Args):
    momentum: float = 0.0
    nesterov: bool = False


def _momentum(args: MomentumArgs, grad: Tensor, m: Tensor, lr: Tensor, param: Tensor) -> dict[str, Tensor]:
    new_m = args.momentum * m + lr * grad
    step = (1 + args.momentum) * new_m - args.momentum * m if args.nesterov else new_m
    return {"step": step, "m": new_m, "param": param - step}


class AdamArgs(Args):
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-5


def _adam(
    args: AdamArgs, param: Tensor, grad: Tensor, lr: Tensor, iter: Tensor, m: Tensor, v: Tensor
) -> dict[str, Tensor]:
    count = wide_scalar(iter) + 1
    mean = args.beta1 * m + (1 - args.beta1) * grad
    square = args.beta2 * v + (1 - args.beta2) * grad * grad
    unbias = sqrt(1 - args.beta2**count) / (1 - args.beta1**count)
    step = unbias.astype(param.dtype) * mean / (sqrt(square) + args.epsilon)
    return {"param": param + lr * step, "m": mean, "v": square, "step": step}


class AdagradArgs(Args):
    epsilon: float = 1e-5
    decay: float = 1.0
    weight_decay: float = 0.0


def _adagrad(args: AdagradArgs, param: Tensor, v: Tensor, grad: Tensor, lr: Tensor) -> dict[str, Tensor]:
    grad = grad + args.weight_decay * param
    total = args.decay * v + grad * grad
    rate = lr / (sqrt(total) + args.epsilon)
    return {"param": param + rate * grad, "v": total, "rate": rate, "update": rate * grad}


class RmsPropArgs(Args):
    decay: float = 0.9
    momentum: float = 0.0
    epsilon: float = 1e-5


def _rms_prop(args: RmsPropArgs, grad: Tensor, lr: Tensor, m: Tensor, v: Tensor) -> dict[str, Tensor]:
    square = args.decay * v + (1 - args.decay) * grad * grad
    step = args.momentum * m + lr * grad / sqrt(square + args.epsilon)
    return {"step": step, "v": square, "m": step}


_MERGED = "on the indexed rows. Repeated indices are merged into the last, where Caffe2 applies them in turn."

update(
    "MomentumSGDUpdate",
    "`m = momentum * m + lr * grad`, which is subtracted.",
    "grad m lr param",
    "step m param",
    MomentumArgs,
    _momentum,
)
update(
    "Adam",
    "Adds `lr` times Adam's step. Epsilon meets the uncorrected v.",
    "param m v grad lr iter",
    "param m v [step]",
    AdamArgs,
    _adam,
)
update(
    "Adagrad", "Adds `lr` times Adagrad's step.", "param v grad lr", "param v [rate] [update]", AdagradArgs, _adagrad
)
update(
    "RmsProp", "Gives RMSProp's step, with epsilon inside the root.", "grad v m lr", "step v m", RmsPropArgs, _rms_prop
)
update(
    "SparseMomentumSGDUpdate",
    f"MomentumSGDUpdate {_MERGED}",
    "grad m lr param indices",
    "step m param",
    MomentumArgs,
    _momentum,
)
update("SparseAdam", f"Adam {_MERGED}", "param m v indices grad lr iter", "param m v [step]", AdamArgs, _adam)
update("SparseAdagrad", f"Adagrad {_MERGED}", "param v indices grad lr", "param v", AdagradArgs, _adagrad)
