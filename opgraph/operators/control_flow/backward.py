"""The backward passes of sub-nets."""

from collections.abc import Collection, Iterable, Sequence

from opgraph.dtypes import is_float
from opgraph.gradients import GradientContext, derive_backward
from opgraph.gradients.backward import BackwardPass
from opgraph.schema import NetDef, OperatorDef, SubNet, TensorSpec, registry, subnets
from opgraph.schema.names import Names
from opgraph.tensor_code import as_names

Specs = Sequence[TensorSpec | None]


def input_specs(g: GradientContext, carries: int = 0, scanned: int = 0) -> list[TensorSpec | None]:
    """As a body sees them: carries without their contents, and one row of each scanned input."""
    specs = [g.spec(blob) for blob in g.inputs()]
    return [
        spec and spec.with_shape(spec.shape[int(i >= carries) :]) if i < carries + scanned else spec
        for i, spec in enumerate(specs)
    ]


def wanted_inputs(g: GradientContext) -> list[int]:
    return [i for i in range(g.input_count) if g.needs(i) and g.may_be_float(g.input(i))]


def seeded_outputs(g: GradientContext) -> list[int]:
    return [i for i in range(g.output_count) if g.has_output_grad(i) and g.may_be_float(g.output(i))]


def _differentiable(op: OperatorDef) -> tuple[list[str], list[str]]:
    schema = registry[op.type]
    inputs, outputs = (
        [blob for i, blob in enumerate(blobs) if schema.differentiable and ports.at(i).carries_gradient]
        for blobs, ports in ((op.inputs, schema.inputs), (op.outputs, schema.outputs))
    )
    return inputs, outputs


def flowing_carries(net: SubNet, carries: int, wrt: Iterable[int], of: Iterable[int], specs: Specs) -> list[int]:
    """Those that lie between these inputs and outputs, in any iteration. The net is in single assignment."""
    floats = [i for i in range(carries) if (spec := specs[i]) is None or is_float(spec.dtype)]
    links = [*map(_differentiable, net.ops), *(([net.outputs[i]], [net.inputs[i]]) for i in floats)]

    def reached(blobs: set[str], links: list[tuple[list[str], list[str]]]) -> set[str]:
        while True:
            count = len(blobs)
            for sources, targets in links:
                blobs.update(() if blobs.isdisjoint(sources) else targets)
            if len(blobs) == count:
                return blobs

    active = reached({net.inputs[i] for i in wrt}, links)
    useful = reached({net.outputs[i] for i in of}, [(targets, sources) for sources, targets in reversed(links)])
    return [i for i in floats if net.inputs[i] in active and net.outputs[i] in useful]


def derived(
    net: SubNet, specs: Specs, of: Sequence[int], wrt: Sequence[int], sparse: Collection[int] = (), nested: bool = True
) -> tuple[BackwardPass, list[str]]:
    """The pass of a net in single assignment, by position, and the blobs that it takes its seeds from."""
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
    """From the inputs, and then the gradients of the outputs `of`, the gradients by `wrt`. It runs `net` again."""
    if net.refusal:
        return net
    net = subnets.in_single_assignment(net)
    (forward, backward, grads), seeds = derived(net, specs, of, wrt, nested=nested)
    outputs = tuple(blob for grad in grads.values() for blob in as_names(grad))
    return SubNet(inputs=(*net.inputs, *seeds), ops=(*forward, *backward), outputs=outputs, key=net.key)


def by_position(g: GradientContext, wrt: Sequence[int], grads: Sequence[object]) -> list[object]:
    found = dict(zip(wrt, grads, strict=True))
    return [found.get(position) for position in range(g.input_count)]
