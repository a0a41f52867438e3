"""Elementwise operators of several tensors."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from opgraph import ir
from opgraph.dims import D, Shape, differ
from opgraph.dtypes import DTYPES, FLOAT64, FLOATS, INTEGERS, NUMBERS, DType, is_float
from opgraph.ir import Tensor, add_up, math as m, value_of
from opgraph.operators import formulas, shapes
from opgraph.operators.declare import Operator, builtin, require
from opgraph.schema import Args, Port, TensorSpec

declare = functools.partial(builtin, "elementwise", outputs={"y": "The result."})


class BroadcastArgs(Args):
    broadcast: bool = False
    """Caffe2's legacy rule, in place of NumPy's: the shape of b matches a run of the axes of a."""
    axis: int = -1
    """Where that run begins. -1 puts it at the end."""

    def aligned(self, a_ndim: int, b_shape: tuple[D, ...]) -> tuple[D | int, ...]:
        """The shape of b with which NumPy's rule does what these arguments ask."""
        if not self.broadcast:
            return b_shape
        if all(size == 1 for size in b_shape):
            return ()
        axis = -len(b_shape) if self.axis == -1 else self.axis
        first = a_ndim + axis if axis < 0 else axis
        after = a_ndim - first - len(b_shape)
        require(first >= 0 and after >= 0, f"shape {b_shape} does not fit among {a_ndim} axes at axis {self.axis}")
        return b_shape + (1,) * after

    def aligned_with(self, a: Tensor, b: Tensor) -> Tensor:
        return b.reshape(*self.aligned(a.ndim, b.shape))

    def result_shape(self, a: TensorSpec, b: TensorSpec) -> Shape:
        shape = shapes.broadcast([a.shape, self.aligned(a.ndim, b.shape)], [a, b])
        require(not self.broadcast or not any(map(differ, shape, a.shape)), f"input {b} does not broadcast to {a}")
        return shape


def binary(
    name: str,
    doc: str,
    formula: Callable[[Tensor, Tensor], Tensor],
    dtypes: tuple[str, ...] = NUMBERS,
    *,
    logical: bool = False,
    args: type[BroadcastArgs] = BroadcastArgs,
) -> Operator:
    inputs = {"a": "A tensor.", "b": "A tensor that broadcasts with it."}
    schema = declare(
        name,
        doc,
        inputs=inputs,
        args=args,
        dtypes=dtypes,
        inplace=[(0, 0), (1, 0)],
        differentiable=not logical,
        keeps_layout=lambda args: not args.broadcast,
    )
    schema.shape(lambda args, a, b: TensorSpec(args.result_shape(a, b), bool if logical else a.dtype))
    schema.lowering(lambda args, a, b: formula(a, args.aligned_with(a, b)))
    return schema


binary("Add", "`a + b`.", operator.add)
binary("Sub", "`a - b`.", operator.sub)
binary("Mul", "`a * b`.", operator.mul)
binary("EQ", "`a == b`.", operator.eq, DTYPES, logical=True)
binary("NE", "`a != b`.", operator.ne, DTYPES, logical=True)
binary("LT", "`a < b`.", operator.lt, DTYPES, logical=True)
binary("LE", "`a <= b`.", operator.le, DTYPES, logical=True)
binary("GT", "`a > b`.", operator.gt, DTYPES, logical=True)
binary("GE", "`a >= b`.", operator.ge, DTYPES, logical=True)
binary("And", "Whether both are true.", operator.and_, ("bool",), logical=True)
binary("Or", "Whether either is true.", operator.or_, ("bool",), logical=True)
binary("Xor", "Whether just one is true.", operator.xor, ("bool",), logical=True)


class DivArgs(BroadcastArgs):
    true_division: bool = False
    """Integers give float64, as in NumPy."""

    def dtype(self, a: TensorSpec | Tensor) -> DType:
        return FLOAT64 if self.true_division and not is_float(a.dtype) else a.dtype


