"""An operator's documentation, from its schema: for `help`, the reference and the editors' stubs."""

import ast
import contextlib
import inspect
import itertools
import textwrap
from collections.abc import Iterable
from typing import Any

import pydantic
from pydantic.fields import FieldInfo

from opgraph.schema.op_schema import OpSchema
from opgraph.schema.ports import Port


def describe(schema: OpSchema) -> str:
    """One operator, as Markdown."""
    facts = [f"Dtypes: {', '.join(schema.dtypes)}."] if schema.dtypes else []
    if not schema.differentiable:
        facts.append("No gradient.")
    fields, docstrings = schema.args.model_fields, _docstrings(schema.args)
    docs = {name: field.description or docstrings.get(name) for name, field in fields.items()}
    lines = [
        *_ports("Input", schema.inputs.items()),
        *_ports("Output", schema.outputs.items()),
        *(f"- {_argument(name, field)}: {docs[name]}" for name, field in fields.items() if docs[name]),
    ]
    if undocumented := [_argument(name, field) for name, field in fields.items() if not docs[name]]:
        lines.append(f"- {', '.join(undocumented)}")
    signature = f"`{schema.name}({schema.inputs}) -> {schema.outputs}`"
    paragraphs = [f"### {schema.name}", signature, " ".join([schema.doc, *facts]), "\n".join(lines)]
    return "\n\n".join(filter(None, paragraphs))


def _ports(kind: str, ports: Iterable[tuple[str, Port]]) -> list[str]:
    return [f"- {kind} `{name}`: {port.doc}" for name, port in ports if port.doc not in ("A tensor.", "The result.")]


def default_of(field: FieldInfo) -> Any:
    return inspect.Parameter.empty if field.is_required() else field.get_default(call_default_factory=True)


def _argument(name: str, field: FieldInfo) -> str:
    if field.is_required():
        return f"`{name}` (required)"
    return f"`{name}`" if field.default is None else f"`{name}` = `{field.default!r}`"


def _docstrings(model: type) -> dict[str, str]:
    """The docstring of each field. pydantic can read them too, but would do so for every operator on import."""
    docstrings = {}
    for base in reversed(model.__mro__[: model.__mro__.index(pydantic.BaseModel)]):
        with contextlib.suppress(OSError, TypeError):  # a class without source
            definition: Any = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0]
            for pair in itertools.pairwise(definition.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        docstrings[name] = inspect.cleandoc(text)
    return docstrings
