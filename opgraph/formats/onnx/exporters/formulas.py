"""The elementwise primitives in ONNX."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from opgraph import ir
from opgraph.dtypes import FLOAT32, HALVES, DType
from opgraph.formats.onnx.exporters.builder import Builder, Inexpressible, Value
from opgraph.ir import Tensor, math as m
from opgraph.ir.primitives.elementwise import Cast, Elementwise
from opgraph.schema import TensorSpec

_SAME_NAME = (
    *(m.add, m.abs, m.sqrt, m.floor, m.ceil, m.round, m.exp, m.log, m.pow, m.where, m.equal, m.less, m.erf),
    *(m.sin, m.cos, m.tan, m.asin, m.acos, m.atan, m.sinh, m.cosh, m.tanh, m.sigmoid, m.softplus),
)
_NODES: dict[Elementwise, str] = {function: function.name.title() for function in _SAME_NAME}
_NODES |= {m.subtract: "Sub", m.multiply: "Mul", m.divide: "Div", m.negative: "Neg"}
_NODES |= {m.maximum: "Max", m.minimum: "Min", m.less_equal: "LessOrEqual"}
_LOGICAL: dict[Elementwise, str] = {m.bitwise_and: "And", m.bitwise_or: "Or", m.bitwise_xor: "Xor", m.invert: "Not"}


def _log1p(x: Tensor) -> Tensor:
    """Kahan's way: the error made in rounding `1 + x` cancels."""
    rounded = (1 + x) - 1
    return m.where((rounded == 0) | (x == math.inf), x, m.log(1 + x) * (x / rounded))


def _expm1(x: Tensor) -> Tensor:
    """Kahan's way near 0, where the subtraction loses digits."""
    power = m.exp(x)
    return m.where(power == 1, x, m.where(abs(x) < 1, (power - 1) * (x / m.log(power)), power - 1))


# What ONNX lacks, in terms of what it has, by NumPy's letters for the kinds of dtype.
_REWRITES: dict[str, dict[Elementwise, Callable[..., Tensor]]] = {
    "fiub": {m.not_equal: lambda a, b: ~(a == b)},
    "f": {
        m.log1p: _log1p,
        m.expm1: _expm1,
        m.erfc: lambda x: 1 - m.erf(x),
        m.cbrt: lambda x: m.where(x < 0, -m.pow(-x, 1 / 3), m.pow(x, 1 / 3)),
        m.signbit: lambda x: (x < 0) | (1 / x < 0),
    },
    "iub": {m.floor: lambda x: x, m.ceil: lambda x: x, m.round: lambda x: x, m.signbit: lambda x: x < 0},
    "u": {m.negative: lambda x: 0 - x},
    "b": {
        m.less: lambda a, b: ~a & b,
        m.less_equal: lambda a, b: ~a | b,
        m.maximum: lambda a, b: a | b,
        m.minimum: lambda a, b: a & b,
        m.multiply: lambda a, b: a & b,
        m.abs: lambda x: x,
        m.where: lambda condition, a, b: (condition & a) | (~condition & b),
    },
}


def export(g: Builder, primitive: Elementwise, inputs: Sequence[Value]) -> str:
    kind = inputs[-1].dtype.kind
    if isinstance(primitive, Cast):
        if inputs[0].dtype in HALVES:
            return export(g, primitive, [Value(g.cast(inputs[0], FLOAT32), inputs[0].spec.widened())])
        truncates = kind == "f" and primitive.to.kind in "iu"
        return _truncated(g, inputs[0], primitive.to) if truncates else g.cast(inputs[0], primitive.to)
    for kinds, rewrites in _REWRITES.items():
        if kind in kinds and primitive in rewrites:
            return export_formula(g, rewrites[primitive], inputs)
    if primitive in _LOGICAL:
        return g.add(_LOGICAL[primitive] if kind == "b" else f"Bitwise{_LOGICAL[primitive]}", *inputs)
    if primitive is m.fmod:
        return g.Mod(*inputs, fmod=1)
    if primitive is m.right_shift and kind == "u":
        return g.BitShift(*inputs, direction="RIGHT")
    return g.add(_NODES[primitive], *inputs) if primitive in _NODES else export_formula(g, primitive.decompose, inputs)


def _truncated(g: Builder, x: Value, dtype: DType) -> str:
    """Our cast gives the nearest bound for a float out of range, and 0 for NaN. ONNX leaves both open."""
    limits = np.iinfo(dtype)
    low, high = x.number(limits.min), x.number(limits.max)
    whole = g.cast(g.Clip(g.Where(g.IsNaN(x), x.number(0), x), low, high), dtype)
    if int(high) == limits.max:
        return whole
    return g.Where(g.Less(x, high), whole, g.Where(g.IsNaN(x), whole, np.array(limits.max, dtype)))  # it was rounded up


def export_formula(g: Builder, formula: Callable[..., Tensor | None], inputs: Sequence[Value]) -> str:
    """Adds the nodes of elementwise code on tensors."""
    values = {ir.constant(0, x.dtype): x for x in inputs}  # broadcasting makes the shapes irrelevant
    if (result := formula(*values)) is None:
        raise Inexpressible(f"ONNX lacks one of its functions for {inputs[-1].dtype}")
    for node in ir.ancestors([result], stop=values.__contains__):
        operands, primitive = [values[x] for x in node.inputs], node.primitive
        name = export(g, primitive, operands) if isinstance(primitive, Elementwise) else g.constant(ir.value_of(node))
        values[node] = Value(name, TensorSpec((), node.dtype))
    return values[result]
