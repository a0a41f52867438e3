"""The named tensors of a workspace, as steps see them."""

import itertools
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from opgraph.compiler import blocked
from opgraph.compiler.engines import FiniteCheck, Options
from opgraph.compiler.lowering import RANDOM_KEY
from opgraph.dtypes import Array, is_float
from opgraph.errors import DefinitionError, UnknownNameError, in_memory, suggest
from opgraph.kernels.backends import open_device
from opgraph.kernels.device import Storage
from opgraph.kernels.reference.device import Reference
from opgraph.runtime.arenas import Arena, ArenaOfThread
from opgraph.runtime.locks import Locks
from opgraph.runtime.weights import PreparedArray
from opgraph.schema import TensorSpec, arrays

stamps = itertools.count()


@dataclass
class Blob:
    array: Storage
    spec: TensorSpec
    assigned: bool
    """Whether the user or `init` set it, rather than a net that ran."""
    unrounded: Array | None = None
    """The Python floats that it was rounded from, in case a net declares it as other than float32."""
    stamp: int = field(default_factory=stamps.__next__)
    """Changes whenever the array is written."""
    loans: int = 0
    """How many views of its storage users hold. Through those it may change unseen."""
    prepared: dict[bytes, PreparedArray] = field(default_factory=dict)
    """What plans have made of it, such as packed panels, by recipe."""

    @property
    def version(self) -> int | None:
        return None if self.loans else self.stamp

    def lend(self, view: Storage) -> Storage:
        """Counts the view among its loans until the view is dropped."""
        reference = weakref.ref(self)

        def taken_back() -> None:
            if blob := reference():
                blob.stamp, blob.loans = next(stamps), blob.loans - 1

        self.loans += 1
        weakref.finalize(view, taken_back).atexit = False
        return view

    def read(self) -> Array:
        """A copy on the host, in its logical shape."""
        return np.array(blocked.logical_array(self.array, self.spec), order="C")

    def saved(self) -> Array:
        """As `read`, with any unrounded digits, for another workspace or a file."""
        return arrays.Rounded.of(self.read(), self.unrounded)

    def viewed(self) -> Array:
        """As `saved`, but read-only, and no copy if the array is on the host in its logical layout."""
        view = blocked.logical_array(self.array, self.spec).view()
        view.flags.writeable = False
        return arrays.Rounded.of(view, self.unrounded)


class Settings(NamedTuple):
    """What a workspace is made with, and keeps. `Workspace` documents them."""

    device: str
    threads: int | None
    engines: tuple[str, ...]
    bypass: tuple[str, ...]
    check_memory: bool
    tf32: bool
    cuda_graph: bool
    precision: str


class Bindings(dict[Any, Any]):
    """A step's cache of bindings. They hold the blobs' arrays, so the store empties it as soon as any is replaced."""


