"""Layers that stay whole, so that they reach our kernels and follow `for_inference`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph import math, ops
from opgraph.pytorch.converters.table import Result, converts
from opgraph.tensor_code import Blob


def _given(*blobs: Blob | None) -> list[Blob]:
    return [blob for blob in blobs if blob is not None]


def _affine(x: Blob, shape: Sequence[Any], weight: Blob | None, bias: Blob | None) -> list[Any]:
    pairs = [(weight, math.ones), (bias, math.zeros)]
    return [usual(shape, x.dtype) if given is None else given for given, usual in pairs]


@converts("linear")
def linear(x: Blob, weight: Blob, bias: Blob | None = None) -> Any:
    if x.ndim > 1 and weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1]):
        return ops.FC(*_given(x, weight, bias), axis=x.ndim - 1)
    return x @ weight.T if bias is None else x @ weight.T + bias


@converts("native_dropout")
def dropout(x: Blob, p: float, train: bool | None) -> Any:
    if train is False:
        return x, math.full(x.shape, True)
    if p == 1:
        return x * 0, math.full(x.shape, False)
    return ops.Dropout(x, ratio=p, outputs=2)


@converts("scaled_dot_product_attention")
def attention(
    q: Blob,
    k: Blob,
    v: Blob,
    attn_mask: Blob | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    return ops.Attention(*_given(q, k, v, attn_mask), dropout=dropout_p, causal=is_causal, scale=scale)


@converts("native_layer_norm")
def layer_norm(x: Blob, shape: Sequence[Any], weight: Blob | None, bias: Blob | None, eps: float, *, y: Result) -> Any:
    axis, affine = x.ndim - len(shape), [each.ravel() for each in _affine(x, shape, weight, bias)]
    normal, mean, std = ops.LayerNorm(x, *affine, axis=axis, epsilon=eps, outputs=3)
    rows = [*x.shape[:axis], *[1] * len(shape)]
    return normal, mean.reshape(rows), 1 / std.reshape(rows)


@converts("rms_norm")
def rms_norm(x: Blob, shape: Sequence[Any], weight: Blob | None = None, eps: float | None = None) -> Any:
    epsilon = float(np.finfo(x.dtype).eps) if eps is None else eps
    return ops.RMSNorm(*_given(x, weight), axis=-len(shape), epsilon=epsilon)


@converts("native_group_norm")
def group_norm(x: Blob, weight: Blob | None, bias: Blob | None, n: Any, c: Any, _: Any, groups: int, eps: float) -> Any:
    return ops.GroupNorm(x, *_affine(x, [c], weight, bias), group=groups, epsilon=eps, outputs=3)


@converts("_native_batch_norm_legit_no_training")
def frozen_batch_norm(x: Blob, weight: Any, bias: Any, mean: Blob, var: Blob, _: float, eps: float) -> Any:
    normal = ops.SpatialBN(x, *_affine(x, x.shape[1:2], weight, bias), mean, var, epsilon=eps, is_test=True)
    return normal, math.zeros(0), math.zeros(0)


@converts("_native_batch_norm_legit_functional")
def batch_norm(x: Blob, weight: Any, bias: Any, mean: Blob, var: Blob, *how: Any, y: Result) -> Any:
    """SpatialBN overwrites the statistics, so it gets copies of any that the graph reads again."""
    training, momentum, eps = how
    if not training:
        return *frozen_batch_norm(x, weight, bias, mean, var, momentum, eps), mean, var
    kept = [each if _is_sole_reader(y, position) else ops.Copy(each) for position, each in [(3, mean), (4, var)]]
    inputs = x, *_affine(x, x.shape[1:2], weight, bias), *kept
    normal, new_mean, new_var, *saved = ops.SpatialBN(*inputs, epsilon=eps, momentum=1 - momentum, outputs=5)
    if _are_statistics_read(y):
        new_mean, new_var = math.stop_gradient(new_mean), math.stop_gradient(new_var)
    return normal, *saved, new_mean, new_var


def _are_statistics_read(y: Result) -> bool:
    """Whether the new running statistics go anywhere but to their buffers, or to the layer's next call."""
    readers = [reader for part in y.node.users if part.args[1] >= 3 for reader in part.users]
    return any(reader.op != "output" and reader.target is not y.node.target for reader in readers)


def _is_sole_reader(y: Result, position: int) -> bool:
    source = y.node.args[position]
    return len(source.users) == 1 and (source.op == "placeholder" or source.args[0].target is y.node.target)


@converts("_native_batch_norm_legit.no_stats")
def batch_norm_without_statistics(x: Blob, weight: Any, bias: Any, training: bool, _: float, eps: float) -> Any:
    """It uses the batch's own in inference too, as instance norm does."""
    axes = [0, *range(2, x.ndim)]
    mean, rstd = x.mean(axes, keepdims=True), ops.Rsqrt(x.var(axes, keepdims=True) + eps)
    scale, shift = (each.reshape(mean.shape) for each in _affine(x, x.shape[1:2], weight, bias))
    return (x - mean) * rstd * scale + shift, mean.ravel(), rstd.ravel()


def is_plain_cross_entropy(scores: Any, labels: Any, weight: Any = None, reduction: int = 1, *_: Any) -> bool:
    """Whether it is a mean over rows with a label each, which is what SoftmaxWithLoss computes."""
    return scores.ndim == 2 and labels.ndim == 1 and weight is None and reduction == 1


@converts("cross_entropy_loss")
def cross_entropy(
    scores: Blob, labels: Blob, _: None = None, reduction: int = 1, ignore_index: int = -100, smoothing: float = 0.0
) -> Any:
    return ops.SoftmaxWithLoss(scores, labels, ignore_index=ignore_index, label_smoothing=smoothing)[1]
