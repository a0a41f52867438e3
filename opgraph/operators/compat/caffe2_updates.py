"""Caffe2's optimizer operators, for nets that were written for it. `og.optim` uses those of `updates`.

Adam and Adagrad add `lr * step`, so descent needs a negative rate. MomentumSGDUpdate subtracts.
"""

import pydantic

from opgraph import ir
from opgraph.ir import Tensor
from opgraph.ir.primitives.math import maximum, minimum, sign, sqrt, where
from opgraph.operators import shapes
from opgraph.operators.compat.update_schemas import update
from opgraph.operators.tensors import along
from opgraph.operators.updates import declare, require_scalars, wide_scalar
from opgraph.schema import Args, TensorSpec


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

    def unbias(self, done: Tensor) -> Tensor:
        count = wide_scalar(done) + 1
        return sqrt(1 - self.beta2**count) / (1 - self.beta1**count)


def _adam(
    args: AdamArgs, param: Tensor, grad: Tensor, lr: Tensor, iter: Tensor, m: Tensor, v: Tensor
) -> dict[str, Tensor]:
    mean = args.beta1 * m + (1 - args.beta1) * grad
    square = args.beta2 * v + (1 - args.beta2) * grad * grad
    step = args.unbias(iter).astype(param.dtype) * mean / (sqrt(square) + args.epsilon)
    return {"param": param + lr * step, "m": mean, "v": square, "step": step}


class SparseAdamArgs(AdamArgs):
    enableRAdam: bool = False
    """Rectify the step's variance. Until that is possible, the step is the first moment."""


def _sparse_adam(args: SparseAdamArgs, param: Tensor, lr: Tensor, iter: Tensor, **others: Tensor) -> dict[str, Tensor]:
    new = _adam(args, param=param, lr=lr, iter=iter, **others)
    if not args.enableRAdam:
        return new
    count, limit = wide_scalar(iter) + 1, 2 / (1 - args.beta2) - 1
    rho = limit - 2 * count * args.beta2**count / (1 - args.beta2**count)
    rectifier = sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho)).astype(param.dtype)
    step = where(rho >= 5, rectifier * new["step"], new["m"] / (1 - args.beta1**count).astype(param.dtype))
    return new | {"param": param + lr * step, "step": step}


def _row_means(x: Tensor) -> Tensor:
    return x.mean(range(1, x.ndim))


def _row_wise_adam(
    args: AdamArgs, param: Tensor, grad: Tensor, lr: Tensor, iter: Tensor, m: Tensor, row_v: Tensor
) -> dict[str, Tensor]:
    mean = args.beta1 * m + (1 - args.beta1) * grad
    square = args.beta2 * row_v + (1 - args.beta2) * _row_means(grad * grad)
    step = args.unbias(iter).astype(param.dtype) * mean / along(sqrt(square) + args.epsilon, 0, grad.ndim)
    return {"param": param + lr * step, "m": mean, "row_v": square, "step": step}


class DecayAdagradArgs(AdamArgs):
    weight_decay: float = 0.0
    bias_correction_first: bool = True


def _decay_adagrad(
    args: DecayAdagradArgs, param: Tensor, grad: Tensor, lr: Tensor, iter: Tensor, m: Tensor, v: Tensor
) -> dict[str, Tensor]:
    mean, total = args.beta1 * m + (1 - args.beta1) * grad, v + grad * grad
    step = mean / (sqrt(total) + args.epsilon)
    if args.bias_correction_first:
        step = step / (1 - args.beta1 ** (wide_scalar(iter) + 1)).astype(param.dtype)
    return {"param": param + lr * (step + args.weight_decay * param), "m": mean, "v": total}


class AdagradArgs(Args):
    epsilon: float = 1e-5
    decay: float = 1.0
    weight_decay: float = 0.0


def _adagrad(args: AdagradArgs, param: Tensor, v: Tensor, grad: Tensor, lr: Tensor) -> dict[str, Tensor]:
    grad = grad + args.weight_decay * param
    total = args.decay * v + grad * grad
    rate = lr / (sqrt(total) + args.epsilon)
    return {"param": param + rate * grad, "v": total, "rate": rate, "update": rate * grad}


class RowWiseAdagradArgs(Args):
    epsilon: float = 1e-5
    weight_decay: float = 0.0


def _row_wise_adagrad(
    args: RowWiseAdagradArgs, param: Tensor, row_v: Tensor, grad: Tensor, lr: Tensor
) -> dict[str, Tensor]:
    grad = grad + args.weight_decay * param
    total = row_v + _row_means(grad * grad)
    return {"param": param + along(lr / (sqrt(total) + args.epsilon), 0, grad.ndim) * grad, "row_v": total}


class AdadeltaArgs(Args):
    epsilon: float = 1e-5
    decay: float = 0.95


def _adadelta(
    args: AdadeltaArgs, param: Tensor, v: Tensor, delta: Tensor, grad: Tensor, lr: Tensor
) -> dict[str, Tensor]:
    square = args.decay * v + (1 - args.decay) * grad * grad
    step = sqrt(delta + args.epsilon) / sqrt(square + args.epsilon) * grad
    return {"param": param + lr * step, "v": square, "delta": args.decay * delta + (1 - args.decay) * step * step}


