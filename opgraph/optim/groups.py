"""Parameters that share their hyperparameters."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opgraph.errors import DefinitionError, UnknownNameError, suggest
from opgraph.operators.updates import Rule
from opgraph.schema import registry
from opgraph.tensor_code import as_names


class Rate:
    """A learning rate, which becomes a blob once it trains something."""

    def __init__(self, first_value: Any) -> None:
        if not (isinstance(first_value, int | float | np.floating) and 0 <= first_value < math.inf):
            raise DefinitionError(f"lr must be a number, 0 or more, but {first_value!r} came")
        self.first_value = float(first_value)
        self.blob: str | None = None
        self.scheduled: str | None = None


@dataclass
class Group:
    params: tuple[str, ...]
    rate: Rate
    """The same object as the optimizer's, unless the group has an `lr` of its own."""
    rule: Rule
    initial_state: float

    @classmethod
    def of(cls, params: tuple[str, ...], rate: Rate, update: str, hyperparameters: Mapping[str, Any]) -> Group:
        args = dict(hyperparameters)
        initial_state = args.pop("initial_accumulator_value", 0.0)
        return cls(params, rate, registry[update].parse_args(args), initial_state)

    @property
    def lr(self) -> str:
        """The blob that holds the learning rate, before any schedule. `ws[group.lr] = 0.001` sets it."""
        return _made(self.rate.blob)

    @property
    def scheduled_lr(self) -> str:
        """The blob that holds the rate of each step. To log it, make it an output."""
        return _made(self.rate.scheduled)


def _made(blob: str | None) -> str:
    if blob is None:
        raise DefinitionError(
            "a learning rate becomes a blob in `minimize` or `apply`, if it trains something. "
            "A group with a rate of its own has it in `optimizer.groups[i].lr`"
        )
    return blob


def groups_from(given: Sequence[Any], rate: Rate, update: str, hyperparameters: Mapping[str, Any]) -> list[Group]:
    groups: list[Group] = []
    for each in given:
        if not (isinstance(each, Mapping) and "params" in each):
            raise DefinitionError(f"`groups` is a list such as [dict(params=[...], lr=0.1)], but it holds {each!r}")
        own = {name: value for name, value in each.items() if name not in ("params", "lr")}
        for name in own:
            if name not in hyperparameters:
                hint = suggest(name, [*hyperparameters, "lr"])
                raise UnknownNameError(f"a group has no hyperparameter {name!r}.{hint}")
        params = as_names(each["params"])
        if repeated := set(params).intersection(param for group in groups for param in group.params):
            raise DefinitionError(f"{min(repeated)!r} is in two groups")
        groups.append(Group.of(params, Rate(each["lr"]) if "lr" in each else rate, update, {**hyperparameters, **own}))
    return groups
