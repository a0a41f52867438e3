"""Each elementwise primitive as Python source for numba.cuda.

Every result is cast to its dtype, since numba would widen integers and mix float64 into float32.
"""

import numpy as np

from opgraph.kernels.lazy.tensor import TRANSCENDENTAL

_ANY = {
    "where": "{1} if {0} else {2}",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "maximum": "{1} if {0} < {1} or {1} != {1} else {0}",
    "minimum": "{1} if {0} > {1} or {1} != {1} else {0}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "shift_right": "{0} >> {1}",
}
_FLOAT = {
    **{op: f"libdevice.{op}{{f}}({{0}})" for op in [*TRANSCENDENTAL, "sqrt", "floor", "ceil"]},
    "pow": "libdevice.pow{f}({0}, {1})",
    "rem": "libdevice.fmod{f}({0}, {1})",
    "round": "libdevice.rint{f}({0})",
    "abs": "libdevice.fabs{f}({0})",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "signbit": "libdevice.copysign{f}({T}(1), {0}) < {T}(0)",
    "normal_cdf": "{T}(0.5) * libdevice.erfc{f}({0} * {T}(-0.7071067811865476))",
    "normal_pdf": "{T}(0.3989422804014327) * libdevice.exp{f}({T}(-0.5) * {0} * {0})",
    "sigmoid": "(libdevice.exp{f}({0}) if {0} < {T}(0) else {T}(1))"
    " / ({T}(1) + libdevice.exp{f}(-libdevice.fabs{f}({0})))",
    "softplus": "({T}(0) if {0} < {T}(0) else {0}) + libdevice.log1p{f}(libdevice.exp{f}(-libdevice.fabs{f}({0})))",
}
# Python's division floors, so a quotient with a remainder and a negative sign is one too low.
_TRUNCATED = "{T}({0} // {1} + {T}({0} % {1} != 0 and ({0} < 0) != ({1} < 0)))"
_INTEGER = {
    "div": "{T}(0) if {1} == 0 else {T}({T}(0) - {0}) if {1} == -1 else " + _TRUNCATED,
    "rem": "{T}(0) if {1} == 0 or {1} == -1 else {T}({0} - {1} * " + _TRUNCATED + ")",
    "neg": "{T}(0) - {0}",
    "abs": "{T}({T}(0) - {0}) if {0} < 0 else {0}",
    "not": "~{0}",
    "signbit": "{0} < 0",
    **dict.fromkeys(["floor", "ceil", "round"], "{0}"),
}
_BOOL = {"not": "not {0}", "abs": "{0}"}

COMBINERS = {"sum": "add", "max": "maximum", "min": "minimum"}


def expression(op: str, result: str, operand: str, *values: str) -> str:
    """`op` of these values, whose last has the dtype `operand`, as the dtype `result`."""
    kind = np.dtype(operand).kind
    if op == "cast":
        template = _cast(np.dtype(operand), np.dtype(result))
    else:
        template = _ANY.get(op) or (_FLOAT if kind == "f" else _BOOL if kind == "b" else _INTEGER)[op]
    code = template.format(*values, T=operand, f="f" * (operand == "float32"))
    return code if result == "bool" else f"{result}({code})"


def _cast(source: np.dtype[np.generic], target: np.dtype[np.generic]) -> str:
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
