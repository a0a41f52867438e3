"""Caffe's NetState: the phase, stages and level that choose among a file's layers."""

import numbers
from collections.abc import Iterable
from dataclasses import dataclass

from opgraph.errors import DefinitionError
from opgraph.formats.protos import Message, enum_name


@dataclass(frozen=True)
class State:
    phase: str
    stages: frozenset[str]
    level: int

    @classmethod
    def checked(cls, phase: str, stages: Iterable[str], level: int) -> "State":
        if str(phase).upper() not in ("TRAIN", "TEST"):
            raise DefinitionError(f"the phase is 'train' or 'test', but {phase!r} came")
        names = list(stages) if isinstance(stages, Iterable) and not isinstance(stages, str) else [stages]
        if not all(isinstance(name, str) for name in names):
            raise DefinitionError(f"`stages` is a list of names, but {stages!r} came")
        if not isinstance(level, numbers.Integral):
            raise DefinitionError(f"`level` is an integer, but {level!r} came")
        return cls(phase.upper(), frozenset(names), level)

    def over(self, own: Message) -> "State":
        """Merged with a file's own `state`. As in Caffe, the stages add up, and a given level replaces the file's."""
        return State(self.phase, self.stages | set(own.stage), self.level or own.level)

    def includes(self, layer: Message) -> bool:
        return any(map(self._meets, layer.include)) if layer.include else not any(map(self._meets, layer.exclude))

    def _meets(self, rule: Message) -> bool:
        return (
            (not rule.HasField("phase") or enum_name(rule, "phase") == self.phase)
            and (not rule.HasField("min_level") or self.level >= rule.min_level)
            and (not rule.HasField("max_level") or self.level <= rule.max_level)
            and self.stages.issuperset(rule.stage)
            and self.stages.isdisjoint(rule.not_stage)
        )

    def __str__(self) -> str:
        return f"phase={self.phase.lower()!r}, stages={sorted(self.stages)} and level={self.level}"


def rules_of(layer: Message) -> str:
    """A layer's rules, as its file spells them."""
    rules = [(kind, " ".join(str(rule).split())) for kind in ("include", "exclude") for rule in getattr(layer, kind)]
    return " ".join(f"{kind} {{ {rule} }}" for kind, rule in rules)
