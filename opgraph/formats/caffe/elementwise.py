"""Layers that work element by element, and Softmax."""

import functools
import math

from opgraph.errors import FormatError
from opgraph.formats.caffe.layer import MANY, Layer, builtin
from opgraph.formats.protos import Message, enum_name
from opgraph.operators import shapes

_SAME_OPERATOR = {"AbsVal": "Abs", "BNLL": "Softplus", "Sigmoid": "Sigmoid", "TanH": "Tanh"}


@builtin(*_SAME_OPERATOR)
def activation(layer: Layer) -> None:
    layer.emit(_SAME_OPERATOR[layer.message.type])


@builtin("ReLU")
def relu(layer: Layer) -> None:
    if slope := layer.message.relu_param.negative_slope:
        layer.emit("LeakyRelu", alpha=slope)
    else:
        layer.emit("Relu")


@builtin("ELU")
def elu(layer: Layer) -> None:
    layer.emit("Elu", alpha=layer.message.elu_param.alpha)


@builtin("Clip")
def clip(layer: Layer) -> None:
    layer.emit("Clip", min=layer.message.clip_param.min, max=layer.message.clip_param.max)


@builtin("Swish")
def swish(layer: Layer) -> None:
    gate = layer.net.Sigmoid(layer.net.Scale(layer.bottom, scale=layer.message.swish_param.beta))
    layer.emit("Mul", [layer.bottom, gate])


@builtin("Threshold")
def threshold(layer: Layer) -> None:
    bound = layer.net.ConstantFill([], value=layer.message.threshold_param.threshold)
    layer.emit("Cast", layer.net.GT([layer.bottom, bound]), to="float32")


@builtin("Dropout")
def dropout(layer: Layer) -> None:
    p = layer.message.dropout_param
    x = layer.bottom if p.scale_train else layer.net.Scale(layer.bottom, scale=1 - p.dropout_ratio)
    layer.emit("Dropout", x, ratio=p.dropout_ratio, is_test=layer.is_test)


@builtin("Power")
def power(layer: Layer) -> None:
    p = layer.message.power_param
    if p.power == 1:
        layer.emit("Linear", alpha=p.scale, beta=p.shift)
    else:
        layer.emit("Pow", layer.net.Linear(layer.bottom, alpha=p.scale, beta=p.shift), exponent=p.power)


def _log_of_base(settings: Message) -> float:
    if settings.base == -1:  # Caffe's way to say e
        return 1.0
    if settings.base <= 0 or settings.base == 1:
        raise FormatError(f"its base must be positive and not 1, or -1 for e, but is {settings.base}")
    return math.log(settings.base)


@builtin("Exp")
def exp(layer: Layer) -> None:
    p = layer.message.exp_param
    layer.emit("Exp", layer.net.Linear(layer.bottom, alpha=p.scale * _log_of_base(p), beta=p.shift * _log_of_base(p)))


@builtin("Log")
def log(layer: Layer) -> None:
    p, net = layer.message.log_param, layer.net
    layer.emit("Scale", net.Log(net.Linear(layer.bottom, alpha=p.scale, beta=p.shift)), scale=1 / _log_of_base(p))


@builtin("Eltwise", bottoms=(2, MANY))
def eltwise(layer: Layer) -> None:
    p, net, terms = layer.message.eltwise_param, layer.net, layer.bottoms
    operation = enum_name(p, "operation")
    shapes.require_same_shape(*map(layer.spec, terms))
    if p.coeff and len(p.coeff) != len(terms):
        raise FormatError(f"it has {len(p.coeff)} coefficients for {len(terms)} bottoms")
    if operation == "PROD":
        layer.emit("Mul", [functools.reduce(lambda a, b: net.Mul([a, b]), terms[:-1]), terms[-1]])
    elif operation == "MAX":
        layer.emit("Max", [terms[1], terms[0], *terms[2:]])  # in a tie, Caffe's gradient goes to the second bottom
    else:
        factors = p.coeff or [1] * len(terms)
        layer.emit("Sum", [x if by == 1 else net.Scale(x, scale=by) for x, by in zip(terms, factors, strict=True)])


def softmax_into(layer: Layer, top: str, axis: int) -> None:
    """Caffe's Softmax runs along one axis, but the operator along all from `axis` on."""
    net, axis, last = layer.net, layer.axis(axis), len(layer.shape) - 1
    if axis == last:
        net.Softmax(layer.bottom, top, name=layer.name or None, axis=last)
    else:
        order = list(range(last + 1))
        order[axis], order[last] = last, axis
        swapped = net.Softmax(net.Transpose(layer.bottom, axes=order), name=layer.name or None, axis=last)
        net.Transpose(swapped, top, axes=order)


@builtin("Softmax")
def softmax(layer: Layer) -> None:
    softmax_into(layer, layer.tops[0], layer.message.softmax_param.axis)
