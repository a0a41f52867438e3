"""Cutting a net down to what some outputs need."""

from collections.abc import Sequence

from opgraph.schema import NetDef, OperatorDef, incoming_blobs, registry, used_blobs
from opgraph.schema.assignment import SingleAssignment, check_has_blobs, needed_ops


def prune(net: NetDef, outputs: Sequence[str]) -> NetDef:
    ops = [op for op in net.ops if op.role != "update"]
    check_has_blobs(net.model_copy(update={"ops": tuple(ops)}), outputs)
    ops = _needed_with_state(net, ops, outputs)
    used = {*outputs, *used_blobs(ops)}
    read = {*incoming_blobs(ops), *outputs}
    return NetDef(
        name=net.name,
        ops=tuple(ops),
        inputs={blob: spec for blob, spec in net.inputs.items() if blob in read},
        outputs=tuple(outputs),
        params={blob: spec for blob, spec in net.params.items() if blob in used},
        states={blob: spec for blob, spec in net.states.items() if blob in used},
        multipliers={blob: each for blob, each in net.multipliers.items() if blob in used},
        pruned_inputs=tuple(
            blob
            for blob in dict.fromkeys([*net.pruned_inputs, *net.inputs, *incoming_blobs(net.ops)])
            if blob not in read
        ),
        init=_init_for(net.init, used) if net.init else None,
        is_init=net.is_init,
    )


def _needed_with_state(net: NetDef, ops: list[OperatorDef], outputs: Sequence[str]) -> list[OperatorDef]:
    """The operators that the outputs need, in this run and, through the state that they read, in the next."""
    values = SingleAssignment(ops)
    from_gradients: set[int] = set()  # a write among these is an update, even one built by hand
    for index, op in enumerate(ops):
        sources = (values.writer.get(value) for value in values.reads[index])
        if op.computes_gradient or not from_gradients.isdisjoint(sources):
            from_gradients.add(index)

    wanted = set(outputs)
    while True:
        kept = list(needed_ops(ops, wanted).values())
        state = {blob for blob in incoming_blobs(kept) if blob not in net.inputs and blob not in net.params}
        carried = {blob for blob in state - wanted if values.writer.get(values.last(blob)) not in from_gradients}
        if not carried:
            return kept
        wanted |= carried


def _init_for(init: NetDef, blobs: set[str]) -> NetDef:
    ops = tuple(needed_ops(init.ops, blobs).values())
    used = used_blobs(ops)
    states = {blob: spec for blob, spec in init.states.items() if blob in used}
    return init.model_copy(update={"ops": ops, "states": states})


def in_test_mode(op: OperatorDef) -> OperatorDef:
    """The operator as it runs for inference, where it updates nothing."""
    schema = registry[op.type]
    if nets := op.subnets:
        tested = {name: net.model_copy(update={"ops": tuple(map(in_test_mode, net.ops))}) for name, net in nets.items()}
        return op.model_copy(update={"args": op.args | tested})
    if "is_test" not in schema.args.model_fields:
        return op
    updating = [position for position, port in enumerate(schema.outputs.values()) if port.updates]
    outputs = op.outputs[: min(updating, default=None)]
    return op.model_copy(update={"args": {**op.args, "is_test": True}, "outputs": outputs})
