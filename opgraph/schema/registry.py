"""The operators, by name."""

from collections.abc import Iterable, Iterator, Mapping

from opgraph.errors import DefinitionError, UnknownNameError, suggest
from opgraph.schema.op_schema import ENGINES, REFERENCE, OpSchema

GRADIENT = "Gradient"

_OTHER_NAMES = {
    "BatchNorm": "SpatialBN",
    "BatchNormalization": "SpatialBN",
    "CrossEntropyLoss": "SoftmaxWithLoss",
    "Dense": "FC",
    "Embedding": "Gather",
    "InnerProduct": "FC",
}


class Registry(Mapping[str, OpSchema]):
    """Maps an operator's name to its schema.

    Derived gradient operators of every order can be looked up. Iteration stops at the first order.
    """

    def __init__(self) -> None:
        self._declared: dict[str, OpSchema] = {}

    def add(self, schema: OpSchema) -> OpSchema:
        """Registers an operator. It replaces an earlier one of its name and module, as a notebook needs."""
        if not (schema.name.isidentifier() and schema.name[0].isupper()):
            raise DefinitionError(f"an operator's name is an identifier with a capital, unlike {schema.name!r}")
        existing = self._find(schema.name)
        if existing and existing.family:
            raise DefinitionError(f"{schema.name} is a built-in operator and cannot be replaced")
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

    def suggest(self, name: str, known: Iterable[str]) -> str:
        """A sentence that offers our name for another framework's operator, or else the nearest known one."""
        ours = _OTHER_NAMES.get(str(name).rstrip("123dD"))
        return f" Did you mean {ours!r}?" if ours else suggest(name, known)

    def _find(self, name: str) -> OpSchema | None:
        if name in self._declared:
            return self._declared[name]
        forward = self._find(name.removesuffix(GRADIENT)) if name.endswith(GRADIENT) else None
        return forward.gradient_operator() if forward and forward.gradient_operator else None

    def __getitem__(self, name: str) -> OpSchema:
        if schema := self._find(str(name)):
            return schema
        raise UnknownNameError(f"there is no operator {name!r}.{self.suggest(name, self)}")

    def __contains__(self, name: object) -> bool:
        return self._find(str(name)) is not None

    def __iter__(self) -> Iterator[str]:
        derived = [name + GRADIENT for name, schema in self._declared.items() if schema.gradient_operator]
        return iter(dict.fromkeys([*self._declared, *derived]))

    def __len__(self) -> int:
        return sum(1 for _ in self)


registry = Registry()
