"""Functions of single elements."""

import operator
from math import inf
from typing import Any

import torch

from opgraph import math, ops
from opgraph.dtypes import is_float
from opgraph.pytorch.converters.table import Result, adapting, cast, converts
from opgraph.pytorch.tensors import dtype_of
from opgraph.tensor_code import Blob


def _for_comparing(x: Any, y: Result) -> Any:
    """In the operands' common dtype, which a scalar tensor does not widen."""
    a, b = (each.meta["val"] if isinstance(each, torch.fx.Node) else each for each in y.node.args)
    common = torch.result_type(a, b if isinstance(b, torch.Tensor | int | float) else 1)
    return math.asarray(x) if isinstance(x, bool) else cast(x, dtype_of(torch.empty(0, dtype=common)))


in_result_dtype = adapting(lambda x, y: cast(x, y.dtype))
comparing = adapting(_for_comparing)

for name in [
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "erf", "erfc", "sigmoid", "logaddexp"),
    *("abs", "floor", "ceil", "fmod", "maximum", "minimum"),
]:
    in_result_dtype(name)(getattr(math, name))
for name in ("eq", "ne", "lt", "le", "gt", "ge"):
    comparing(name)(getattr(operator, name))
for name in ("isnan", "isinf", "signbit"):
    converts(name)(getattr(math, name))
for name, function in {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.items():
    in_result_dtype(f"bitwise_{name} logical_{name}")(function)

in_result_dtype("bitwise_not logical_not")(operator.invert)
in_result_dtype("bitwise_left_shift __lshift__")(lambda a, b: ops.BitShift(a, b, direction="left"))
in_result_dtype("bitwise_right_shift __rshift__")(lambda a, b: ops.BitShift(a, b, direction="right"))
in_result_dtype("neg")(operator.neg)
in_result_dtype("mul")(lambda a, b: a * (math.asarray(b) if isinstance(b, bool) else b))
in_result_dtype("remainder")(operator.mod)
in_result_dtype("pow")(operator.pow)
in_result_dtype("reciprocal")(ops.Reciprocal)
in_result_dtype("rsqrt")(ops.Rsqrt)
in_result_dtype("relu")(lambda x: ops.Relu(x) if is_float(x.dtype) else x.clip(0))
in_result_dtype("silu")(ops.Swish)
in_result_dtype("mish")(ops.Mish)
in_result_dtype("exp2")(lambda x: 2.0**x)
in_result_dtype("copysign")(lambda a, b: math.where(math.signbit(b), -abs(a), abs(a)))
in_result_dtype("fmax")(lambda a, b: math.where((a >= b) | math.isnan(b), a, b))
in_result_dtype("fmin")(lambda a, b: math.where((a <= b) | math.isnan(b), a, b))
in_result_dtype("sign")(lambda x: (x > 0) - (x < 0))
in_result_dtype("hardtanh")(lambda x, min_val=-1, max_val=1: x.clip(min_val, max_val))
in_result_dtype("leaky_relu")(lambda x, negative_slope=0.01: math.where(x > 0, x, x * negative_slope))
in_result_dtype("gelu")(lambda x, approximate="none": ops.Gelu(x, fast_gelu=approximate == "tanh"))
converts("where.self")(lambda condition, a, b, *, y: math.where(condition, cast(a, y.dtype), cast(b, y.dtype)))
converts("masked_fill")(lambda x, mask, value: math.where(mask, cast(value, x.dtype), x))


@in_result_dtype("add")
def add(a: Any, b: Any, alpha: Any = 1) -> Any:
    return math.asarray(a) + math.asarray(b if alpha == 1 else b * alpha)


@in_result_dtype("sub")
def sub(a: Any, b: Any, alpha: Any = 1) -> Any:
    return a - (b if alpha == 1 else b * alpha)


@in_result_dtype("trunc")
def trunc(x: Blob) -> Any:
    return math.where(x < 0, math.ceil(x), math.floor(x))


@in_result_dtype("round round.decimals")
def round(x: Blob, decimals: int = 0) -> Any:
    scale = 10.0 ** abs(decimals)
    if decimals > 0:
        return math.round(x * scale) / scale
    return math.round(x / scale) * scale if decimals else math.round(x)


@in_result_dtype("hypot")
def hypot(a: Blob, b: Blob, *, y: Result) -> Any:
    sides = math.stack([math.broadcast_to(side, y.shape) for side in (a, b)])
    return math.norm(sides.astype("float64"), axis=0)


@in_result_dtype("div div.Tensor_mode div.Scalar_mode")
def div(a: Blob, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "trunc":
        return trunc(a / b) if is_float(a.dtype) else ops.Div(a, b)
    return a // b if rounding_mode else a / b


@in_result_dtype("clamp")
def clamp(x: Blob, min: Any = None, max: Any = None) -> Any:
    """On a bound the gradient goes to x, which comes first."""
    raised = x if min is None else math.maximum(x, min)
    return raised if max is None else math.minimum(raised, max)


@in_result_dtype("elu")
def elu(x: Blob, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    return scale * math.where(x > 0, x, alpha * math.expm1(x.clip(-inf, 1) * input_scale))


@in_result_dtype("softplus")
def softplus(x: Blob, beta: float = 1, threshold: float = 20) -> Any:
    return math.where(x * beta > threshold, x, math.softplus(x * beta) / beta)


@converts("gelu_backward")
def gelu_backward(dy: Blob, x: Blob, approximate: str = "none") -> Any:
    return ops.GeluGradient(x, dy, fast_gelu=approximate == "tanh")
