"""What plans make of weights, such as packed panels. It belongs to the blobs, and serves every step and size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from opgraph.dtypes import BYTE
from opgraph.kernels.device import Plan, Storage
from opgraph.runtime.recent import KEPT, remember

Stamps = list[int | None]


@dataclass
class Made:
    array: Storage
    stamps: Stamps | None = None
    """Its sources', when it was made."""


class Source(Protocol):
    made: dict[bytes, Made]

    @property
    def version(self) -> int | None: ...


class PreparedWeights:
    """For one binding of a net to blobs."""

    def __init__(self, sources: Mapping[int, Source], *, shares: bool = True) -> None:
        """`sources` has the blob behind each input that is a weight."""
        self._sources, self._shares = sources, shares
        self._of_constants: dict[bytes, Made] = {}
        self._known: dict[Plan, tuple[list[Source], Stamps, list[Storage]]] = {}

    def ready(self, plan: Plan) -> list[Storage] | None:
        """An array for each of the plan's prepared buffers, unless a source may have changed."""
        if not plan.preparation:
            return []
        sources, stamps, arrays = self._known.get(plan.preparation, ((), [None], None))
        return arrays if [source.version for source in sources] == stamps and None not in stamps else None

    def prepare(self, plan: Plan, arena: Storage, inputs: Sequence[Storage]) -> list[Storage]:
        """The same, made anew where they must be."""
        assert plan.preparation
        entries, wanted = [], list[Stamps]()
        for recipe, slots, nbytes in plan.schedule.prepared:
            owner = self._sources[slots[0]].made if slots and self._shares else self._of_constants
            if recipe not in owner:
                remember(owner, recipe, Made(plan.device.empty((nbytes,), BYTE)), len(plan.schedule.prepared) + KEPT)
            entries.append(owner[recipe])
            wanted.append([self._sources[slot].version for slot in slots])
        arrays = [entry.array for entry in entries]
        if any(entry.stamps != stamps or None in stamps for entry, stamps in zip(entries, wanted, strict=True)):
            for entry in entries:
                entry.stamps = None  # in case the run is interrupted
            plan.preparation.at(plan.values).run(arena, [*inputs, *arrays])
            for entry, stamps in zip(entries, wanted, strict=True):
                entry.stamps = stamps
        sources = [self._sources[slot] for each in plan.schedule.prepared for slot in each.sources]
        remember(self._known, plan.preparation, (sources, [stamp for each in wanted for stamp in each], arrays))
        return arrays
