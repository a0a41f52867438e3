"""Layers: operators with parameters, which are sized by shape inference.

A layer called `fc` has parameters such as `fc_w` and `fc_b`, behind the names of any `net.scope`. Its result is the
blob `fc`, unless that name is in use.
"""

from collections.abc import Callable, Sequence
from typing import Any

from opgraph import math
from opgraph.dims import Dim, fixed, known
from opgraph.dtypes import is_float
from opgraph.errors import DefinitionError, ShapeError
from opgraph.net import Net
from opgraph.operators import shapes
from opgraph.operators.declare import require
from opgraph.schema import TensorSpec, registry
from opgraph.tensor_code import Blob, as_name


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
    shape = _filters(options, depth, channels // options.group, window)
    inputs = [x, _param(net, f"{name}_w", spec, shape, "XavierFill")]
    if bias:
        inputs.append(_param(net, f"{name}_b", spec, [channels], "ConstantFill"))
    return _result(net, "ConvTranspose", inputs, name, kernel=kernel, **args)


def batch_norm(net: Net, x: str, name: str, **args: Any) -> Blob:
    """SpatialBN, with its running statistics as state. `net.for_inference` puts it in test mode."""
    spec = _spec(net, x, name)
    shapes.require_rank(spec, 2)
    shape = [spec.shape[registry["SpatialBN"].parse_args(args).channel_axis]]
    affine = _affine(net, name, spec, shape)
    mean = net.state(f"{name}_mean", shape, dtype=spec.dtype, value=0)
    var = net.state(f"{name}_var", shape, dtype=spec.dtype, value=1)
    return _result(net, "SpatialBN", [x, *affine, mean, var], name, **args)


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
    net: Net,
    x: str,
    name: str,
    units: int,
    *,
    state: Sequence[str] | None = None,
    lengths: str | None = None,
    bidirectional: bool = False,
) -> tuple[Blob, tuple[Blob, Blob]]:
    """An LSTM over x of shape (batch, time, features). Gives every step's output, and the last (h, c).

    `state` is the first (h, c), each (batch, units), and by default zeros. A sequence keeps its state past its length.
    With `bidirectional`, a second one runs from each sequence's end, and its features follow the first one's.
    """

    def cell(layer: str, recurrent: Blob, gates: Blob, state: Sequence[Blob], timing: list[str]) -> Any:
        return net.LSTMUnit([*state, gates + net.FC([state[0], recurrent]), *timing])

    y, (h, c) = _recurrent(net, x, name, units, 4, cell, state or [None, None], lengths, bidirectional)
    return y, (h, c)


def gru(
    net: Net,
    x: str,
    name: str,
    units: int,
    *,
    state: str | None = None,
    lengths: str | None = None,
    bidirectional: bool = False,
) -> tuple[Blob, Blob]:
    """A GRU with PyTorch's formulas, used as `lstm` is. Gives every step's output, and the last h."""

    def cell(layer: str, recurrent: Blob, gates: Blob, state: Sequence[Blob], timing: list[str]) -> Any:
        bias = net.param(f"{layer}_h_b", (3 * units,), "ConstantFill", recurrent.dtype)
        reset, update, candidate = net.Split(gates, 3)
        h_reset, h_update, h_candidate = net.Split(net.FC([*state, recurrent, bias]), 3)
        joined = net.Concat([reset, update + h_update, candidate + net.Sigmoid(reset + h_reset) * h_candidate])
        return (net.GRUUnit([*state, joined, *timing]),)

    y, (h,) = _recurrent(net, x, name, units, 3, cell, [state], lengths, bidirectional)
    return y, h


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


