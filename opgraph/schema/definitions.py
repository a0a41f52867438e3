"""Operators and nets as data."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Literal, NamedTuple, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, field_validator

from opgraph.errors import blaming, printable
from opgraph.schema.tensor_spec import TensorSpec

Role: TypeAlias = Literal["forward", "gradient", "update"]

_LONGEST_ARGUMENT = 60


@dataclass(frozen=True, slots=True)
class Source:
    """The line of the user's code that added an operator. It serves messages, so it is not compared."""

    line: str | None = field(default=None, compare=False)

    @classmethod
    def of_caller(cls) -> Source:
        frame = _users_frame()
        return cls(f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else None)


class Owner(NamedTuple):
    """The module that registered an operator or a kernel."""

    module: str | None
    file: str | None

    @classmethod
    def of_caller(cls) -> Owner:
        scope = frame.f_globals if (frame := _users_frame()) else {}
        return cls(scope.get("__name__"), scope.get("__file__"))

    def is_same_as(self, other: Owner) -> bool:
        """A script that is also imported has two names."""
        return self.module == other.module or (self.file is not None and self.file == other.file)


def _users_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "opgraph":
        frame = frame.f_back
    return frame


class _Definition(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")


class OperatorDef(_Definition):
    """One use of an operator: which blobs it reads and writes, and its arguments."""

    type: str
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    args: dict[str, Any] = {}
    name: str | None = None
    engine: str | None = None
    role: Role = "forward"
    source: Source = Field(default=Source(), exclude=True, repr=False)

    @field_validator("args")
    @classmethod
    def _with_subnets(cls, args: dict[str, Any]) -> dict[str, Any]:
        """JSON does not say which arguments are nets."""
        return {name: SubNet(**x) if isinstance(x, dict) and "ops" in x else x for name, x in args.items()}

    @property
    def subnets(self) -> dict[str, SubNet]:
        return {name: value for name, value in self.args.items() if isinstance(value, SubNet)}

    def describe(self, index: int | None = None) -> str:
        """How messages name this operator: `FC 'fc2' (operator 7, added at train.py:12)`."""
        where = [] if index is None else [f"operator {index}"]
        where += [f"added at {self.source.line}"] if self.source.line else []
        title = self.type if self.name is None else f"{self.type} {self.name!r}"
        return f"{title} ({', '.join(where)})" if where else title

    def blamed(self, index: int | None = None) -> AbstractContextManager[None]:
        """Names this operator in any `Error` raised inside."""
        return blaming(lambda: self.describe(index))

    @property
    def computes_gradient(self) -> bool:
        """A backward pass also puts copies in the forward one, which only save a value for it."""
        return self.role == "gradient" and self.type != "Copy"

    def __str__(self) -> str:
        options = {**self.args, **self.model_dump(include={"name", "engine"}, exclude_none=True)}
        arguments = [
            *self.inputs,
            *(f"{key}={_abridged(value)}" for key, value in options.items() if key not in self.subnets),
        ]
        return f"{', '.join(self.outputs)} = {self.type}({', '.join(arguments)})"


class SubNet(_Definition):
    """The body of a loop or a branch. It reads nothing but its inputs, which its operator gives by position."""

    inputs: tuple[str, ...] = ()
    ops: tuple[OperatorDef, ...] = ()
    outputs: tuple[str, ...] = ()
    key: str | None = None
    """The input that its random operators draw from."""
    refusal: str | None = None
    """The error that running it raises. A file may have a branch that does not fit its inputs' shapes."""


def _listed(ops: Iterable[OperatorDef]) -> Iterator[str]:
    for index, op in enumerate(ops):
        yield f"{index:>3}  {op}"
        for name, net in op.subnets.items():
            yield f"       {name}({', '.join(net.inputs)}) -> {net.refusal or ', '.join(net.outputs)}"
            yield from (f"       {line}" for line in _listed(net.ops))


def _abridged(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _LONGEST_ARGUMENT else text[:_LONGEST_ARGUMENT] + "..."


class Multipliers(_Definition):
    """What an optimizer's learning rate and weight decay are multiplied by, for one parameter."""

    lr: float = Field(default=1.0, ge=0, allow_inf_nan=False)
    decay: float = Field(default=1.0, ge=0, allow_inf_nan=False)


class NetDef(_Definition):
    """A whole net. `model_dump_json` and `model_validate_json` lose nothing."""

    name: str
    ops: tuple[OperatorDef, ...] = ()
    inputs: dict[str, TensorSpec] = {}
    outputs: tuple[str, ...] = ()
    params: dict[str, TensorSpec] = {}
    states: dict[str, TensorSpec] = {}
    multipliers: dict[str, Multipliers] = {}
    """By parameter. One whose multipliers are both 1 is left out."""
    pruned_inputs: tuple[str, ...] = ()
    """Blobs that only removed operators read. Feeding one is still accepted."""
    init: NetDef | None = None
    is_init: bool = False
    """Running such a net writes only the blobs that the workspace lacks."""

    @property
    def declared(self) -> dict[str, TensorSpec]:
        return self.inputs | self.params | self.states

    def listing(self) -> str:
        kinds = {"input": self.inputs, "param": self.params, "state": self.states}
        lines = [f"{kind} {name}: {spec}" for kind, specs in kinds.items() for name, spec in specs.items()]
        lines += [
            f"multipliers {name}: lr={each.lr:g}, decay={each.decay:g}" for name, each in self.multipliers.items()
        ]
        lines += _listed(self.ops)
        lines += [f"output {name}" for name in self.outputs]
        return "\n  ".join(map(printable, [f"net {self.name}", *lines]))


def incoming_blobs(ops: Iterable[OperatorDef]) -> list[str]:
    """The blobs that are read before they are written, in order of first use."""
    incoming: dict[str, None] = {}
    written: set[str] = set()
    for op in ops:
        incoming.update((blob, None) for blob in op.inputs if blob not in written)
        written.update(op.outputs)
    return list(incoming)


def written_blobs(ops: Iterable[OperatorDef]) -> set[str]:
    return {blob for op in ops for blob in op.outputs}


def used_blobs(ops: Iterable[OperatorDef]) -> set[str]:
    """The blobs that are read or written."""
    return {blob for op in ops for blob in op.inputs + op.outputs}
