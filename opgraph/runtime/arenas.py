"""The memory that plans run in."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from opgraph.dtypes import BYTE
from opgraph.errors import in_memory
from opgraph.kernels.device import Device, Plan, Storage


class Arena:
    """The memory for the temporaries of any plan that runs. It only grows."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.memory: Storage = device.empty((0,), BYTE)

    def grow(self, nbytes: int) -> None:
        self.memory = self.device.empty((0,), BYTE)  # so that the old and the new are never both held
        with in_memory("the tensors of this step"):
            self.memory = self.device.empty((nbytes,), BYTE)


class Stamped(Protocol):
    stamp: int
    lent: bool


class PreparedWeights:
    """What a step has made of its weights, such as packed panels. It keeps those of its latest plan only."""

    def __init__(self) -> None:
        self.sources: Mapping[int, Stamped] = {}
        """The blob behind each input that is a weight."""
        self._stages: dict[int, tuple[Plan | None, list[int], Storage]] = {}

    def current(self, stage: int, plan: Plan, arena: Arena, inputs: Sequence[Storage]) -> Storage:
        sources, nbytes = [self.sources[slot] for slot in plan.schedule.watched], plan.schedule.prepared_bytes
        stamps = [source.stamp for source in sources if not source.lent]
        maker, known_stamps, memory = self._stages.get(stage, (None, [], None))
        if memory is None or memory.size != nbytes:
            memory = arena.device.empty((nbytes,), BYTE)
        if plan.preparation and not (maker is plan and known_stamps == stamps and len(stamps) == len(sources)):
            self._stages[stage] = None, [], memory  # in case the run is interrupted
            plan.preparation.run(arena.memory, memory, inputs)
            self._stages[stage] = plan, stamps, memory
        return memory
