"""A program's plans. One serves all sizes that pass its guards.

Where a shape depends on data, a stage ends before the operator that needs the data, and the next stage has plans of
its own.
"""

from __future__ import annotations

import gc
import hashlib
import itertools
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from opgraph import mpi
from opgraph.compiler.engines import Options
from opgraph.compiler.lowering import Lowering, Program
from opgraph.compiler.pipeline import compile_graph
from opgraph.errors import DefinitionError, in_memory
from opgraph.ir import Origin, Shape
from opgraph.ir.primitives.collectives import Collective
from opgraph.kernels import debugging
from opgraph.kernels.device import LockCalls, Plan, Storage
from opgraph.kernels.reference.device import Reference
from opgraph.kernels.schedule import Schedule
from opgraph.runtime.arenas import Arena
from opgraph.runtime.free_sizes import Pattern, Readings
from opgraph.runtime.recent import KEPT, remember
from opgraph.runtime.weights import PreparedWeights
from opgraph.schema import PLAIN, OperatorDef
from opgraph.schema.inference import check_declared

_clock = itertools.count()


@contextmanager
def without_collecting() -> Iterator[None]:
    """Planning makes many objects and little garbage, so collecting would only cost time."""
    collects = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if collects:
            gc.enable()


@dataclass(eq=False)
class Planned:
    """A stage of a program, for all the inputs that it serves."""

    pattern: Pattern
    plan: Plan
    origins: list[Origin]
    following: PlanCache | None
    token: int | None
    """If it has collectives, a hash of them and of the net, which must be the same on every rank."""
    last_use: int = 0


class Stage(NamedTuple):
    """A `Planned`, for one set of shapes."""

    planned: Planned
    plan: Plan
    arena_bytes: int

    def run(
        self, arena: Arena, weights: PreparedWeights, arrays: Sequence[Storage], locks: LockCalls | None = None
    ) -> list[Storage]:
        planned, plan, arena_bytes = self
        planned.last_use = next(_clock)
        if planned.token is not None:
            mpi.world().agree(planned.token)
        if arena_bytes > arena.memory.size:
            arena.grow(arena_bytes)
        if plan.preparation:
            arrays = [*arrays, *(weights.ready(plan) or weights.prepare(plan, arena.memory, arrays))]
        return plan.run(arena.memory, arrays, locks)


class PlanCache:
    def __init__(self, program: Program, options: Options, net: Sequence[OperatorDef] = ()) -> None:
        """The program's specs give only ranks, dtypes and layouts. `net` has all operators, pruned ones too."""
        self._program, self._options, self._net = program, options, net
        self._planned: list[Planned] = []
        self._seen: list[Readings] = []
        self._stages: dict[tuple[Planned, tuple[int, ...]], Stage] = {}

    def stage(self, arrays: Sequence[Storage]) -> Stage:
        for planned in self._planned:
            if stage := self._sized(planned, arrays):
                return stage
        with in_memory("the tensors of this step"):
            planned = self._plan(arrays)
        kept = sorted(self._planned, key=lambda each: -each.last_use)[: KEPT - 1]
        self._planned = [planned, *kept]
        self._seen = [*self._seen, planned.pattern.readings][-KEPT:]
        if not (stage := self._sized(planned, arrays)):
            raise DefinitionError("a shape rule gave different shapes for the same data")
        return stage

    def run(self, arena: Arena, weights: PreparedWeights, arrays: Sequence[Storage]) -> list[Storage]:
        """Runs every stage, and returns the fresh arrays of the last."""
        stage = self.stage(arrays)
        results, following = stage.run(arena, weights, arrays), stage.planned.following
        return following.run(arena, weights, [*arrays, *results]) if following else results

    def _sized(self, planned: Planned, arrays: Sequence[Storage]) -> Stage | None:
        if (inputs := planned.pattern.inputs_for(arrays)) is None:
            return None
        if stage := self._stages.get((planned, inputs)):
            return stage
        if (values := planned.pattern.values(inputs)) is None:
            return None
        stage = Stage(planned, planned.plan.at(values), values[planned.plan.schedule.arena_bytes])
        return remember(self._stages, (planned, inputs), stage)

    def _plan(self, arrays: Sequence[Storage]) -> Planned:
        program = self._with_shapes([array.shape for array in arrays])
        check_declared({blob: program.specs[slot] for blob, slot in program.slots.items()}, program.declared)
        with without_collecting():
            pattern = Pattern(program, arrays, self._seen)
            try:
                return self._plan_for(pattern)
            except Exception:
                if pattern.is_fixed:
                    raise
                if debugging.wants("sizes"):
                    debugging.show("planning again with fixed sizes", traceback.format_exc())
            # A message is clearer with numbers, and a user's shape rule may need them.
            return self._plan_for(Pattern(program, arrays, None))

    def _with_shapes(self, shapes: Sequence[Shape]) -> Program:
        pairs = zip(self._program.specs, shapes, strict=True)
        specs = [spec.with_shape(shape) if spec.layout == PLAIN else spec for spec, shape in pairs]
        return self._program._replace(specs=specs)

    def _plan_for(self, pattern: Pattern) -> Planned:
        device = self._options.device
        lowered = Lowering(self._with_shapes(pattern.shapes), self._options, pattern.measure)
        if lowered.is_interpreted and isinstance(device, Reference):  # so that no native code runs at all
            device = Reference()
        schedule = compile_graph(lowered.graph, lowered.results, self._program.weights, device, lowered.applied)
        following = lowered.rest and PlanCache(lowered.rest, self._options, self._net)
        planned = Planned(pattern, device.plan(schedule), lowered.origins, following, self._token(schedule))
        pattern.close()
        return planned

    def _token(self, schedule: Schedule) -> int | None:
        exchanges = [
            (each.primitive, int(each.outputs[0].size), each.outputs[0].dtype)
            for group in schedule.groups
            if (each := group.main) and isinstance(each.primitive, Collective)
        ]
        if not exchanges:
            return None
        net = [op.model_dump_json() for op in self._net]
        return int.from_bytes(hashlib.sha256(repr((exchanges, net)).encode()).digest()[:7])
