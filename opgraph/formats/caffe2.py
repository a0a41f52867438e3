"""Reads Caffe2's predict and init nets, binary or text."""

import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from opgraph.errors import FormatError
from opgraph.formats import protos
from opgraph.formats.protos import Message, blaming
from opgraph.net import Net
from opgraph.schema import NetDef, OperatorDef, TensorSpec, incoming_blobs, registry
from opgraph.schema.inference import advance
from opgraph.schema.tensor_spec import Array

_MESSAGES = {
    "Ignored": "",
    "Net": """1 name string, 2 op Operator[], 3 type string, 4 num_workers int32, 5 device_option Ignored,
        6 arg Ignored[], 7 external_input string[], 8 external_output string[], 9 partition_info Ignored[]""",
    "Operator": """1 input string[], 2 output string[], 3 name string, 4 type string, 5 arg Argument[],
        6 device_option Ignored, 7 engine string, 8 control_input string[], 9 is_gradient_op bool,
        10 debug_info string, 11 domain string, 12 op_version int64""",
    "Argument": "1 name string, 2 f float, 3 i int64, 4 s bytes, 5 floats float[], 6 ints int64[], 7 strings bytes[]",
}
NetMessage = protos.message_classes("Caffe2", _MESSAGES, {})["Net"]

_ALIASES = {
    **{f"{name}{rank}D": name for name in ("Conv", "MaxPool", "AveragePool") for rank in (1, 2, 3)},
    **dict.fromkeys(("Alias", "CopyCPUToGPU", "CopyGPUToCPU", "CopyFromCPUInput", "EnsureCPUOutput"), "Copy"),
    "DepthConcat": "Concat",
    "DepthSplit": "Split",
}
_GIVEN_DTYPES = {
    "GivenTensorFill": "float32",
    "GivenTensorDoubleFill": "float64",
    "GivenTensorIntFill": "int32",
    "GivenTensorInt16Fill": "int16",
    "GivenTensorInt64Fill": "int64",
    "GivenTensorBoolFill": "bool",
}
_ENGINE_ONLY = re.compile(
    r"(cudnn_)?exhaustive_search|use_cudnn|cudnn_state|ws_nbytes_limit|deterministic|(force_)?algo(_\w+)?"
    r"|enable_tensor_core|float16_compute|shared_buffer|convolution_transform_strategy|init_params|training_mode"
)
_SCOPE_WIDE = ("order", "is_test")  # Caffe2's helpers give these to every operator, whether it reads them or not
_PER_SIDE = [
    {"pad_t", "pad_l", "pad_b", "pad_r"},
    *({f"{name}_h", f"{name}_w"} for name in ("kernel", "stride", "dilation", "adj")),
]
_WEIGHT_PORTS = {"w", "scale", "bias", "slope", "mean", "var", "gamma", "beta"}
_LARGEST_CONSTANT = 2**24  # a larger one stays in `net.init`, so that a short file cannot take much memory
_SMALLEST_IMAGE = 8


def recognises(data: bytes) -> bool:
    """Whether these are the contents of a Caffe2 net's file."""
    if (text := protos.as_text(data)) is not None:
        return bool(re.search(r"\bop\s*:?\s*[{<]", re.sub(r'"[^"\n]*"|#.*', "", text)))
    try:
        ops = NetMessage.FromString(data).op
    except DecodeError:
        return False
    # Caffe's older layers have the same field number, but hold fields that an operator does not.
    return bool(ops) and all(op.type for op in ops) and not protos.undeclared(ops[0], None, skip=["arg"])


