"""From one operator to ONNX nodes.

An operator is exported from its lowering (`traced`), so users' formulas and new operators need no code here. It has
an exporter of its own where ONNX has a counterpart that runtimes tune, or where its sizes are computed by the net.
"""

import functools
from collections.abc import Collection, Sequence
from typing import Any

from opgraph.discovery import import_modules_of
from opgraph.dtypes import FLOAT32, HALVES
from opgraph.formats.onnx.exporters import traced
from opgraph.formats.onnx.exporters.builder import Builder, Inexpressible, Value
from opgraph.formats.onnx.exporters.table import EXPORTERS
from opgraph.schema import OpSchema

import_modules_of(__name__)


def export(
    g: Builder, schema: OpSchema, args: Any, inputs: Sequence[Value], outputs: int, wanted: Collection[int]
) -> dict[int, str]:
    """Adds an operator's nodes, and returns the names of at least the `wanted` outputs, by position."""
    if not g.unranked.isdisjoint(inputs):
        raise Inexpressible("how many axes its input has depends on a free size; give `dims` to the Squeeze before it")
    if any(x.dtype in HALVES for x in inputs) and not schema.holds_nets:
        return _in_float32(g, schema, args, inputs, outputs, wanted)
    g.measure_from(inputs)
    exporter = EXPORTERS.get(schema.name)
    own = schema.apply(functools.partial(exporter, g), args, inputs, outputs) if exporter else []
    names = {position: name for position, name in enumerate(own) if name is not None}
    if rest := [position for position in wanted if position not in names]:
        names |= traced.export(g, schema, args, inputs, outputs, rest)
    return names


def _in_float32(
    g: Builder, schema: OpSchema, args: Any, inputs: Sequence[Value], outputs: int, wanted: Collection[int]
) -> dict[int, str]:
    """Exports it between casts, which round where we do, since runtimes lack most operators for 16-bit floats."""
    wide = [Value(g.cast(x, FLOAT32), x.spec.widened()) if x.dtype in HALVES else x for x in inputs]
    names = export(g, schema, args, wide, outputs, wanted)
    specs = schema.infer(args, [x.spec for x in inputs], outputs)
    results = {i: g.cast(names[i], specs[i].dtype) if specs[i].dtype in HALVES else names[i] for i in wanted}
    g.unranked.update(results[i] for i in wanted if names[i] in g.unranked)
    return results
