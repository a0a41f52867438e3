"""Connects a net's blobs to feeds and to the workspace, by the rules that keep the defaults safe."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from opgraph.compiler.lowering import RANDOM_KEY, Program, Wanted
from opgraph.errors import UnknownNameError, suggest
from opgraph.kernels.device import Storage
from opgraph.runtime.store import Blob, Store
from opgraph.runtime.weights import PreparedWeights
from opgraph.schema import PLAIN, NetDef, OperatorDef, TensorSpec, arrays, incoming_blobs, registry
from opgraph.schema.assignment import needed_ops


@dataclass
class Binding:
    """How a net runs with one set of feeds, of any sizes. It is valid until the workspace changes."""

    program: Program
    """It wants the outputs, then the blobs that land in the workspace, then the random key if it moves on."""
    arrays: list[Storage] = field(default_factory=list)
    """The program's inputs after the feeds, from the workspace."""
    converted: dict[int, str] = field(default_factory=dict)
    """Arrays that the workspace holds in another dtype than the declared one, by position."""
    unkept: list[str] = field(default_factory=list)
    """The blobs that the net writes and the workspace does not keep. Older values of them must be removed."""
    weights: dict[int, Blob] = field(default_factory=dict)
    """The blobs that are read and not written, by slot."""
    overwritten: list[Blob] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.prepared = PreparedWeights(self.weights)

    @property
    def signature(self) -> tuple[object, ...]:
        """Bindings that agree in this can share their plans."""
        ops, specs, slots, wanted, weights, *_ = self.program
        kinds = tuple((spec.ndim, spec.dtype) if spec.layout == PLAIN else spec for spec in specs)
        return kinds, tuple(slots.items()), tuple(wanted), tuple(weights), tuple((i, op.type) for i, op, _ in ops)


