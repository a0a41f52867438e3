"""From one operator to ONNX nodes.

An operator is exported from its lowering (`traced`), so users' formulas and new operators need no code here. It has
an exporter of its own where ONNX has a counterpart that runtimes tune, or where its sizes are computed by the net.
"""

import functools
from collections.abc import Collection, Sequence
from typing import Any

from opgraph.discovery import import_modules_of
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
    g.measure_from(inputs)
    exporter = EXPORTERS.get(schema.name)
    own = schema.apply(functools.partial(exporter, g), args, inputs, outputs) if exporter else []
    names = {position: name for position, name in enumerate(own) if name is not None}
    rest = [position for position in wanted if position not in names]
    return names | traced.export(g, schema, args, inputs, outputs, rest) if rest else names
