"""One backward pass for several optimizers of one loss."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from opgraph.gradients.backward import BackwardPass, derive_backward, with_blobs_renamed
from opgraph.gradients.context import Gradient
from opgraph.schema import NetDef, OperatorDef, incoming_blobs, used_blobs, written_blobs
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
    """All the operators of the net with a backward pass for `wrt`, and that pass.

    If the `earlier` pass can be shared, the new one takes its place, and gives its gradients too, under their names.
    """
    forward, later, sparse = list(net.ops), list[OperatorDef](), frozenset(sparse)
    kept: dict[str, Gradient] = {}
    if earlier and (around := _around(net, earlier, seeds, wrt, sparse)):
        forward, later = around
        kept, sparse = earlier.derived.grads, sparse | earlier.sparse
    taken = used_blobs(net.ops)
    derived = derive_backward(net.model_copy(update={"ops": forward}), seeds, [*kept, *wrt], sparse=sparse, taken=taken)
    names = {new: old for x in kept for new, old in zip(as_names(derived.grads[x]), as_names(kept[x]), strict=True)}
    backward = [with_blobs_renamed(op, names) for op in derived.backward]
    copies = {op.outputs[0] for op in derived.forward} - taken
    own_blobs = frozenset(copies | written_blobs(backward))
    shared = SharedPass(BackwardPass(derived.forward, backward, derived.grads | kept), sparse, own_blobs)
    return derived.forward + backward + later, shared


def _around(
    net: NetDef, earlier: SharedPass, seeds: Mapping[str, str | None], wrt: Sequence[str], sparse: frozenset[str]
) -> tuple[list[OperatorDef], list[OperatorDef]] | None:
    """The operators before the earlier pass and after it, or None if replacing that pass could change a result."""
    grads, backward = earlier.derived.grads, earlier.derived.backward
    if backward[0] not in net.ops:
        return None
    start = net.ops.index(backward[0])
    if list(net.ops[start : start + len(backward)]) != backward:
        return None
    forward = [op for op in net.ops[:start] if earlier.own_blobs.isdisjoint(op.outputs)]
    later = list(net.ops[start + len(backward) :])
    temporaries = earlier.own_blobs.difference(*map(as_names, grads.values()))
    reads_a_temporary = any(not temporaries.isdisjoint(op.inputs) for op in forward + later)
    overwrites_the_loss = not written_blobs(later).isdisjoint([*seeds, *seeds.values()])
    has_the_params = {*net.params, *net.states, *incoming_blobs(forward)}.issuperset(wrt)
    agrees_on_sparse = all((param in sparse) == (param in earlier.sparse) for param in wrt if param in grads)
    can_share = has_the_params and agrees_on_sparse and not (reads_a_temporary or overwrites_the_loss)
    return (forward, later) if can_share else None
