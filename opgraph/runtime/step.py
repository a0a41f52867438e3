"""A net, ready to run in a workspace."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from opgraph.errors import DefinitionError
from opgraph.kernels import mpi
from opgraph.runtime import arrays
from opgraph.runtime.arenas import Arena, Prepared
from opgraph.runtime.binding import Binder, Binding
from opgraph.runtime.cpu_plan import out_of_memory
from opgraph.runtime.explain import explain
from opgraph.runtime.interrupts import uninterrupted
from opgraph.runtime.profile import Profile, measure
from opgraph.runtime.program import Program, Variant, remember
from opgraph.runtime.store import Blob, Store, stamps
from opgraph.schema import Array, NetDef, OpSchema, registry
from opgraph.schema.dims import known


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
        self._prepared = Prepared()
        self._output_count = len(outputs)
        self._programs: dict[Hashable, Program] = {}
        self._bindings: dict[Hashable, tuple[Binding, Program]] = {}
        self._store_version, self._schema_revision = store.version, OpSchema.revision
        self._last_shapes: Sequence[tuple[str, tuple[int, ...], Any]] | None = None

    def __call__(self, feeds: Mapping[str, Any] | None = None) -> tuple[Array, ...]:
        locks = self._store.locks
        if locks.queue:
            locks.give_way()
        try:
            with locks.turn:
                binding, program, inputs = self._prepare(feeds)
                if locks.in_step:  # from a signal handler or a Python kernel, so the usual memory is in use
                    return self._run(binding, program, inputs, Arena(self._store.device), Prepared())
                try:
                    locks.in_step = True
                    return self._run(binding, program, inputs, self._store.arena, self._prepared)
                finally:
                    locks.in_step = False
        except Exception as error:
            # The other ranks are inside this step, or will be, so a caller who caught the error would hang them.
            if self._is_collective and isinstance(world := mpi.current_world(), mpi.MpiWorld):
                world.abort(error)
            if isinstance(error, MemoryError):
                raise out_of_memory(error) from None
            raise

    def _run(
        self, binding: Binding, program: Program, inputs: list[Array], arena: Arena, prepared: Prepared
    ) -> tuple[Array, ...]:
        """State is written in one native call, or else with signals held back, so none finds half a step."""
        state, count = self._store.locks.state, self._output_count
        prepared.sources, stamp = binding.steady, next(stamps)
        for blob in binding.overwritten:
            blob.stamp = stamp
        while True:
            variant = program.variant(inputs)
            settles = not variant.following and (binding.unkept or len(variant.plan.results) > count)
            if variant.plan.is_one_call and not settles:
                results = variant.run(arena, prepared, inputs, state)
            else:
                with uninterrupted(state):
                    results = variant.run(arena, prepared, inputs)
                    if settles:
                        self._settle(binding, variant, results[count:])
            if not variant.following:
                return tuple(results[:count])
            program, inputs = variant.following, inputs + results

    def explain(self, feeds: Mapping[str, Any] | None = None) -> str:
        """The steps of the plan, with their fusions, engines, layouts and memory. It changes no blob.

        Without feeds it uses the shapes of the last call, or else the declared ones with free dimensions of 1.
        """
        with self._store.locks.queueing(), self._store.locks.turn, arrays.in_memory():
            _, program, inputs = self._prepare(self._stand_ins() if feeds is None else feeds)
            return explain(self._binder.net.name, program, inputs, self._options)

    def profile(self, feeds: Mapping[str, Any] | None = None, repeats: int = 10) -> Profile:
        """Times each step of the plan, as the median of `repeats` runs on a copy of the state."""
        with self._store.locks.queueing(), self._store.locks.turn, arrays.in_memory():
            _, program, inputs = self._prepare(feeds)
            return measure(program, inputs, self._store.device, repeats)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copied or pickled along with its workspace, it runs in the workspace's copy."""
        return Step, (self._store, self._binder.net, self._binder.outputs, self._binder.keep_all)

    def _prepare(self, feeds: Mapping[str, Any] | None) -> tuple[Binding, Program, list[Array]]:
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
        binding, program = self._bindings.get(key) or self._bind(key, inputs)
        self._last_shapes = key
        for position, blob in binding.converted.items():
            binding.arrays[position] = arrays.clean(blob, store.blobs[blob].array, self._dtypes[blob])
        return binding, program, inputs + binding.arrays

    def _forget(self) -> None:
        self._bindings.clear()
        if self._schema_revision != OpSchema.revision:
            self._programs.clear()
        self._store_version, self._schema_revision = self._store.version, OpSchema.revision

    def _bind(self, key: tuple[tuple[str, Any, Any], ...], inputs: list[Array]) -> tuple[Binding, Program]:
        feeds = {name: array for (name, _, _), array in zip(key, inputs, strict=True)}
        for name in feeds:
            self._binder.check_feed(name)
        binding = self._binder.bind(self._store, feeds)
        signature = binding.signature, self._options.check_finite
        program = self._programs.get(signature)
        if program is None:
            steady, all_ops = tuple(binding.steady), self._binder.net.ops
            program = Program(binding.ops, binding.specs, binding.slots, binding.wanted, self._options, steady, all_ops)
            remember(self._programs, signature, program)
        return remember(self._bindings, key, (binding, program))

    def _settle(self, binding: Binding, variant: Variant, fresh: list[Array]) -> None:
        """Stores the blobs that could not be written in place, and removes the ones that are now stale."""
        store, count = self._store, self._output_count
        pairs = zip(binding.wanted[count:], variant.specs[count:], strict=True)
        for (blob, spec), array in zip([(wanted.blob, spec) for wanted, spec in pairs if spec], fresh, strict=True):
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
            (blob, tuple(size if known(size) else 1 for size in spec.shape), spec.dtype)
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
