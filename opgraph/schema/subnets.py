"""Shape inference and renaming for the nets that operators hold."""

from collections.abc import Iterable, Iterator, Sequence

from opgraph.errors import DefinitionError, ShapeError, listing
from opgraph.schema.definitions import OperatorDef, SubNet, incoming_blobs, written_blobs
from opgraph.schema.inference import infer_where_known
from opgraph.schema.names import Names
from opgraph.schema.registry import registry
from opgraph.schema.tensor_spec import TensorSpec

DEEPEST_NESTING = 48


def validated(net: SubNet) -> SubNet:
    """Checks its operators, and that it reads nothing but its inputs."""
    if _depth(net) > DEEPEST_NESTING:
        raise DefinitionError(f"loops and branches may nest at most {DEEPEST_NESTING} deep")
    unbound = captured_by(net.ops, net.outputs, net.inputs)
    if net.key and net.key not in net.inputs:
        unbound.append(net.key)
    if unbound:
        raise DefinitionError(f"its sub-net reads {listing(unbound)}, which it does not take as inputs")
    if len(set(net.inputs)) < len(net.inputs):
        raise DefinitionError(f"its sub-net has two inputs of one name: {list(net.inputs)}")
    ops = []
    for index, op in enumerate(net.ops):
        with op.blamed(index):
            schema = registry[op.type]
            if schema.is_collective or (schema.draws(op.args) and not net.key):
                raise DefinitionError("a loop or a branch can hold no collective, and draws only from a key")
            ops.append(schema.validate(op))
    return net.model_copy(update={"ops": tuple(ops)})


def captured_by(ops: Sequence[OperatorDef], outputs: Sequence[str], parameters: Iterable[str]) -> list[str]:
    """The blobs that a body with these operators, outputs and parameters takes from outside, in order of first use."""
    written, own = written_blobs(ops), set(parameters)
    read = [*incoming_blobs(ops), *(blob for blob in outputs if blob not in written)]
    return [blob for blob in dict.fromkeys(read) if blob not in own]


def _depth(net: SubNet) -> int:
    level, depth = [net], 0
    while level and depth <= DEEPEST_NESTING:
        level, depth = [inner for each in level for op in each.ops for inner in op.subnets.values()], depth + 1
    return depth


def infer(net: SubNet, inputs: Sequence[TensorSpec]) -> list[TensorSpec]:
    """The specs of its outputs."""
    if net.refusal:
        raise ShapeError(net.refusal)
    if len(inputs) != len(net.inputs):
        raise DefinitionError(f"its sub-net takes {len(net.inputs)} inputs, but {len(inputs)} came")
    specs = infer_where_known(net.ops, dict(zip(net.inputs, inputs, strict=True)))
    if unknown := [blob for blob in net.outputs if blob not in specs]:
        raise DefinitionError(f"an operator on the way to {listing(unknown)} has no shape rule")
    return [specs[blob].bare() for blob in net.outputs]


def all_ops(ops: Iterable[OperatorDef]) -> Iterator[OperatorDef]:
    """These, and those that they hold."""
    for op in ops:
        yield op
        for net in op.subnets.values():
            yield from all_ops(net.ops)


def blobs_of(net: SubNet) -> set[str]:
    return {*net.inputs, *written_blobs(net.ops)}


def in_single_assignment(net: SubNet) -> SubNet:
    """The same, in which each blob is written once, and each output is a blob of its own."""
    names, written, ops = Names(blobs_of(net)), set(net.inputs), []
    current = {blob: blob for blob in net.inputs}
    for op in net.ops:
        inputs = tuple(current[blob] for blob in op.inputs)
        current |= {blob: names.fresh(blob) if blob in written else blob for blob in op.outputs}
        written.update(op.outputs)
        ops.append(op.model_copy(update={"inputs": inputs, "outputs": tuple(current[blob] for blob in op.outputs)}))
    outputs: list[str] = []
    for blob in (current[output] for output in net.outputs):
        if blob in outputs or blob in net.inputs:
            outputs.append(names.fresh(blob))
            ops.append(OperatorDef(type="Copy", inputs=(blob,), outputs=(outputs[-1],)))
        else:
            outputs.append(blob)
    return net.model_copy(update={"ops": tuple(ops), "outputs": tuple(outputs)})


def numbered(ops: Sequence[OperatorDef]) -> list[tuple[int | None, OperatorDef, int]]:
    """Each operator as (index, operator, random stream). The stream counts the random operators before it."""
    streams, listed = 0, list[tuple[int | None, OperatorDef, int]]()
    for index, op in enumerate(ops):
        listed.append((index, op, streams))
        if registry[op.type].draws(op.args):
            streams += 1
    return listed
