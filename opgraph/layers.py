"""Layers: operators with parameters, which are sized by shape inference."""

from typing import Any

from opgraph.blob import Blob
from opgraph.errors import ShapeError
from opgraph.net import Net
from opgraph.operators import shapes
from opgraph.schema import TensorSpec, registry
from opgraph.schema.dims import Dim, known


def fc(net: Net, x: str, name: str, units: int, *, bias: bool = True, axis: int = 1) -> Blob:
    """A fully connected layer, with parameters `<name>_w` and `<name>_b`. The axes from `axis` on are its features."""
    spec = _spec(net, x, name)
    _, features = shapes.as_matrix(spec, axis)
    weights = _weights(net, name, spec, (units, features), bias)
    y: Blob = net.add("FC", [x, *weights], name, name=name, axis=axis)
    return y


def conv(
    net: Net, x: str, name: str, channels: int, kernel: int | tuple[int, ...], *, bias: bool = True, **args: Any
) -> Blob:
    """A convolution, with parameters `<name>_w` and `<name>_b`. Other arguments, such as `stride`, go to Conv."""
    spec, options = _spec(net, x, name), registry["Conv"].parse_args({"kernel": kernel, **args})
    shapes.require_rank(spec, 3)
    depth, window = spec.shape[options.channel_axis] // options.group, options.window(spec.ndim - 2).kernel
    shape = (channels, depth, *window) if options.order == "NCHW" else (channels, *window, depth)
    y: Blob = net.add("Conv", [x, *_weights(net, name, spec, shape, bias)], name, name=name, kernel=kernel, **args)
    return y


def _spec(net: Net, x: str, layer: str) -> TensorSpec:
    spec = net.spec(x)
    if spec is None:
        raise ShapeError(f"layer {layer!r} needs the shape of {str(x)!r}: declare what it comes from with `net.input`")
    return TensorSpec(spec.shape, spec.dtype, blob=str(x))


def _weights(net: Net, layer: str, x: TensorSpec, shape: tuple[Dim, ...], bias: bool) -> list[Blob]:
    if not known(*shape):
        raise ShapeError(f"layer {layer!r} cannot size its weights, {shape}, as input {x} has a free dimension there")
    weights = net.param(f"{layer}_w", shape, dtype=x.dtype)
    return [weights, net.param(f"{layer}_b", shape[:1], "ConstantFill", x.dtype)] if bias else [weights]
