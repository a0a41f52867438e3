"""Ways to extend a net from a blob x, which has at least one axis. Each gives a blob of the net's dtype.

A move that is to be counted gives its last operator a `name`.
"""

import functools
import math

import numpy as np

import opgraph as og
from tests.support.random_nets.builder import is_fixed, require

_UNARY = "Sin", "Tanh", "Sigmoid", "Negative", "Copy", "StopGradient", "Softsign", "Elu", "Relu", "Gelu", "Abs"


def elementwise(b, x):
    if b.chance(0.4):
        return b.last(b.pick(_UNARY), [x])
    return b.last(b.pick(["Add", "Sub", "Mul", "Mul", "Sum"]), b.choices.sample([x, b.partner(x)], 2))


def reduction(b, x):
    axis = b.pick(range(x.ndim))
    extrema = ["ReduceMax"] if b.is_never_empty(*x.shape) else []
    type = b.pick(["ReduceSum", "ReduceMean", "ReduceL2", *extrema])
    return b.last(type, [x], axes=[axis], keepdims=x.ndim == 1 or b.chance(0.5))


def running_sum(b, x):
    return b.last("Cumulative", [x, b.net.ConstantFill(value=b.pick(range(x.ndim)))], reverse=b.chance(0.5))


def rearrangement(b, x):
    axis, order = b.pick(range(x.ndim)), b.choices.sample(range(x.ndim), x.ndim)
    match b.pick(["Transpose", "Reshape", "Slice", "Concat", "Pad"]):
        case "Transpose":
            return b.last("Transpose", [x], axes=order)
        case "Reshape":
            require(b.is_never_empty(*x.shape))
            return b.last("Reshape", [x], shape=[x.shape[each] for each in order])
        case "Slice":
            require(is_fixed(*x.shape[: axis + 1]))
            return b.last("Slice", [x], starts=[0] * axis + [b.pick(range(x.shape[axis]))], ends=[-1] * (axis + 1))
        case "Concat":
            return b.last("Concat", [x, b.alike(x)], axis=axis)
    mode = b.pick(["constant", "edge"]) if b.is_never_empty(*x.shape) else "constant"
    return b.last("Pad", [x], pads=[b.pick([0, 0, 1]) for _ in range(2 * x.ndim)], mode=mode)


def lookup(b, x):
    axis = b.pick([0, b.pick(range(x.ndim))])
    require(b.is_never_empty(x.shape[axis]))
    indices = b.integers([b.size()], 0, x.shape[axis] if is_fixed(x.shape[axis]) else 1)
    if axis or b.chance(0.3):
        return b.last("Gather", [x, indices], axis=axis)
    return b.last(b.pick(["ScatterAdd", "ScatterAssign"]), [x, indices, b.new([*indices.shape, *x.shape[1:]])])


def rows(b, x):
    axis = b.pick([x.ndim - 1, b.pick(range(x.ndim))])
    row, last = x.shape[axis:], functools.partial(b.last, name="row-wise operators")
    match b.pick(["Softmax", "LogSoftmax", "LayerNorm", "RMSNorm", "SoftmaxWithLoss", "GroupNorm"]):
        case "LayerNorm":
            return last("LayerNorm", [x, *(b.new(row) for _ in range(b.pick([0, 2])))], axis=axis, epsilon=0.1)
        case "RMSNorm":
            return last("RMSNorm", [x, *(b.new(row) for _ in range(b.pick([0, 1])))], axis=axis, epsilon=0.1)
        case "SoftmaxWithLoss":
            require(is_fixed(*row))
            labels, smoothing = b.integers(x.shape[:axis], -1, math.prod(row)), b.pick([0, 0.1])
            results = b.net.SoftmaxWithLoss([x, labels], axis=axis, ignore_index=-1, label_smoothing=smoothing)
            return last("Add", list(results))
        case "GroupNorm":
            require(x.ndim > 2 and is_fixed(channels := x.shape[1]))
            group = b.pick([each for each in (1, 2, channels) if channels % each == 0])
            return last("GroupNorm", [x, b.new([channels]), b.new([channels])], group=group, epsilon=0.1)
        case type:
            return last(type, [x], axis=axis)


