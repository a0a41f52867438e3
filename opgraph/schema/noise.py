"""Which random fills are noise, which each MPI rank draws for itself, and which fill parameters."""

from opgraph.schema.definitions import NetDef, OperatorDef, incoming_blobs
from opgraph.schema.registry import registry


def with_noise_marked(net: NetDef) -> NetDef:
    """`net` with `per_rank=True` on each fill that leaves that open and is noise."""
    if net.is_init or not (fills := [index for index, op in enumerate(net.ops) if _leaves_it_open(op)]):
        return net
    maybe_fed = set(incoming_blobs(net.ops)).difference(net.states, *(op.outputs for op in net.ops))
    noise = {fill for fill in fills if _is_noise(net, fill, maybe_fed)}
    ops = tuple(
        op.model_copy(update={"args": {**op.args, "per_rank": True}}) if index in noise else op
        for index, op in enumerate(net.ops)
    )
    return net.model_copy(update={"ops": ops})


def _leaves_it_open(op: OperatorDef) -> bool:
    schema = registry[op.type]
    return schema.is_random and "per_rank" in schema.args.model_fields and op.args.get("per_rank") is None


def _is_noise(net: NetDef, fill: int, maybe_fed: set[str]) -> bool:
    """Whether its numbers meet the inputs, the parameters or a backward pass, and are stored in no parameter."""
    drawn: set[str] = set()
    of_model = {*net.inputs, *net.params}
    meets_model = False
    for index, op in enumerate(net.ops):
        is_drawn = index == fill or not drawn.isdisjoint(op.inputs)
        reads_model = any(blob in of_model or (blob in maybe_fed and index != fill) for blob in op.inputs)
        meets_model |= is_drawn and (reads_model or op.role == "gradient")
        is_drawn &= op.role != "gradient"  # gradients are averaged, so they carry no noise into a parameter
        if is_drawn and not net.params.keys().isdisjoint(op.outputs):
            return False
        for blobs, holds in ((drawn, is_drawn), (of_model, reads_model)):
            blobs.difference_update(op.outputs)
            if holds:
                blobs.update(op.outputs)
    return meets_model
