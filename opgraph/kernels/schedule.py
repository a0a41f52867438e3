"""What the compiler hands to a back end: groups of instructions in order, and a place for each buffer."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opgraph.ir import Origin, Shape
from opgraph.kernels.buffers import COUNTER, STATUS, Buffer, View
from opgraph.kernels.instructions import Instruction, Map, RowMaps
from opgraph.kernels.launches import Address, Launch
from opgraph.schema import TensorSpec

ARENA_SLOT, FIRST_INPUT_SLOT = range(2)
"""A slot is an array that a run is given: the arena, then the inputs, the prepared weights and the fresh results."""


@dataclass(eq=False)
class Group:
    """Instructions that run as one kernel: one or more maps, any other primitive, or a GEMM and its epilogue."""

    instructions: list[Instruction]
    map: Map | None = None
    """Its elementwise instructions and reductions, as one loop."""
    rows: RowMaps | None = None
    """In place of `map`, several loops that take turns on each block of rows."""
    launches: Sequence[Launch | Any] = ()
    """For a loop, its `LoopLaunch`."""

    @property
    def maps(self) -> list[Map]:
        return self.rows.maps if self.rows else [self.map] if self.map else []

    @property
    def main(self) -> Instruction | None:
        """The instruction that is not part of the map."""
        return None if self.instructions[0].is_map else self.instructions[0]

    @property
    def origin(self) -> Origin:
        return self.instructions[0].origin

    @functools.cached_property
    def buffers(self) -> list[Buffer]:
        """The buffers that need a place. Ask only once the group has its launches."""
        words = (word for launch in self.launches for word in launch.words)
        used = dict.fromkeys(word.buffer for word in words if isinstance(word, (Address, View)))
        return [buffer for buffer in used if buffer.contents is None and buffer is not COUNTER and buffer is not STATUS]


class Place(NamedTuple):
    slot: int
    offset: int = 0


class Result(NamedTuple):
    """What becomes of one of a graph's outputs."""

    blob: str
    spec: TensorSpec
    shape: Shape
    """Of its storage."""
    destination: int | None = None
    """The input that it overwrites, or None for a fresh array."""
    fetched: bool = False
    """Whether the caller gets it, rather than the workspace or a later stage."""


class Prepared(NamedTuple):
    """Something made of weights alone, such as packed panels."""

    recipe: bytes
    """The same in every plan that makes the same of the same blobs."""
    sources: tuple[int, ...]
    """The inputs that it is made of."""
    nbytes: int


class Schedule(NamedTuple):
    groups: Sequence[Group]
    places: Mapping[Buffer, Place]
    arena_bytes: int
    fresh: Sequence[Result] = ()
    preparation: Schedule | None = None
    """The work that makes what is `prepared`. It is done again only when a source has changed."""
    prepared: Sequence[Prepared] = ()
