"""Shape inference and renaming for the nets that operators hold."""

from collections.abc import Iterable, Iterator, Sequence

from opgraph.errors import DefinitionError, ShapeError, listing
from opgraph.schema.definitions import OperatorDef, SubNet, incoming_blobs
from opgraph.schema.inference import infer_where_known
from opgraph.schema.names import Names
from opgraph.schema.registry import registry
from opgraph.schema.tensor_spec import TensorSpec

DEEPEST_NESTING = 48


def validated(net: SubNet) -> SubNet:
    """Checks that it is closed, and each of its operators."""
    if _depth(net) > DEEPEST_NESTING:
        raise DefinitionError(f"loops and branches may nest at most {DEEPEST_NESTING} deep")
    written = {blob for op in net.ops for blob in op.outputs}
    read = [*incoming_blobs(net.ops), *(blob for blob in net.outputs if blob not in written), *filter(None, [net.key])]
    if unbound := [blob for blob in read if blob not in net.inputs]:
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
    return [specs[blob].with_shape(specs[blob].shape) for blob in net.outputs]


def all_ops(ops: Iterable[OperatorDef]) -> Iterator[OperatorDef]:
    """These, and those that they hold."""
    for op in ops:
        yield op
        for net in op.subnets.values():
            yield from all_ops(net.ops)


def blobs_of(net: SubNet) -> set[str]:
    return {*net.inputs, *(blob for op in net.ops for blob in op.outputs)}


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
    for blob in map(current.__getitem__, net.outputs):
        is_shared = blob in outputs or blob in net.inputs
        outputs.append(names.fresh(blob) if is_shared else blob)
        ops += [OperatorDef(type="Copy", inputs=(blob,), outputs=(outputs[-1],))] if is_shared else []
    return net.model_copy(update={"ops": tuple(ops), "outputs": tuple(outputs)})


def numbered(ops: Sequence[OperatorDef]) -> list[tuple[int | None, OperatorDef, int]]:
    """Each with its place, and with how many random operators come before it."""
    streams, listed = 0, list[tuple[int | None, OperatorDef, int]]()
    for index, op in enumerate(ops):
        listed.append((index, op, streams))
        streams += registry[op.type].draws(op.args)
    return listed
