"""Caffe2's optimizer operators, for nets that were written for it. `og.optim` uses those of `updates`.

Adam and Adagrad add `lr * step`, so descent needs a negative rate. MomentumSGDUpdate subtracts.
"""

from collections.abc import Callable
from typing import Any

from opgraph.kernels.lazy import Tensor
from opgraph.kernels.lazy import math as m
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


def update(
    name: str, doc: str, inputs: str, outputs: str, args: type[Args], step: Callable[..., dict[str, Tensor]]
) -> None:
    """Declares an operator from its ports' names. `step` takes and gives tensors by those names."""
    results = outputs.replace("[", "").replace("]", "").split()
    ports = {
        f"new_{each}" if each in _TABLES else each: Port(f"{each} after the step.", updates=each)
        if each in _TABLES
        else Port(f"The {each} of each element.", optional=f"[{each}]" in outputs)
        for each in results
    }
    pairs = [(inputs.split().index(each), i) for i, each in enumerate(results) if each in _TABLES]
    schema = declare(
        name, doc, inputs={each: _PORTS[each] for each in inputs.split()}, outputs=ports, args=args, inplace=pairs
    )

    @schema.shape
    def shape(args: Any, *specs: TensorSpec) -> list[TensorSpec]:
        given = dict(zip(schema.inputs, specs, strict=True))
        tables = [given[each] for each in _TABLES if each in given]
        require_scalars(*(given[each] for each in ("lr", "iter") if each in given))
        shapes.require_same_shape(*tables, *[given["grad"]] * ("indices" not in given))
        if "indices" in given:
            require_rows(tables[0], given["indices"], given["grad"])
        return [given.get(each, given["grad"]) for each in results]

    @schema.lowering
    def lowering(args: Any, *tensors: Tensor) -> list[Tensor]:
        given = dict(zip(schema.inputs, tensors, strict=True))
        given["lr"] = given["lr"].reshape().astype(given["grad"].dtype)
        if "indices" not in given:
            return [step(args, **given)[each] for each in results]
        indices, tables = given.pop("indices"), [each for each in _TABLES if each in given]
        new: dict[str, Tensor] = {}

        def on_rows(grad: Tensor, *rows: Tensor) -> list[Tensor]:
            new.update(step(args, **(given | dict(zip(tables, rows, strict=True)) | {"grad": grad})))
            return [new[each] for each in tables]

        whole = dict(
            zip(tables, update_rows([given[each] for each in tables], indices, given["grad"], on_rows), strict=True)
        )
        return [whole[each] if each in whole else new[each].reshape(*given["grad"].shape) for each in results]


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
    args: AdamArgs, param: Tensor, grad: Tensor, lr: Tensor, iter: Tensor, **moments: Tensor
) -> dict[str, Tensor]:
    count = wide_scalar(iter) + 1
    mean = args.beta1 * moments["m"] + (1 - args.beta1) * grad
    square = args.beta2 * moments["v"] + (1 - args.beta2) * grad * grad
    unbias = m.sqrt(1 - args.beta2**count) / (1 - args.beta1**count)
    step = unbias.astype(param.dtype) * mean / (m.sqrt(square) + args.epsilon)
    return {"param": param + lr * step, "m": mean, "v": square, "step": step}


class AdagradArgs(Args):
    epsilon: float = 1e-5
    decay: float = 1.0
    weight_decay: float = 0.0


def _adagrad(args: AdagradArgs, param: Tensor, v: Tensor, grad: Tensor, lr: Tensor) -> dict[str, Tensor]:
    grad = grad + args.weight_decay * param
    total = args.decay * v + grad * grad
    rate = lr / (m.sqrt(total) + args.epsilon)
    return {"param": param + rate * grad, "v": total, "rate": rate, "update": rate * grad}


class RmsPropArgs(Args):
    decay: float = 0.9
    momentum: float = 0.0
    epsilon: float = 1e-5


def _rms_prop(args: RmsPropArgs, grad: Tensor, lr: Tensor, **moments: Tensor) -> dict[str, Tensor]:
    square = args.decay * moments["v"] + (1 - args.decay) * grad * grad
    step = args.momentum * moments["m"] + lr * grad / m.sqrt(square + args.epsilon)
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