def ctc_loss(net: Net, scores: str, labels: Any, lengths: Any, label_lengths: Any, *, blank: int = 0) -> Blob:
    """For each sequence, minus the logarithm of the probability of all its alignments, or infinity if it has none.

    `scores`, of shape (batch, time, classes), come before any softmax. `labels`, of shape (batch, longest), may be
    padded with anything.
    """
    shapes.require_rank(_spec(net, scores, "ctc_loss"), 3, 3)
    with net.adding_as("forward"):
        x, labels, lengths, label_lengths = map(math.asarray, (scores, labels, lengths, label_lengths))
        (batch, time, classes), longest = x.shape, labels.shape[1]
        places = math.arange(2 * longest + 1)
        lengths, label_lengths = _checked_below(net, lengths, time + 1), _checked_below(net, label_lengths, longest + 1)
        # A path goes through the labels, with a blank before, between and after them.
        is_label = (places % 2 == 1) & (places < 2 * label_lengths[:, None])
        path = math.where(is_label, math.pad(labels, ((0, 0), (0, 1)))[:, places // 2], blank)
        may_skip = is_label & (path != math.pad(path, ((0, 0), (2, 0)))[:, :-2])
        emitted = math.take_along_axis(math.log_softmax(x), _checked_below(net, path, classes)[:, None], -1)

        def step(earlier: Blob, row: tuple[Blob, Blob]) -> tuple[Blob, None]:
            """The log-probability of each place. A path reaches it by staying, moving on, or skipping a blank."""
            emission, t = row
            shifted = math.pad(earlier, ((0, 0), (2, 0)), constant_values=-math.inf)
            ways = math.stack([earlier, shifted[:, 1:-1], math.where(may_skip, shifted[:, :-2], -math.inf)])
            return math.where(t < lengths[:, None], math.logsumexp(ways, 0) + emission, earlier), None

        first = math.broadcast_to(math.where(places == 0, 0, -math.inf).astype(x.dtype), (batch, places.size))
        last, _ = net.scan(step, first, (emitted.swapaxes(0, 1), math.arange(time)))
        is_end = (places == 2 * label_lengths[:, None]) | (places == 2 * label_lengths[:, None] - 1)
        return Blob(-math.logsumexp(math.where(is_end, last, -math.inf), 1), net)


def _checked_below(net: Net, numbers: Any, limit: Any) -> Any:
    """The numbers as int64. Looking them up among the valid ones refuses the step if one is out of range."""
    return net.Gather([math.arange(limit), numbers], wrap_negative=False)


def _spec(net: Net, x: str, layer: str) -> TensorSpec:
    blob = as_name(x)
    spec = net.spec(blob)
    if spec is None:
        raise ShapeError(f"layer {layer!r} needs the shape of {blob!r}: declare what it comes from with `net.input`")
    is_weak_float = getattr(x, "is_weak", False) and is_float(spec.dtype)  # such as `pixels / 255`
    return TensorSpec(spec.shape, net.usual_float if is_weak_float else spec.dtype, blob=blob)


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
    scale = _param(net, f"{layer}_w", x, shape, "ConstantFill", value=1)
    return [scale, _param(net, f"{layer}_b", x, shape, "ConstantFill", value=0)]


def _recurrent(
    net: Net,
    x: str,
    name: str,
    units: int,
    gates: int,
    cell: Callable[..., Any],
    first: Sequence[str | None],
    lengths: str | None,
    bidirectional: bool,
) -> tuple[Blob, list[Blob]]:
    """Scans `cell` over time, in one direction or both. `first` has each part of the first state, or None for zeros."""
    spec = _spec(net, x, name)
    shapes.require_rank(spec, 3, 3)
    sequence = Blob(x, net).astype(spec.dtype).swapaxes(0, 1)
    directions = [name, f"{name}_reverse"] if bidirectional else [name]
    time, batch, _ = sequence.shape
    with net.adding_as("forward"):
        zeros = math.zeros((batch, len(directions) * units), spec.dtype)
        states = [math.split(zeros if each is None else each, len(directions), -1) for each in first]
        steps = None if lengths is None else math.arange(time).astype(Blob(lengths, net).known_dtype() or "int64")

    def run(layer: str, *state: Blob) -> tuple[Blob, ...]:
        from_x = fc(net, sequence, f"{layer}_x", gates * units, axis=-1)  # one product for all steps
        recurrent = _param(net, f"{layer}_h_w", spec, (gates * units, units), "XavierFill")

        def step(state: Sequence[Blob], row: tuple[Blob, Blob]) -> tuple[Any, Blob]:
            x_gates, t = row
            following = cell(layer, recurrent, x_gates, state, [] if lengths is None else [lengths, t])
            return following, following[0]

        last, ys = net.scan(step, state, (from_x, steps), reverse=layer != name)
        return ys.swapaxes(0, 1), *last

    ys, *lasts = zip(*map(run, directions, *states), strict=True)
    return _result(net, "Concat", ys, name, axis=-1), [net.Concat(each, axis=-1) for each in lasts]
