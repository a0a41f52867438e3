"""From a predict net and its init net to a net."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from opgraph.dtypes import Array
from opgraph.errors import DefinitionError, FormatError
from opgraph.formats import protos
from opgraph.formats.caffe2 import init_net, nesting, placeholders, roles, translation
from opgraph.formats.caffe2.messages import NetMessage
from opgraph.formats.caffe2.translation import is_supported
from opgraph.formats.checks import blaming, check_inputs
from opgraph.formats.protos import Message
from opgraph.net import Net
from opgraph.net.serving import default_outputs
from opgraph.schema import NetDef, OperatorDef, TensorSpec, incoming_blobs, used_blobs, written_blobs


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


def load(
    path: Path, weights: Path | None = None, shapes: Mapping[str, Any] | None = None
) -> tuple[Net, dict[str, Array]]:
    """A predict net, and the tensors that its init net gives. Random fills become `net.init`.

    `shapes` is as for `net.infer`. It declares inputs, even one for which the init net has a value.
    """
    predict, init = _read(Path(path)), _read(Path(weights)) if weights else NetMessage()
    both = f"{path} with {weights}" if weights else path
    with blaming(both):
        _check_supported(predict, init)
    with blaming(path):
        ops = translation.operators(predict)
    with blaming(weights):
        arrays, fills, filled = init_net.evaluate(init)
    with blaming(both):
        declared, filled_inputs = _declared(predict, ops, filled, Net().incoming_specs(shapes), has_init=bool(weights))
        fills = [op for op in fills if filled_inputs.isdisjoint(op.outputs)]
        init_definition = NetDef(name=init.name or "init", ops=tuple(fills), is_init=True) if fills else None
        definition = declared.model_copy(update={"name": predict.name or Path(path).stem, "init": init_definition})
        needed = {*definition.params, *definition.states, *incoming_blobs(fills)}
        return Net.from_definition(definition), {blob: array for blob, array in arrays.items() if blob in needed}


def _declared(
    predict: Message,
    ops: list[OperatorDef],
    filled: dict[str, TensorSpec],
    given: Mapping[str, TensorSpec],
    has_init: bool,
) -> tuple[NetDef, set[str]]:
    """The net with its inputs, outputs, parameters and state, and the inputs for which a fill is to be dropped."""
    forward = [op for op in ops if op.role == "forward"]
    incoming, readers = incoming_blobs(ops), roles.first_readers(ops)
    outputs = _outputs(predict, forward, filled)

    filled_inputs = placeholders.find(forward, filled, predict.external_input, outputs)
    filled_inputs |= {blob for blob in given if blob in incoming and roles.may_be_input(readers[blob])}
    held = {blob: filled[blob] for blob in incoming if blob in filled and blob not in filled_inputs}
    if has_init:
        roles.check_covered(readers, filled)
    fed = {blob: roles.input_spec(readers[blob], held) for blob in incoming if blob not in held}
    check_inputs(given, fed)
    fed |= {blob: roles.given_spec(spec, readers[blob], held) for blob, spec in given.items()}

    only_read = set(incoming_blobs(forward)) - written_blobs(forward)
    params = {blob: spec for blob, spec in held.items() if blob in only_read and roles.is_trained(spec, readers[blob])}
    used = used_blobs(ops)
    definition = NetDef(
        name=predict.name,
        ops=tuple(ops),
        inputs={blob: spec for blob, spec in fed.items() if spec},
        outputs=tuple(outputs),
        params=params,
        states={blob: spec for blob, spec in held.items() if blob not in params},
        pruned_inputs=tuple(blob for blob in predict.external_input if blob not in used),
    )
    return definition, filled_inputs


def _outputs(predict: Message, forward: list[OperatorDef], filled: Collection[str]) -> list[str]:
    """The `external_output`, or else the results that nothing reads, other than state such as a counter."""
    scopes = nesting.scopes_in(predict.op)
    if listed := [blob for blob in dict.fromkeys(predict.external_output) if blob not in scopes]:
        return listed
    net = Net.from_definition(NetDef(name=predict.name, ops=tuple(forward)))
    try:
        unread = default_outputs(net, fed=())
    except DefinitionError:
        raise FormatError("it is not clear which blobs are its results: list them as `external_output`") from None
    in_file, readers = translation.names_in(predict.op).taken, roles.first_readers(forward)
    unread = [blob for blob in unread if blob in in_file]  # a loop or a block adds blobs of its own
    return [blob for blob in unread if blob not in filled or roles.may_be_input(readers[blob])] or unread


def _read(path: Path) -> Message:
    with blaming(path):
        file = protos.read(path, NetMessage)
        if not file.message.op or not all(op.type for op in file.message.op):
            raise FormatError("it holds no Caffe2 operators")
        protos.check_strings(file.message)
        unknown = protos.undeclared(*file)
        nesting.prepare(file.message)
        if unknown and all(is_supported(op.type) for op in nesting.walk(file.message.op)):
            raise FormatError(f"these fields are unknown, and might change the result: {unknown}")
        return file.message


def _check_supported(predict: Message, init: Message) -> None:
    fills = [op for op in init.op if op.type not in init_net.GIVEN_DTYPES]
    types = {op.type for op in nesting.walk([*predict.op, *fills])}
    if any(op.is_gradient_op and op.type in ("If", "While", "Do") for op in nesting.walk(predict.op)):
        raise FormatError(
            "Caffe2's gradients of If, While and Do are not supported. "
            "Save the net without its backward pass, and add ours with `minimize`"
        )
    if lacking := sorted(repr(name) for name in types if not is_supported(name)):
        raise FormatError(f"these operators are not supported: {', '.join(lacking)}")
