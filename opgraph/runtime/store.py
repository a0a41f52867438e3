"""The named tensors of a workspace, as steps see them."""

import itertools
import threading
from dataclasses import dataclass, field

import numpy as np

from opgraph.errors import UnknownNameError, suggest
from opgraph.runtime.arenas import Arena
from opgraph.runtime.devices import Device
from opgraph.runtime.plan import Storage
from opgraph.schema import Array, TensorSpec

_KEY_STEP = 0xD1B54A32D192ED03  # odd, so that keys repeat only after 2**64 runs
_stamps = itertools.count()


@dataclass
class Blob:
    array: Storage
    spec: TensorSpec
    assigned: bool
    """Whether the user or `init` set it, rather than a net that ran."""
    stamp: int = field(default_factory=_stamps.__next__)
    """Changes whenever the array is written."""
    lent: bool = False
    """Whether its storage was handed out, so that it may change unseen."""

    def touch(self) -> None:
        self.stamp = next(_stamps)


class Store:
    def __init__(self, device: Device, seed: int | None) -> None:
        self.device = device
        self.blobs: dict[str, Blob] = {}
        self.version = 0
        """Changes whenever a blob is added, removed or given another array, or an option is set."""
        self.unkept: set[str] = set()
        """Blobs that a compiled step wrote and did not keep."""
        self.lent = False
        """Whether any storage has been handed out."""
        self.lock = threading.Lock()
        self.arena = Arena(device)
        self.random_key: Array = np.random.SeedSequence(seed).generate_state(1, np.uint64).reshape(())

    def get(self, name: str) -> Blob:
        if name in self.blobs:
            return self.blobs[name]
        if name in self.unkept:
            raise UnknownNameError(
                f"a compiled step did not keep {name!r}: add it to `outputs` and take it from the step's results, "
                "or use `ws.run`"
            )
        raise UnknownNameError(f"the workspace has no blob {name!r}.{suggest(name, self.blobs)}")

    def put(self, name: str, blob: Blob) -> None:
        self.blobs[name] = blob
        self.unkept.discard(name)
        self.version += 1

    def remove(self, name: str) -> None:
        del self.blobs[name]
        self.version += 1

    def is_assigned(self, name: str) -> bool:
        return name in self.blobs and self.blobs[name].assigned

    def advance_random_key(self) -> None:
        self.random_key[()] = (int(self.random_key) + _KEY_STEP) % 2**64