def tensor_code(b, x):
    axis, other = b.pick(range(x.ndim)), b.partner(x)
    before = (slice(None),) * axis
    expressions = [
        lambda: x[(*before, b.pick([slice(None, None, 2), slice(None, None, -1), slice(-2, None), slice(3)]))],
        lambda: og.math.where(x > 0.3, x * other, 0.5 - x),
        lambda: og.math.maximum(x, other) / (1 + x * x),
        lambda: (x - x.mean(axis, keepdims=True)) / og.math.sqrt(x.var(axis, keepdims=True) + 0.1),
        lambda: x * og.math.cos(og.math.arange(x.shape[-1]) / 3),
        lambda: x.clip(-0.7, 0.9) ** 2 + (other > 0.2),
        lambda: og.math.stack([x, b.alike(x)], axis).sum(b.pick(range(x.ndim + 1))),
        lambda: og.math.roll(x, b.pick([-1, 2]), axis),
        lambda: og.math.sort(x, axis),
        lambda: (x.astype(b.pick(["float16", "bfloat16", "float32"])) * 1.5).astype(b.dtype),
        lambda: x[..., None] if x.ndim < 4 else x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]),
    ]
    if x.ndim > 1:
        expressions += [lambda: og.math.tril(x, b.pick([-1, 0, 1])), lambda: og.math.einsum("...ij,...ik->...jk", x, x)]
    return b.last("Copy", [b.pick(expressions)()], name="tensor code")


def product(b, x):
    if x.ndim > 1 and b.chance(0.3):
        require(b.has_room(*x.shape[:-2], *[max(x.shape[-2:], key=b.most)] * 2))
        return b.last("BatchMatMul", [x, b.alike(x)], **{b.pick(["trans_a", "trans_b"]): True})
    units, depth = b.size(), x.shape[-1]
    if b.chance(0.3):
        return b.last("BatchMatMul", [x, b.weights([depth, units], [depth])])
    bias = [b.new([units])] if b.chance(0.7) else []
    return b.last("FC", [x, b.weights([units, depth], [depth]), *bias], axis=-1)


