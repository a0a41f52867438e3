"""Reductions, running totals, ranks and products."""

import functools
from collections.abc import Callable
from math import inf, prod
from typing import Any

from opgraph import math, ops
from opgraph.dtypes import BYTE
from opgraph.pytorch.converters.table import Result, along_axes, cast, converts
from opgraph.tensor_code import Blob


def _axes(dim: Any) -> Any:
    return None if dim == [] else dim


def reduce(function: Callable[..., Any], x: Blob, dim: Any = None, keepdim: bool = False, *, y: Result) -> Any:
    return function(cast(x, y.dtype), _axes(dim), keepdim)


def _reducing(names: str, function: Callable[..., Any]) -> None:
    along_axes(names)(lambda *args, y, **keywords: reduce(function, *args, y=y, **keywords))


_reducing("sum sum.dim_IntList", math.sum)
_reducing("prod prod.dim_int", math.prod)
_reducing("amax max.default", math.max)
_reducing("amin min.default", math.min)
_reducing("logsumexp", math.logsumexp)
along_axes("any any.dim any.dims")(lambda x, dim=None, keepdim=False: x.any(dim, keepdim))
along_axes("argmax")(lambda x, dim=None, keepdim=False: x.argmax(dim, keepdim))
along_axes("argmin")(lambda x, dim=None, keepdim=False: x.argmin(dim, keepdim))
along_axes("cumsum")(lambda x, dim, *, y: cast(x, y.dtype).cumsum(dim))
along_axes("cumprod")(lambda x, dim, *, y: cast(x, y.dtype).cumprod(dim))
along_axes("_softmax")(lambda x, dim, _: math.softmax(x, dim % x.ndim - x.ndim))
along_axes("_log_softmax")(lambda x, dim, _: math.log_softmax(x, dim % x.ndim - x.ndim))
converts("mm bmm matmul")(math.matmul)


def _count(x: Blob, dim: Any) -> Any:
    return prod(x.shape[axis] for axis in dim or range(x.ndim))


@along_axes("mean mean.dim")
def mean(x: Blob, dim: Any = None, keepdim: bool = False, *, y: Result) -> Any:
    x, count = cast(x, y.dtype), _count(x, dim)
    is_never_empty = isinstance(count, int) and count > 0  # the mean of nothing is NaN in PyTorch, and 0 here
    return x.mean(_axes(dim), keepdim) if is_never_empty else x.sum(_axes(dim), keepdim) / count


@along_axes("var.correction")
def var(x: Blob, dim: Any = None, correction: float | None = None, keepdim: bool = False) -> Any:
    squares = ((x - x.mean(_axes(dim), keepdims=True)) ** 2).sum(_axes(dim), keepdim)
    return squares / math.maximum(_count(x, dim) - (1.0 if correction is None else correction), 0.0)


@along_axes("var_mean.correction")
def var_mean(x: Blob, dim: Any = None, correction: float | None = None, keepdim: bool = False, *, y: Result) -> Any:
    return var(x, dim, correction, keepdim), mean(x, dim, keepdim, y=y)


@along_axes("linalg_vector_norm")
def vector_norm(x: Blob, ord: float = 2, dim: Any = None, keepdim: bool = False, *, y: Result) -> Any:
    x, axes = cast(x, y.dtype), _axes(dim)
    if ord == 2:
        return math.norm(x, axis=axes, keepdims=keepdim)
    if abs(ord) == inf:
        return (math.max if ord > 0 else math.min)(abs(x), axes, keepdim)
    if ord == 0:
        return (x != 0).sum(axes, keepdim)
    return _power(_power(abs(x), ord).sum(axes, keepdim), 1 / ord)


def _power(x: Blob, exponent: float) -> Any:
    """At 0 its gradient is 0, and not the NaN that a root would give."""
    return math.where(x == 0, 0.0 if exponent > 0 else inf, math.where(x == 0, 1, x) ** exponent)


def extreme(values: Any, indices: Any, x: Blob, dim: int, keepdim: bool = False) -> Any:
    return values(x, dim, keepdim), indices(x, dim, keepdim)


along_axes("max.dim")(functools.partial(extreme, math.max, math.argmax))
along_axes("min.dim")(functools.partial(extreme, math.min, math.argmin))


@along_axes("sort sort.stable")
def sort(x: Blob, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    x = cast(x, BYTE) if x.dtype == bool else x
    return ops.Sort(x, axis=dim, descending=descending, outputs=2)


@along_axes("topk")
def topk(x: Blob, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    if largest and isinstance(k, int) and k:
        return ops.TopK(x, k=k, axis=dim)
    return [math.take(each, math.arange(k), dim) for each in sort(x, dim, largest)]


@along_axes("kthvalue")
def kth_value(x: Blob, k: Any, dim: int = -1, keepdim: bool = False, *, y: Result) -> Any:
    return [math.take(each, k - 1, dim).reshape(y.shape) for each in sort(x, dim)]


@along_axes("median.dim")
def median(x: Blob, dim: int, keepdim: bool = False, *, y: Result) -> Any:
    """The lower of the middle two, or NaN."""
    middle, last = (kth_value(x, k, dim, y=y) for k in ((x.shape[dim] + 1) // 2, x.shape[dim]))
    return [math.where(math.isnan(last[0]), *pair) for pair in zip(last, middle, strict=True)]


converts("median.default")(lambda x, *, y: median(x.ravel(), 0, y=y)[0])


@converts("searchsorted.Tensor")
def search_sorted(edges: Blob, x: Blob, right: bool = False, side: str = "", sorter: Any = None, **_: bool) -> Any:
    """It counts the edges below each element, so their order does not matter."""
    edges = edges if edges.ndim == 1 else edges[..., None, :]
    is_past = edges > x[..., None] if right or side == "right" else edges >= x[..., None]
    return (~is_past).sum(-1)  # so that a NaN sorts last


converts("bucketize.Tensor")(lambda x, edges, **how: search_sorted(edges, x, **how))


@converts("addmm")
def addmm(bias: Blob, a: Blob, b: Blob, beta: Any = 1, alpha: Any = 1) -> Any:
    product = a @ b if alpha == 1 else alpha * (a @ b)
    return product + (bias if beta == 1 else beta * bias) if beta else product


@converts("addbmm")
def addbmm(bias: Blob, a: Blob, b: Blob, beta: Any = 1, alpha: Any = 1) -> Any:
    product = alpha * math.einsum("bij,bjk->ik", a, b)
    return product + beta * bias if beta else product


@converts("bilinear")
def bilinear(a: Blob, b: Blob, weight: Blob, bias: Blob | None = None) -> Any:
    return math.einsum("...i,oij,...j->...o", a, weight, b) + (0 if bias is None else bias)


@converts("_cdist_forward")
def cdist(a: Blob, b: Blob, p: float, compute_mode: int | None, *, y: Result) -> Any:
    return vector_norm(a[..., None, :] - b[..., None, :, :], p, [-1], y=y)
