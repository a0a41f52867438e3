"""The operators of a Caffe2 net as ours. Most are the same, some have other names, and a few become none or several."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from opgraph.errors import FormatError
from opgraph.formats.caffe2 import backward, control_flow, nesting, recurrent, training
from opgraph.formats.caffe2.messages import as_written, unknown_arguments, validated
from opgraph.formats.caffe2.splice import Splice
from opgraph.formats.protos import Message, blaming
from opgraph.schema import OperatorDef, registry
from opgraph.schema.names import Names

WITHOUT_EFFECT = {"CreateMutex", "CreateScope", "Free", "Print", "ZeroGradient"}
"""They change no tensor. What ZeroGradient means for the backward pass, Caffe2 has written into the net."""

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


class _Rewrite:
    """Collects the operators that stand for one of Caffe2's."""

    def __init__(self, op: OperatorDef, names: Names) -> None:
        self.op, self.ops, self._names = op, list[OperatorDef](), names

    def inputs(self, count: int) -> tuple[str, ...]:
        if len(self.op.inputs) != count:
            raise FormatError(f"it is supported with {count} inputs, but has {len(self.op.inputs)}")
        return self.op.inputs

    def step(self, type: str, *inputs: str, **args: Any) -> str:
        output = self._names.fresh(type)
        self.ops.append(OperatorDef(type=type, inputs=inputs, outputs=(output,), args=args, role=self.op.role))
        return output

    def finish(self, type: str, *inputs: str, **args: Any) -> None:
        self.ops.append(self.op.model_copy(update={"type": type, "inputs": inputs, "args": args}))


def _dropout_gradient(r: _Rewrite) -> None:
    if r.op.args.get("is_test"):
        r.finish("Copy", *r.op.inputs[:1])
        return
    (dy, mask), ratio = r.inputs(2), registry["Dropout"].parse_args({"ratio": r.op.args.get("ratio", 0.5)}).ratio
    r.finish("Where", mask, r.step("Scale", dy, scale=1 / (1 - ratio)), r.step("FillLike", dy, scalar=True))


def _resize_like(r: _Rewrite) -> None:
    x, like = r.inputs(2)
    r.finish("Reshape", x, r.step("Shape", like))


def _matrix_product(r: _Rewrite) -> None:
    """As a gradient it has a third input, whose shape the result takes."""
    if len(r.op.inputs) == 3:
        a, b, like = r.op.inputs
        r.finish("Reshape", r.step("MatMul", a, b, **r.op.args), r.step("Shape", like))
    else:
        r.ops.append(r.op)


def _sparse_to_dense(r: _Rewrite) -> None:
    indices, rows, like = r.inputs(3)
    r.finish("ScatterAdd", r.step("FillLike", like), indices, rows)


def _given_as(dtype: str, fill: str, r: _Rewrite) -> None:
    r.finish("Cast", r.step(fill, *r.op.inputs, **r.op.args), to=dtype)


_REWRITES: dict[str, Callable[[_Rewrite], None]] = {
    "AtomicIter": lambda r: r.finish("Iter", r.inputs(2)[1]),  # a step runs alone, so it needs no mutex
    "CopyOnDeviceLike": lambda r: r.finish("Copy", r.inputs(2)[0]),
    "DropoutGrad": _dropout_gradient,
    "GivenTensorBoolFill": functools.partial(_given_as, "bool", "GivenTensorIntFill"),
    "GivenTensorDoubleFill": functools.partial(_given_as, "float64", "GivenTensorFill"),
    "MatMul": _matrix_product,
    "ResizeLike": _resize_like,
    "SparseToDense": _sparse_to_dense,
    **dict.fromkeys(backward.SWAPPED, lambda r: r.finish(r.op.type, *r.inputs(2)[::-1], **r.op.args)),
}


def is_supported(type: str) -> bool:
    if type in WITHOUT_EFFECT or type in _REWRITES or type in _NESTING or backward.forward_type(type):
        return True
    schema = registry.get(_RENAMED.get(type, type))
    if schema and schema.family and schema.gradient_of:  # having our name does not give it our meaning
        return type in backward.SAME_AS_OURS
    return schema is not None


def names_in(messages: Sequence[Message]) -> Names:
    return Names(blob for message in nesting.walk(messages) for blob in (*message.input, *message.output))


def operators(net: Message) -> list[OperatorDef]:
    """Those of a whole net, each with its role."""
    live = {*net.external_output, *nesting.live_before(net.op)}  # what comes in is read again by the next run
    return training.with_roles(_translated(names_in(net.op), net.op, live))


def _translated(names: Names, messages: Sequence[Message], live: Collection[str]) -> list[OperatorDef]:
    ops: list[OperatorDef] = []
    aliases = _Aliases(messages, live)
    for index, message in enumerate(messages):
        live_after = nesting.live_before(messages[index + 1 :], live) if message.type in _NESTING else ()
        append(ops, message, index, names, live_after)
        ops += aliases.after(index)
    return ops


def _with_nets(message: Message, names: Names, live: Collection[str]) -> list[OperatorDef]:
    convert, arguments = _NESTING[message.type]
    if unknown := unknown_arguments(message, arguments):
        raise FormatError(f"these arguments are unknown, and might change the result: {unknown}")
    return convert(Splice(message, names, live, functools.partial(_translated, names)))


def append(ops: list[OperatorDef], message: Message, index: int, names: Names, live: Collection[str] = ()) -> None:
    """Adds what stands for the operator at this index of a file. `live` are the blobs that are read after it."""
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
        elif op.type in _REWRITES:
            _REWRITES[op.type](rewrite := _Rewrite(op, names))
            new = rewrite.ops
        else:
            new = [op.model_copy(update={"type": _RENAMED.get(op.type, op.type)})]
        ops += map(validated, new)


class _Aliases:
    """Alias gives a tensor a second name, so a change in place shows under both."""

    def __init__(self, messages: Sequence[Message], live: Collection[str]) -> None:
        self._messages, self._live = messages, live
        self._names_of: dict[str, set[str]] = {}

    def after(self, index: int) -> list[OperatorDef]:
        """Copies that bring this operator's changes to the other names, where those are read again."""
        message, copies = self._messages[index], []
        for blob in self._names_of.keys() & set(message.output):
            if blob not in message.input:
                self._names_of.pop(blob).remove(blob)
                continue
            needed = nesting.live_before(self._messages[index + 1 :], self._live)
            role = as_written(message).role
            others = sorted(self._names_of[blob].intersection(needed) - {blob})
            copies += [OperatorDef(type="Copy", inputs=(blob,), outputs=(other,), role=role) for other in others]
        if message.type == "Alias":
            (source,), (alias,) = message.input, message.output
            self._names_of[alias] = self._names_of.setdefault(source, {source})
            self._names_of[alias].add(alias)
        return copies
