"""Softmax, its logarithm, and the loss that is built on them."""

import functools
import math
from collections.abc import Callable

import pydantic

from opgraph import ir
from opgraph.dtypes import FLOATS, INTEGERS, NUMBERS, is_float
from opgraph.ir import Tensor, math as m
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, require
from opgraph.operators.tensors import at_label
from opgraph.schema import Args, OperatorDef, Port, TensorSpec

declare = functools.partial(builtin, dtypes=FLOATS)


class SoftmaxArgs(Args):
    axis: int = 1
    """This axis and all later ones form one distribution."""

    def axes(self, x: Tensor) -> range:
        return range(x.ndim)[self.axis :]


def _exponentials(x: Tensor, axes: range) -> tuple[Tensor, Tensor, Tensor]:
    """x less its maximum, so that nothing overflows; the exponentials of that; and their sum."""
    shifted = x - ir.stop_gradient(x.max(axes, keepdims=True))
    exponentials = m.exp(shifted)
    return shifted, exponentials, exponentials.sum(axes, keepdims=True)


def _stop_gradient_of_rows(x: Tensor, rows: Tensor) -> Tensor:
    """x, but these rows of it get no gradient, not even a NaN."""
    return ir.with_gradient(x, [x], lambda dx: [m.where(rows, 0, dx)])


def _with_masked_rows_stopped(x: Tensor, axes: range) -> Tensor:
    """x, but a row that is all minus infinity gets no gradient."""
    return _stop_gradient_of_rows(x, x.max(axes, keepdims=True) == -math.inf)


softmax = declare(
    "nn",
    "Softmax",
    "Turns scores into probabilities. A row that is all minus infinity gives NaN, and passes no gradient.",
    inputs={"x": "Scores."},
    outputs={"y": "Probabilities."},
    args=SoftmaxArgs,
)
softmax.shape(shapes.like_first_with_axis)


@softmax.lowering
def softmax_lowering(args: SoftmaxArgs, x: Tensor) -> Tensor:
    x = _with_masked_rows_stopped(x, args.axes(x))
    _, exponentials, total = _exponentials(x, args.axes(x))

    def gradient(dy: Tensor) -> list[Tensor]:  # from the result alone, so the backward pass keeps nothing else
        return [y * (dy - (dy * y).sum(args.axes(x), keepdims=True))]

    y = ir.with_gradient(exponentials / total, [x], gradient)
    return y


log_softmax = declare(
    "nn",
    "LogSoftmax",
    "The logarithm of Softmax, without underflow.",
    inputs={"x": "Scores."},
    outputs={"y": "Log-probabilities."},
    args=SoftmaxArgs,
)
log_softmax.shape(shapes.like_first_with_axis)


@log_softmax.lowering
def log_softmax_lowering(args: SoftmaxArgs, x: Tensor) -> Tensor:
    shifted, _, total = _exponentials(_with_masked_rows_stopped(x, args.axes(x)), args.axes(x))
    return shifted - m.log(total)


class SoftmaxWithLossArgs(SoftmaxArgs):
    scale: float = 1.0
    label_prob: bool = False
    """Each label is a distribution over the classes."""
    ignore_index: int | None = None
    """A label whose rows count for nothing, such as -100."""
    label_smoothing: float = pydantic.Field(0.0, ge=0, le=1)
    """The share of each label that is spread evenly over all classes."""


def _without_loss(op: OperatorDef) -> OperatorDef:
    """So that a trained net gives probabilities without labels."""
    args = {name: value for name, value in op.args.items() if name == "axis"}
    return op.model_copy(update={"type": "Softmax", "inputs": op.inputs[:1], "outputs": op.outputs[:1], "args": args})


softmax_with_loss = declare(
    "loss",
    "SoftmaxWithLoss",
    "Softmax and its cross-entropy, averaged over the rows by weight. A row of weight 0 adds nothing, whatever its "
    "scores or label. The loss is 0 if the weights sum to 0.",
    inputs={
        "x": "Scores.",
        "label": Port(
            "A class for each row, or with `label_prob` a distribution.", dtypes=NUMBERS, floats_if="label_prob"
        ),
        "weight": Port("A weight for each row.", optional=True),
    },
    outputs={"probabilities": "In the shape of x.", "loss": "A scalar."},
    args=SoftmaxWithLossArgs,
    first_output_alone=_without_loss,
)


@softmax_with_loss.shape
def softmax_with_loss_shape(
    args: SoftmaxWithLossArgs, x: TensorSpec, label: TensorSpec, weight: TensorSpec | None = None
) -> list[TensorSpec]:
    rows, _ = shapes.as_matrix(x, shapes.axis_of(x, args.axis))
    if args.label_prob:
        require(args.ignore_index is None, "`ignore_index` is for classes, so it cannot go with `label_prob`")
        require(label.dtype == x.dtype, f"input {label} must be {x.dtype}, as `label_prob` is set")
        shapes.require_size(label, x.size, f"a probability for each score of {x}")
    else:
        require(label.dtype.name in INTEGERS, f"input {label} must hold integers, unless `label_prob` is set")
        shapes.require_size(label, rows, f"a class for each row of {x}")
    if weight is not None:
        shapes.require_size(weight, rows, f"a weight for each row of {x}")
    return [x, x.with_shape(())]


@softmax_with_loss.lowering
def softmax_with_loss_lowering(
    args: SoftmaxWithLossArgs, x: Tensor, label: Tensor, weight: Tensor | None = None
) -> list[Tensor]:
    scores = x.as_matrix(args.axis)
    _, exponentials, total = _exponentials(scores, range(1, 2))
    label = label.reshape(*scores.shape) if args.label_prob else label
    if args.ignore_index is not None:
        counts = label.astype("int64").reshape(label.size) != args.ignore_index
        weight = counts.astype(x.dtype) if weight is None else m.where(counts, weight.reshape(weight.size), 0)
    losses = functools.partial(_cross_entropies, smoothing=args.label_smoothing)
    mean = losses(scores, label).mean() if weight is None else _weighted_loss(losses, scores, label, weight)
    return [(exponentials / total).reshape(*x.shape), args.scale * mean]


def _cross_entropies(scores: Tensor, label: Tensor, smoothing: float) -> Tensor:
    """A column of each row's loss. Labels that are floats are distributions."""
    shifted, _, total = _exponentials(scores, range(1, 2))
    if not is_float(label.dtype):
        losses = m.log(total) - at_label(shifted, label)
    else:
        impossible = (label == 0) & m.isinf(shifted)
        losses = m.where(impossible, 0, label * (m.log(total) - shifted)).sum(1, keepdims=True)
    if not smoothing:
        return losses
    return (1 - smoothing) * losses + smoothing * (m.log(total) - shifted.mean(1, keepdims=True))


def _weighted_loss(row_losses: Callable[..., Tensor], scores: Tensor, label: Tensor, weight: Tensor) -> Tensor:
    weights = weight.reshape(weight.size, 1)
    if not is_float(label.dtype):
        classes = label.astype("int64")
        label = m.where((weight.reshape(*label.shape) == 0) & ((classes < 0) | (classes >= scores.shape[1])), 0, label)
    # Where its loss is finite, a row of weight 0 stays in, since that loss is its weight's gradient.
    ignored = (weights == 0) & ~(abs(row_losses(scores, label)) < math.inf)
    label = _stop_gradient_of_rows(label, ignored) if is_float(label.dtype) else label
    losses = row_losses(_stop_gradient_of_rows(scores, ignored), label)
    weighted = m.where(ignored, 0, weights * losses)
    return m.where(weights.sum() == 0, 0, weighted.sum() / weights.sum())
