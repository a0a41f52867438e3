"""Losses and measures of accuracy."""

import functools
from typing import Any, Literal

import numpy as np
import pydantic

from opgraph import ir
from opgraph.dims import Dim, shapes_differ
from opgraph.dtypes import FLOATS, INTEGERS
from opgraph.ir import Tensor, math as m
from opgraph.operators import functions, shapes
from opgraph.operators.declare import builtin, require
from opgraph.operators.tensors import at_label
from opgraph.schema import Args, Port, TensorSpec
from opgraph.tensor_code import Blob

declare = functools.partial(builtin, "loss", dtypes=FLOATS)

LABELS = Port("A class for each row.", dtypes=INTEGERS)
_LEAST_PROBABILITY = 1e-20


def _row_count(x: TensorSpec) -> Dim:
    """A vector is one row."""
    shapes.require_rank(x, 1)
    return x.shape[0] if x.ndim > 1 else 1


def _rows(x: Tensor) -> Tensor:
    return x.as_matrix(min(x.ndim - 1, 1))


def _log_probability(p: Tensor) -> Tensor:
    """p is raised to a floor, so the result is finite. A lesser p keeps the floor's slope, so training can raise it."""
    floored = ir.with_gradient(m.maximum(p, _LEAST_PROBABILITY), [p], lambda dy: [dy])
    return m.log(floored)


label_cross_entropy = declare(
    "LabelCrossEntropy",
    "`-log(max(p[n, label[n]], 1e-20))`.",
    inputs={"p": "Rows of probabilities.", "label": LABELS},
    outputs={"y": "A loss for each row."},
)


@label_cross_entropy.shape
def label_cross_entropy_shape(args: Any, p: TensorSpec, label: TensorSpec) -> TensorSpec:
    shapes.require_size(label, _row_count(p), f"a class for each row of {p}")
    return p.with_shape([_row_count(p)])


@label_cross_entropy.lowering
def label_cross_entropy_lowering(args: Any, p: Tensor, label: Tensor) -> Tensor:
    return -_log_probability(at_label(_rows(p), label, keepdims=False))


@functions.builtin("loss", "AveragedLoss", "A scalar.", inputs={"x": "Losses."}, dtypes=FLOATS)
def averaged_loss(x: Blob) -> Blob:
    """The mean of all elements, or 0 if there are none."""
    return x.mean()


@functions.builtin("loss", "MSELoss", "A scalar, unless nothing is reduced.", dtypes=FLOATS)
def mse_loss(x: Blob, target: Blob, *, reduction: Literal["mean", "sum", "none"] = "mean") -> Any:
    """The mean of `(x - target) ** 2`. The two have one shape, so that a column never broadcasts with a row."""
    require(not shapes_differ(x.shape, target.shape), f"x has shape {x.shape}, but the target has {target.shape}")
    squares = (x - target) ** 2
    if reduction == "none":
        return squares
    return squares.mean() if reduction == "mean" else squares.sum()


class AccuracyArgs(Args):
    top_k: pydantic.PositiveInt = 1


accuracy = declare(
    "Accuracy",
    "The share of rows whose label is among the best `top_k`. The lower index wins a tie, and a NaN is a miss.",
    inputs={"scores": "Rows of scores.", "label": LABELS},
    outputs={"y": "A scalar."},
    args=AccuracyArgs,
    differentiable=False,
)


@accuracy.shape
def accuracy_shape(args: AccuracyArgs, scores: TensorSpec, label: TensorSpec) -> TensorSpec:
    return label_cross_entropy_shape(args, scores, label).with_shape(())


@accuracy.lowering
def accuracy_lowering(args: AccuracyArgs, scores: Tensor, label: Tensor) -> Tensor:
    rows = _rows(scores)
    own = at_label(rows, label)
    earlier = ir.iota(rows.shape, 1) < label.reshape(*own.shape).astype("int64")
    ahead = ~(rows <= own) | ((rows == own) & earlier)
    hits = (ahead.astype("int32").sum(1, keepdims=True) < args.top_k) & ~m.isnan(own)
    return hits.astype(scores.dtype).mean()


cross_entropy = declare(
    "CrossEntropy",
    "`-sum(target * log(max(p, 1e-20)))` over each row.",
    inputs={"p": "Rows of probabilities.", "target": "The wanted probabilities."},
    outputs={"y": "A loss for each row."},
)
cross_entropy.lowering(lambda args, p, target: -_rows(target * _log_probability(p)).sum(1))


@cross_entropy.shape
def cross_entropy_shape(args: Any, p: TensorSpec, target: TensorSpec) -> TensorSpec:
    shapes.require_same_shape(p, target)
    return p.with_shape([_row_count(p)])


sigmoid_cross_entropy = declare(
    "SigmoidCrossEntropyWithLogits",
    "The binary cross-entropy of `sigmoid(x)`, averaged over the last axis.",
    inputs={"x": "Logits.", "target": "Probabilities, of the same shape."},
    outputs={"y": "Without the last axis."},
)


@sigmoid_cross_entropy.shape
def sigmoid_cross_entropy_shape(args: Any, x: TensorSpec, target: TensorSpec) -> TensorSpec:
    shapes.require_same_shape(x, target)
    return x.with_shape(x.shape[:-1])


@sigmoid_cross_entropy.lowering
def sigmoid_cross_entropy_lowering(args: Any, x: Tensor, target: Tensor) -> Tensor:
    largest = float(np.finfo(x.dtype).max)  # so that a certain, right answer is 0, not 0 times infinity
    finite = ir.with_gradient(m.clip(x, -largest, largest), [x], lambda dy: [dy])
    losses = target * m.softplus(-finite) + (1 - target) * m.softplus(finite)
    return losses.mean(range(x.ndim)[-1:])


class MarginArgs(Args):
    margin: float = 1.0


margin_ranking = declare(
    "MarginRankingCriterion",
    "`max(0, margin - y * (x1 - x2))`, element by element.",
    inputs={
        "x1": "Scores.",
        "x2": "Their rivals.",
        "y": Port("1 where x1 should win, and -1 where x2 should.", dtypes=INTEGERS),
    },
    outputs={"loss": "In the shape of x1."},
    args=MarginArgs,
)


@margin_ranking.shape
def margin_ranking_shape(args: MarginArgs, x1: TensorSpec, *others: TensorSpec) -> TensorSpec:
    shapes.require_same_shape(x1, *others)
    return x1


@margin_ranking.lowering
def margin_ranking_lowering(args: MarginArgs, x1: Tensor, x2: Tensor, y: Tensor) -> Tensor:
    one = ir.checked(abs(y), 1, 1, "the magnitude of a label in {y}")
    return m.maximum(0, args.margin - (y * one).astype(x1.dtype) * (x1 - x2))
