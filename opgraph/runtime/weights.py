"""What plans make of weights, such as packed panels. It belongs to the blobs, and serves every step and size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from opgraph.dtypes import BYTE
from opgraph.kernels.device import Plan, Storage
from opgraph.runtime.recent import KEPT, remember

Versions = list[int | None]
"""Of blobs. None is that of a blob which may have changed unseen."""


@dataclass
class PreparedArray:
    array: Storage
    versions: Versions | None = None
    """Those of its sources when it was prepared."""


class Source(Protocol):
    prepared: dict[bytes, PreparedArray]

    @property
    def version(self) -> int | None: ...


class PreparedWeights:
    """The prepared weights of one binding of a net to blobs."""

    def __init__(self, sources: Mapping[int, Source], *, shares: bool = True) -> None:
        """`sources` has the blob behind each input that is a weight. If it `shares`, those blobs keep the arrays."""
        self._sources, self._shares = sources, shares
        self._own: dict[bytes, PreparedArray] = {}
        self._known: dict[Plan, tuple[list[Source], Versions, list[Storage]]] = {}

    def ready(self, plan: Plan) -> list[Storage] | None:
        """An array for each of the plan's prepared buffers, unless a source may have changed."""
        if not plan.preparation:
            return []
        if (known := self._known.get(plan.preparation)) is None:
            return None
        sources, versions, arrays = known
        return arrays if [source.version for source in sources] == versions and None not in versions else None

    def prepare(self, plan: Plan, arena: Storage, inputs: Sequence[Storage]) -> list[Storage]:
        """The same arrays, prepared again if any is out of date."""
        assert plan.preparation
        entries, wanted = [], list[Versions]()
        for recipe, slots, nbytes in plan.schedule.prepared:
            owner = self._sources[slots[0]].prepared if slots and self._shares else self._own
            if recipe not in owner:
                entry = PreparedArray(plan.device.empty((nbytes,), BYTE))
                remember(owner, recipe, entry, limit=len(plan.schedule.prepared) + KEPT)
            entries.append(owner[recipe])
            wanted.append([self._sources[slot].version for slot in slots])
        arrays = [entry.array for entry in entries]
        if any(entry.versions != versions or None in versions for entry, versions in zip(entries, wanted, strict=True)):
            for entry in entries:
                entry.versions = None  # in case the run is interrupted
            plan.preparation.at(plan.values).run(arena, [*inputs, *arrays])
            for entry, versions in zip(entries, wanted, strict=True):
                entry.versions = versions
        sources = [self._sources[slot] for each in plan.schedule.prepared for slot in each.sources]
        remember(self._known, plan.preparation, (sources, [version for each in wanted for version in each], arrays))
        return arrays
