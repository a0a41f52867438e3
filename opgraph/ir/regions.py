"""Parts of tensors. Unlike Python's ranges, their bounds may be free sizes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from opgraph.sizes import ceil_divide, settled


class Span(NamedTuple):
    """Evenly spaced cells along one axis."""

    start: int
    size: int
    step: int = 1

    @classmethod
    def of(cls, size: int, cut: slice) -> Span:
        """What a slice takes from an axis of this size."""
        step = 1 if cut.step is None else cut.step
        low, high = (0, size) if step > 0 else (-1, size - 1)

        def clamped(bound: int | None, default: int) -> int:
            return default if bound is None else min(max(bound + size if bound < 0 else bound, low), high)

        if step > 0:
            return cls.between(clamped(cut.start, low), clamped(cut.stop, high), step)
        start = clamped(cut.start, high)
        return cls(start, cls.between(clamped(cut.stop, low), start, -step).size, step)

    @classmethod
    def between(cls, start: int, stop: int, step: int = 1) -> Span:
        return cls(start, settled(max(ceil_divide(stop - start, step), 0)), step)

    @property
    def stop(self) -> int:
        return self.start + self.size * self.step

    def as_slice(self) -> slice:
        """A span that runs backwards may stop below 0. A slice would count that from the end, so it gets None."""
        return slice(self.start, None if self.stop < 0 else self.stop, self.step) if self.size else slice(0)

    def __repr__(self) -> str:
        return f"{self.start}:{self.stop}:{self.step}".removesuffix(":1")


Region: TypeAlias = tuple[Span, ...]


def whole(shape: Iterable[int]) -> Region:
    return tuple(Span(0, size) for size in shape)


def as_slices(region: Region) -> tuple[slice, ...]:
    return tuple(span.as_slice() for span in region)
