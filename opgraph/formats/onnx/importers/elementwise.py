"""Converters of elementwise operators."""

import numpy as np

from opgraph.dtypes import is_float
from opgraph.formats.onnx.importers import tensors
from opgraph.formats.onnx.importers.node import CONVERTERS, Converter, Node, converts, require

_SAME_NAME = (
    *("Abs", "Ceil", "Floor", "Round", "Sign", "Reciprocal", "Sqrt", "Exp", "Expm1", "Log", "Log1p", "Erf", "IsNaN"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
    *("Relu", "Sigmoid", "Softplus", "Softsign", "Mish"),
    *("Add", "Sub", "Mul", "Div", "Sum", "Mean", "Max", "Min", "Where"),
    *("Not", "And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor"),
)
_RENAMED = {
    "Neg": "Negative",
    "Equal": "EQ",
    "Less": "LT",
    "LessOrEqual": "LE",
    "Greater": "GT",
    "GreaterOrEqual": "GE",
}


def _direct(type: str, **attributes: str) -> Converter:
    """One operator on the same inputs. `attributes` names the attribute that gives each argument."""
    return lambda node: node.op(type, *node.inputs, **{argument: node[name] for argument, name in attributes.items()})


CONVERTERS.update({name: _direct(name) for name in _SAME_NAME})
CONVERTERS.update({name: _direct(ours) for name, ours in _RENAMED.items()})
CONVERTERS.update({name: _direct(name, alpha="alpha") for name in ("Elu", "LeakyRelu", "ThresholdedRelu")})
CONVERTERS["Selu"] = _direct("Selu", alpha="alpha", scale="gamma")
CONVERTERS["HardSigmoid"] = _direct("HardSigmoid", alpha="alpha", beta="beta")


@converts("Identity")
def identity(node: Node) -> str:
    return node.x


@converts("Cast", "CastLike")
def cast(node: Node) -> str:
    node.ignore("saturate", "round_mode")  # these concern 8-bit floats
    dtype = node.dtype(node.inputs[1]) if node.input(1) else tensors.dtype_of(node["to"], "its result")
    return node.cast(node.x, dtype)


@converts("Gelu")
def gelu(node: Node) -> str:
    return node.op("Gelu", node.x, fast_gelu=node.choice("approximate", "none", "tanh") == "tanh")


@converts("PRelu")
def prelu(node: Node) -> str:
    x, slope = node.inputs
    return node.op("Where", node.op("GT", x, 0), x, node.op("Mul", x, slope))


@converts("Pow")
def power(node: Node) -> str:
    base, exponent = node.inputs
    value = node.builder.fixed(exponent)
    if value is not None and value.size == 1 and value.ndim <= node.ndim(base) and value.item() in (2, 3):
        return node.op("Sqr" if value.item() == 2 else "Cube", base)
    if is_float(node.dtype(base)):
        return _float_power(node, base, exponent)
    if is_float(node.dtype(exponent)):
        return _truncated_power(node, base, exponent)
    return _integer_power(node, base, exponent)


def _float_power(node: Node, base: str, exponent: str) -> str:
    y = node.op("Pow", base, node.cast(exponent, node.dtype(base)))
    value = node.builder.fixed(exponent)
    if is_float(node.dtype(exponent)) or (value is not None and (np.abs(value) < 2**24).all()):
        return y
    # As a float, a large odd exponent is even.
    is_odd = node.op("NE", node.op("BitwiseAnd", exponent, 1), 0)
    return node.op("Where", node.op("And", is_odd, node.op("LT", base, 0)), node.op("Negative", node.op("Abs", y)), y)


def _integer_power(node: Node, base: str, exponent: str) -> str:
    dtype = node.dtype(base)
    common = dtype if node.dtype(exponent) == dtype else "int64"
    return node.cast(node.op("Pow", node.cast(base, common), node.cast(exponent, common)), dtype)


def _truncated_power(node: Node, base: str, exponent: str) -> str:
    """Integers to a float power. It is exact where the exponent is whole."""
    wide = node.op("Pow", node.cast(base, "float64"), node.cast(exponent, "float64"))
    # A whole root that is computed a hair too low must not be truncated to the number below.
    nearest = node.op("Round", wide)
    error = node.op("Abs", node.op("Sub", wide, nearest))
    tolerance = node.op("Scale", node.op("Abs", wide), scale=1e-13)
    root = node.cast(node.op("Where", node.op("LE", error, tolerance), nearest, wide), node.dtype(base))
    exact = _integer_power(node, base, node.cast(exponent, "int64"))
    return node.op("Where", node.op("EQ", node.op("Round", exponent), exponent), exact, root)


@converts("Mod")
def mod(node: Node) -> str:
    return node.op("Remainder", *node.inputs, sign_follow_divisor=not node["fmod"])


def flipped_bits(node: Node, x: str) -> str:
    return node.op("BitwiseXor", x, np.asarray(~np.zeros((), node.dtype(x))))


@converts("BitwiseNot")
def bitwise_not(node: Node) -> str:
    return flipped_bits(node, node.x)


@converts("BitShift")
def bit_shift(node: Node) -> str:
    return node.op("BitShift", *node.inputs, direction=node.choice("direction", "LEFT", "RIGHT").lower())


@converts("IsInf")
def is_infinite(node: Node) -> str:
    # Nothing equals NaN, so it stands for a side that is not wanted.
    high = np.inf if node["detect_positive"] else np.nan
    low = -np.inf if node["detect_negative"] else np.nan
    return node.op("Or", node.op("EQ", node.x, high), node.op("EQ", node.x, low))


@converts("Clip")
def clip(node: Node) -> str:
    if node.version < 11:
        return node.op("Clip", node.x, min=node["min"], max=node["max"])
    given = {name: blob for name, blob in (("min", node.input(1)), ("max", node.input(2))) if blob}
    fixed = {name: node.builder.fixed(blob) for name, blob in given.items()}
    bounds = {name: value.item() for name, value in fixed.items() if value is not None and value.size == 1}
    are_fixed = given.keys() == bounds.keys()
    are_ordered = bounds.get("min", -np.inf) <= bounds.get("max", np.inf)
    if is_float(node.dtype(node.x)) and are_fixed and are_ordered:
        return node.op("Clip", node.x, **bounds)
    y = node.op("Max", node.x, node.scalar(given["min"])) if "min" in given else node.x
    return node.op("Min", y, node.scalar(given["max"])) if "max" in given else y


def _ratio(node: Node, training: bool) -> float:
    blob = node.input(1)
    if not blob or not (training or blob in node.builder.values):
        return float(node["ratio"] if node.version < 12 else 0.5)
    given = node.setting(blob, "the ratio")
    require(given.size == 1, "the ratio must have one element")
    return float(given.item())


@converts("Dropout")
def dropout(node: Node) -> list[str]:
    node.ignore("seed")  # the workspace has the seed
    mode = node.input(2)
    is_fed = bool(mode) and mode not in node.builder.values
    training = node.builder.training or is_fed or bool(mode and node.builder.values[mode].any())
    y, *masks = node.ops("Dropout", node.output_count, node.x, ratio=_ratio(node, training), is_test=not training)
    if is_fed:
        y = node.op("Where", node.scalar(mode), y, node.x)
        masks = [node.op("Or", mask, node.op("Not", node.scalar(mode))) for mask in masks]
    return [y, *(mask if node.version >= 10 else node.cast(mask, node.dtype(y)) for mask in masks)]
