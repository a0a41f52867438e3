"""The operators of a Caffe2 net as ours. Most are the same, some have other names, and a few become none or several."""

import functools
from collections.abc import Callable, Collection, Sequence

from opgraph.errors import FormatError
from opgraph.formats.caffe2 import backward, control_flow, nesting, recurrent, training
from opgraph.formats.caffe2.aliases import Aliases
from opgraph.formats.caffe2.messages import as_written, unknown_arguments, validated
from opgraph.formats.caffe2.rewrites import REWRITES, rewritten
from opgraph.formats.caffe2.splice import Splice
from opgraph.formats.checks import blaming
from opgraph.formats.protos import Message
from opgraph.schema import OperatorDef, registry
from opgraph.schema.names import Names

WITHOUT_EFFECT = {"CreateMutex", "CreateScope", "Free", "Print", "ZeroGradient"}
"""They change no tensor. ZeroGradient only guides Caffe2 as it builds the backward pass."""

_COPIES = ("Alias", "CopyCPUToGPU", "CopyGPUToCPU", "CopyFromCPUInput", "EnsureCPUOutput", "EnsureDense")
_RENAMED = {
    **{f"{name}{rank}D": name for name in ("Conv", "MaxPool", "AveragePool") for rank in (1, 2, 3)},
    **dict.fromkeys(_COPIES, "Copy"),
    "DepthConcat": "Concat",
    "DepthSplit": "Split",
}

_RECURRENT_ARGUMENTS = (
    r"(backward_)?(step_net|link_(internal|external|offset|window))|alias_(src|dst|offset)|timestep|recurrent_states"
    r"|initial_recurrent_state_ids|param(_grads)?|outputs_with_grads|recompute_blobs_on_backward|.+\.rename"
    r"|enable_rnn_executor|rnn_executor[._].+"
)
# The operators that hold nets, each with the pattern of its arguments.
_NESTING: dict[str, tuple[Callable[[Splice], list[OperatorDef]], str]] = {
    "If": (control_flow.branch, "then_net|else_net"),
    "While": (control_flow.loop, "loop_net|cond_net"),
    "Do": (control_flow.block, "net|inner_blobs|outer_blobs_idx|copy_external_blobs|reuse_workspace|saved_fwd_blobs"),
    "RecurrentNetwork": (recurrent.forward, _RECURRENT_ARGUMENTS),
    "RecurrentNetworkGradient": (recurrent.gradient, _RECURRENT_ARGUMENTS),
}


def is_supported(type: str) -> bool:
    if type in WITHOUT_EFFECT or type in REWRITES or type in _NESTING or backward.forward_type(type):
        return True
    schema = registry.get(_RENAMED.get(type, type))
    if schema and schema.family and schema.gradient_of:  # Caffe2's gradient of this name may take other inputs
        return type in backward.SAME_AS_OURS
    return schema is not None


def names_in(messages: Sequence[Message]) -> Names:
    return Names(blob for message in nesting.walk(messages) for blob in (*message.input, *message.output))


def operators(net: Message) -> list[OperatorDef]:
    """Our operators for a whole net, each with its role."""
    live = {*net.external_output, *nesting.live_before(net.op)}  # what comes in is read again by the next run
    return training.with_roles(_translated(names_in(net.op), net.op, live))


def _translated(names: Names, messages: Sequence[Message], live: Collection[str]) -> list[OperatorDef]:
    ops: list[OperatorDef] = []
    aliases = Aliases(messages, live)
    for index, message in enumerate(messages):
        live_after = nesting.live_before(messages[index + 1 :], live) if message.type in _NESTING else ()
        append(ops, message, index, names, live_after)
        ops += aliases.copies_after(index)
    return ops


def _with_nets(message: Message, names: Names, live: Collection[str]) -> list[OperatorDef]:
    convert, arguments = _NESTING[message.type]
    if unknown := unknown_arguments(message, arguments):
        raise FormatError(f"these arguments are unknown, and might change the result: {unknown}")
    return convert(Splice(message, names, live, functools.partial(_translated, names)))


def append(ops: list[OperatorDef], message: Message, index: int, names: Names, live: Collection[str] = ()) -> None:
    """Adds our operators for the one at this index of a file. `live` are the blobs that are read after it."""
    if message.type in WITHOUT_EFFECT:
        return
    if message.type in _NESTING:
        with blaming(f"{message.type} (operator {index})"):
            ops += _with_nets(message, names, live)
        return
    op = as_written(message)
    kind = backward.forward_type(op.type)
    if kind or op.type in {*backward.SAME_AS_OURS, *backward.SWAPPED, "DropoutGrad"}:  # older files do not mark them
        op = op.model_copy(update={"role": "gradient"})
    with op.blamed(index):
        if not op.outputs:
            raise FormatError("it has no outputs")
        if kind:
            new = [backward.translated(op, kind, ops, names)]
        elif op.type in REWRITES:
            new = rewritten(op, names)
        else:
            new = [op.model_copy(update={"type": _RENAMED.get(op.type, op.type)})]
        ops += map(validated, new)
