"""The fields of Caffe2's files, and the arguments of its operators."""

import re
from typing import Any

from opgraph.formats import protos
from opgraph.formats.checks import check_size
from opgraph.formats.protos import Message
from opgraph.schema import OperatorDef, OpSchema, registry

_MESSAGES = {
    "Ignored": "",
    "Net": """1 name string, 2 op Operator[], 3 type string, 4 num_workers int32, 5 device_option Ignored,
        6 arg Ignored[], 7 external_input string[], 8 external_output string[], 9 partition_info Ignored[]""",
    "Operator": """1 input string[], 2 output string[], 3 name string, 4 type string, 5 arg Argument[],
        6 device_option Ignored, 7 engine string, 8 control_input string[], 9 is_gradient_op bool,
        10 debug_info string, 11 domain string, 12 op_version int64""",
    "Argument": """1 name string, 2 f float, 3 i int64, 4 s bytes, 5 floats float[], 6 ints int64[], 7 strings bytes[],
        8 n Net""",
}
NetMessage = protos.message_classes("Caffe2", _MESSAGES, {})["Net"]

_IGNORED = re.compile(
    "|".join(
        [
            # These tune an engine.
            r"(cudnn_)?exhaustive_search|use_cudnn|cudnn_state|ws_nbytes_limit|deterministic|(force_)?algo(_\w+)?",
            r"enable_tensor_core|float16_compute|shared_buffer|convolution_transform_strategy|training_mode|net_pos",
            # Caffe2's helpers leave their own options on the operator.
            r"init_params|no_bias|no_gradient_to_input|freeze_bias|dimensions|dim_(in|out)|use_grad_hack",
            # An `arg_scope` gives these to operators that do not read them.
            r"order|is_test|group|(kernel|stride|dilation|pad)(s|_[hwtlbr])?|legacy_pad",
        ]
    )
)
# Arguments that would mean something to our operator, but that Caffe2's does not read.
_UNREAD = {
    "MaxPool": {"ceil_mode"},
    "AveragePool": {"ceil_mode"},
    "ConvTranspose": {"dilation", "dilations", "dilation_h", "dilation_w"},
    "SpatialBN": {"spatial", "consumed_inputs", "unbiased"},
    "GRUUnit": {"forget_bias"},
    "GenerateProposals": {"nms_thres"},  # Detectron's exporter wrote this for `nms_thresh`
    "ConstantFill": {"values"},  # RmsPropOptimizer writes this for `value`
    "UnpackSegments": {"pad_minf", "return_presence_mask"},  # a gradient inherits its forward operator's arguments
}
_SIDES = {"pad": "tlbr", "kernel": "hw", "stride": "hw", "dilation": "hw", "adj": "hw"}


def value_of(argument: Message) -> Any:
    for field in ("f", "i"):
        if argument.HasField(field):
            return getattr(argument, field)
    if argument.HasField("s"):
        return argument.s.decode(errors="replace")
    return list(argument.floats or argument.ints) or [text.decode(errors="replace") for text in argument.strings]


def _arguments(given: dict[str, Any], schema: OpSchema) -> dict[str, Any]:
    """Drops the arguments that Caffe2 does not read. Unknown ones stay, for the schema to refuse."""
    args = {name: given[name] for name in given if name in schema.args.model_fields or not _IGNORED.fullmatch(name)}
    kind = (schema.gradient_of or schema).name
    unread = set(_UNREAD.get(kind, ()))
    for name, letters in _SIDES.items():
        sides = {f"{name}_{letter}" for letter in letters}
        if name in args or not sides <= args.keys():  # Caffe2 reads these only if all are there, and `name` is not
            unread |= sides
    if kind == "SpatialBN" and args.get("num_batches") == 1:  # the default; more is for several devices
        unread.add("num_batches")
    return {name: value for name, value in args.items() if name not in unread}


def unknown_arguments(message: Message, known: str) -> list[str]:
    """The arguments that do not match the pattern `known`, other than those that are always ignored."""
    return [arg.name for arg in message.arg if not (re.fullmatch(known, arg.name) or _IGNORED.fullmatch(arg.name))]


def as_written(message: Message) -> OperatorDef:
    return OperatorDef(
        type=message.type,
        inputs=tuple(message.input),
        outputs=tuple(message.output),
        args={arg.name: value_of(arg) for arg in message.arg},
        name=message.name or None,
        role="gradient" if message.is_gradient_op else "forward",
    )


def validated(op: OperatorDef) -> OperatorDef:
    """The operator checked against its schema, without the arguments that Caffe2 does not read."""
    schema = registry[op.type]
    op = schema.validate(op.model_copy(update={"args": _arguments(op.args, schema)}))
    if schema.family == "fill":
        check_size("its output", op.args.get("shape", []))
    return op
