"""The backward passes of sub-nets."""

from collections.abc import Collection, Iterable, Sequence
from typing import TypeAlias

from opgraph.dtypes import is_float
from opgraph.gradients import GradientContext, derive_backward
from opgraph.gradients.backward import BackwardPass
from opgraph.schema import NetDef, OperatorDef, SubNet, TensorSpec, registry, subnets
from opgraph.schema.names import Names
from opgraph.tensor_code import as_names

Specs: TypeAlias = Sequence[TensorSpec | None]
Edge: TypeAlias = tuple[list[str], list[str]]
"""Some blobs, and those that are computed from them."""


def input_specs(g: GradientContext, carries: int = 0, scanned: int = 0) -> list[TensorSpec | None]:
    """The operator's inputs as its body sees them: carries without their contents, and a row of each scanned input."""
    specs = [g.spec(blob) for blob in g.inputs()]
    return [
        *(spec and spec.bare() for spec in specs[:carries]),
        *(spec and spec.with_shape(spec.shape[1:]) for spec in specs[carries : carries + scanned]),
        *specs[carries + scanned :],
    ]


def wanted_inputs(g: GradientContext) -> list[int]:
    return [i for i in range(g.input_count) if g.needs(i) and g.may_be_float(g.input(i))]


def seeded_outputs(g: GradientContext) -> list[int]:
    return [i for i in range(g.output_count) if g.has_output_grad(i) and g.may_be_float(g.output(i))]


def active_carries(net: SubNet, carries: int, wrt: Iterable[int], of: Iterable[int], specs: Specs) -> list[int]:
    """The carries that a gradient passes on its way from the outputs `of` to the inputs `wrt`, over any iterations.

    The net must be in single assignment.
    """
    floats = [i for i in range(carries) if (spec := specs[i]) is None or is_float(spec.dtype)]
    edges: list[Edge] = [
        (schema.inputs.carrying_gradient(op.inputs), schema.outputs.carrying_gradient(op.outputs))
        for op in net.ops
        if (schema := registry[op.type]).differentiable
    ]
    edges += [([net.outputs[i]], [net.inputs[i]]) for i in floats]  # to the next iteration
    after_wrt = _reachable({net.inputs[i] for i in wrt}, edges)
    before_of = _reachable({net.outputs[i] for i in of}, [(targets, sources) for sources, targets in reversed(edges)])
    return [i for i in floats if net.inputs[i] in after_wrt and net.outputs[i] in before_of]


def _reachable(blobs: set[str], edges: Sequence[Edge]) -> set[str]:
    while True:
        count = len(blobs)
        for sources, targets in edges:
            if not blobs.isdisjoint(sources):
                blobs.update(targets)
        if len(blobs) == count:
            return blobs


def derived(
    net: SubNet, specs: Specs, of: Sequence[int], wrt: Sequence[int], sparse: Collection[int] = (), nested: bool = True
) -> tuple[BackwardPass, list[str]]:
    """The backward pass of a net in single assignment, and the blobs that it reads the outputs' gradients from.

    `of` has positions of outputs, and `wrt` and `sparse` have positions of inputs.
    """
    names = Names(subnets.blobs_of(net))
    seeds = {net.outputs[i]: names.fresh(net.outputs[i], "seed") for i in of}
    # So that an input counts as a blob of the net even if nothing reads it.
    mentions = [OperatorDef(type="Copy", inputs=(net.inputs[i],), outputs=(names.fresh("unread"),)) for i in wrt]
    declared = {blob: spec for blob, spec in zip(net.inputs, specs, strict=True) if spec}
    definition = NetDef(name="body", ops=(*mentions, *net.ops), inputs=declared)
    tables = [net.inputs[i] for i in sparse]
    result = derive_backward(
        definition, seeds, [net.inputs[i] for i in wrt], sparse=tables, taken=names.taken, is_nested=nested
    )
    return result._replace(forward=result.forward[len(mentions) :]), list(seeds.values())


def vjp(net: SubNet, specs: Specs, of: Sequence[int], wrt: Sequence[int], nested: bool = True) -> SubNet:
    """A sub-net that runs `net` again and gives the gradients of the inputs `wrt`.

    It takes the inputs of `net`, and then the gradients of the outputs `of`.
    """
    if net.refusal:
        return net
    net = subnets.in_single_assignment(net)
    (forward, backward, grads), seeds = derived(net, specs, of, wrt, nested=nested)
    outputs = tuple(blob for grad in grads.values() for blob in as_names(grad))
    return SubNet(inputs=(*net.inputs, *seeds), ops=(*forward, *backward), outputs=outputs, key=net.key)
