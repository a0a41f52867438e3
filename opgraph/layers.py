"""Layers: operators with parameters, which are sized by shape inference.

A layer called `fc` has parameters such as `fc_w` and `fc_b`, behind the names of any `net.scope`. Its result is the
blob `fc`, unless that name is in use.
"""

from collections.abc import Sequence
from typing import Any

from opgraph.dims import Dim, fixed, known
from opgraph.errors import DefinitionError, ShapeError
from opgraph.net import Net
from opgraph.operators import shapes
from opgraph.operators.declare import require
from opgraph.schema import TensorSpec, registry
from opgraph.tensor_code import Blob, as_names


def fc(net: Net, x: str, name: str, units: int, *, bias: bool = True, axis: int = 1) -> Blob:
    """A fully connected layer. The axes from `axis` on are its features, so `axis=-1` suits sequences."""
    spec = _spec(net, x, name)
    _, features = shapes.as_matrix(spec, axis)
    return _result(net, "FC", [x, *_weights(net, name, spec, (units, features), bias)], name, axis=axis)


def conv(
    net: Net, x: str, name: str, channels: int, kernel: int | tuple[int, ...], *, bias: bool = True, **args: Any
) -> Blob:
    """A convolution. Other arguments, such as `stride`, `pad` and `group`, go to Conv."""
    spec, options, depth, window = _convolving(net, "Conv", x, name, kernel, args)
    shape = _filters(options, channels, depth // options.group, window)
    return _result(net, "Conv", [x, *_weights(net, name, spec, shape, bias)], name, kernel=kernel, **args)


def conv_transpose(
    net: Net, x: str, name: str, channels: int, kernel: int | tuple[int, ...], *, bias: bool = True, **args: Any
) -> Blob:
    """A transposed convolution. Other arguments, such as `stride`, `pad` and `adj`, go to ConvTranspose."""
    spec, options, depth, window = _convolving(net, "ConvTranspose", x, name, kernel, args)
    require(channels % options.group == 0, f"layer {name!r}: {channels} channels do not form {options.group} groups")
    inputs = [
        x,
        _param(net, f"{name}_w", spec, _filters(options, depth, channels // options.group, window), "XavierFill"),
    ]
    inputs += [_param(net, f"{name}_b", spec, [channels], "ConstantFill")] if bias else []
    return _result(net, "ConvTranspose", inputs, name, kernel=kernel, **args)


def batch_norm(net: Net, x: str, name: str, **args: Any) -> Blob:
    """SpatialBN, with its running statistics as state. `net.for_inference` puts it in test mode."""
    spec = _spec(net, x, name)
    shapes.require_rank(spec, 2)
    shape = [spec.shape[registry["SpatialBN"].parse_args(args).channel_axis]]
    affine = _affine(net, name, spec, shape)
    firsts = {"mean": 0, "var": 1}
    running = [net.state(f"{name}_{kind}", shape, dtype=spec.dtype, value=first) for kind, first in firsts.items()]
    return _result(net, "SpatialBN", [x, *affine, *running], name, **args)


def layer_norm(net: Net, x: str, name: str, *, axis: int = -1, epsilon: float = 1e-5) -> Blob:
    """LayerNorm over the axes from `axis` on."""
    spec = _spec(net, x, name)
    affine = _affine(net, name, spec, spec.shape[shapes.axis_of(spec, axis) :])
    return _result(net, "LayerNorm", [x, *affine], name, axis=axis, epsilon=epsilon)


def rms_norm(net: Net, x: str, name: str, *, axis: int = -1, epsilon: float = 1e-6) -> Blob:
    """RMSNorm over the axes from `axis` on."""
    spec = _spec(net, x, name)
    scale = _param(net, f"{name}_w", spec, spec.shape[shapes.axis_of(spec, axis) :], "ConstantFill", value=1)
    return _result(net, "RMSNorm", [x, scale], name, axis=axis, epsilon=epsilon)


def group_norm(net: Net, x: str, name: str, groups: int = 32, **args: Any) -> Blob:
    """GroupNorm. Other arguments, such as `epsilon` and `order`, go to it."""
    spec, args = _spec(net, x, name), {"group": groups, **args}
    options = registry["GroupNorm"].parse_args(args)
    shapes.require_groups(options, spec, options.group)
    return _result(net, "GroupNorm", [x, *_affine(net, name, spec, [spec.shape[options.channel_axis]])], name, **args)


def dropout(net: Net, x: str, name: str = "dropout", ratio: float = 0.5) -> Blob:
    """Dropout, which `net.for_inference` switches off."""
    return _result(net, "Dropout", [x], name, ratio=ratio)


def embedding(net: Net, indices: str, name: str, rows: int, dim: int, *, dtype: str = "float32") -> Blob:
    """A row of `dim` numbers for each index. The table's gradient is sparse."""
    table = net.param(f"{name}_w", (rows, dim), "GaussianFill", dtype)
    return _result(net, "Gather", [table, indices], name, wrap_negative=False)


def lstm(
    net: Net, x: str, name: str, units: int, *, state: Sequence[str] | None = None, lengths: str | None = None
) -> tuple[Blob, tuple[Blob, Blob]]:
    """An LSTM, unrolled over x of shape (batch, time, features). Gives every step's output, and the last (h, c).

    `state` is the first (h, c), each (batch, units), and by default zeros. A sequence keeps its state past its length.
    """
    steps, recurrent = _unrolled(net, x, name, 4 * units, units)
    h, c = state or [_zero_state(net, steps[0], units)] * 2
    outputs = []
    for t, gates in enumerate(steps):
        h, c = net.LSTMUnit([h, c, gates + net.FC([h, recurrent]), *_timing(net, lengths, t)])
        outputs.append(h)
    return _result(net, "Concat", outputs, name, axis=1, add_axis=True), (Blob(h, net), Blob(c, net))


def gru(
    net: Net, x: str, name: str, units: int, *, state: str | None = None, lengths: str | None = None
) -> tuple[Blob, Blob]:
    """A GRU with PyTorch's formulas, used as `lstm` is. Gives every step's output, and the last h."""
    steps, recurrent = _unrolled(net, x, name, 3 * units, units)
    bias = net.param(f"{name}_h_b", (3 * units,), "ConstantFill", _spec(net, x, name).dtype)
    h, outputs = state or _zero_state(net, steps[0], units), []
    for t, gates in enumerate(steps):
        (reset, update, candidate), from_h = net.Split(gates, 3), net.Split(net.FC([h, recurrent, bias]), 3)
        joined = net.Concat([reset, update + from_h[1], candidate + net.Sigmoid(reset + from_h[0]) * from_h[2]])
        h = net.GRUUnit([h, joined, *_timing(net, lengths, t)])
        outputs.append(h)
    return _result(net, "Concat", outputs, name, axis=1, add_axis=True), Blob(h, net)


def attention(
    net: Net,
    x: str,
    name: str,
    heads: int = 1,
    *,
    memory: str | None = None,
    causal: bool = False,
    mask: str | None = None,
    dropout: float = 0.0,
) -> Blob:
    """Multi-head attention from x, of shape (batch, time, features), to `memory`, or else to itself.

    `causal` hides later steps. `mask` is a bool blob, true where attending is allowed, which broadcasts to
    (batch, heads, time, memory's time). A step that may attend to nothing gathers zeros. `dropout` is the share of
    the attention weights that training drops.
    """
    spec = _spec(net, x, name)
    shapes.require_rank(spec, 3, 3)
    dim = spec.shape[-1]
    divides = known(dim) and heads > 0 and dim % heads == 0
    require(divides, f"layer {name!r}: the features of {spec} do not form {heads} heads")
    dim = int(dim)
    if memory is None:
        parts = net.Split(fc(net, x, f"{name}_qkv", 3 * dim, axis=-1), 3, axis=-1)
    else:
        query = fc(net, x, f"{name}_q", dim, axis=-1)
        parts = [query, *net.Split(fc(net, memory, f"{name}_kv", 2 * dim, axis=-1), 2, axis=-1)]
    q, k, v = (net.Transpose(net.Reshape(part, shape=[0, 0, heads, -1]), axes=[0, 2, 1, 3]) for part in parts)
    masks = [] if mask is None else [mask]
    mixed = net.Transpose(net.Attention([q, k, v, *masks], causal=causal, dropout=dropout), axes=[0, 2, 1, 3])
    return fc(net, net.Reshape(mixed, shape=[0, 0, -1]), name, dim, axis=-1)


def _spec(net: Net, x: str, layer: str) -> TensorSpec:
    (blob,) = as_names([x])
    spec = net.spec(blob)
    if spec is None:
        raise ShapeError(f"layer {layer!r} needs the shape of {blob!r}: declare what it comes from with `net.input`")
    return TensorSpec(spec.shape, spec.dtype, blob=blob)


def _result(net: Net, type: str, inputs: Sequence[str], layer: str, **args: Any) -> Blob:
    if not isinstance(layer, str):
        raise DefinitionError(f"a layer's third argument is its name, but {layer!r} came: give the others by keyword")
    name = net.scoped(layer)
    y: Blob = net.append(type, inputs, net.unused(name), args, name=name)
    return y


def _param(net: Net, name: str, x: TensorSpec, shape: Sequence[Dim], fill: str, **args: Any) -> Blob:
    require(
        known(*shape),
        f"the size of parameter {name!r} depends on a free dimension of {x}. "
        "To fix that, declare the net's input again by `net.input`, with sizes",
    )
    return net.param(name, fixed(shape), fill, x.dtype, **args)


def _convolving(net: Net, type: str, x: str, layer: str, kernel: Any, args: dict[str, Any]) -> tuple[Any, ...]:
    """The input's spec, the parsed arguments, the input's channels and the window's shape."""
    spec, options = _spec(net, x, layer), registry[type].parse_args({"kernel": kernel, **args})
    shapes.require_rank(spec, 3)
    shapes.require_groups(options, spec, options.group)
    return spec, options, spec.shape[options.channel_axis], options.window(spec.ndim - 2).kernel


def _filters(options: Any, count: Dim, depth: Dim, window: Sequence[int]) -> Sequence[Dim]:
    return (count, depth, *window) if options.order == "NCHW" else (count, *window, depth)


def _weights(net: Net, layer: str, x: TensorSpec, shape: Sequence[Dim], bias: bool) -> list[Blob]:
    weights = _param(net, f"{layer}_w", x, shape, "XavierFill")
    return [weights, _param(net, f"{layer}_b", x, shape[:1], "ConstantFill")] if bias else [weights]


def _affine(net: Net, layer: str, x: TensorSpec, shape: Sequence[Dim]) -> list[Blob]:
    firsts = {"w": 1, "b": 0}
    return [_param(net, f"{layer}_{kind}", x, shape, "ConstantFill", value=first) for kind, first in firsts.items()]


def _unrolled(net: Net, x: str, layer: str, gates: int, units: int) -> tuple[list[Blob], Blob]:
    """Each step's share of the gates, from one product over all steps, and the recurrent weights."""
    spec = _spec(net, x, layer)
    shapes.require_rank(spec, 3, 3)
    require(known(spec.shape[1]) and spec.shape[1], f"layer {layer!r} is unrolled, so axis 1 of {spec} needs a size")
    steps = net.Split(fc(net, x, f"{layer}_x", gates, axis=-1), spec.shape[1], axis=1, add_axis=True)
    recurrent = _param(net, f"{layer}_h_w", spec, (gates, units), "XavierFill")
    return [Blob(step, net) for step in as_names(steps)], recurrent


def _zero_state(net: Net, gates: str, units: int) -> str:
    return str(net.FillLike(net.Slice(gates, starts=[0, 0], ends=[-1, units])))


def _timing(net: Net, lengths: str | None, step: int) -> list[str]:
    return [] if lengths is None else [lengths, net.ConstantFill(value=step)]
