"""An init net as arrays, where it spells them out, and as fills otherwise."""

import math

import numpy as np

from opgraph.dims import known
from opgraph.dtypes import Array
from opgraph.errors import FormatError
from opgraph.formats.caffe2 import translation
from opgraph.formats.caffe2.messages import value_of
from opgraph.formats.checks import check_size
from opgraph.formats.protos import Message
from opgraph.schema import OperatorDef, TensorSpec, registry
from opgraph.schema.inference import advance

GIVEN_DTYPES = {
    "GivenTensorFill": "float32",
    "GivenTensorDoubleFill": "float64",
    "GivenTensorIntFill": "int32",
    "GivenTensorInt16Fill": "int16",
    "GivenTensorInt64Fill": "int64",
    "GivenTensorBoolFill": "bool",
    "GivenTensorByteStringToUInt8Fill": "uint8",
}
# In elements. Constants past these limits stay in `net.init`, so that a short file cannot take much memory.
_LARGEST_CONSTANT, _ALL_CONSTANTS = 2**24, 2**26


def evaluate(init: Message) -> tuple[dict[str, Array], list[OperatorDef], dict[str, TensorSpec]]:
    """The tensors that an init net spells out, its other operators, and the specs of all that it fills."""
    arrays: dict[str, Array] = {}
    specs: dict[str, TensorSpec] = {}
    fills, names, room = [], translation.names_in(init.op), _ALL_CONSTANTS
    for index, message in enumerate(init.op):
        if message.type in GIVEN_DTYPES:
            array = _given_array(message)
            arrays[message.output[0]], specs[message.output[0]] = array, TensorSpec(array.shape, array.dtype)
            continue
        ops: list[OperatorDef] = []
        translation.append(ops, message, index, names)
        for op in ops:
            _advance(op, index, specs)
            spec = specs[op.outputs[0]]
            is_constant = op.type == "ConstantFill" and not op.args.get("input_as_shape")
            if is_constant and known(spec.size) and spec.size <= min(room, _LARGEST_CONSTANT):
                arrays[op.outputs[0]] = np.full(spec.shape, op.args.get("value", 0), spec.dtype)
                room -= arrays[op.outputs[0]].size
            elif overwritten := arrays.keys() & set(op.outputs):
                raise FormatError(f"{op.describe(index)} overwrites the given tensor {overwritten.pop()!r}")
            else:
                fills.append(op)
    return arrays, fills, specs


def _advance(op: OperatorDef, index: int, specs: dict[str, TensorSpec]) -> None:
    if lacking := [blob for blob in op.inputs if blob not in specs]:
        raise FormatError(f"it is not an init net: {op.describe(index)} reads {lacking[0]!r}, which nothing fills")
    with op.blamed(index):
        advance(op, specs)


def _given_array(message: Message) -> Array:
    args = {arg.name: arg for arg in message.arg}
    if message.input or len(message.output) != 1 or not {"values"} <= args.keys() <= {"values", "shape", "dtype"}:
        raise FormatError(f"{message.type} of {list(message.output)} must have one output, a shape and values")
    shape = list(args["shape"].ints) if "shape" in args else []
    values = args["values"].floats or args["values"].ints or list(b"".join(args["values"].strings))
    check_size(repr(message.output[0]), shape)
    if len(values) != math.prod(shape):
        raise FormatError(f"{message.output[0]!r} of shape {tuple(shape)} has {len(values)} values")
    dtype = GIVEN_DTYPES[message.type]
    if "dtype" in args:
        dtype = registry["ConstantFill"].parse_args({"dtype": value_of(args["dtype"])}).dtype
    return np.array(values).astype(dtype).reshape(shape)
