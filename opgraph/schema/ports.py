"""The documented inputs and outputs of an operator."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TypeVar

from opgraph.errors import DefinitionError

T = TypeVar("T")


@dataclass(frozen=True)
class Port:
    """An input or an output. A plain string stands for `Port(doc)`."""

    doc: str
    _: KW_ONLY
    dtypes: tuple[str, ...] | None = None
    """Left out, the tensor shares one of the operator's own `dtypes` with the other such inputs."""
    optional: bool = False
    """An input that may be left out, or an output that is only bookkeeping."""
    variadic: bool = False
    """The last port may stand for one or more tensors."""
    differentiable: bool = True
    floats_if: str | None = None
    """The flag that must be set for this input to hold floats."""
    stands_for: str | None = None
    """The argument in whose place this input may be given. An argument that holds a free size moves here."""
    sizes_if: str | None = None
    """The flag that is set when that argument moves here, so that the input is read as a list of sizes."""
    updates: str | None = None
    """The input that this output overwrites unless it is given a name of its own."""

    @property
    def may_hold_floats(self) -> bool:
        return any("float" in dtype for dtype in self.dtypes or ["float"])

    @property
    def carries_gradient(self) -> bool:
        return self.differentiable and self.may_hold_floats


class Ports(dict[str, Port]):
    """An operator's inputs, or its outputs, by name."""

    def __init__(self, ports: Mapping[str, str | Port]) -> None:
        super().__init__({name: Port(port) if isinstance(port, str) else port for name, port in ports.items()})
        self._names = list(self)
        self.fewest = sum(not port.optional for port in self.values())
        self.variadic = any(port.variadic for port in self.values())

    def name_at(self, position: int) -> str:
        return self._names[min(position, len(self) - 1)]

    def at(self, position: int) -> Port:
        return self[self.name_at(position)]

    def carrying_gradient(self, tensors: Iterable[T]) -> list[T]:
        """Of the tensors at these ports, those through which a gradient can pass."""
        return [tensor for position, tensor in enumerate(tensors) if self.at(position).carries_gradient]

    def labels(self, count: int) -> list[str]:
        """Distinct names for `count` tensors at these ports."""
        last = len(self) - 1
        return [f"{self.name_at(i)}{i - last}" if self.at(i).variadic else self.name_at(i) for i in range(count)]

    def check_count(self, what: str, blobs: tuple[str, ...]) -> None:
        if self.fewest <= len(blobs) and (self.variadic or len(blobs) <= len(self)):
            return
        most = f" to {len(self)}" if len(self) > self.fewest else ""
        more = " or more" if self.variadic else most
        raise DefinitionError(f"wants {self.fewest}{more} {what} ({self}), but got {len(blobs)}: {list(blobs)}")

    def __str__(self) -> str:
        def shown(name: str, port: Port) -> str:
            text = f"{name}..." if port.variadic else name
            return f"[{text}]" if port.optional else text

        return ", ".join(shown(name, port) for name, port in self.items())
