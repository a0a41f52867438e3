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
    node.builder.frozen.update(node.inputs[3:])
    x, scale, bias, mean, var = (node.cast(blob, node.dtype(node.x)) for blob in node.inputs)
    epsilon, momentum = node["epsilon"], node["momentum"]
    if not node["training_mode"]:
        return [node.op("SpatialBN", x, scale, bias, mean, var, epsilon=epsilon, momentum=momentum, is_test=True)]
    # SpatialBN would average the unbiased variance, where ONNX averages the biased one.
    axes = [0, *range(2, node.ndim(x))]
    batch_mean = node.op("ReduceMean", x, axes=axes)
    batch_var = node.op("ReduceMean", node.op("Sqr", node.op("Sub", x, batch_mean)), axes=axes)
    batch = [node.op("FlattenToVec", each) for each in (batch_mean, batch_var)]
    averages = [
        node.op("Add", node.op("Scale", old, scale=momentum), node.op("Scale", new, scale=1 - momentum))
        for old, new in zip((mean, var), batch, strict=True)
    ]
    y = node.op("SpatialBN", x, scale, bias, *batch, epsilon=epsilon, is_test=True)
    return [y, *(node.cast(each, node.dtype(node.inputs[3])) for each in averages)]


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


@converts("LayerNormalization")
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


@converts("LRN")
def local_response_normalization(node: Node) -> str:
    return node.op("LRN", node.x, **{name: node[name] for name in ("size", "alpha", "beta", "bias")})


@converts("LpNormalization")
def lp_normalization(node: Node) -> str:
    require(node["p"] in (1, 2), "p must be 1 or 2")
    norm = node.op(f"ReduceL{node['p']}", node.x, axes=[node["axis"]])
    return node.op("Div", node.x, node.op("Where", node.op("EQ", norm, 0), 1, norm))
