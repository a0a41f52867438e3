"""Converters of normalisations and softmax."""

import onnx

from opgraph.formats.onnx.importers.node import Node, converts, require


@converts("Softmax", "LogSoftmax")
def softmax(node: Node) -> str:
    axis, last = node.axis(node.x, node["axis"]), node.ndim(node.x) - 1
    if node.version < 13 or axis == last:  # ours, like the old one, takes the axis and all later ones together
        return node.op(node.schema.name, node.x, axis=axis)
    swap = [{axis: last, last: axis}.get(each, each) for each in range(last + 1)]
    swapped = node.op(node.schema.name, node.op("Transpose", node.x, axes=swap), axis=last)
    return node.op("Transpose", swapped, axes=swap)


@converts("BatchNormalization")
def batch_normalization(node: Node) -> list[str]:
    node.choice("spatial", None, 1)
    file_trains = node["training_mode"] if node.version >= 14 else node.output_count > 1
    x, scale, bias = (node.cast(blob, node.dtype(node.x)) for blob in node.inputs[:3])
    args = {"epsilon": node["epsilon"], "momentum": node["momentum"]}
    if not (file_trains or node.builder.training):
        node.builder.frozen.update(node.inputs[3:])
        mean, var = (node.cast(blob, node.dtype(x)) for blob in node.inputs[3:])
        return [node.op("SpatialBN", x, scale, bias, mean, var, is_test=True, **args)]
    mean, var = (_running(node, blob) for blob in node.inputs[3:])
    statistics = _statistics(node, mean, var) if file_trains else []  # before SpatialBN overwrites what they read
    return [node.ops("SpatialBN", 3, x, scale, bias, mean, var, **args)[0], *statistics]


def _running(node: Node, blob: str) -> str:
    """The blob in which training keeps a statistic."""
    builder, dtype = node.builder, node.dtype(node.x)
    if (stored := builder.stored(blob)) is not None:
        return builder.statistic(blob, stored.astype(dtype))
    require(not builder.training or blob in builder.inputs, f"training cannot update {blob!r}, which is computed")
    return node.cast(blob, dtype)


def _statistics(node: Node, mean: str, var: str) -> list[str]:
    """The outputs after y. SpatialBN cannot give them: it averages the unbiased variance, and only in training."""
    axes, momentum = [0, *range(2, node.ndim(node.x))], node["momentum"]
    centre = node.op("ReduceMean", node.x, axes=axes)
    spread = node.op("ReduceMean", node.op("Sqr", node.op("Sub", node.x, centre)), axes=axes)
    batch_mean, batch_var = (node.op("FlattenToVec", each) for each in (centre, spread))
    results = [
        node.op("Add", node.op("Scale", old, scale=momentum), node.op("Scale", new, scale=1 - momentum))
        for old, new in ((mean, batch_mean), (var, batch_var))
    ]
    if node.output_count > 3:  # in ONNX Runtime and PyTorch, `saved_var` is the inverse of the deviation
        results += [batch_mean, node.op("Reciprocal", node.op("Sqrt", node.op("Add", batch_var, node["epsilon"])))]
    return [node.cast(each, node.dtype(node.inputs[3])) for each in results]


@converts("InstanceNormalization")
def instance_normalization(node: Node) -> str:
    return node.op("InstanceNorm", *node.inputs, epsilon=node["epsilon"])


@converts("GroupNormalization")
def group_normalization(node: Node) -> str:
    node.choice("stash_type", None, onnx.TensorProto.FLOAT)
    x, *affine = node.inputs
    groups = node["num_groups"]
    if node.version < 21:  # a factor for each group, not for each channel
        copies = node.op("Div", node.sizes(x, [node.axis(x, 1)]), groups)
        columns = [node.op("ExpandDims", each, dims=[1]) for each in affine]
        affine = [node.op("FlattenToVec", node.op("Tile", column, copies, axis=1)) for column in columns]
    return node.op("GroupNorm", x, *affine, group=groups, epsilon=node["epsilon"])


@converts("LayerNormalization", in_float32=True)
def layer_normalization(node: Node) -> list[str]:
    node.choice("stash_type", onnx.TensorProto.FLOAT)
    (x, *affine), axis = node.inputs, node.axis(node.x, node["axis"])
    whole = all(node.shape(each) == node.shape(x)[axis:] for each in affine)
    count = 3 if node.output_count > 1 else 1
    operands = [x, *affine] if whole else [x]
    y, *statistics = node.ops("LayerNorm", count, *operands, axis=axis, epsilon=node["epsilon"])
    if not whole:
        for type, term in zip(("Mul", "Add"), affine, strict=False):
            y = node.op(type, y, term)
    if not statistics:
        return [y]
    mean, std = (node.op("ExpandDims", each, dims=list(range(axis + 1, node.ndim(x)))) for each in statistics)
    return [y, node.cast(mean, "float32"), node.cast(node.op("Reciprocal", std), "float32")]


@converts("MeanVarianceNormalization", in_float32=True)
def mean_variance_normalization(node: Node) -> str:
    """ONNX's own body subtracts two large squares. Centring twice gives 0 for a constant, and keeps the digits."""
    centred = node.x
    for _ in range(2):
        centred = node.op("Sub", centred, node.op("ReduceMean", centred, axes=node["axes"]))
    deviation = node.op("Sqrt", node.op("ReduceMean", node.op("Sqr", centred), axes=node["axes"]))
    return node.op("Div", centred, node.op("Add", deviation, 1e-9 if node["epsilon"] is None else node["epsilon"]))


@converts("LRN")
def local_response_normalization(node: Node) -> str:
    return node.op("LRN", node.x, **{name: node[name] for name in ("size", "alpha", "beta", "bias")})


@converts("LpNormalization", in_float32=True)
def lp_normalization(node: Node) -> str:
    require(node["p"] in (1, 2), "p must be 1 or 2")
    norm = node.op(f"ReduceL{node['p']}", node.x, axes=[node["axis"]])
    return node.op("Div", node.x, node.op("Where", node.op("EQ", norm, 0), 1, norm))
