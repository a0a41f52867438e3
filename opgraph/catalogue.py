"""The operator reference, written from the schemas. `python -m opgraph.catalogue` prints docs/operators.md."""

import itertools
from collections.abc import Iterable

from pydantic.fields import FieldInfo

from opgraph.schema import OpSchema, Port, registry

FAMILIES = {
    "elementwise": "Elementwise",
    "reduce": "Reductions",
    "linalg": "Linear algebra",
    "nn": "Neural networks",
    "loss": "Losses",
    "shape": "Shapes and indexing",
    "fill": "Fills",
    "sparse": "Sparse and segments",
    "detection": "Detection",
    "optim": "Optimizers",
    "distributed": "Collectives",
}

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


def describe(schema: OpSchema) -> str:
    """One operator, as Markdown."""
    facts = [f"Dtypes: {', '.join(schema.dtypes)}."] if schema.dtypes else []
    facts += [] if schema.differentiable else ["No gradient."]
    lines = [
        *_ports("Input", schema.inputs.items()),
        *_ports("Output", schema.outputs.items()),
        *(_argument(name, field) for name, field in schema.args.model_fields.items() if field.description),
    ]
    plain = [_argument(name, field)[2:] for name, field in schema.args.model_fields.items() if not field.description]
    lines += [f"- {', '.join(plain)}"] if plain else []
    signature = f"`{schema.name}({schema.inputs}) -> {schema.outputs}`"
    paragraphs = [f"### {schema.name}", signature, " ".join([schema.doc, *facts]), "\n".join(lines)]
    return "\n\n".join(filter(None, paragraphs))


def _ports(kind: str, ports: Iterable[tuple[str, Port]]) -> list[str]:
    return [f"- {kind} `{name}`: {port.doc}" for name, port in ports if port.doc not in ("A tensor.", "The result.")]


def _argument(name: str, field: FieldInfo) -> str:
    default = "" if field.default is None else " (required)" if field.is_required() else f" = `{field.default!r}`"
    return f"- `{name}`{default}" + (f": {field.description}" if field.description else "")


if __name__ == "__main__":
    print(reference())
