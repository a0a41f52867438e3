"""A method for each registered operator. The stub beside this file lists the built-in ones for editors."""

from typing import Any

from opgraph.schema import namespaces
from opgraph.tensor_code import Builder


class OperatorMethods(Builder):
    def __getattr__(self, name: str) -> Any:
        return namespaces.attribute(self.add, name, super().__dir__)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *namespaces.members()]