def load(path: Path, weights: Path | None = None) -> tuple[Net, dict[str, Array]]:
    """A predict net, and the tensors that its init net gives. Random fills become `net.init`."""
    predict, init = _read(Path(path)), _read(Path(weights)) if weights else NetMessage()
    source = f"{path} with {weights}" if weights else path
    with blaming(source):
        _check_supported(predict, init)
    with blaming(path):
        ops = [_operator(op, index) for index, op in enumerate(predict.op)]
    with blaming(weights):
        arrays, fills, filled = _evaluate(init)
    with blaming(source):
        incoming, readers = incoming_blobs(ops), _first_readers(ops)
        placeholders = {
            blob
            for blob in filled
            if _is_placeholder(arrays.get(blob), readers[blob], comes_first=blob in incoming[:1])
        }
        held = {blob: filled[blob] for blob in incoming if blob in filled and blob not in placeholders}
        if weights:
            _check_covered(readers, filled)
        inputs = {blob: spec for blob in incoming if blob not in held and (spec := _input_spec(readers[blob], held))}
        written = {blob for op in ops for blob in op.outputs}
        params = {blob: spec for blob, spec in held.items() if blob not in written and _is_trained(spec, readers[blob])}
        unread = [blob for blob in predict.external_input if blob not in incoming and blob not in written]
        fills = [op for op in fills if placeholders.isdisjoint(op.outputs)]
        definition = NetDef(
            name=predict.name or Path(path).stem,
            ops=tuple(ops),
            inputs=inputs,
            outputs=tuple(dict.fromkeys(predict.external_output or ops[-1].outputs[:1])),
            params=params,
            states={blob: spec for blob, spec in held.items() if blob not in params},
            pruned_inputs=tuple(unread),
            init=NetDef(name=init.name or "init", ops=tuple(fills), is_init=True) if fills else None,
        )
        needed = {*held, *incoming_blobs(fills)}
        return Net.from_definition(definition), {blob: array for blob, array in arrays.items() if blob in needed}


def _read(path: Path) -> Message:
    with blaming(path):
        file = protos.read(path, NetMessage)
        if not file.message.op or not all(op.type for op in file.message.op):
            raise FormatError("it holds no Caffe2 operators")
        protos.check_strings(file.message)
        known_types = all(_ALIASES.get(op.type, op.type) in registry for op in file.message.op)
        if known_types and (unknown := protos.undeclared(*file)):
            raise FormatError(f"these fields are unknown, and might change the result: {unknown}")
        return file.message


def _check_supported(predict: Message, init: Message) -> None:
    types = {op.type for op in predict.op} | {op.type for op in init.op if op.type not in _GIVEN_DTYPES}
    if lacking := sorted(repr(name) for name in types if _ALIASES.get(name, name) not in registry):
        raise FormatError(f"these operators are not supported: {', '.join(lacking)}")


def _value(argument: Message) -> Any:
    for field in ("f", "i"):
        if argument.HasField(field):
            return getattr(argument, field)
    if argument.HasField("s"):
        return argument.s.decode(errors="replace")
    return list(argument.floats or argument.ints) or [text.decode(errors="replace") for text in argument.strings]


def _operator(message: Message, index: int) -> OperatorDef:
    schema = registry[_ALIASES.get(message.type, message.type)]
    args = {
        arg.name: _value(arg)
        for arg in message.arg
        if arg.name in schema.args.model_fields or not (_ENGINE_ONLY.fullmatch(arg.name) or arg.name in _SCOPE_WIDE)
    }
    for sides in _PER_SIDE:
        if not sides <= args.keys():  # Caffe2 reads these only when all are there
            args = {name: value for name, value in args.items() if name not in sides}
    op = OperatorDef(
        type=schema.name,
        inputs=tuple(message.input),
        outputs=tuple(message.output),
        args=args,
        name=message.name or None,
    )
    with op.blamed(index):
        op = schema.validate(op)
        if schema.family == "fill":
            protos.check_size("its output", op.args.get("shape", []))
    return op


def _given_array(message: Message) -> Array:
    args = {arg.name: arg for arg in message.arg}
    if message.input or len(message.output) != 1 or not {"values"} <= args.keys() <= {"values", "shape", "dtype"}:
        raise FormatError(f"{message.type} of {list(message.output)} must have one output, a shape and values")
    shape, values = list(args["shape"].ints) if "shape" in args else [], args["values"].floats or args["values"].ints
    protos.check_size(repr(message.output[0]), shape)
    if len(values) != math.prod(shape):
        raise FormatError(f"{message.output[0]!r} of shape {tuple(shape)} has {len(values)} values")
    dtype = _GIVEN_DTYPES[message.type]
    if "dtype" in args:
        dtype = registry["ConstantFill"].parse_args({"dtype": _value(args["dtype"])}).dtype
    return np.array(values).astype(dtype).reshape(shape)


