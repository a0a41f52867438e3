"""A net's inputs and predictions, for when nobody has said which blobs those are."""

from collections.abc import Collection, Sequence

from opgraph.errors import DefinitionError, listing
from opgraph.net.net import Net
from opgraph.schema import OperatorDef, incoming_blobs, registry, written_blobs
from opgraph.schema.assignment import SingleAssignment, Value, needed_ops


def fed_blobs(net: Net, held: Collection[str]) -> list[str]:
    """The blobs that are read first and that neither `held`, a declaration nor `net.init` accounts for."""
    stored = {*held, *net.params, *net.states, *written_blobs(net.init.ops)}
    declared = net.inputs
    return [blob for blob in incoming_blobs(net.ops) if blob in declared or blob not in stored]


def default_outputs(net: Net, fed: Collection[str]) -> list[str]:
    """The declared outputs, or else the results that nothing reads. A net that trains has its losses cut off first."""
    if net.outputs:
        _check_current(net)
        return [str(blob) for blob in net.outputs]
    ops = [op for op in net.ops if op.role == "forward"]
    trains = len(ops) < len(net.ops)
    if trains:
        ops = _without_losses(ops, fed, net.params)
    values = SingleAssignment(ops)
    read = {value for reads in values.reads for value in reads}
    outputs = [
        value.blob
        for op, writes in zip(ops, values.writes, strict=True)
        for position, value in enumerate(writes)
        if value not in read and value == values.last(value.blob) and not _is_bookkeeping(op, position)
    ]
    if trains:  # a scalar is a loss or a metric that was built by hand
        outputs = [blob for blob in outputs if (spec := net.spec(blob)) is None or spec.ndim]
    if not outputs:
        raise DefinitionError(f"it is not clear what net {net.name!r} predicts: set `net.outputs`")
    return outputs


def _check_current(net: Net) -> None:
    """`prune` and `load` declare outputs, which are ambiguous once layers have been added after them."""
    ops = [op for op in net.ops if op.role == "forward"]
    values, trained = SingleAssignment(ops), set(net.params)
    after = {values.last(blob) for blob in net.outputs}
    used = {blob for op in needed_ops(ops, net.outputs).values() for blob in op.inputs}
    for op, reads, writes in zip(ops, values.reads, values.writes, strict=True):
        if not after.isdisjoint(reads):
            after.update(writes)
            if left_out := [blob for blob in op.inputs if blob in trained and blob not in used]:
                raise DefinitionError(
                    f"the outputs of net {net.name!r} are {listing(net.outputs)}, which leave out the layer after them "
                    f"with {listing(left_out)}. Set `net.outputs`, or choose by `net.for_inference(outputs)`"
                )


def _is_bookkeeping(op: OperatorDef, position: int) -> bool:
    """Whether this output is no prediction, as a dropout's mask or a loop's count of steps is not."""
    schema = registry[op.type]
    if schema.holds_nets:
        is_key = op.outputs[position].startswith("key@")
        return is_key or position >= len(op.outputs) - getattr(schema.parse_args(op.args), "saved", 0)
    port = schema.outputs.at(position)
    return position > 0 and port.optional and not port.variadic


def _without_losses(ops: Sequence[OperatorDef], fed: Collection[str], params: Collection[str]) -> list[OperatorDef]:
    """The operators that work on features, without losses and what reads a target.

    A feed is a feature if it reaches an operator that has a parameter, and else a target.
    """
    values, trained = SingleAssignment(ops), set(params)
    feeds_behind: dict[Value, set[str]] = {value: {blob} for blob, value in values.incoming.items() if blob in fed}
    features: set[str] = set()
    for op, reads, writes in zip(ops, values.reads, values.writes, strict=True):
        behind = set[str]().union(*(feeds_behind.get(value, ()) for value in reads))
        feeds_behind.update(dict.fromkeys(writes, behind))
        if trained.intersection(op.inputs):
            features |= behind

    kept, cut = [], {value for blob, value in values.incoming.items() if blob in fed and blob not in features}
    for op, reads, writes in zip(ops, values.reads, values.writes, strict=True):
        schema = registry[op.type]
        if schema.family != "loss" and cut.isdisjoint(reads):
            if feeds_behind[writes[0]]:
                kept.append(op)
            continue
        # A loss may also give a prediction, as SoftmaxWithLoss gives probabilities.
        simpler = schema.first_output_alone(op) if schema.first_output_alone else None
        if simpler and cut.isdisjoint(value for value in reads if value.blob in simpler.inputs):
            kept.append(simpler)
            cut.update(writes[1:])
        else:
            cut.update(writes)
    return kept