class Binder:
    """What binding needs to know of a net, worked out once."""

    def __init__(self, net: NetDef, outputs: Sequence[str], keep_all: bool) -> None:
        self.net, self.outputs, self.keep_all = net, outputs, keep_all
        self.declared = net.declared
        self._incoming = set(incoming_blobs(net.ops))
        self._written = dict.fromkeys(blob for op in net.ops for blob in op.outputs)
        self._feedable = {*self._incoming, *self.declared, *net.pruned_inputs}
        self._streams = list(itertools.accumulate((registry[op.type].draws(op.args) for op in net.ops), initial=0))
        for blob in outputs:
            if blob not in self._written and blob not in self._feedable:
                raise UnknownNameError(
                    f"net {net.name!r} has no blob {blob!r}.{suggest(blob, [*self._written, *self._feedable])}"
                )

    def check_feed(self, name: str) -> None:
        if name in self._feedable:
            return
        if name in self._written:
            raise UnknownNameError(f"{name!r} cannot be fed, as net {self.net.name!r} computes it")
        raise UnknownNameError(f"net {self.net.name!r} has no input {name!r}.{suggest(name, self._feedable)}")

    def bind(self, store: Store, feeds: Mapping[str, Storage]) -> Binding:
        landing, ops = self._choose(store, feeds)
        for blob in store.blobs.keys() & landing:
            store.writable(blob)
        specs = [TensorSpec(x.shape, x.dtype) for x in feeds.values()]
        slots = {blob: slot for slot, blob in enumerate(feeds)}
        wanted = list(map(Wanted, self.outputs))
        binding = Binding(Program([(index, op, self._streams[index]) for index, op in ops], specs, slots, wanted))
        written = {blob for _, op in ops for blob in op.outputs}
        for blob in [*incoming_blobs(op for _, op in ops), *(blob for blob in self.outputs if blob not in written)]:
            if blob not in slots:
                self._check_present(store, blob, ops)
                slots[blob] = self._add_stored(binding, store, blob)
        if any(registry[op.type].draws(op.args) for _, op in ops):
            slots[RANDOM_KEY] = _add(binding, store.random_key, TensorSpec((), "uint64"))

        wanted += [Wanted(blob, True, _destination(binding, store, feeds, blob)) for blob in landing]
        # Evaluating must not change the random numbers that training gets.
        if any(registry[op.type].draws(op.args) and not op.args.get("is_test") for _, op in ops):
            wanted.append(Wanted(RANDOM_KEY, True, slots[RANDOM_KEY]))

        lands = set(landing)
        binding.overwritten += [store.blobs[blob] for blob in landing if blob in store.blobs]
        if not self.net.is_init:
            binding.unkept += [blob for blob in self._written if blob not in lands]
        stored = {slot: blob for blob, slot in slots.items() if blob in store.blobs and blob not in feeds}
        weights = {slot: blob for slot, blob in stored.items() if blob not in lands}
        binding.weights.update((slot, store.blobs[blob]) for slot, blob in weights.items())
        binding.program = binding.program._replace(weights=weights, declared=self.declared)
        return binding

    def _choose(self, store: Store, feeds: Mapping[str, Storage]) -> tuple[list[str], list[tuple[int, OperatorDef]]]:
        """The blobs that land in the workspace, and the operators that must run."""
        ops = list(enumerate(self.net.ops))
        if self.net.is_init:
            shared = {blob for op in self.net.ops if registry[op.type].is_collective for blob in op.outputs}
            lacking = [blob for blob in self._written if blob not in store.blobs or blob in shared]
            return lacking, [
                (index, op)
                for index, op in ops
                if registry[op.type].is_collective or any(blob not in store.blobs for blob in op.outputs)
            ]
        if self.keep_all:
            return list(self._written), ops
        state = [
            blob
            for blob in self._written
            if store.is_assigned(blob) or (blob in self._incoming and blob not in feeds and blob not in self.net.inputs)
        ]
        return state, list(needed_ops(self.net.ops, [*self.outputs, *state]).items())

    def _check_present(self, store: Store, blob: str, ops: Sequence[tuple[int, OperatorDef]]) -> None:
        if store.is_assigned(blob) or (blob in store.blobs and blob not in self.net.inputs):
            return
        if blob in self.net.inputs:
            problem = f"input {blob!r} ({self.net.inputs[blob]}) was not fed"
            if any(op.role == "update" for op in self.net.ops):
                problem += ". This net trains on every call: to predict, compile `net.for_inference(outputs)`"
        elif self.net.init and any(blob in op.outputs for op in self.net.init.ops):
            problem = f"the workspace has no {blob!r} yet: run `ws.run(net.init)` first"
        elif blob in self.net.params or blob in self.net.states:
            problem = f"the workspace has no {blob!r} yet: give it the weights that came with the net, by `ws.update`"
        elif blob in store.unkept:
            problem = f"a compiled step did not keep {blob!r}: add it to `outputs` and feed it, or use `ws.run`"
        else:
            hint = suggest(blob, {*store.blobs, *self._written, *self.declared} - {blob})
            problem = f"{blob!r} is not fed, not in the workspace, and not written earlier.{hint}"
        reader = next((op.describe(index) + ": " for index, op in ops if blob in op.inputs), "")
        raise UnknownNameError(reader + problem)

    def _add_stored(self, binding: Binding, store: Store, blob: str) -> int:
        stored, declared = store.blobs[blob], self.declared.get(blob)
        if declared is None or declared.dtype == stored.spec.dtype:
            return _add(binding, stored.array, stored.spec)
        binding.converted[len(binding.arrays)] = blob
        spec = TensorSpec(stored.spec.shape, declared.dtype, stored.spec.layout)
        return _add(binding, arrays.clean(blob, stored.array, declared.dtype), spec)


def _destination(binding: Binding, store: Store, feeds: Mapping[str, Storage], blob: str) -> int | None:
    """The slot of the workspace's array that a write to the blob can go into, if there is one."""
    if blob in binding.program.slots and blob not in feeds:
        slot = binding.program.slots[blob]
        return None if slot - len(feeds) in binding.converted else slot
    stored = store.blobs.get(blob)
    return None if stored is None else _add(binding, stored.array, stored.spec)


def _add(binding: Binding, array: Storage, spec: TensorSpec) -> int:
    """Makes the array another input of the program, and returns its slot."""
    binding.arrays.append(array)
    binding.program.specs.append(spec)
    return len(binding.program.specs) - 1
