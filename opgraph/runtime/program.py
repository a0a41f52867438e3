"""Operators planned for inputs of fixed shapes.

That is one plan, unless a shape depends on data. Then a stage ends before the operator that needs the data,
and the next stage is planned for each value that the data takes.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from threading import RLock
from typing import NamedTuple, TypeVar

import numpy as np

from opgraph.errors import Error
from opgraph.kernels import mpi
from opgraph.kernels.known import NotYetKnown, value_of
from opgraph.kernels.lazy import Tensor
from opgraph.kernels.lazy.tensor import COLLECTIVES
from opgraph.runtime import blocked
from opgraph.runtime.arenas import Arena, Prepared
from opgraph.runtime.arrays import in_memory
from opgraph.runtime.cpu_plan import CpuPlan
from opgraph.runtime.engines import Options, Origin
from opgraph.runtime.lowering import MOST_BYTES, RANDOM_KEY, Lowering, Scheduled, Stored, claim
from opgraph.runtime.plan import Plan
from opgraph.runtime.planner import Result, make_plan
from opgraph.schema import PLAIN, REFERENCE, Array, OperatorDef, TensorSpec, incoming_blobs
from opgraph.schema.dims import known
from opgraph.schema.inference import infer_outputs

Key = TypeVar("Key")
Item = TypeVar("Item")

KEPT_PLANS = 32

_KEY_STEP = 0xD1B54A32D192ED03  # odd, so that keys repeat only after 2**64 runs
_LARGE_BYTES = 2**30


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

    stage: int
    plan: Plan
    origins: list[Origin]
    following: Program | None
    specs: list[TensorSpec | None]
    """Of the wanted blobs. None for one that overwrote its destination."""
    token: int | None
    """If it has collectives, a hash of them and of the net, which must be the same on every rank."""

    def run(self, arena: Arena, prepared: Prepared, arrays: Sequence[Array], lock: RLock | None = None) -> list[Array]:
        """Returns the fresh arrays. Only a plan that is one call takes a lock, which it holds for that call."""
        plan = self.plan
        if self.token is not None:
            mpi.world().agree(self.token)
        if plan.arena_bytes > arena.memory.size:
            arena.grow(plan.arena_bytes)
        weights = prepared.fresh(self.stage, plan.preparation, arena, arrays) if plan.preparation else arena.memory
        if lock is None:
            return plan.run(arena.memory, weights, arrays)
        assert isinstance(plan, CpuPlan)
        return plan.run(arena.memory, weights, arrays, lock)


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
        stage: int = 0,
    ) -> None:
        """`specs` describes the input arrays, and `slots` says which of them holds each blob.

        The `steady` ones seldom change. `net` has the operators that need not run too.
        """
        self._steady, self._net, self._stage = steady, net, stage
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
            with in_memory("the tensors of this step"):
                found = self._plan(functools.partial(_peek, arrays, peeked))
            if not peeked.issubset(self._peeked):
                self._peeked, self._variants = sorted(peeked.union(self._peeked)), {}
            remember(self._variants, tuple(np.asarray(arrays[slot]).tobytes() for slot in self._peeked), found)
        return found

    def run(self, arena: Arena, prepared: Prepared, arrays: Sequence[Array]) -> list[Array]:
        """The fresh arrays of the last stage."""
        variant = self.variant(arrays)
        results = variant.run(arena, prepared, arrays)
        return variant.following.run(arena, prepared, [*arrays, *results]) if variant.following else results

    def _plan(self, peek: Callable[[int], Array]) -> Variant:
        inputs = [
            Tensor("input", [], blocked.storage_shape(spec), spec.dtype, slot, functools.partial(peek, slot))
            for slot, spec in enumerate(self._specs)
        ]
        lowering = Lowering(
            {blob: Stored(inputs[slot], self._specs[slot]) for blob, slot in self._slots.items()}, self._options
        )
        done = self._lower(lowering)
        specs: list[TensorSpec | None] = []
        if done < len(self._ops):
            assert done, "an operator may only ask for the values of its own inputs"
            results, following = self._hand_over(lowering.blobs, done)
        else:
            results, following = [], None
            if any(wanted.blob == RANDOM_KEY for wanted in self._wanted):
                lowering.blobs[RANDOM_KEY] = _next_key(lowering)
            for wanted in self._wanted:
                result, spec = self._result(wanted, lowering.blobs[wanted.blob])
                results.append(result)
                specs.append(spec)
        claim([*inputs, *(result.tensor for result in results)], _own_work("Copy", lowering))
        plan = make_plan(inputs, self._steady, results, lowering.checks, self._options.device)
        return Variant(self._stage, plan, lowering.origins, following, specs, self._token(plan))

    def _lower(self, lowering: Lowering) -> int:
        """Returns how many operators this stage has."""
        last_writers = {blob: done for done, each in enumerate(self._ops) for blob in each.op.outputs}
        fresh = {wanted.blob for wanted in self._wanted if wanted.destination is None}
        for done, (position, op, stream) in enumerate(self._ops):
            if results := [blob for blob in op.outputs if blob in fresh and last_writers[blob] == done]:
                with op.blamed(position):
                    self._check_room(op, results, lowering.blobs)
            if not lowering.add(position, op, stream):
                return done
        return len(self._ops)

    def _check_room(self, op: OperatorDef, results: Sequence[str], blobs: Mapping[str, Stored]) -> None:
        """Tries for the memory of large results first, as their lowering may build tables nearly as large."""
        inputs = {blob: replace(blobs[blob].spec, peek=functools.partial(_value, blobs[blob])) for blob in op.inputs}
        outputs = {}
        with contextlib.suppress(Error, NotYetKnown):  # the lowering meets these too, and deals with them
            outputs = infer_outputs(op, inputs)
        for spec in (outputs[blob] for blob in results if blob in outputs):
            if known(*spec.shape) and _LARGE_BYTES < spec.size * spec.dtype.itemsize <= MOST_BYTES:
                self._options.device.empty(spec.shape, spec.dtype)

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
        following = Program(
            self._ops[done:], specs, slots, self._wanted, self._options, self._steady, self._net, self._stage + 1
        )
        return [Result(blobs[blob].tensor, None) for blob in carried], following


def _next_key(lowering: Lowering) -> Stored:
    """The plan writes it as it does other state, so that a step and its key land together or not at all."""
    key = lowering.blobs[RANDOM_KEY]
    following = key.tensor + _KEY_STEP
    claim([following], _own_work("NextRandomKey", lowering))
    return Stored(following, key.spec)


def _own_work(title: str, lowering: Lowering) -> Origin:
    """The origin of work that no operator asked for."""
    origin = Origin(None, OperatorDef(type=title))
    if lowering.origins and all(each.engine == REFERENCE for each in lowering.origins):
        origin.engine = REFERENCE
    return origin


def _value(blob: Stored) -> Array:
    return value_of(blob.logical)


def _peek(arrays: Sequence[Array], peeked: set[int], slot: int) -> Array:
    peeked.add(slot)
    return np.array(arrays[slot])
