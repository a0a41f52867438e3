"""Converters of operators that make tensors: constants, ranges, sizes and random numbers."""

import numpy as np

from opgraph.dtypes import DType
from opgraph.formats.onnx.importers import tensors
from opgraph.formats.onnx.importers.node import Node, converts, require

_CONSTANT_ATTRIBUTES = {
    "value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@converts("Constant")
def constant(node: Node) -> str:
    given = [name for name in _CONSTANT_ATTRIBUTES if name in node.attributes]
    require(given, "only dense numeric constants are supported")
    return node.constant(node[given[0]], _CONSTANT_ATTRIBUTES[given[0]])


@converts("ConstantOfShape")
def constant_of_shape(node: Node) -> str:
    value = np.float32(0) if node["value"] is None else node["value"]
    require(value.size == 1, "the value must have one element")
    args, shape = {"value": value.item(), "dtype": value.dtype.name}, node.integers(node.x)
    if shape is None:
        return node.op("ConstantFill", node.x, input_as_shape=True, **args)
    return node.op("ConstantFill", shape=shape, **args)


@converts("Shape")
def shape(node: Node) -> str:
    return node.sizes(node.x, range(node.ndim(node.x))[node["start"] : node["end"]])


@converts("Size")
def size(node: Node) -> str:
    return node.op("ReduceAlong", node.sizes(node.x, range(node.ndim(node.x))), [0], kind="prod", keepdims=False)


@converts("Range")
def range_(node: Node) -> str:
    node.ignore("stash_type")  # it concerns 16-bit floats
    return node.op("Range", *node.inputs)


def _result_dtype(node: Node) -> DType:
    return node.dtype(node.x) if node["dtype"] is None else tensors.dtype_of(node["dtype"], "its result")


@converts("EyeLike")
def eye_like(node: Node) -> str:
    ones = node.op("ConstantFill", node.x, value=1, dtype=_result_dtype(node).name)
    return node.op("Triangle", node.op("Triangle", ones, k=node["k"]), k=node["k"], upper=True)


def _random(node: Node, fill: str, **args: float) -> str:
    node.ignore("seed")  # the workspace has the seed
    return node.op(fill, *node.inputs, shape=node["shape"], dtype=_result_dtype(node).name, **args)


@converts("RandomUniform", "RandomUniformLike")
def random_uniform(node: Node) -> str:
    return _random(node, "UniformFill", min=node["low"], max=node["high"])


@converts("RandomNormal", "RandomNormalLike")
def random_normal(node: Node) -> str:
    return _random(node, "GaussianFill", mean=node["mean"], std=node["scale"])
