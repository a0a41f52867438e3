"""Layers with parameters, other than convolutions."""

from opgraph.dims import Shape, product
from opgraph.errors import FormatError
from opgraph.formats.caffe.layer import Layer, builtin
from opgraph.formats.protos import Message
from opgraph.operators import shapes


def filler_or(settings: Message, field: str, value: float) -> Message | float:
    return getattr(settings, field) if settings.HasField(field) else value


@builtin("InnerProduct")
def inner_product(layer: Layer) -> None:
    p = layer.message.inner_product_param
    axis = layer.axis(p.axis)
    shape = [p.num_output, product(layer.shape[axis:])]
    w = layer.param("w", shape[::-1] if p.transpose else shape, p.weight_filler)
    bias = [layer.param("b", [p.num_output], p.bias_filler)] if p.bias_term else []
    layer.emit("FC", [layer.bottom, layer.net.Transpose(w) if p.transpose else w, *bias], axis=axis)


@builtin("Embed")
def embed(layer: Layer) -> None:
    p, net = layer.message.embed_param, layer.net
    lookup = [layer.param("w", [p.input_dim, p.num_output], p.weight_filler), net.Cast(layer.bottom, to="int64")]
    if p.bias_term:
        layer.emit("Add", [net.Gather(lookup, wrap_negative=False), layer.param("b", [p.num_output], p.bias_filler)])
    else:
        layer.emit("Gather", lookup, wrap_negative=False)


@builtin("Parameter", bottoms=(0, 0))
def parameter(layer: Layer) -> None:
    layer.emit("Copy", layer.param("w", layer.message.parameter_param.shape.dim))


@builtin("PReLU")
def prelu(layer: Layer) -> None:
    p = layer.message.prelu_param
    slopes = 1 if p.channel_shared else layer.shape[layer.axis(1)]
    layer.emit("PRelu", [layer.bottom, layer.param("slope", [slopes], filler_or(p, "filler", 0.25))])


@builtin("BatchNorm")
def batch_norm(layer: Layer) -> None:
    p = layer.message.batch_norm_param
    if p.scale_bias:
        raise FormatError("a scale and bias of its own, which `scale_bias` asks for, are not supported")
    if len(layer.shape) == 1:  # Caffe takes a vector for one channel
        _normalize_batch(layer, layer.net.ExpandDims(layer.bottom, dims=[1]))
        layer.emit("FlattenToVec", layer.tops)
    else:
        _normalize_batch(layer, layer.bottom)


def _normalize_batch(layer: Layer, x: str) -> None:
    p, net = layer.message.batch_norm_param, layer.net
    channels = layer.spec(x).shape[shapes.axis_of(layer.spec(x), 1)]
    if layer.stored:
        if len(layer.stored) != 3 or layer.stored[2].size != 1:
            raise FormatError("the weights do not fit: it needs three blobs, of means, variances and one factor")
        *sums, weight = layer.stored  # Caffe keeps running sums, and the weight that they have gathered
        layer.stored = [*(each / weight.item() if weight.item() else each * 0 for each in sums), weight]
    mean = layer.param("mean", [channels], 0, trainable=False)
    variance = layer.param("var", [channels], 1, trainable=False)
    factor = layer.param("factor", [1], 0, trainable=False)
    uses_global_stats = p.use_global_stats if p.HasField("use_global_stats") else layer.is_test
    if uses_global_stats:
        scale, bias = (net.ConstantFill(mean, value=value) for value in (1.0, 0.0))  # Caffe has a Scale layer for these
        layer.emit("SpatialBN", [x, scale, bias, mean, variance], is_test=True, epsilon=p.eps)
    else:
        layer.emit("CaffeBatchNorm", [x, mean, variance, factor], epsilon=p.eps, momentum=p.moving_average_fraction)


def _spanned(layer: Layer, settings: Message) -> tuple[int, Shape]:
    """The axis at which the second operand of a Scale or Bias begins, and its shape."""
    if len(layer.bottoms) == 2:
        shape = layer.spec(layer.bottoms[1]).shape
        return (layer.axis(settings.axis) if shape else 0), shape
    if settings.num_axes == 0:
        return 0, ()
    axis = layer.axis(settings.axis)
    if not -1 <= settings.num_axes <= len(layer.shape) - axis:
        raise FormatError(f"{settings.num_axes} axes from axis {axis} on are not within shape {layer.shape}")
    return axis, layer.shape[axis:] if settings.num_axes == -1 else layer.shape[axis : axis + settings.num_axes]


@builtin("Scale", bottoms=(1, 2))
def scale(layer: Layer) -> None:
    p = layer.message.scale_param
    axis, shape = _spanned(layer, p)
    operands = [layer.bottom, *(layer.bottoms[1:] or [layer.param("w", shape, filler_or(p, "filler", 1))])]
    if p.bias_term:
        scaled = layer.net.Mul(operands, broadcast=True, axis=axis)
        layer.emit("Add", [scaled, layer.param("b", shape, p.bias_filler)], broadcast=True, axis=axis)
    else:
        layer.emit("Mul", operands, broadcast=True, axis=axis)


@builtin("Bias", bottoms=(1, 2))
def bias(layer: Layer) -> None:
    p = layer.message.bias_param
    axis, shape = _spanned(layer, p)
    operands = [layer.bottom, *(layer.bottoms[1:] or [layer.param("b", shape, p.filler)])]
    layer.emit("Add", operands, broadcast=True, axis=axis)
