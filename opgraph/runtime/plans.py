"""A program's plans.

That is one plan, unless a shape depends on data. Then a stage ends before the operator that needs the data,
and the next stage is planned for each value that the data takes.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from threading import RLock
from typing import NamedTuple, TypeVar

import numpy as np

from opgraph import mpi
from opgraph.compiler.engines import Options
from opgraph.compiler.lowering import Lowering, Program
from opgraph.compiler.pipeline import compile_graph
from opgraph.dtypes import Array
from opgraph.errors import in_memory
from opgraph.ir import Origin
from opgraph.ir.primitives.collectives import Collective
from opgraph.kernels.device import Plan, Storage
from opgraph.kernels.reference.device import Reference
from opgraph.kernels.schedule import Schedule
from opgraph.runtime.arenas import Arena, PreparedWeights
from opgraph.schema import OperatorDef

Key = TypeVar("Key")
Item = TypeVar("Item")

KEPT_PLANS = 32


def remember(cache: dict[Key, Item], key: Key, item: Item, limit: int = KEPT_PLANS) -> Item:
    """Stores an item, dropping the oldest so that ever-changing shapes leave memory flat."""
    for oldest in list(cache)[: max(len(cache) + 1 - limit, 0)]:
        cache.pop(oldest, None)
    cache[key] = item
    return item


class Stage(NamedTuple):
    number: int
    plan: Plan
    origins: list[Origin]
    following: PlanCache | None
    token: int | None
    """If it has collectives, a hash of them and of the net, which must be the same on every rank."""

    def run(
        self, arena: Arena, weights: PreparedWeights, arrays: Sequence[Storage], lock: RLock | None = None
    ) -> list[Storage]:
        plan = self.plan
        if self.token is not None:
            mpi.world().agree(self.token)
        if plan.schedule.arena_bytes > arena.memory.size:
            arena.grow(plan.schedule.arena_bytes)
        prepared = weights.current(self.number, plan, arena, arrays) if plan.preparation else arena.memory
        return plan.run(arena.memory, prepared, arrays, lock)


class PlanCache:
    def __init__(self, program: Program, options: Options, net: Sequence[OperatorDef] = (), number: int = 0) -> None:
        """`net` has the operators that need not run too, and `number` counts the stages before this one."""
        self._program, self._options, self._net, self._number = program, options, net, number
        self._peeked: list[int] = []
        self._stages: dict[tuple[bytes, ...], Stage] = {}

    @property
    def depends_on_data(self) -> bool:
        return bool(self._peeked) or any(stage.following for stage in self._stages.values())

    def stage(self, arrays: Sequence[Storage]) -> Stage:
        found = self._stages.get(self._contents(arrays) if self._peeked else ())
        if found is None:
            with in_memory("the tensors of this step"):
                found = self._plan(arrays)
            remember(self._stages, self._contents(arrays), found)
        return found

    def run(self, arena: Arena, weights: PreparedWeights, arrays: Sequence[Storage]) -> list[Storage]:
        """The fresh arrays of the last stage."""
        stage = self.stage(arrays)
        results = stage.run(arena, weights, arrays)
        return stage.following.run(arena, weights, [*arrays, *results]) if stage.following else results

    def _contents(self, arrays: Sequence[Storage]) -> tuple[bytes, ...]:
        return tuple(np.asarray(arrays[slot]).tobytes() for slot in self._peeked)

    def _plan(self, arrays: Sequence[Storage]) -> Stage:
        def peek(slot: int) -> Array:
            if slot not in self._peeked:
                self._peeked, self._stages = [*self._peeked, slot], {}
            return np.array(arrays[slot])

        lowered, device = Lowering(self._program, self._options, peek), self._options.device
        if lowered.is_interpreted and isinstance(device, Reference):  # so that no native code runs at all
            device = Reference()
        schedule = compile_graph(lowered.graph, lowered.results, self._program.weights, device)
        following = lowered.rest and PlanCache(lowered.rest, self._options, self._net, self._number + 1)
        return Stage(self._number, device.plan(schedule), lowered.origins, following, self._token(schedule))

    def _token(self, schedule: Schedule) -> int | None:
        exchanges = [
            (each.primitive, each.outputs[0].size, each.outputs[0].dtype)
            for group in schedule.groups
            if (each := group.main) and isinstance(each.primitive, Collective)
        ]
        if not exchanges:
            return None
        net = [op.model_dump_json() for op in self._net]
        return int.from_bytes(hashlib.sha256(repr((exchanges, net)).encode()).digest()[:7])
