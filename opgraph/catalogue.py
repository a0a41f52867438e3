"""The files that are written from the schemas: the operator reference, and the stubs for editors.

`python -m opgraph.catalogue`, in the project's folder, brings them up to date.
"""

import itertools
import types
import typing
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

from opgraph.operators.arg_types import GivenAs
from opgraph.schema import OpSchema, registry
from opgraph.schema.descriptions import describe

FAMILIES = {
    "elementwise": "Elementwise",
    "reduce": "Reductions",
    "linalg": "Linear algebra",
    "nn": "Neural networks",
    "loss": "Losses",
    "shape": "Shapes and indexing",
    "control": "Loops and branches",
    "quantization": "Quantisation",
    "fill": "Fills",
    "sparse": "Sparse and segments",
    "detection": "Detection",
    "optim": "Optimizers",
    "distributed": "Collectives",
}

_STUB_HEAD = """\
# Generated from the schemas by `python -m opgraph.catalogue`.
# ruff: noqa: E501
# fmt: off
from collections.abc import Sequence
from typing import Any, Literal

from numpy import ndarray
from numpy.typing import DTypeLike

from opgraph.schema import SubNet
"""

_PREFACE = """\
# Operators

This page is generated from the schemas by `python -m opgraph.catalogue`.

Names, arguments and meanings are Caffe2's. `[x]` is optional, and `x...` is one or more. Elementwise inputs broadcast
as in NumPy. An axis may be negative. A differentiable operator has gradients of every order, by operators such as
`SinGradient`, which are not listed."""


def operators_by_family() -> dict[str, list[OpSchema]]:
    listed = sorted((schema for schema in registry.values() if not schema.gradient_of), key=lambda schema: schema.name)
    return {title: [schema for schema in listed if schema.family == family] for family, title in FAMILIES.items()}


def reference() -> str:
    sections = ([f"## {title}", *map(describe, schemas)] for title, schemas in operators_by_family().items())
    return "\n\n".join([_PREFACE, *itertools.chain(*sections)])


def net_stub() -> str:
    methods = [f"    {line}" for schema in _listed() for line in _declaration(schema, *_adding(schema))]
    imports = "from opgraph.tensor_code import Blob, BlobNames, Builder, Inputs\n"
    return "\n".join([_STUB_HEAD + imports, "class OperatorMethods(Builder):", *methods, f"    {_getattr('self, ')}"])


def ops_stub() -> str:
    parameters = "*inputs: Any, outputs: int | None = None, engine: str | None = None"
    functions = [line for schema in _listed() for line in _declaration(schema, parameters, "Any")]
    return "\n".join([_STUB_HEAD, *functions, _getattr("")])


def _listed() -> list[OpSchema]:
    return list(itertools.chain(*operators_by_family().values()))


def _adding(schema: OpSchema) -> tuple[str, str]:
    """The parameters that all of a net's methods have, and what this one returns."""
    inputs = "inputs: Inputs" if schema.inputs.fewest else "inputs: Inputs = ()"
    rest = "outputs: BlobNames | int | None = None, *, name: str | None = None, engine: str | None = None"
    return f"self, {inputs}, {rest}", "Blob" if len(schema.outputs) == 1 and not schema.outputs.variadic else "Any"


def _declaration(schema: OpSchema, parameters: str, result: str) -> list[str]:
    arguments = [_parameter(name, field) for name, field in schema.args.model_fields.items()]
    doc = f"`({schema.inputs}) -> {schema.outputs}`. {schema.doc}"
    return [f"def {schema.name}({', '.join([parameters, *arguments])}) -> {result}:", f'    """{doc}"""']


def _getattr(self: str) -> str:
    return f"def __getattr__({self}name: str) -> Any: ...  # users' operators, and gradients"


def _parameter(name: str, field: FieldInfo) -> str:
    parameter = f"{name}: {_type(field.annotation, field.metadata)}"
    if field.is_required():
        return parameter
    return f"{parameter} = ..." if field.default == -float("inf") else f"{parameter} = {field.default!r}"


def _type(annotation: Any, metadata: Any = ()) -> str:
    """The type that may be given for an argument. A validator may accept more than the annotation says."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if given := [each.name for each in metadata if isinstance(each, GivenAs)]:
        return given[0]
    if origin is typing.Annotated:
        return _type(parts[0], parts[1:])
    if origin in (typing.Union, types.UnionType):
        return " | ".join(dict.fromkeys(" | ".join(map(_type, parts)).split(" | ")))
    if origin in (list, tuple):
        return f"Sequence[{_type(parts[0])}] | ndarray[Any, Any]"
    if origin is typing.Literal:
        return f"Literal[{', '.join(map(repr, parts))}]"
    return "None" if annotation is type(None) else str(annotation.__name__)


FILES = {"docs/operators.md": reference, "opgraph/ops.pyi": ops_stub, "opgraph/net/operator_methods.pyi": net_stub}

if __name__ == "__main__":
    for name, text in FILES.items():
        Path(name).write_text(text() + "\n", "utf-8")