div = binary(
    "Div", "`a / b`. Integers are truncated toward 0, and give 0 where b is 0.", operator.truediv, args=DivArgs
)
div.shape(lambda args, a, b: TensorSpec(args.result_shape(a, b), args.dtype(a)))
div.lowering(lambda args, a, b: a.astype(args.dtype(a)) / args.aligned_with(a, b))

formulas.builtin("Sum", "The sum of the inputs, from the first to the last.", lambda *x: add_up(x), dtypes=NUMBERS)
formulas.builtin("Mean", "The mean of the inputs.", lambda *x: add_up(x) / len(x))
formulas.builtin(
    "Max",
    "The greatest of the inputs, or NaN if any is. The first of tied ones gets the gradient.",
    lambda *x: functools.reduce(m.maximum, x),
    dtypes=NUMBERS,
)
formulas.builtin(
    "Min",
    "The least of the inputs, or NaN if any is. The first of tied ones gets the gradient.",
    lambda *x: functools.reduce(m.minimum, x),
    dtypes=NUMBERS,
)
formulas.builtin(
    "Where",
    "a where the condition holds, and else b.",
    m.where,
    dtypes=DTYPES,
    ports={"condition": Port("Which to take.", dtypes=("bool",))},
)
formulas.builtin("Invert", "`~x`.", lambda x: ~x, dtypes=(*INTEGERS, "bool"), differentiable=False)
formulas.builtin("BitwiseAnd", "`a & b`.", lambda a, b: a & b, dtypes=INTEGERS, differentiable=False)
formulas.builtin("BitwiseOr", "`a | b`.", lambda a, b: a | b, dtypes=INTEGERS, differentiable=False)
formulas.builtin("BitwiseXor", "`a ^ b`.", lambda a, b: a ^ b, dtypes=INTEGERS, differentiable=False)


def bit_shift(a: Tensor, b: Tensor, *, direction: Literal["left", "right"] = "left") -> Tensor:
    bits = 8 * a.dtype.itemsize
    count, in_range = (b & (bits - 1)).astype("uint64"), ((b >= 0) & (b < bits)).astype(a.dtype)
    if direction == "left":
        return a * (ir.constant(2**63, "uint64") >> (63 - count)).astype(a.dtype) * in_range
    # Flipping the bits of a negative number lets an unsigned shift, the only kind in ONNX 19, fill in its sign.
    sign = 0 - (a < 0).astype(a.dtype)
    return (((a ^ sign).astype("uint64") >> count).astype(a.dtype) * in_range) ^ sign


formulas.builtin(
    "BitShift",
    "`a << b` or `a >> b`. A count that is negative or past the dtype's width shifts all bits out.",
    bit_shift,
    dtypes=INTEGERS,
    differentiable=False,
)


def _was_rounded_up(rest: Tensor, b: Tensor) -> Tensor:
    """Whether the truncating division by b that left this remainder gave 1 more than the floor."""
    return (rest != 0) & ((rest < 0) ^ (b < 0))


def remainder(a: Tensor, b: Tensor, *, sign_follow_divisor: bool = False) -> Tensor:
    rest = m.fmod(a, b)
    if not sign_follow_divisor or a.dtype.kind == "u":
        return rest
    return m.where(_was_rounded_up(rest, b), rest + b, rest)


formulas.builtin(
    "Remainder",
    "The remainder of `a / b`, with the sign of a, or with `sign_follow_divisor` that of b.",
    remainder,
    dtypes=NUMBERS,
)


def floor_divide(a: Tensor, b: Tensor) -> Tensor:
    """By way of the remainder, since `floor(a / b)` would round 1 / 0.1 up to 10."""
    rest = m.fmod(a, b)
    truncated = m.where(b == 0, a / b, m.round((a - rest) / b)) if is_float(a.dtype) else a / b
    return truncated if a.dtype.kind == "u" else m.where(_was_rounded_up(rest, b), truncated - 1, truncated)


