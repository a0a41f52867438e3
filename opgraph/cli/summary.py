"""The table that `opgraph inspect` prints."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from opgraph.dims import known
from opgraph.errors import Error, printable
from opgraph.ir import NotYetKnown
from opgraph.operators import tracing
from opgraph.runtime.explain import table
from opgraph.schema import NetDef, OperatorDef, TensorSpec, registry
from opgraph.schema.inference import annotate

_HEADER = ("#", "operator", "name", "inputs", "outputs", "parameters", "FLOPs")


def summary(net: NetDef, inputs: Sequence[str], incoming: Mapping[str, TensorSpec]) -> str:
    uncounted = {blob: incoming[blob].size for blob in net.params if known(incoming[blob].size)}
    parameters = sum(uncounted.values())
    unsized = len(net.params) - len(uncounted)
    costs = _costs(net, incoming)
    rows = []
    for index, ((op, _, specs), flops) in enumerate(zip(annotate(net.ops, incoming), costs, strict=True)):
        own = sum(uncounted.pop(blob, 0) for blob in op.inputs)  # a shared one counts at its first use
        outputs = (f"{blob}: {spec or '?'}" for blob, spec in zip(op.outputs, specs, strict=True))
        cells = (str(index), op.type, op.name or "", ", ".join(op.inputs), ", ".join(outputs))
        rows.append([*map(printable, cells), f"{own:,}" if own else "", "?" if flops is None else f"{flops:,}"])

    total = f"{len(net.ops)} operators, {parameters:,} parameters, {sum(filter(None, costs)):,} FLOPs"
    if any(spec.ndim and not known(spec.shape[0]) for spec in incoming.values()):
        total += " for a batch of 1"
    if unsized:
        total += f", without {unsized} parameters of unknown size"
    if None in costs:
        total += f", without {costs.count(None)} operators of unknown cost (--shape gives an input's size)"
    heading = [f"net {net.name}", *(f"input {blob}: {incoming.get(blob, '?')}" for blob in inputs)]
    heading += [f"output {blob}" for blob in net.outputs]
    return "\n".join([*map(printable, heading), "", table(_HEADER, rows, numeric=(0, 5, 6)), "", total])


def with_batch_of_one(specs: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
    """The specs with 1 in place of each free dimension that is the first of some shape."""
    batches = {spec.shape[0] for spec in specs.values() if spec.ndim and not known(spec.shape[0])}
    shapes = {blob: [1 if size in batches else size for size in spec.shape] for blob, spec in specs.items()}
    return {blob: replace(spec, shape=tuple(shapes[blob])) for blob, spec in specs.items()}


def _costs(net: NetDef, incoming: Mapping[str, TensorSpec]) -> list[int | None]:
    try:
        return [_flops(op, inputs) for op, inputs, _ in annotate(net.ops, with_batch_of_one(incoming))]
    except Error:  # the net does not take a batch of 1
        return [None] * len(net.ops)


def _flops(op: OperatorDef, inputs: Sequence[TensorSpec | None]) -> int | None:
    schema, specs = registry[op.type], [spec for spec in inputs if spec and known(*spec.shape)]
    if len(specs) < len(op.inputs) or not schema.lowering_rule:
        return None
    try:
        graph = tracing.trace(schema, schema.parse_args(op.args), specs, len(op.outputs))
    except NotYetKnown:
        return None
    return sum(y.primitive.flops(y, *y.inputs) for y in graph.nodes if y.dtype.kind == "f" and not y.is_constant)
