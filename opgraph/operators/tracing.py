"""An operator's lowering by itself, outside any step."""

from collections.abc import Sequence
from typing import Any

from opgraph import ir
from opgraph.dims import fixed
from opgraph.dtypes import UINT64, Array
from opgraph.ir.primitives.sources import Input
from opgraph.schema import OpSchema, TensorSpec


def trace(schema: OpSchema, args: Any, specs: Sequence[TensorSpec], outputs: int) -> ir.Graph:
    """For inputs of known sizes. Raises NotYetKnown if the lowering needs contents that a spec lacks."""
    inputs = [Input(fixed(spec.shape), spec.dtype, spec.peek or (lambda: None))() for spec in specs]
    key = {"key": Input((), UINT64)()} if schema.is_random else {}
    return ir.Graph.of(inputs, schema.lower(args, inputs, outputs, **key)[:outputs])


def evaluate(schema: OpSchema, args: Any, specs: Sequence[TensorSpec], outputs: int) -> list[Array]:
    """The results, or an empty list if an input's contents are unknown. It compiles nothing, for small tensors."""
    contents = [spec.peek() if spec.peek else None for spec in specs]
    if any(each is None for each in contents):
        return []
    inputs = [ir.constant(each, spec.dtype) for each, spec in zip(contents, specs, strict=True)]
    try:
        return [ir.sizes_in(y) for y in schema.lower(args, inputs, outputs)]
    except ir.NotYetKnown:
        return []