formulas.builtin(
    "FloorDiv", "`a // b`. Integers give 0 where b is 0.", floor_divide, dtypes=NUMBERS, differentiable=False
)


def atan2(y: Tensor, x: Tensor) -> Tensor:
    """The lesser is divided by the greater, so the gradient holds on both axes."""
    is_steep, half_turn = abs(y) > abs(x), m.where(m.signbit(y), -math.pi, ir.constant(math.pi, y.dtype))
    ratio = m.where(m.isinf(x) & m.isinf(y), m.sign(y) * m.sign(x), y / x)
    flat = m.atan(m.where((x == 0) & (y == 0), m.floor(y), ratio))
    return m.where(is_steep, half_turn / 2 - m.atan(x / y), m.where(m.signbit(x), flat + half_turn, flat))


formulas.builtin("Atan2", "The angle of the point (x, y), from -pi to pi. At the origin the gradient is 0.", atan2)


class PowArgs(BroadcastArgs):
    exponent: int | float | None = None
    """The exponent, if there is no second input."""


power = declare(
    "Pow",
    "a to the power b. Integers are exact, and a negative power of one is truncated toward 0.",
    inputs={"a": "The base.", "b": Port("The exponent, unless it is an argument.", optional=True)},
    args=PowArgs,
    dtypes=NUMBERS,
    inplace=[(0, 0), (1, 0)],
    keeps_layout=lambda args: not args.broadcast,
)


@power.shape
def power_shape(args: PowArgs, a: TensorSpec, b: TensorSpec | None = None) -> TensorSpec:
    shapes.require_one_source("exponent", b, args.exponent)
    is_whole = args.exponent is None or args.exponent % 1 == 0
    require(is_float(a.dtype) or is_whole, f"input {a} holds integers, so the exponent cannot be {args.exponent}")
    return a if b is None else a.with_shape(args.result_shape(a, b))


@power.lowering
def power_lowering(args: Any, a: Tensor, b: Tensor | None = None) -> Tensor:
    exponent: Tensor | float = args.exponent if b is None else args.aligned_with(a, b)
    if is_float(a.dtype):
        return a**exponent
    return _integer_power(a, exponent if isinstance(exponent, Tensor) else ir.constant(exponent, "int64"))


def _integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    """By repeated squaring. It wraps around as a product does."""
    bits = int(value_of(exponent).astype("uint64").max(initial=1)).bit_length() if exponent.is_constant else 64
    result, square = ir.constant(1, base.dtype), base
    for bit in range(min(bits, np.iinfo(exponent.dtype).max.bit_length())):
        result = m.where((exponent & (1 << bit)) != 0, result * square, result)
        square = square * square
    return m.where((exponent < 0) & (abs(base) != 1), 0, result)


class WeightedSumArgs(Args):
    grad_on_w: bool = False
    """Ignored: the weights always have gradients."""


weighted_sum = declare(
    "WeightedSum",
    "`x0 * w0 + x1 * w1 + ...`.",
    inputs={"pairs": Port("Tensors of one shape, each followed by its one-element weight.", variadic=True)},
    args=WeightedSumArgs,
    dtypes=FLOATS,
    inplace=[(0, 0)],
    keeps_layout=lambda args: True,
)


@weighted_sum.shape
def weighted_sum_shape(args: Any, *pairs: TensorSpec) -> TensorSpec:
    require(len(pairs) % 2 == 0, f"its inputs must be pairs of a tensor and a weight, but {len(pairs)} came")
    shapes.require_same_shape(*pairs[::2])
    for weight in pairs[1::2]:
        shapes.require_size(weight, 1, "as it is a weight")
    return pairs[0]


@weighted_sum.lowering
def weighted_sum_lowering(args: Any, *pairs: Tensor) -> Tensor:
    return add_up(x * weight.reshape() for x, weight in zip(pairs[::2], pairs[1::2], strict=True))
