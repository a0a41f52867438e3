"""Each elementwise primitive as Python source for numba.cuda.

Every result is cast to its dtype, since numba would widen integers and mix float64 into float32.
"""

from typing import Any

import numpy as np

from opgraph.dtypes import HALVES, DType
from opgraph.ir import math as m
from opgraph.ir.primitives.elementwise import Cast, Elementwise

LIBDEVICE: dict[Elementwise, str] = {m.fmod: "fmod", m.round: "rint", m.abs: "fabs"}
LIBDEVICE |= {
    function: function.name
    for function in (
        *(m.exp, m.expm1, m.log, m.log1p, m.pow, m.sqrt, m.cbrt, m.erf, m.erfc, m.floor, m.ceil),
        *(m.sin, m.cos, m.tan, m.asin, m.acos, m.atan, m.sinh, m.cosh, m.tanh),
    )
}

_ANY: dict[Elementwise, str] = {
    m.where: "{1} if {0} else {2}",
    m.add: "{0} + {1}",
    m.subtract: "{0} - {1}",
    m.multiply: "{0} * {1}",
    m.maximum: "{1} if {0} < {1} or {1} != {1} else {0}",
    m.minimum: "{1} if {0} > {1} or {1} != {1} else {0}",
    m.less: "{0} < {1}",
    m.less_equal: "{0} <= {1}",
    m.equal: "{0} == {1}",
    m.not_equal: "{0} != {1}",
    m.bitwise_and: "{0} & {1}",
    m.bitwise_or: "{0} | {1}",
    m.bitwise_xor: "{0} ^ {1}",
    m.right_shift: "{0} >> {1}",
}
_FLOAT = {function: f"libdevice.{name}{{f}}({{all}})" for function, name in LIBDEVICE.items()} | {
    m.divide: "{0} / {1}",
    m.negative: "-{0}",
    m.signbit: "libdevice.copysign{f}({T}(1), {0}) < {T}(0)",
}
# Python's division floors, so a quotient with a remainder and a negative sign is one too low.
_TRUNCATED = "{T}({0} // {1} + {T}({0} % {1} != 0 and ({0} < 0) != ({1} < 0)))"
_INTEGER: dict[Elementwise, str] = {
    m.divide: "{T}(0) if {1} == 0 else {T}({T}(0) - {0}) if {1} == -1 else " + _TRUNCATED,
    m.fmod: "{T}(0) if {1} == 0 or {1} == -1 else {T}({0} - {1} * " + _TRUNCATED + ")",
    m.negative: "{T}(0) - {0}",
    m.abs: "{T}({T}(0) - {0}) if {0} < 0 else {0}",
    m.invert: "~{0}",
    m.signbit: "{0} < 0",
}
_INTEGER.update(dict.fromkeys([m.floor, m.ceil, m.round], "{0}"))
_BOOL = {m.invert: "not {0}", m.abs: "{0}"}


def has_code(kind: object, dtype: DType) -> bool:
    return kind is Cast or kind in _templates(dtype)


def _templates(dtype: DType) -> dict[Any, str]:
    return {**_ANY, **(_FLOAT if dtype.kind == "f" else _BOOL if dtype.kind == "b" else _INTEGER)}


def expression(primitive: Elementwise, result: str, operand: str, *values: str) -> str:
    """The primitive on these values, whose last has the dtype `operand`, as the dtype `result`."""
    dtype = np.dtype(operand)
    if dtype in HALVES:  # which are only ever cast
        return expression(primitive, result, "float32", f"from_{operand}({values[0]})")
    if np.dtype(result) in HALVES:
        wide = f"rounded_to_odd({values[0]})" if operand == "float64" else f"float32({values[0]})"
        return f"to_{result}({wide})"
    template = _cast(dtype, primitive.to) if isinstance(primitive, Cast) else _templates(dtype)[primitive]
    code = template.format(*values, all=", ".join(values), T=operand, f="f" if operand == "float32" else "")
    return code if result == "bool" else f"{result}({code})"


def _cast(source: DType, target: DType) -> str:
    if target.kind == "b":
        return "{0} != {T}(0)"
    if source.kind != "f" or target.kind == "f":
        return "{0}"
    limits = np.iinfo(target.name)
    bounds = (
        f"{target}({bound}) if {{0}} {symbol} {{T}}({float(bound)}) else "
        for bound, symbol in ((limits.min, "<="), (limits.max, ">="))
    )
    return "".join(bounds) + f"{target}(0) if {{0}} != {{0}} else {target}({{0}})"
