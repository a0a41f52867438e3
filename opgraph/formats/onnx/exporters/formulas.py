"""The elementwise primitives in ONNX."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgraph.formats.onnx.exporters.builder import Builder, Inexpressible, Value
from opgraph.kernels import lazy
from opgraph.kernels.lazy import Tensor
from opgraph.kernels.lazy import math as m
from opgraph.schema import TensorSpec

_SAME_NAME = "add sub mul div neg abs sqrt floor ceil round exp log pow where sin cos tan asin acos atan sinh cosh tanh"
_NODES = {op: op.title() for op in [*_SAME_NAME.split(), "erf", "sigmoid", "softplus"]} | {
    "maximum": "Max",
    "minimum": "Min",
    "lt": "Less",
    "le": "LessOrEqual",
    "eq": "Equal",
}
_LOGICAL = ("and", "or", "xor", "not")


def _log1p(x: Tensor) -> Tensor:
    """Kahan's way: the error made in rounding `1 + x` cancels."""
    rounded = (1 + x) - 1
    return m.where((rounded == 0) | (x == math.inf), x, m.log(1 + x) * (x / rounded))


def _expm1(x: Tensor) -> Tensor:
    """Kahan's way near 0, where the subtraction loses digits."""
    power = m.exp(x)
    return m.where(power == 1, x, m.where(abs(x) < 1, (power - 1) * (x / m.log(power)), power - 1))


# What ONNX lacks, in terms of what it has, by NumPy's letters for the kinds of dtype.
_REWRITES: dict[str, dict[str, Callable[..., Tensor]]] = {
    "fiub": {"ne": lambda a, b: ~(a == b)},
    "f": {
        "log1p": _log1p,
        "expm1": _expm1,
        "erfc": lambda x: 1 - m.erf(x),
        "normal_cdf": lambda x: 0.5 + 0.5 * m.erf(x * math.sqrt(0.5)),
        "normal_pdf": lambda x: m.exp(-0.5 * x * x) / math.sqrt(2 * math.pi),
        "cbrt": lambda x: m.where(x < 0, -m.pow(-x, 1 / 3), m.pow(x, 1 / 3)),
        "signbit": lambda x: (x < 0) | (1 / x < 0),
    },
    "iub": {"floor": lambda x: x, "ceil": lambda x: x, "round": lambda x: x, "signbit": lambda x: x < 0},
    "u": {"neg": lambda x: 0 - x},
    "b": {
        "lt": lambda a, b: ~a & b,
        "le": lambda a, b: ~a | b,
        "maximum": lambda a, b: a | b,
        "minimum": lambda a, b: a & b,
        "mul": lambda a, b: a & b,
        "abs": lambda x: x,
        "where": lambda condition, a, b: (condition & a) | (~condition & b),
    },
}


def export(g: Builder, op: str, result: TensorSpec, inputs: Sequence[Value]) -> str:
    kind = inputs[-1].dtype.kind
    if op == "cast":
        truncates = kind == "f" and result.dtype.kind in "iu"
        return _truncated(g, inputs[0], result.dtype) if truncates else g.cast(inputs[0], result.dtype)
    for kinds, rewrites in _REWRITES.items():
        if kind in kinds and op in rewrites:
            return export_formula(g, rewrites[op], inputs)
    if op in _LOGICAL:
        return g.add(op.title() if kind == "b" else f"Bitwise{op.title()}", *inputs)
    if op == "rem":
        return g.Mod(*inputs, fmod=1)
    if op == "shift_right" and kind == "u":
        return g.BitShift(*inputs, direction="RIGHT")
    if op not in _NODES:
        raise Inexpressible(f"ONNX has no {op} of {inputs[-1].dtype}")
    return g.add(_NODES[op], *inputs)


def _truncated(g: Builder, x: Value, dtype: np.dtype[Any]) -> str:
    """Our cast gives the nearest bound for a float out of range, and 0 for NaN. ONNX leaves both open."""
    limits = np.iinfo(dtype)
    low, high = x.number(limits.min), x.number(limits.max)
    whole = g.cast(g.Clip(g.Where(g.IsNaN(x), x.number(0), x), low, high), dtype)
    if int(high) == limits.max:
        return whole
    return g.Where(g.Less(x, high), whole, g.Where(g.IsNaN(x), whole, np.array(limits.max, dtype)))  # it was rounded up


def export_formula(g: Builder, formula: Callable[..., Tensor], inputs: Sequence[Value]) -> str:
    """Adds the nodes of elementwise code on lazy tensors."""
    values = {lazy.constant(0, x.dtype): x for x in inputs}  # broadcasting makes the shapes irrelevant
    result = formula(*values)
    for node in lazy.ancestors([result], stop=values.__contains__):
        spec = TensorSpec((), node.dtype)
        operands = [values[x] for x in node.inputs]
        name = g.constant(*node.attrs) if node.op == "constant" else export(g, node.op, spec, operands)
        values[node] = Value(name, spec)
    return values[result]
