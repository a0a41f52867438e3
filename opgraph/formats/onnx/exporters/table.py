"""The operators that have an exporter of their own."""

from collections.abc import Callable
from typing import Any

from opgraph.schema.op_schema import Function

EXPORTERS: dict[str, Callable[..., Any]] = {}


def exports(*operators: str) -> Callable[[Function], Function]:
    """Registers `exporter(g, args, *inputs)`, which adds nodes to the builder and returns the leading outputs.

    Any later outputs, or all of them if it returns None, are exported from the operator's lowering.
    """

    def register(exporter: Function) -> Function:
        EXPORTERS.update(dict.fromkeys(operators, exporter))
        return exporter

    return register
