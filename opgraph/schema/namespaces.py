"""Operators as attributes, as in `net.Conv` and `og.ops.lab.RMSNorm`."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from opgraph.errors import UnknownAttributeError
from opgraph.schema import descriptions, hints
from opgraph.schema.registry import registry


class Caller(functools.partial[Any]):
    """`net.add` or `og.call` for one operator, with that operator's name, documentation and arguments."""

    def __get__(self, *_: object) -> "Caller":
        """This makes `help` show it as a function."""
        return self

    @property
    def __name__(self) -> str:
        return str(self.args[0])

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        """Written only when it is asked for, as that takes milliseconds."""
        return descriptions.describe(registry[self.args[0]]).partition("\n\n")[2]

    @property
    def __signature__(self) -> inspect.Signature:
        own = inspect.signature(functools.partial(self.func, *self.args)).parameters.values()
        keywords = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=descriptions.default_of(field))
            for name, field in registry[self.args[0]].args.model_fields.items()
        ]
        return inspect.Signature([*(each for each in own if each.kind != each.VAR_KEYWORD), *keywords])


class Namespace:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self._name = function, name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return attribute(self._function, f"{self._name}.{name}")

    def __dir__(self) -> list[str]:
        return members(f"{self._name}.")


def attribute(function: Callable[..., Any], name: str, others: Callable[[], Iterable[str]] = list) -> Any:
    """`function` bound to the operator `name`, or the namespace of that name.

    If there is neither, the error suggests an operator or one of `others()`, the object's ordinary attributes.
    """
    if name in registry:
        return Caller(function, name)
    if name.startswith("_"):  # Python and Jupyter ask for many of these
        raise AttributeError(name)
    if registry.has_namespace(name):
        return Namespace(function, name)
    raise UnknownAttributeError(f"there is no operator {name!r}.{hints.hint(name, [*others(), *registry])}")


def members(prefix: str = "") -> list[str]:
    return sorted({name.removeprefix(prefix).partition(".")[0] for name in registry if name.startswith(prefix)})
