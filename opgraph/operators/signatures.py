"""An operator's inputs and arguments, from a Python function's parameters."""

import inspect
from collections.abc import Callable
from typing import Any

import pydantic

from opgraph.errors import DefinitionError
from opgraph.schema import Args, OpSchema, Port


def inputs_of(name: str, function: Callable[..., Any]) -> dict[str, Port]:
    """Its positional parameters. One whose default is None is optional."""
    ports = {}
    for each in inspect.signature(function).parameters.values():
        if each.kind == each.KEYWORD_ONLY:
            continue
        if (each.default is not None and each.default is not each.empty) or each.kind == each.VAR_KEYWORD:
            raise DefinitionError(f"{name}: arguments such as {each.name!r} go after a `*`, as in `f(x, *, beta=1.0)`")
        variadic = each.kind == each.VAR_POSITIONAL
        doc = "One or more tensors." if variadic else "A tensor."
        ports[each.name] = Port(doc, optional=each.default is None, variadic=variadic)
    if not ports:
        raise DefinitionError(f"{name}: its function must take at least one input")
    return ports


def args_of(name: str, function: Callable[..., Any]) -> type[pydantic.BaseModel]:
    """Its keyword-only parameters. Without an annotation, the default tells the type."""
    fields: dict[str, Any] = {}
    for each in inspect.signature(function, eval_str=True).parameters.values():
        if each.kind == each.KEYWORD_ONLY:
            implied = {bool: bool, str: str, float: float}.get(type(each.default), pydantic.JsonValue)
            kind = implied if each.annotation is each.empty else each.annotation
            fields[each.name] = kind, ... if each.default is each.empty else each.default
    return pydantic.create_model(f"{name}Args", __base__=Args, **fields) if fields else Args


def values_of(args: Any, schema: OpSchema) -> dict[str, Any]:
    """The function's keywords, from `args`. Those may be a gradient operator's, which has more."""
    return {name: getattr(args, name) for name in schema.args.model_fields}
