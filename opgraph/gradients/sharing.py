"""One backward pass for several optimizers of one loss."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from opgraph.gradients.backward import BackwardPass, derive_backward, with_blobs_renamed
from opgraph.schema import NetDef, OperatorDef, incoming_blobs
from opgraph.tensor_code import as_names


class SharedPass(NamedTuple):
    """A backward pass that is in a net, and can be derived again for more parameters."""

    derived: BackwardPass
    sparse: frozenset[str]
    own_blobs: frozenset[str]
    """What its operators write, the copies that it put in the forward pass included."""


def derive_shared(
    net: NetDef,
    seeds: Mapping[str, str | None],
    wrt: Sequence[str],
    sparse: Collection[str],
    earlier: SharedPass | None,
) -> tuple[list[OperatorDef], SharedPass]:
    """The net's new operators. Where it can, the pass replaces the earlier one, and keeps its gradients' names."""
    forward, later, kept, sparse = list(net.ops), list[OperatorDef](), {}, frozenset(sparse)
    if earlier and (around := _around(net, earlier, seeds, wrt, sparse)):
        (forward, later), kept, sparse = around, earlier.derived.grads, sparse | earlier.sparse
    taken = {blob for op in net.ops for blob in op.inputs + op.outputs}
    derived = derive_backward(net.model_copy(update={"ops": forward}), seeds, [*kept, *wrt], sparse=sparse, taken=taken)
    names = {new: old for x in kept for new, old in zip(as_names(derived.grads[x]), as_names(kept[x]), strict=True)}
    backward = [with_blobs_renamed(op, names) for op in derived.backward]
    own = {op.outputs[0] for op in derived.forward if op.outputs[0] not in taken}.union(
        *(op.outputs for op in backward)
    )
    shared = SharedPass(BackwardPass(derived.forward, backward, derived.grads | kept), sparse, frozenset(own))
    return derived.forward + backward + later, shared


def _around(
    net: NetDef, earlier: SharedPass, seeds: Mapping[str, str | None], wrt: Sequence[str], sparse: frozenset[str]
) -> tuple[list[OperatorDef], list[OperatorDef]] | None:
    """The other operators, before the earlier pass and after it. None if the net has come to depend on its details."""
    grads, backward = earlier.derived.grads, earlier.derived.backward
    if backward[0] not in net.ops:
        return None
    start = net.ops.index(backward[0])
    if list(net.ops[start : start + len(backward)]) != backward:
        return None
    forward = [op for op in net.ops[:start] if earlier.own_blobs.isdisjoint(op.outputs)]
    later = list(net.ops[start + len(backward) :])
    details = earlier.own_blobs.difference(*map(as_names, grads.values()))
    can_share = (
        all(details.isdisjoint(op.inputs) for op in forward + later)
        and all({*seeds, *seeds.values()}.isdisjoint(op.outputs) for op in later)
        and {*net.params, *net.states, *incoming_blobs(forward)}.issuperset(wrt)
        and all((param in sparse) == (param in earlier.sparse) for param in wrt if param in grads)
    )
    return (forward, later) if can_share else None