class WngradArgs(Args):
    epsilon: float = 1e-5


def _wngrad(args: WngradArgs, param: Tensor, total: Tensor, grad: Tensor, lr: Tensor) -> dict[str, Tensor]:
    divisor = total.reshape() + args.epsilon
    return {"param": param + lr / divisor * grad, "total": total + (grad * grad).sum() / divisor}


class StormArgs(Args):
    momentum: float = 10.0
    beta: float = 0.1


def _storm(args: StormArgs, param: Tensor, m: Tensor, total: Tensor, grad: Tensor, lr: Tensor) -> dict[str, Tensor]:
    total = total + (grad * grad).sum()
    rate = lr * (args.beta + total.reshape()) ** (-1 / 3)
    mean = grad + (1 - args.momentum * rate * rate) * (m - grad)
    return {"param": param + rate * mean, "m": mean, "total": total}


class FtrlArgs(Args):
    alpha: pydantic.PositiveFloat = 0.005
    beta: float = 1.0
    lambda1: float = 0.001
    lambda2: float = 0.001


def _ftrl(args: FtrlArgs, param: Tensor, nz: Tensor, grad: Tensor) -> dict[str, Tensor]:
    n, z = (nz.cut(-1, i, i + 1).reshape(*param.shape) for i in range(2))
    total = n + grad * grad
    linear = z + grad - (sqrt(total) - sqrt(n)) / args.alpha * param
    shrunk = (args.lambda1 * sign(linear) - linear) / ((args.beta + sqrt(total)) / args.alpha + args.lambda2)
    state = ir.concatenate([each.reshape(*param.shape, 1) for each in (total, linear)], param.ndim)
    return {"param": where(abs(linear) <= args.lambda1, 0, shrunk), "nz": state}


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
update(
    "SparseAdam", f"Adam {_MERGED}", "param m v indices grad lr iter", "param m v [step]", SparseAdamArgs, _sparse_adam
)
update("SparseAdagrad", f"Adagrad {_MERGED}", "param v indices grad lr", "param v", AdagradArgs, _adagrad)
update(
    "RowWiseSparseAdam",
    "SparseAdam with one second moment for each row.",
    "param m row_v indices grad lr iter",
    "param m row_v [step]",
    AdamArgs,
    _row_wise_adam,
)
update(
    "RowWiseSparseAdagrad",
    "SparseAdagrad with one sum for each row.",
    "param row_v indices grad lr",
    "param row_v",
    RowWiseAdagradArgs,
    _row_wise_adagrad,
)
update(
    "DecayAdagrad",
    "Adagrad with Adam's first moment, and decoupled weight decay.",
    "param m v grad lr iter",
    "param m v",
    DecayAdagradArgs,
    _decay_adagrad,
)
update(
    "Adadelta", "Adds `lr` times Adadelta's step.", "param v delta grad lr", "param v delta", AdadeltaArgs, _adadelta
)
update(
    "SparseAdadelta", f"Adadelta {_MERGED}", "param v delta indices grad lr", "param v delta", AdadeltaArgs, _adadelta
)
update("Wngrad", "Adds `lr * grad / total`.", "param total grad lr", "param total", WngradArgs, _wngrad)
update("SparseWngrad", f"Wngrad {_MERGED}", "param total indices grad lr", "param total", WngradArgs, _wngrad)
update(
    "Storm",
    "Adds STORM's step, whose rate falls with the cube root of `total`.",
    "param m total grad lr",
    "param m total",
    StormArgs,
    _storm,
)
update("SparseStorm", f"Storm {_MERGED}", "param m total grad indices lr", "param m total", StormArgs, _storm)
update("Ftrl", "A step of FTRL-Proximal.", "param nz grad", "param nz", FtrlArgs, _ftrl)
update("SparseFtrl", f"Ftrl {_MERGED}", "param nz indices grad", "param nz", FtrlArgs, _ftrl)


class LarsArgs(Args):
    offset: float = 0.5
    lr_min: float = 0.02


lars = declare(
    "Lars",
    "A layer's factor for the learning rate: `trust / (norm(grad) / norm(param) + wd + offset)`, within its bounds.",
    inputs={
        "param": "The parameter. If it is all zeros, the factor is 1, within the bounds.",
        "grad": "Its gradient.",
        **dict.fromkeys(("wd", "trust", "lr_max"), "One number."),
    },
    outputs={"factor": "Of shape (1,)."},
    args=LarsArgs,
)


@lars.shape
def lars_shape(args: LarsArgs, param: TensorSpec, grad: TensorSpec, *numbers: TensorSpec) -> TensorSpec:
    shapes.require_same_shape(param, grad)
    require_scalars(*numbers)
    return param.with_shape([1])


@lars.lowering
def lars_lowering(args: LarsArgs, param: Tensor, grad: Tensor, *numbers: Tensor) -> Tensor:
    wd, trust, lr_max = (each.reshape(1) for each in numbers)
    size, slope = (sqrt((each * each).sum()) for each in (param, grad))
    return maximum(minimum(where(size > 0, trust / (slope / size + wd + args.offset), 1), lr_max), args.lr_min)
