"""Operators planned for inputs of fixed shapes.

That is one plan, unless a shape depends on data. Then a stage ends before the operator that needs the data,
and the next stage is planned for each value that the data takes.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from opgraph.kernels import mpi
from opgraph.kernels.lazy import Tensor
from opgraph.kernels.lazy.tensor import COLLECTIVES
from opgraph.runtime import blocked
from opgraph.runtime.arenas import Arena, Prepared
from opgraph.runtime.engines import Options, Origin
from opgraph.runtime.lowering import Lowering, Scheduled, Stored, claim
from opgraph.runtime.plan import Plan
from opgraph.runtime.planner import Result, make_plan
from opgraph.schema import PLAIN, REFERENCE, Array, OperatorDef, TensorSpec, incoming_blobs

Key = TypeVar("Key")
Item = TypeVar("Item")

KEPT_PLANS = 32


def remember(cache: dict[Key, Item], key: Key, item: Item, limit: int = KEPT_PLANS) -> Item:
    """Stores an item, dropping the oldest so that ever-changing shapes leave memory flat."""
    for oldest in list(cache)[: max(len(cache) + 1 - limit, 0)]:
        cache.pop(oldest, None)
    cache[key] = item
    return item


class Wanted(NamedTuple):
    blob: str
    as_stored: bool = False
    """Whether it keeps its layout."""
    destination: int | None = None
    """The input that it overwrites, if it has that one's spec."""


@dataclass
class Variant:
    """A stage, planned for particular data."""

    plan: Plan
    origins: list[Origin]
    following: Program | None
    specs: list[TensorSpec | None]
    """Of the wanted blobs. None for one that overwrote its destination."""
    token: int | None
    """If it has collectives, a hash of them and of the net, which must be the same on every rank."""


class Program:
    def __init__(
        self,
        ops: Sequence[Scheduled],
        specs: Sequence[TensorSpec],
        slots: Mapping[str, int],
        wanted: Sequence[Wanted],
        options: Options,
        steady: Collection[int] = (),
        net: Sequence[OperatorDef] = (),
    ) -> None:
        """`specs` describes the input arrays, and `slots` says which of them holds each blob.

        The `steady` ones seldom change. `net` has the operators that need not run too.
        """
        self._steady, self._net = steady, net
        self._ops, self._specs, self._slots, self._wanted, self._options = ops, specs, slots, wanted, options
        self._peeked: list[int] = []
        self._variants: dict[tuple[bytes, ...], Variant] = {}

    @property
    def depends_on_data(self) -> bool:
        return bool(self._peeked) or any(variant.following for variant in self._variants.values())

    def variant(self, arrays: Sequence[Array]) -> Variant:
        found = self._variants.get(
            tuple([np.asarray(arrays[slot]).tobytes() for slot in self._peeked]) if self._peeked else ()
        )
        if found is None:
            peeked: set[int] = set()
            found = self._plan(functools.partial(_peek, arrays, peeked))
            if not peeked.issubset(self._peeked):
                self._peeked, self._variants = sorted(peeked.union(self._peeked)), {}
            remember(self._variants, tuple(np.asarray(arrays[slot]).tobytes() for slot in self._peeked), found)
        return found

    def run(
        self, arena: Arena, prepared: Prepared, arrays: Sequence[Array], stage: int = 0
    ) -> tuple[Variant, list[Array]]:
        """The last stage, and its fresh arrays."""
        variant = self.variant(arrays)
        plan, following = variant.plan, variant.following
        if variant.token is not None:
            mpi.world().agree(variant.token)
        if plan.arena_bytes > arena.memory.size:
            arena.grow(plan.arena_bytes)
        weights = prepared.fresh(stage, plan.preparation, arena, arrays) if plan.preparation else arena.memory
        results = plan.run(arena.memory, weights, arrays)
        return following.run(arena, prepared, [*arrays, *results], stage + 1) if following else (variant, results)

    def _plan(self, peek: Callable[[int], Array]) -> Variant:
        inputs = [
            Tensor("input", [], blocked.storage_shape(spec), spec.dtype, slot, functools.partial(peek, slot))
            for slot, spec in enumerate(self._specs)
        ]
        lowering = Lowering(
            {blob: Stored(inputs[slot], self._specs[slot]) for blob, slot in self._slots.items()}, self._options
        )
        done = 0
        while done < len(self._ops) and lowering.add(*self._ops[done]):
            done += 1
        specs: list[TensorSpec | None] = []
        if done < len(self._ops):
            assert done, "an operator may only ask for the values of its own inputs"
            results, following = self._hand_over(lowering.blobs, done)
        else:
            results, following = [], None
            for wanted in self._wanted:
                result, spec = self._result(wanted, lowering.blobs[wanted.blob])
                results.append(result)
                specs.append(spec)
        fetching = Origin(None, OperatorDef(type="Copy"))
        if lowering.origins and all(origin.engine == REFERENCE for origin in lowering.origins):
            fetching.engine = REFERENCE
        claim([*inputs, *(result.tensor for result in results)], fetching)
        plan = make_plan(inputs, self._steady, results, lowering.checks, self._options.device)
        return Variant(plan, lowering.origins, following, specs, self._token(plan))

    def _token(self, plan: Plan) -> int | None:
        primitives = [task.work.instructions[0] for task in plan.tasks]
        exchanges = [
            (each.op, each.attrs, each.outputs[0].size, each.outputs[0].dtype)
            for each in primitives
            if each.op in COLLECTIVES
        ]
        if not exchanges:
            return None
        net = [each.model_dump_json() for each in self._net]
        return int.from_bytes(hashlib.sha256(repr((exchanges, net)).encode()).digest()[:7])

    def _result(self, wanted: Wanted, value: Stored) -> tuple[Result, TensorSpec | None]:
        if not wanted.as_stored:
            return Result(value.logical, None, fetched=True), TensorSpec(value.spec.shape, value.spec.dtype, PLAIN)
        if wanted.destination is not None and self._specs[wanted.destination] == value.spec:
            return Result(value.tensor, wanted.destination), None
        return Result(value.tensor, None), value.spec

    def _hand_over(self, blobs: Mapping[str, Stored], done: int) -> tuple[list[Result], Program]:
        """What the later operators need, as fresh arrays. State is left to the last stage."""
        later = [each.op for each in self._ops[done:]]
        written = {blob for each in self._ops[:done] for blob in each.op.outputs}
        rewritten = {blob for op in later for blob in op.outputs}
        needed = [*incoming_blobs(later), *(wanted.blob for wanted in self._wanted if wanted.blob not in rewritten)]
        carried = [blob for blob in dict.fromkeys(needed) if blob in written]
        specs = [*self._specs, *(blobs[blob].spec for blob in carried)]
        slots = {**self._slots, **{blob: len(self._specs) + i for i, blob in enumerate(carried)}}
        following = Program(self._ops[done:], specs, slots, self._wanted, self._options, self._steady, self._net)
        return [Result(blobs[blob].tensor, None) for blob in carried], following


def _peek(arrays: Sequence[Array], peeked: set[int], slot: int) -> Array:
    peeked.add(slot)
    return np.array(arrays[slot])
