"""A net's backward pass as a net of its own."""

from typing import Any, NamedTuple

from opgraph.gradients import Losses, derive_backward
from opgraph.net.net import Net
from opgraph.schema import NetDef, TensorSpec, incoming_blobs, written_blobs
from opgraph.schema.inference import infer_where_known
from opgraph.tensor_code import BlobNames


class Differentiated(NamedTuple):
    forward: Net
    backward: Net
    grads: dict[str, Any]


def differentiate(net: Net, of: Losses, wrt: BlobNames | None = None) -> Differentiated:
    """As `net.add_gradient_ops`, but leaves `net` alone. Run the two nets in turn, with the same feeds."""
    whole, derived = net.definition, derive_backward(net.definition, of, wrt, apart=True)
    infer_where_known(derived.forward + derived.backward, whole.declared)
    from_outside = set(incoming_blobs(derived.backward)) - written_blobs(derived.forward)

    def declared(specs: dict[str, TensorSpec]) -> dict[str, TensorSpec]:
        return {blob: spec for blob, spec in specs.items() if blob in from_outside}

    # Each net accepts all the feeds, even those that only the other one reads.
    feeds = tuple(dict.fromkeys([*whole.pruned_inputs, *whole.inputs, *incoming_blobs(whole.ops), *from_outside]))
    forward = Net.from_definition(whole.model_copy(update={"ops": tuple(derived.forward), "pruned_inputs": feeds}))
    backward = Net.from_definition(
        NetDef(
            name=f"{net.name} backward",
            ops=tuple(derived.backward),
            inputs=declared(whole.inputs),
            params=declared(whole.params),
            states=declared(whole.states),
            multipliers=whole.multipliers,
            pruned_inputs=feeds,
        )
    )
    return Differentiated(forward, backward, derived.grads_in(backward))