def _window(b):
    kernel = b.pick([1, 3, 3, 5])
    return {"kernel": kernel, "stride": b.pick([1, 1, 2]), "pad": kernel // 2}


def _as_images(b, x):
    require(b.is_never_empty(*x.shape[2:]) and x.ndim in (3, 4))
    return x if x.ndim == 4 else x[:, :, None]


def convolution(b, x):
    require(x.ndim > 1 and is_fixed(channels := x.shape[1]))
    x, window, group = _as_images(b, x), _window(b), b.pick([1, 1, channels])
    filters, each = b.pick(b.sizes[:3]) * group, [channels // group, window["kernel"], window["kernel"]]
    bias = [b.new([filters])] if b.chance(0.5) else []
    return b.last("Conv", [x, b.weights([filters, *each], each), *bias], name="convolution", group=group, **window)


def pooling_or_layout(b, x):
    x = _as_images(b, x)
    if b.chance(0.5):
        return b.last(b.pick(["AveragePool", "MaxPool"]), [x], **_window(b))
    return b.last("Reorder", [x], layout=b.pick(["nchw", "nhwc", "nChw8c", "nChw16c"]))


def _keys_and_values(b, q):
    require(q.ndim > 1)
    if b.chance(0.3) or not b.can_feed(*q.shape[:-2], q.shape[-1]):
        require(b.has_room(*q.shape[:-1], q.shape[-2]))
        return b.alike(q), b.alike(q)
    batch, keys = [b.pick([size, size, 1]) for size in q.shape[:-2]], b.size()
    return b.new([*batch, keys, q.shape[-1]]), b.new([*batch, keys, b.pick([q.shape[-1], b.size()])])


def attention(b, q):
    k, v = _keys_and_values(b, q)
    mask_shape = b.broadcastable([*q.shape[:-1], k.shape[-2]])
    masks = b.pick([list, list, lambda: [b.flags(mask_shape, 0.7)], lambda: [b.new(mask_shape)]])()
    causal = b.chance(0.4)
    name = "attention" + (", masked" if masks else "") + (", causal" if causal else "")
    args = {"causal": causal, "align": b.pick(["start", "end"]), "scale": b.pick([None, 0.3])}
    return b.last("Attention", [q, k, v, *masks], name=name, **args)


def spelled_attention(b, q):
    k, v = _keys_and_values(b, q)
    net, queries, keys = b.net, q.shape[-2], k.shape[-2]
    scores = net.BatchMatMul([q, k], trans_b=True) if b.chance(0.5) else net.BatchMatMul([q, k.mT])
    scores = b.pick([lambda: scores * 0.3, lambda: scores / 4, lambda: net.Scale(scores, scale=0.5)])()
    mask_shape, masking = b.broadcastable(scores.shape), b.pick(["none", "bias", "causal", "flags"])
    if masking == "bias":
        scores = scores + b.new(mask_shape)
    elif masking == "causal":
        scores = og.math.where(og.math.arange(keys) > og.math.arange(queries)[:, None], -np.inf, scores)
    elif masking == "flags":
        scores = og.math.where(b.flags(mask_shape, 0.7), scores, b.pick([-np.inf, -30.0]))
    weights = net.Softmax(scores, axis=-1)
    if masking == "flags":  # which may hide a whole row
        weights = og.math.where(net.NE([weights, weights]), 0.0, weights)
    return b.last("BatchMatMul", [weights, v], name="spelled-out attention")


def _scales(b, shape, usual):
    return b.new(shape, lambda rng, shape: rng.uniform(0.5, 1.5, shape) * usual)


def _through_bytes(b, x):
    if b.chance(0.2) and b.is_never_empty(*x.shape):  # scaled on each call
        low, high = og.math.minimum(x.min(), 0), og.math.maximum(x.max(), 1e-3)
        factors = (high - low) / 255, og.math.round(-255 * low / (high - low)).astype("uint8")
        return b.net.DequantizeLinear([b.net.QuantizeLinear([x, *factors]), *factors])
    dtype, middle = b.pick([("uint8", 128), ("uint8", 128), ("int8", 0)])
    zero_point = b.integers([], middle - 30, middle + 30, dtype) if b.chance(0.7) else np.array(middle, dtype)
    factors = _scales(b, [], 0.02), zero_point
    return b.net.DequantizeLinear([b.net.QuantizeLinear([x, *factors]), *factors])


def _byte_weights(b, shape):
    """With a scale for each index of the first axis, or one for all."""
    dtype, middle = b.pick([("int8", 0), ("int8", 0), ("uint8", 128)])
    each = b.pick([shape[:1], []])
    zero_point = [b.integers(each, middle - 9, middle + 9, dtype)] if middle or b.chance(0.3) else []
    values, scales = b.integers(shape, middle - 128, middle + 128, dtype), _scales(b, each, 0.004)
    return b.net.DequantizeLinear([values, scales, *zero_point], axis=0)


def int8_product(b, x):
    if x.ndim > 1 and b.chance(0.2):
        require(b.has_room(*x.shape[:-1], x.shape[-2]))
        operands = [_through_bytes(b, x), _through_bytes(b, b.alike(x))]
        return b.last("BatchMatMul", operands, name="int8 product", trans_b=True)
    w = _byte_weights(b, [units := b.size(), x.shape[-1]])
    return b.last("FC", [_through_bytes(b, x), w, b.new([units])], name="int8 product", axis=-1)


def int8_convolution(b, x):
    require(x.ndim > 1 and is_fixed(channels := x.shape[1]))
    x, window, group = _as_images(b, x), _window(b), b.pick([1, 1, channels])
    filters = b.pick([1, 1, *b.sizes[:3]]) * group if group > 1 else b.pick(b.sizes)
    w = _byte_weights(b, [filters, channels // group, window["kernel"], window["kernel"]])
    return b.last("Conv", [_through_bytes(b, x), w, b.new([filters])], name="int8 convolution", group=group, **window)


ANY_PRECISION = {
    elementwise: 5,
    reduction: 1.5,
    running_sum: 0.5,
    rearrangement: 5,
    lookup: 2,
    rows: 2,
    tensor_code: 2.5,
    product: 3,
    convolution: 3,
    pooling_or_layout: 3,
    attention: 1.5,
    spelled_attention: 1.5,
}
INT8 = {int8_product: 10, int8_convolution: 20}