def _evaluate(init: Message) -> tuple[dict[str, Array], list[OperatorDef], dict[str, TensorSpec]]:
    """The tensors that an init net spells out, its other operators, and the specs of all that it fills."""
    arrays: dict[str, Array] = {}
    specs: dict[str, TensorSpec] = {}
    fills = []
    for index, message in enumerate(init.op):
        if message.type in _GIVEN_DTYPES:
            array = _given_array(message)
            arrays[message.output[0]], specs[message.output[0]] = array, TensorSpec(array.shape, array.dtype)
            continue
        op = _operator(message, index)
        if lacking := [blob for blob in op.inputs if blob not in specs]:
            raise FormatError(f"it is not an init net: {op.describe(index)} reads {lacking[0]!r}, which nothing fills")
        with op.blamed(index):
            advance(op, specs)
        spec = specs[op.outputs[0]]
        if op.type == "ConstantFill" and not op.args.get("input_as_shape") and spec.size <= _LARGEST_CONSTANT:
            arrays[op.outputs[0]] = np.full(spec.shape, op.args.get("value", 0), spec.dtype)
        elif overwritten := arrays.keys() & set(op.outputs):
            raise FormatError(f"{op.describe(index)} overwrites the given tensor {overwritten.pop()!r}")
        else:
            fills.append(op)
    return arrays, fills, specs


def _first_readers(ops: list[OperatorDef]) -> dict[str, list[tuple[OperatorDef, str]]]:
    """For each blob, the operators that read the value that came in, and the ports at which they do."""
    readers = defaultdict(list)
    written: set[str] = set()
    for op in ops:
        ports = list(registry[op.type].inputs)
        for position, blob in enumerate(op.inputs):
            if blob not in written:
                readers[blob].append((op, ports[min(position, len(ports) - 1)]))
        written.update(op.outputs)
    return readers


def _is_weight(op: OperatorDef, port: str) -> bool:
    is_bias = port == "b" and ("w" in registry[op.type].inputs or bool(op.args.get("broadcast")))
    return is_bias or port in _WEIGHT_PORTS


def _is_placeholder(array: Array | None, readers: list[tuple[OperatorDef, str]], *, comes_first: bool) -> bool:
    """Caffe2 wants inputs to exist beforehand, so exporters fill each with one zero, or the first with a sample."""
    if any(_is_weight(*reader) or reader[0].type == "Iter" for reader in readers):
        return False
    if array is not None and not array.any() and (comes_first or array.size <= 1):
        return True
    return comes_first and any(op.type in ("Conv", "FC") for op, _ in readers)


def _is_trained(spec: TensorSpec, readers: list[tuple[OperatorDef, str]]) -> bool:
    return spec.dtype.kind == "f" and not any(port in ("mean", "var") for _, port in readers)


def _check_covered(readers: dict[str, list[tuple[OperatorDef, str]]], filled: dict[str, TensorSpec]) -> None:
    lacking = [
        blob for blob, uses in readers.items() if blob not in filled and any(port in _WEIGHT_PORTS for _, port in uses)
    ]
    if lacking:
        raise FormatError(f"the weights do not fit: they lack {lacking[:5]}" + " and more" * (len(lacking) > 5))


def _input_spec(readers: list[tuple[OperatorDef, str]], held: dict[str, TensorSpec]) -> TensorSpec | None:
    """The files give inputs no shapes, so their readers tell. An input whose rank they leave open is not declared."""
    for op in (op for op, port in readers if port == "x"):
        w = held.get(op.inputs[1]) if len(op.inputs) > 1 else None
        dtype = w.dtype if w else "float32"
        if op.type == "FC" and w and w.ndim == 2 and op.args.get("axis", 1) == 1 and not _may_be_image(w.shape[1]):
            return TensorSpec(["batch", w.shape[1]], dtype)
        if "pads" in registry[op.type].args.model_fields and "order" in registry[op.type].args.model_fields:
            rank = w.ndim - 2 if w else len(op.args.get("kernels", "hw"))
            is_last, blob = op.args.get("order") == "NHWC", op.inputs[0]
            channels = f"{blob}_channels"
            if w and op.type == "Conv" and rank > 0:
                channels = w.shape[-1 if is_last else 1] * op.args.get("group", 1)
            space = [f"{blob}_{axis}" for axis in (("height", "width") if rank == 2 else range(rank))]
            return TensorSpec(["batch", *space, channels] if is_last else ["batch", channels, *space], dtype)
    return None


def _may_be_image(features: int) -> bool:
    """FC flattens its input, so these could come as square images, grey or in colour."""
    sides = (math.sqrt(features / channels) for channels in (1, 3))
    return any(side.is_integer() and side >= _SMALLEST_IMAGE for side in sides)
