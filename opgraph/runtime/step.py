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
from opgraph.runtime.arenas import Arena
from opgraph.runtime.binding import Binder, Binding
from opgraph.runtime.explain import explain
from opgraph.runtime.locks import interruption_behind
from opgraph.runtime.plans import PlanCache, Stage
from opgraph.runtime.profile import Profile, measure
from opgraph.runtime.recent import remember
from opgraph.runtime.store import Bindings, Blob, Store, stamps
from opgraph.runtime.weights import PreparedWeights
from opgraph.schema import NetDef, OpSchema, arrays, registry
from opgraph.sizes import is_concrete


class Step:
    """What `Workspace.compile` returns. Call it with the feeds to get a tuple of fresh arrays.

    It is planned on its first call, for all sizes of its free dimensions. Later changes to the net do not reach it.
    """

    def __init__(self, store: Store, net: NetDef, outputs: Sequence[str], keep_all: bool = False) -> None:
        store.declare(net.declared)
        self._store, self._options = store, store.options
        self._binder = Binder(net, outputs, keep_all)
        self._dtypes = {blob: spec.dtype for blob, spec in net.declared.items()}
        self._is_collective = any(registry[op.type].is_collective for op in net.ops)
        self._output_count = len(outputs)
        self._plans: dict[Hashable, PlanCache] = {}
        self._bindings = Bindings()
        """A binding and its plans, by the feeds' names, ranks and dtypes. Keyed by their shapes, with a stage too."""
        self._schema_revision = OpSchema.revision
        self._last_shapes: Sequence[tuple[str, tuple[int, ...], Any]] | None = None

    def __call__(self, feeds: Mapping[str, Any] | None = None) -> tuple[Array, ...]:
        locks = self._store.locks
        if locks.queue:
            locks.give_way()
        try:
            with locks.turn:
                binding, stage, inputs = self._prepare(feeds)
                if locks.in_step:  # from a signal handler or a Python kernel, so the usual memory is in use
                    apart = PreparedWeights(binding.weights, shares=False)
                    return self._run(binding, stage, inputs, Arena(self._store.device), apart)
                if self._only_reads(binding, stage):
                    return tuple(stage.run(self._store.arena, binding.prepared, inputs, locks.reading()))  # type: ignore[arg-type]
                try:
                    locks.in_step = True
                    return self._run(binding, stage, inputs, self._store.arena, binding.prepared)
                finally:
                    locks.in_step = False
        except Exception as error:
            if cause := interruption_behind(error):
                raise cause from None
            # The other ranks are inside this step, or will be, so a caller who caught the error would hang them.
            if self._is_collective and isinstance(world := mpi.current_world(), mpi.MpiWorld):
                world.abort(error)
            with in_memory("the tensors of this step"):
                raise

    def _only_reads(self, binding: Binding, stage: Stage) -> bool:
        """Whether it is one native call that writes nothing of the workspace's, and so can run beside others."""
        is_one_call = stage.plan.is_one_call and not stage.planned.following and not self._is_collective
        lands = len(binding.program.wanted) > self._output_count or binding.unkept
        return is_one_call and not lands and binding.prepared.ready(stage.plan) is not None

    def _run(
        self, binding: Binding, stage: Stage, inputs: list[Storage], arena: Arena, prepared: PreparedWeights
    ) -> tuple[Array, ...]:
        """State is written in one native call, or else with signals held back, so none finds half a step."""
        locks, count, stamp = self._store.locks, self._output_count, next(stamps)
        if locks.readers:
            locks.wait_for_readers()
        for blob in binding.overwritten:
            blob.stamp = stamp
        while True:
            following = stage.planned.following
            changes_store = not following and (binding.unkept or len(stage.plan.schedule.fresh) > count)
            if stage.plan.is_one_call and not changes_store:
                results = stage.run(arena, prepared, inputs, locks.writing)
            else:
                with uninterrupted(locks.state):
                    results = stage.run(arena, prepared, inputs)
                    if changes_store:
                        self._update_store(binding, stage.plan.schedule.fresh[count:], results[count:])
            if not following:
                return tuple(results[:count])  # type: ignore[arg-type]
            inputs = inputs + results
            stage = following.stage(inputs)

    def explain(self, feeds: Mapping[str, Any] | None = None) -> str:
        """The steps of the plan, with their fusions, engines, layouts and memory. It changes no blob.

        Without feeds it uses the shapes of the last call, or else the declared ones with free dimensions of 1.
        """
        with self._store.locks.queueing(), self._store.locks.turn, in_memory():
            _, stage, _ = self._prepare(self._stand_ins() if feeds is None else feeds)
            return explain(f"{self._binder.net.name} on {self._store.device}", stage)

    def profile(self, feeds: Mapping[str, Any] | None = None, repeats: int = 10) -> Profile:
        """Times each step of the plan, as the median of `repeats` runs on a copy of the state."""
        with self._store.locks.queueing(), self._store.locks.turn, in_memory():
            _, stage, inputs = self._prepare(feeds)
            return measure(stage, inputs, self._store.device, repeats)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copied or pickled along with its workspace, it runs in the workspace's copy."""
        return Step, (self._store, self._binder.net, self._binder.outputs, self._binder.keep_all)

    def _prepare(self, feeds: Mapping[str, Any] | None) -> tuple[Binding, Stage, list[Storage]]:
        store, shapes, inputs = self._store, [], []
        for name, value in _items(feeds):
            array = store.device.accept(name, value, self._dtypes.get(name))
            if store.lent and any(store.device.may_overlap(array, blob.array) for blob in store.blobs.values()):
                array = store.device.copy(array)  # the step may overwrite that blob before it has read the feed
            shapes.append((name, array.shape, array.dtype))
            inputs.append(array)
        if self._schema_revision != OpSchema.revision:
            self._bindings.clear()
            self._plans, self._schema_revision = {}, OpSchema.revision
        key = tuple(shapes)
        binding, plans, stage = self._bindings.get(key) or self._bind(key, inputs)
        for position, blob in binding.converted.items():
            binding.arrays[position] = arrays.clean(blob, store.blobs[blob].array, self._dtypes[blob])
        inputs += binding.arrays
        if stage is None:
            stage = plans.stage(inputs)
            if self._bindings and not stage.planned.pattern.reads_data:  # a change to the store empties them
                remember(self._bindings, key, (binding, plans, stage))
        self._last_shapes = key
        return binding, stage, inputs

    def _bind(self, key: tuple[tuple[str, Any, Any], ...], inputs: list[Storage]) -> Any:
        kinds = ("ranks", *[(name, len(shape), dtype) for name, shape, dtype in key])
        if not (bound := self._bindings.get(kinds)):
            feeds = {name: array for (name, _, _), array in zip(key, inputs, strict=True)}
            for name in feeds:
                self._binder.check_feed(name)
            binding = self._binder.bind(self._store, feeds)
            self._store.watch(self._bindings)
            signature = binding.signature, self._options.check_finite
            plans = self._plans.get(signature) or PlanCache(binding.program, self._options, self._binder.net.ops)
            bound = binding, remember(self._plans, signature, plans), None
        return remember(self._bindings, kinds, bound)

    def _update_store(self, binding: Binding, results: Sequence[Result], fresh: list[Storage]) -> None:
        """Stores the blobs that could not be written in place, and removes the ones that are now stale."""
        store = self._store
        for (blob, spec, *_), array in zip(results, fresh, strict=True):
            assigned = self._binder.net.is_init or store.is_assigned(blob)
            spec = spec if is_concrete(spec.shape) else spec.with_shape(array.shape)
            store.put(blob, Blob(array, spec, assigned))
        for blob in binding.unkept:
            if blob in store.blobs:
                store.remove(blob)
        store.unkept.update(binding.unkept)
        binding.unkept = []  # they stay removed, since any change to the store drops this binding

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