class Store:
    def __init__(self, settings: Settings, seed: int | None = None) -> None:
        self.settings, self.device = settings, open_device(settings.device, **settings._asdict())
        self.device.precision = settings.precision
        self.options = Options(self.device, settings.engines, settings.bypass)
        self.blobs: dict[str, Blob] = {}
        self._dependents: weakref.WeakValueDictionary[int, Bindings] = weakref.WeakValueDictionary()
        self.unkept: set[str] = set()
        """Blobs that a compiled step wrote and did not keep."""
        self.lent = False
        """Whether any storage has been handed out."""
        self.locks = Locks()
        self.arena = ArenaOfThread(self.device) if isinstance(self.device, Reference) else Arena(self.device)
        self.random_key = self.device.copy(np.random.SeedSequence(seed).generate_state(1, np.uint64).reshape(()))
        self._not_float32: set[str] = set()

    def get(self, name: str) -> Blob:
        if name in self.blobs:
            return self.blobs[name]
        if name in self.unkept:
            raise UnknownNameError(
                f"a compiled step did not keep {name!r}: add it to `outputs` and take it from the step's results, "
                "or use `ws.run`"
            )
        raise UnknownNameError(f"the workspace has no blob {name!r}.{suggest(name, list(self.blobs))}")

    def watch(self, bindings: Bindings) -> None:
        self._dependents[id(bindings)] = bindings

    def changed(self) -> None:
        """A blob has been added, removed or given another array, or an option has been set."""
        if self._dependents:
            for bindings in list(self._dependents.values()):
                bindings.clear()
            self._dependents.clear()

    def put(self, name: str, blob: Blob) -> None:
        self.blobs[name] = blob
        self.changed()
        self.unkept.discard(name)

    def remove(self, name: str) -> None:
        del self.blobs[name]
        self.changed()

    def writable(self, name: str) -> Blob:
        """The blob, with a copy of its own if it shared a file's sealed array. The caller must hold `locks.turn`."""
        blob = self.get(name)
        if arrays.is_sealed(blob.array):
            blob.array = self.device.copy(blob.array)
            self.changed()
        return blob

    def is_assigned(self, name: str) -> bool:
        return name in self.blobs and self.blobs[name].assigned

    def assign(self, values: Mapping[str, Any]) -> None:
        """Takes all of a user's values, or none. It copies them, unless they are sealed."""
        locks = self.locks
        with locks.queueing(), locks.turn, in_memory():
            blobs = {str(name): self._accept(name, value) for name, value in values.items() if name != RANDOM_KEY}
            for name, blob in blobs.items():
                if arrays.is_sealed(blob.array) and isinstance(self.device, Reference):
                    blob.array = arrays.shared(blob.array)
                elif not self._has_room_for(name, blob):
                    blob.array = self.device.copy(blob.array)
            if RANDOM_KEY in values:
                key = arrays.clean(RANDOM_KEY, values[RANDOM_KEY], self.random_key.dtype)
                if key.size != 1:
                    raise DefinitionError(f"{RANDOM_KEY!r} is one number, but {key.size} came")
            locks.wait_for_readers()
            with locks.whole_state():
                for name, blob in blobs.items():
                    self._overwrite(name, blob)
                if RANDOM_KEY in values:
                    self.random_key[...] = key.reshape(())

    def declare(self, specs: Mapping[str, TensorSpec]) -> None:
        """From now on, Python's floats stay float64 in the blobs that are declared as other than float32."""
        names = {name for name, spec in specs.items() if spec.dtype != np.float32} - self._not_float32
        if names:
            with self.locks.queueing(), self.locks.turn:
                rounded = [name for name in names & self.blobs.keys() if self.blobs[name].unrounded is not None]
                self.assign({name: arrays.exact(name, self.blobs[name].saved()).astype(float) for name in rounded})
                self._not_float32 |= names

    def _accept(self, name: str, value: Any) -> Blob:
        """The value as a blob, whose array may still be the user's."""
        if not isinstance(name, str):
            raise DefinitionError(f"a blob's name is a string, but {name!r} came")
        if not isinstance(value, list | tuple | arrays.Rounded) and type(value) not in (int, float):
            array = self.device.accept(name, value, None)
            return Blob(array, TensorSpec(array.shape, array.dtype), assigned=True)
        exact, old = arrays.exact(name, value), self.blobs.get(name)
        # `ws[optimizer.lr] = 1` means a float of the precision that was there.
        kept = old.spec.dtype if old and is_float(old.spec.dtype) else None
        if not is_float(exact.dtype):
            array = exact if kept is None or not arrays.holds(kept, exact) else exact.astype(kept)
        else:
            array = exact if name in self._not_float32 else arrays.clean(name, value, kept)
        unrounded = exact if exact.dtype == np.float64 and array.dtype == np.float32 else None
        return Blob(array, TensorSpec(array.shape, array.dtype), assigned=True, unrounded=unrounded)

    def _has_room_for(self, name: str, new: Blob) -> bool:
        old = self.blobs.get(name)
        return old is not None and old.spec == new.spec and not arrays.is_sealed(old.array)

    def _overwrite(self, name: str, new: Blob) -> None:
        if not self._has_room_for(name, new):
            self.put(name, new)
            return
        old = self.blobs[name]
        old.stamp = next(stamps)
        old.array[...] = new.array
        old.unrounded = new.unrounded
        if not old.assigned:
            old.assigned = True
            self.put(name, old)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens a device of its own, and holds one whole step."""
        with self.locks.whole_state(), in_memory():
            blobs = {name: replace(blob, array=np.array(blob.array), prepared={}) for name, blob in self.blobs.items()}
            key, unkept, not_float32 = np.array(self.random_key), set(self.unkept), set(self._not_float32)
        return Store, (self.settings,), (blobs, key, unkept, not_float32, self.options.check_finite)

    def __setstate__(self, contents: tuple[dict[str, Blob], Array, set[str], set[str], FiniteCheck]) -> None:
        blobs, self.random_key[...], self.unkept, self._not_float32, self.options.check_finite = contents
        for name, blob in blobs.items():
            self.blobs[name] = Blob(self.device.copy(blob.array), blob.spec, blob.assigned, blob.unrounded)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Store":
        """`__reduce__` has copied the contents already, so this spares a second copy."""
        _, _, contents = self.__reduce__()
        copy = Store(self.settings)
        copy.__setstate__(contents)
        return copy
