"""Caffe's fillers, as operators."""

import math
from collections.abc import Sequence

from opgraph.errors import FormatError
from opgraph.formats.protos import Message, enum_name
from opgraph.net import Net


def fill(net: Net, blob: str, shape: Sequence[int], filler: Message) -> None:
    """Appends the operators that fill `blob`."""
    match filler.type:
        case "constant":
            net.ConstantFill([], blob, shape=shape, value=filler.value)
        case "uniform":
            net.UniformFill([], blob, shape=shape, min=filler.min, max=filler.max)
        case "gaussian" if filler.sparse < 0 or not shape:
            net.GaussianFill([], blob, shape=shape, mean=filler.mean, std=filler.std)
        case "gaussian":
            share = net.ConstantFill([], value=filler.sparse / max(shape[0], 1))
            mask = net.Cast(net.LT([net.UniformFill([], shape=shape), share]))
            net.Mul([net.GaussianFill([], shape=shape, mean=filler.mean, std=filler.std), mask], blob)
        case "xavier":
            bound = math.sqrt(3 / _fan(shape, filler))
            net.UniformFill([], blob, shape=shape, min=-bound, max=bound)
        case "msra":
            net.GaussianFill([], blob, shape=shape, std=math.sqrt(2 / _fan(shape, filler)))
        case "positive_unitball":
            rows = net.Flatten(net.UniformFill([], shape=shape))
            net.Reshape(net.Div([rows, net.ReduceSum(rows, axes=[1])]), blob, shape=shape)
        case "bilinear" if len(shape) == 4 and shape[2] == shape[3]:
            factor = math.ceil(shape[3] / 2)
            tent = [1 - abs(cell - (shape[3] - 1) / 2) / factor for cell in range(shape[3])]
            row, column = (net.GivenTensorFill([], shape=axes, values=tent) for axes in ([len(tent)], [len(tent), 1]))
            net.Mul([net.ConstantFill([], shape=shape, value=1.0), net.Mul([row, column])], blob)
        case _:
            raise FormatError(f"there is no filler {filler.type!r} for a blob of shape {tuple(shape)}")


def _fan(shape: Sequence[int], filler: Message) -> float:
    fan_in, fan_out = math.prod(shape[1:]), math.prod([*shape[:1], *shape[2:]])
    fans = {"FAN_IN": fan_in, "FAN_OUT": fan_out, "AVERAGE": (fan_in + fan_out) / 2}
    return max(fans[enum_name(filler, "variance_norm")], 1)
