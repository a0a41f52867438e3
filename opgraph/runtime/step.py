"""A net, ready to run in a workspace."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from opgraph import mpi
from opgraph.dims import known
from opgraph.dtypes import Array
from opgraph.errors import DefinitionError, in_memory
from opgraph.kernels.device import Storage
from opgraph.kernels.interrupts import uninterrupted
from opgraph.kernels.schedule import Result
from opgraph.runtime.arenas import Arena, PreparedWeights
from opgraph.runtime.binding import Binder, Binding
from opgraph.runtime.explain import explain
from opgraph.runtime.plans import PlanCache, remember
from opgraph.runtime.profile import Profile, measure
from opgraph.runtime.store import Blob, Store, stamps
from opgraph.schema import NetDef, OpSchema, arrays, registry


class Step:
    """What `Workspace.compile` returns. Call it with the feeds to get a tuple of fresh arrays.

    It is planned on the first call with each set of shapes. Later changes to the net do not reach it.
    """

    def __init__(self, store: Store, net: NetDef, outputs: Sequence[str], keep_all: bool = False) -> None:
        store.declare(net.declared)
        self._store, self._options = store, store.options
        self._binder = Binder(net, outputs, keep_all)
        self._dtypes = {blob: spec.dtype for blob, spec in net.declared.items()}
        self._is_collective = any(registry[op.type].is_collective for op in net.ops)
        self._prepared = PreparedWeights()
        self._output_count = len(outputs)
        self._plans: dict[Hashable, PlanCache] = {}
        self._bindings: dict[Hashable, tuple[Binding, PlanCache]] = {}
        self._store_version, self._schema_revision = store.version, OpSchema.revision
        self._last_shapes: Sequence[tuple[str, tuple[int, ...], Any]] | None = None

    def __call__(self, feeds: Mapping[str, Any] | None = None) -> tuple[Array, ...]:
        locks = self._store.locks
        if locks.queue:
            locks.give_way()
        try:
            with locks.turn:
                binding, plans, inputs = self._prepare(feeds)
                if locks.in_step:  # from a signal handler or a Python kernel, so the usual memory is in use
                    return self._run(binding, plans, inputs, Arena(self._store.device), PreparedWeights())
                try:
                    locks.in_step = True
                    return self._run(binding, plans, inputs, self._store.arena, self._prepared)
                finally:
                    locks.in_step = False
        except Exception as error:
            # The other ranks are inside this step, or will be, so a caller who caught the error would hang them.
            if self._is_collective and isinstance(world := mpi.current_world(), mpi.MpiWorld):
                world.abort(error)
            with in_memory("the tensors of this step"):
                raise

    def _run(
        self, binding: Binding, plans: PlanCache, inputs: list[Storage], arena: Arena, prepared: PreparedWeights
    ) -> tuple[Array, ...]:
        """State is written in one native call, or else with signals held back, so none finds half a step."""
        state, count = self._store.locks.state, self._output_count
        prepared.sources, stamp = binding.weights, next(stamps)
        for blob in binding.overwritten:
            blob.stamp = stamp
        while True:
            stage = plans.stage(inputs)
            settles = not stage.following and (binding.unkept or len(stage.plan.schedule.fresh) > count)
            if stage.plan.is_one_call and not settles:
                results = stage.run(arena, prepared, inputs, state)
            else:
                with uninterrupted(state):
                    results = stage.run(arena, prepared, inputs)
                    if settles:
                        self._settle(binding, stage.plan.schedule.fresh[count:], results[count:])
            if not stage.following:
                return tuple(results[:count])  # type: ignore[arg-type]
            plans, inputs = stage.following, inputs + results

    def explain(self, feeds: Mapping[str, Any] | None = None) -> str:
        """The steps of the plan, with their fusions, engines, layouts and memory. It changes no blob.

        Without feeds it uses the shapes of the last call, or else the declared ones with free dimensions of 1.
        """
        with self._store.locks.queueing(), self._store.locks.turn, in_memory():
            _, plans, inputs = self._prepare(self._stand_ins() if feeds is None else feeds)
            return explain(f"{self._binder.net.name} on {self._store.device}", plans.stage(inputs))

    def profile(self, feeds: Mapping[str, Any] | None = None, repeats: int = 10) -> Profile:
        """Times each step of the plan, as the median of `repeats` runs on a copy of the state."""
        with self._store.locks.queueing(), self._store.locks.turn, in_memory():
            _, plans, inputs = self._prepare(feeds)
            return measure(plans, inputs, self._store.device, repeats)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copied or pickled along with its workspace, it runs in the workspace's copy."""
        return Step, (self._store, self._binder.net, self._binder.outputs, self._binder.keep_all)

    def _prepare(self, feeds: Mapping[str, Any] | None) -> tuple[Binding, PlanCache, list[Storage]]:
        store, shapes, inputs = self._store, [], []
        for name, value in _items(feeds):
            array = store.device.accept(name, value, self._dtypes.get(name))
            if store.lent and any(store.device.may_overlap(array, blob.array) for blob in store.blobs.values()):
                array = store.device.copy(array)  # the step may overwrite that blob before it has read the feed
            shapes.append((name, array.shape, array.dtype))
            inputs.append(array)
        if self._store_version != store.version or self._schema_revision != OpSchema.revision:
            self._forget()
        key = tuple(shapes)
        binding, plans = self._bindings.get(key) or self._bind(key, inputs)
        self._last_shapes = key
        for position, blob in binding.converted.items():
            binding.arrays[position] = arrays.clean(blob, store.blobs[blob].array, self._dtypes[blob])
        return binding, plans, inputs + binding.arrays

    def _forget(self) -> None:
        self._bindings.clear()
        if self._schema_revision != OpSchema.revision:
            self._plans.clear()
        self._store_version, self._schema_revision = self._store.version, OpSchema.revision

    def _bind(self, key: tuple[tuple[str, Any, Any], ...], inputs: list[Storage]) -> tuple[Binding, PlanCache]:
        feeds = {name: array for (name, _, _), array in zip(key, inputs, strict=True)}
        for name in feeds:
            self._binder.check_feed(name)
        binding = self._binder.bind(self._store, feeds)
        signature = binding.signature, self._options.check_finite
        plans = self._plans.get(signature)
        if plans is None:
            plans = remember(self._plans, signature, PlanCache(binding.program, self._options, self._binder.net.ops))
        return remember(self._bindings, key, (binding, plans))

    def _settle(self, binding: Binding, results: Sequence[Result], fresh: list[Storage]) -> None:
        """Stores the blobs that could not be written in place, and removes the ones that are now stale."""
        store = self._store
        for (blob, spec, *_), array in zip(results, fresh, strict=True):
            assigned = self._binder.net.is_init or store.is_assigned(blob)
            store.put(blob, Blob(store.device.copy(array) if assigned else array, spec, assigned))
        for blob in binding.unkept:
            if blob in store.blobs:
                store.remove(blob)
        store.unkept.update(binding.unkept)
        binding.unkept = []  # one can come back only by a change to the store, which drops this binding

    def _stand_ins(self) -> dict[str, Array]:
        declared = self._binder.net.inputs.items()
        shapes = self._last_shapes or [
            (blob, tuple(int(size) if known(size) else 1 for size in spec.shape), spec.dtype)
            for blob, spec in declared
            if not self._store.is_assigned(blob)
        ]
        return {blob: np.zeros(shape, dtype) for blob, shape, dtype in shapes}


def _items(feeds: Mapping[str, Any] | None) -> Any:
    if feeds is None:
        return ()
    if not hasattr(feeds, "items"):
        raise DefinitionError(f"feeds must be a dict from blob name to array, but a {type(feeds).__name__} came")
    return feeds.items()
