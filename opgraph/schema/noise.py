"""Tells random fills that are noise from those that fill parameters.

Each MPI rank draws noise of its own, but all ranks must start from the same parameters.
"""

from opgraph.schema.definitions import NetDef, OperatorDef, incoming_blobs, written_blobs
from opgraph.schema.registry import registry


def with_noise_marked(net: NetDef) -> NetDef:
    """`net` with `per_rank=True` on each fill that is noise, unless the user has set that argument."""
    if net.is_init or not (fills := [index for index, op in enumerate(net.ops) if _has_per_rank_unset(op)]):
        return net
    maybe_fed = set(incoming_blobs(net.ops)).difference(net.states, written_blobs(net.ops))
    noise = {fill for fill in fills if _is_noise(net, fill, maybe_fed)}
    ops = tuple(
        op.model_copy(update={"args": {**op.args, "per_rank": True}}) if index in noise else op
        for index, op in enumerate(net.ops)
    )
    return net.model_copy(update={"ops": ops})


def _has_per_rank_unset(op: OperatorDef) -> bool:
    schema = registry[op.type]
    return schema.is_random and "per_rank" in schema.args.model_fields and op.args.get("per_rank") is None


def _is_noise(net: NetDef, fill: int, maybe_fed: set[str]) -> bool:
    """Whether its numbers meet the inputs, the parameters or a backward pass, and are stored in no parameter."""
    drawn: set[str] = set()  # the blobs that depend on the fill
    of_model = {*net.inputs, *net.params}  # those that depend on an input or a parameter
    meets_model = False
    for index, op in enumerate(net.ops):
        reads_drawn = index == fill or not drawn.isdisjoint(op.inputs)
        reads_model = any(blob in of_model or (blob in maybe_fed and index != fill) for blob in op.inputs)
        if reads_drawn and (reads_model or op.role == "gradient"):
            meets_model = True
        drawn.difference_update(op.outputs)
        of_model.difference_update(op.outputs)
        if reads_model:
            of_model.update(op.outputs)
        if reads_drawn and op.role != "gradient":  # gradients are averaged, so they carry no noise into a parameter
            if not net.params.keys().isdisjoint(op.outputs):
                return False
            drawn.update(op.outputs)
    return meets_model
