"""What a plan is on any device."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opgraph.kernels.storage import Buffer
from opgraph.runtime.memory import Place, Task

Storage: TypeAlias = Any
"""An array on a device."""

Slots: TypeAlias = tuple[Storage, ...]
"""The arena, the prepared weights, the inputs, then the fresh results."""


class Fresh(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fetched: bool
    """Whether the caller gets it, rather than the workspace or a later stage."""


class Blueprint(NamedTuple):
    tasks: Sequence[Task]
    places: Mapping[Buffer, Place]
    arena_bytes: int
    results: Sequence[Fresh]


class Preparation(NamedTuple):
    """Work on weights, which is done again only when one of the `watched` inputs has changed."""

    plan: "Plan"
    nbytes: int
    watched: list[int]


class Plan(abc.ABC):
    preparation: Preparation | None = None
    is_one_call = False
    """Whether one native call runs it all, so that no signal handler can run in the middle."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.tasks, self.places, self.arena_bytes, self.results = blueprint

    @abc.abstractmethod
    def run(self, arena: Storage, prepared: Storage, inputs: Sequence[Storage]) -> list[Storage]:
        """Returns the fresh results."""

    @abc.abstractmethod
    def stepwise(self, slots: Slots) -> list[Callable[[], None]]:
        """For each task, a call that runs it to its end."""
