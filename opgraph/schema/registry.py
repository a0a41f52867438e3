"""The operators, by name."""

import importlib.metadata
from collections.abc import Iterator, Mapping

from opgraph.errors import DefinitionError, UnknownNameError, suggest
from opgraph.schema import hints
from opgraph.schema.op_schema import ENGINES, REFERENCE, OpSchema

GRADIENT = "Gradient"

ENTRY_POINTS = "opgraph.operators"


class Registry(Mapping[str, OpSchema]):
    """Maps an operator's name to its schema.

    Derived gradient operators of every order can be looked up. Iteration stops at the first order.
    """

    def __init__(self) -> None:
        self._declared: dict[str, OpSchema] = {}

    def add(self, schema: OpSchema) -> OpSchema:
        """Registers an operator. It replaces an earlier one of its name and module, as a notebook needs."""
        *namespace, last = schema.name.split(".")
        if not (all(map(str.isidentifier, [*namespace, last])) and last[0].isupper()):
            raise DefinitionError(
                f"an operator's name is an identifier with a capital, as in 'lab.RMSNorm', unlike {schema.name!r}"
            )
        existing = self._registered(schema.name)
        if existing and existing.family:
            raise DefinitionError(
                f"{schema.name} is a built-in operator and cannot be replaced. "
                f"Give yours a namespace, as in 'user.{schema.name}'"
            )
        gradient = self._declared.get(schema.name + GRADIENT) if schema.gradient_operator else None
        for other in filter(None, [existing, gradient]):
            if not schema.owner.is_same_as(other.owner):
                raise DefinitionError(
                    f"module {other.owner.module!r} has registered {other.name} already, and its nets would change. "
                    f"Choose another name than {schema.name}, or call `og.registry.remove` first"
                )
        self._declared[schema.name] = schema
        OpSchema.revision += 1
        return schema

    def remove(self, name: str) -> None:
        """Forgets a user's operator, so that another module may register its name."""
        schema = self[name]
        if schema.family or name not in self._declared:
            raise DefinitionError(f"{name} is built in or derived, and cannot be removed")
        del self._declared[name]
        OpSchema.revision += 1

    def check_engine(self, name: str) -> None:
        if name not in (known := {REFERENCE}.union(*ENGINES.values())):
            known.update(engine for schema in self._declared.values() for _, engine in schema.kernels)
        if name not in known:
            raise UnknownNameError(f"no kernel is registered for an engine {name!r}.{suggest(name, known)}")

    def has_namespace(self, name: str) -> bool:
        _import_package_of(f"{name}.")
        return any(each.startswith(f"{name}.") for each in self._declared)

    def _find(self, name: str) -> OpSchema | None:
        if schema := self._registered(name):
            return schema
        _import_package_of(name)
        return self._registered(name)

    def _registered(self, name: str) -> OpSchema | None:
        if name in self._declared:
            return self._declared[name]
        forward = self._registered(name.removesuffix(GRADIENT)) if name.endswith(GRADIENT) else None
        return forward.gradient_operator() if forward and forward.gradient_operator else None

    def __getitem__(self, name: str) -> OpSchema:
        if schema := self._find(str(name)):
            return schema
        advice = " Give its name, as a string." if callable(name) else hints.hint(str(name), self)
        raise UnknownNameError(f"there is no operator {name!r}.{advice}")

    def __contains__(self, name: object) -> bool:
        return self._find(str(name)) is not None

    def __iter__(self) -> Iterator[str]:
        derived = [name + GRADIENT for name, schema in self._declared.items() if schema.gradient_operator]
        return iter(dict.fromkeys([*self._declared, *derived]))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _import_package_of(name: str) -> None:
    """Imports the installed package, if any, whose entry point has the name of this operator's namespace."""
    namespace, dot, _ = name.partition(".")
    if not dot:
        return
    for entry in importlib.metadata.entry_points(group=ENTRY_POINTS, name=namespace):
        try:
            entry.load()
        except Exception as error:
            raise DefinitionError(
                f"the operators of {namespace!r} are in {entry.value}, which raised {type(error).__name__}: {error}"
            ) from error


registry = Registry()
