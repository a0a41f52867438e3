"""The workspace: named tensors, and the running of nets over them."""

from __future__ import annotations

import copy
import numbers
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal, Protocol

import numpy as np

from opgraph.compiler.engines import FiniteCheck, as_names
from opgraph.compiler.lowering import RANDOM_KEY
from opgraph.dims import shapes_differ
from opgraph.dtypes import Array
from opgraph.errors import DefinitionError, ShapeError, in_memory
from opgraph.kernels.device import MAX_THREADS, Storage
from opgraph.runtime.step import Step
from opgraph.runtime.store import Blob, Settings, Store
from opgraph.schema import NetDef, TensorSpec
from opgraph.schema.arrays import is_sealed
from opgraph.schema.inference import advance
from opgraph.tensor_code import BlobNames, as_names as blob_names


class Runnable(Protocol):
    """`og.Net`, which lives above this package."""

    @property
    def definition(self) -> NetDef: ...


class Workspace(MutableMapping[str, Array]):
    """A mutable mapping of named tensors. `ws[k] = a` copies in, and `ws[k]` copies out.

    Args:
        device: Where tensors live and kernels run: "cpu", "cuda", or one GPU such as "cuda:1".
        seed: Fixes every random number. Left out, it comes from the operating system.
        threads: At most this many work on a step. The default is the cores that the process may use,
            shared with the other MPI ranks on its host.
        precision: With "bfloat16", products and convolutions round their float32 operands to that, and are quicker.
        engine: An engine, or a list of them, to try before `tuned` and `reference`.
        bypass: Operators to run on the reference engine, or "all". `OPGRAPH_BYPASS` adds to it.
        check_finite: Refuse a step at the first operator that gives a NaN or an infinity.
            "nan" lets infinities pass, as a mask needs.
        check_memory: Put guards around every buffer, and name a kernel that writes outside one. It is slow.
        tf32: Let cuBLAS round float32 factors to TF32.
        cuda_graph: Capture each step as a CUDA graph, and replay that.
    """

    __slots__ = ("__weakref__", "_runs", "_store")  # so that `ws.bypass = ...` is an error, and not ignored

    def __init__(
        self,
        device: str = "cpu",
        seed: int | None = None,
        threads: int | None = None,
        *,
        precision: Literal["float32", "bfloat16"] = "float32",
        engine: str | Iterable[str] | None = None,
        bypass: str | Iterable[str] | None = None,
        check_finite: FiniteCheck = False,
        check_memory: bool = False,
        tf32: bool = False,
        cuda_graph: bool = False,
    ) -> None:
        if not isinstance(device, str):
            raise DefinitionError(f"the device is a name, but a {type(device).__name__} came. Blobs go in by `update`")
        if not (seed is None or (isinstance(seed, numbers.Integral) and seed >= 0)):
            raise DefinitionError(f"the seed must be a whole number, 0 or more, but {seed!r} came")
        if not (threads is None or (isinstance(threads, numbers.Integral) and 1 <= threads <= MAX_THREADS)):
            raise DefinitionError(f"threads must be from 1 to {MAX_THREADS}, but {threads!r} came")
        if not isinstance(precision, str) or precision not in ("float32", "bfloat16"):
            raise DefinitionError(f"the precision is 'float32' or 'bfloat16', but {precision!r} came")
        if check_memory and device != "cpu":
            raise DefinitionError("check_memory is for the CPU. On a GPU, run the program under compute-sanitizer")
        threads = threads and int(threads)
        settings = Settings(
            device, threads, as_names(engine), as_names(bypass), check_memory, tf32, cuda_graph, precision
        )
        self._store = Store(settings, seed)
        self.check_finite = check_finite
        self._runs: weakref.WeakKeyDictionary[Runnable, tuple[NetDef, Step]] = weakref.WeakKeyDictionary()

    @property
    def check_finite(self) -> FiniteCheck:
        """It can be set at any time, and holds for steps that are compiled already."""
        return self._store.options.check_finite

    @check_finite.setter
    def check_finite(self, mode: FiniteCheck) -> None:
        if mode not in (False, True, "nan"):
            raise DefinitionError(f"check_finite is False, True or 'nan', but {mode!r} came")
        with self._store.locks.queueing(), self._store.locks.turn:
            self._store.options.check_finite = mode
            self._store.changed()

    @property
    def device(self) -> str:
        return self._store.device.name

    @property
    def threads(self) -> int:
        return self._store.device.threads

    def run(self, net: Runnable, feeds: Mapping[str, Any] | None = None) -> None:
        """Runs a net. Afterwards every blob that it writes can be read."""
        definition = _definition(net)
        planned, step = self._runs.get(net, (None, None))
        if step is None or planned is not definition:
            step = Step(self._store, definition, (), keep_all=True)
            self._runs[net] = definition, step
        if not definition.is_init:
            step(feeds)
            return
        with self._store.locks.queueing(), self._store.locks.turn:
            self._check_filled(definition)
            step(feeds)

    def compile(self, net: Runnable, outputs: BlobNames | None = None) -> Step:
        """A step that gives `outputs`, or else the net's declared ones, and updates the state that the net writes."""
        listed = None if outputs is None else blob_names(outputs)  # first, as `a == b` adds its operator now
        definition = _definition(net)
        return Step(self._store, definition, definition.outputs if listed is None else listed)

    def storage(self, name: str) -> Storage:
        """The stored buffer itself, in its layout. It stays the blob's until its shape, dtype or layout changes.

        While any view of it is held, a step that reads it as a weight prepares that weight on each call.
        """
        if is_sealed(self._store.get(name).array):
            with self._store.locks.queueing(), self._store.locks.turn:
                self._store.writable(name)
        blob = self._store.get(name)
        self._store.lent = True
        return blob.lend(self._store.device.view(blob.array))

    def spec(self, name: str) -> TensorSpec:
        """A blob's shape, dtype and layout, without a copy of it."""
        return self._store.get(name).spec

    def checkpoint(self, also: Iterable[str] = ()) -> dict[str, Array]:
        """Copies of the blobs that the user or `init` set, and the random state. `update` restores them.

        They are of one whole step, whatever other threads do. `also` names more blobs, to take if they are there.
        """
        with self._whole_step(also, Blob.saved) as saved:
            return saved

    def paused(self, also: Iterable[str] = ()) -> AbstractContextManager[dict[str, Array]]:
        """`checkpoint` without the copies, to read inside a `with`. Signals, and steps that write, wait meanwhile."""
        return self._whole_step(also, Blob.viewed)

    @contextmanager
    def _whole_step(self, also: Iterable[str], read: Callable[[Blob], Array]) -> Iterator[dict[str, Array]]:
        store, also = self._store, {also} if isinstance(also, str) else set(also)
        with store.locks.whole_state(), in_memory():
            saved = {name: read(blob) for name, blob in store.blobs.items() if blob.assigned or name in also}
            yield {**saved, RANDOM_KEY: np.array(store.random_key)}

    def update(self, blobs: Any = (), /, **named: Any) -> None:
        """As for a dict. A step, a reader and an error find all of the blobs assigned, or none."""
        if isinstance(blobs, tuple) and blobs and hasattr(blobs[0], "definition"):
            raise DefinitionError("`og.load` gives a pair: write `net, blobs = og.load(...)`, then `ws.update(blobs)`")
        if isinstance(blobs, Workspace):
            blobs = blobs.checkpoint(also=blobs)
            del blobs[RANDOM_KEY]
        self._store.assign(dict(blobs, **named))

    def _check_filled(self, init: NetDef) -> None:
        """Checks the blobs that `init` will leave alone against the shapes that it would give them."""
        present = {name: blob.spec for name, blob in self._store.blobs.items()}
        specs = {**init.declared, **present}
        last_writer = {blob: index for index, op in enumerate(init.ops) for blob in op.outputs}
        for index, op in enumerate(init.ops):
            with op.blamed(index):
                advance(op, specs)
                for blob in op.outputs:
                    if last_writer[blob] == index and blob in present and blob in specs:
                        if shapes_differ(present[blob].shape, specs[blob].shape):
                            raise ShapeError(
                                f"the workspace holds {blob!r} with shape {present[blob].shape}, but the net needs "
                                f"{specs[blob].shape}. To fill it anew, `del ws[{blob!r}]`"
                            )
                        self._store.blobs[blob].assigned = True

    def __getitem__(self, name: str) -> Array:
        with self._store.locks.whole_state(), in_memory():
            return self._store.get(name).read()

    def __setitem__(self, name: str, value: Any) -> None:
        if not isinstance(name, str):
            raise DefinitionError(f"a blob's name is a string, but {name!r} came")
        self._store.assign({name: value})

    def __delitem__(self, name: str) -> None:
        with self._store.locks.queueing(), self._store.locks.turn, self._store.locks.whole_state():
            self._store.get(name)
            self._store.remove(name)

    def __contains__(self, name: object) -> bool:
        return name in self._store.blobs

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._store.blobs))

    def __len__(self) -> int:
        return len(self._store.blobs)

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __getstate__(self) -> Store:
        return self._store

    def __setstate__(self, store: Store) -> None:
        self._store, self._runs = store, weakref.WeakKeyDictionary()

    def __copy__(self) -> Workspace:
        """As deep as any other, since steps write blobs in place."""
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        return f"<Workspace on {self.device} with {len(self)} blobs>"


def _definition(net: Runnable) -> NetDef:
    definition = getattr(net, "definition", None)
    if not isinstance(definition, NetDef):
        raise DefinitionError(f"an og.Net is wanted, but a {type(net).__name__} came")
    return definition
