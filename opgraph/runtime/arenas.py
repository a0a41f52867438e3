"""The memory that plans run in."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from opgraph.runtime.arrays import in_memory
from opgraph.runtime.devices import Device
from opgraph.runtime.plan import Preparation, Storage

_BYTE = np.dtype(np.uint8)


class Arena:
    """The memory for the temporaries of any plan that runs. It only grows."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.memory: Storage = device.empty((0,), _BYTE)

    def grow(self, nbytes: int) -> None:
        self.memory = self.device.empty((0,), _BYTE)  # so that the old and the new are never both held
        with in_memory("the tensors of this step"):
            self.memory = self.device.empty((nbytes,), _BYTE)


class Stamped(Protocol):
    stamp: int
    lent: bool


class _Kept(NamedTuple):
    preparation: Preparation
    memory: Storage
    stamps: list[int] | None


class Prepared:
    """A step's packed weights. It keeps those of its latest plan only."""

    def __init__(self) -> None:
        self.sources: Mapping[int, Stamped] = {}
        """The blob behind each steady input."""
        self._stages: dict[int, _Kept] = {}

    def fresh(self, stage: int, preparation: Preparation, arena: Arena, inputs: Sequence[Storage]) -> Storage:
        sources = [self.sources[slot] for slot in preparation.watched]
        stamps = [source.stamp for source in sources if not source.lent]
        kept = self._stages.get(stage)
        if kept and kept.preparation is preparation and kept.stamps == stamps and len(stamps) == len(sources):
            return kept.memory
        fits = kept and kept.memory.size == preparation.nbytes
        memory = kept.memory if kept and fits else arena.device.empty((preparation.nbytes,), _BYTE)
        self._stages[stage] = _Kept(preparation, memory, None)  # in case the run is interrupted
        preparation.plan.run(arena.memory, memory, inputs)
        self._stages[stage] = _Kept(preparation, memory, stamps)
        return memory
