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
    """The results for specs that all have contents. Nothing is compiled, so it suits small tensors."""
    return [ir.value_of(y) for y in schema.lower(args, [ir.constant(spec.value) for spec in specs], outputs)]
