"""The table that `opgraph inspect` prints."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from opgraph import tracing
from opgraph.errors import Error
from opgraph.kernels.known import NotYetKnown
from opgraph.kernels.lazy import Tensor, ancestors
from opgraph.kernels.lazy.tensor import ELEMENTWISE, REDUCTIONS
from opgraph.runtime.explain import table
from opgraph.schema import NetDef, TensorSpec, registry
from opgraph.schema.dims import known
from opgraph.text import printable

_HEADER = ("#", "operator", "name", "inputs", "outputs", "parameters", "FLOPs")


def summary(net: NetDef, inputs: Sequence[str], incoming: Mapping[str, TensorSpec]) -> str:
    uncounted = {blob: incoming[blob].size for blob in net.params if known(incoming[blob].size)}
    parameters = sum(uncounted.values())
    unsized = len(net.params) - len(uncounted)
    costs = _costs(net, incoming)
    rows = []
    for index, ((op, _, specs), flops) in enumerate(zip(tracing.annotate(net.ops, incoming), costs, strict=True)):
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
    """With 1 for each free dimension that leads a shape."""
    batches = {spec.shape[0] for spec in specs.values() if spec.ndim and not known(spec.shape[0])}
    return {
        blob: replace(spec, shape=tuple(1 if size in batches else size for size in spec.shape))
        for blob, spec in specs.items()
    }


def _costs(net: NetDef, incoming: Mapping[str, TensorSpec]) -> list[int | None]:
    try:
        return [_flops(each) for each in tracing.annotate(net.ops, with_batch_of_one(incoming))]
    except Error:  # the net does not take a batch of 1
        return [None] * len(net.ops)


def _flops(annotated: tracing.Annotated) -> int | None:
    op, schema = annotated.op, registry[annotated.op.type]
    specs = [spec for spec in annotated.inputs if spec and known(*spec.shape)]
    if len(specs) < len(op.inputs) or not tracing.has_lowering(schema):
        return None
    try:
        traced = tracing.trace(schema, schema.parse_args(op.args), specs, len(op.outputs))
    except NotYetKnown:
        return None
    return sum(_primitive_flops(node) for node in ancestors(traced.outputs) if node.dtype.kind == "f")


def _primitive_flops(node: Tensor) -> int:
    """Two for a multiply-add, and one for any other step of arithmetic."""
    if node.is_constant or node.op == "cast":
        return 0
    if node.op == "contract":
        (a, b), (a_axes, b_axes, _) = node.inputs, node.attrs
        return 2 * math.prod(dict(zip(a_axes + b_axes, a.shape + b.shape, strict=True)).values())
    if node.op in ("convolve", "convolve_back", "correlate"):
        # Each element of the filtered images meets one whole filter, in the convolution and in its transposes.
        a, b = node.inputs
        images, filters = {"convolve": (node, b), "convolve_back": (a, b), "correlate": (b, node)}[node.op]
        return 2 * images.size * math.prod(filters.shape[1:])
    if node.op in ("pool_sum", "pool_pick"):
        return int(node.size * math.prod(node.attrs[0].kernel))
    if node.op in REDUCTIONS or node.op == "fold":
        return node.inputs[0].size
    return node.size if node.op in ELEMENTWISE else 0
