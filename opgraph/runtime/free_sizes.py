"""Which sizes of a program's inputs a plan leaves free, and which inputs it then serves."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from opgraph.compiler.data_sizes import Reading
from opgraph.compiler.lowering import Program
from opgraph.dims import known
from opgraph.kernels import debugging
from opgraph.kernels.device import Storage
from opgraph.schema import PLAIN
from opgraph.sizes import NO_VALUES, Scope, Values, is_concrete

Readings = Mapping[Hashable, tuple[Any, ...]]
"""The numbers that a plan was made for: each input's shape by its slot, and what was read of the data."""

# What suited the first size may be slow for a far larger one. So a plan serves sizes up to this many times the first,
# or up to the limit if that is more.
_MOST_GROWTH, _LEAST_LIMIT = 64, 1024


class Pattern:
    """What a plan takes from its inputs: their shapes, and any values that shapes depend on.

    Such a number is free if it is declared so or has been seen to change, unless it is below 2. Numbers that have the
    same name, or have always been equal, are one size.
    """

    def __init__(self, program: Program, arrays: Sequence[Storage], earlier: Sequence[Readings] | None) -> None:
        """`earlier` has the readings of earlier plans. Without it, nothing is free."""
        self._arrays, self._earlier, self._scope = list(arrays), earlier, Scope()
        self.readings: dict[Hashable, tuple[Any, ...]] = {}
        self._sizes: dict[object, int] = {}
        """The free sizes, each by its declared name or else by the values that it has had."""
        self._measured: dict[Hashable, tuple[Any, ...]] = {}
        self._of_data: list[tuple[Reading, tuple[Any, ...], bool]] = []
        """Each reading of the data, what it first gave, and whether any of that is free."""
        self._values: Callable[..., Values | None] = lambda: NO_VALUES

        declared = {slot: program.declared.get(blob) for blob, slot in program.slots.items()}
        self.shapes = []
        for slot, (array, spec) in enumerate(zip(arrays, program.specs, strict=True)):
            dims = each.shape if (each := declared.get(slot)) else ()
            names = {axis: str(dim) for axis, dim in enumerate(dims) if not known(dim)}
            self.shapes.append(self._freed(slot, array.shape, names) if spec.layout == PLAIN else array.shape)
        self._varying = [slot for slot in range(len(arrays)) if not is_concrete(self.shapes[slot])]
        self._others = [slot for slot in range(len(arrays)) if is_concrete(self.shapes[slot])]
        self._fixed = [self.shapes[slot] for slot in self._others]

    @property
    def is_fixed(self) -> bool:
        return not self._scope.inputs

    @property
    def reads_data(self) -> bool:
        return bool(self._of_data)

    def measure(self, key: Hashable, read: Reading) -> tuple[Any, ...]:
        """What `read` gives for the inputs, with a free size for each number that may be one."""
        if key not in self._measured:
            numbers = read(self._arrays)
            self._measured[key] = freed = self._freed(key, numbers, {})
            self._of_data.append((read, numbers, not is_concrete(freed)))
        return self._measured[key]

    def _freed(self, key: Hashable, numbers: tuple[Any, ...], names: Mapping[int, str]) -> tuple[Any, ...]:
        self.readings[key] = numbers
        if self._earlier is None:
            return numbers
        earlier = [each[key] for each in self._earlier if key in each and len(each[key]) == len(numbers)]
        identities = {
            position: names.get(position, history)
            for position, history in enumerate(zip(numbers, *earlier, strict=True))
            if type(history[0]) is int and history[0] > 1 and (position in names or len(set(history)) > 1)
        }
        return tuple(self._size(n, identities.get(i)) for i, n in enumerate(numbers)) if identities else numbers

    def _size(self, number: int, identity: object) -> int:
        """A free size, or without an identity the number itself. Each test here leaves a guard on the input."""
        variable = self._scope.input(number)
        if identity is not None:
            size = self._sizes.setdefault(identity, variable)
            is_in_range = 1 < size <= max(_MOST_GROWTH * number, _LEAST_LIMIT)
            if variable == size and is_in_range:
                return size
        return int(variable)

    def close(self) -> None:
        self._arrays = []  # the plan must not keep them alive
        if not self.is_fixed:
            self._values = self._scope.close()
            if debugging.wants("sizes"):
                debugging.show("sizes", self._scope.source)

    def inputs_for(self, arrays: Sequence[Storage]) -> tuple[int, ...] | None:
        """The numbers that `values` takes. None if something that is not free differs."""
        if [arrays[slot].shape for slot in self._others] != self._fixed:
            return None
        inputs = [size for slot in self._varying for size in arrays[slot].shape]
        for read, first, is_free in self._of_data:
            numbers = read(arrays)
            if len(numbers) != len(first) or not (is_free or numbers == first):
                return None
            inputs += numbers if is_free else ()
        return tuple(inputs)

    def values(self, inputs: Sequence[int]) -> Values | None:
        """The value of every variable, or None if these inputs fail a guard."""
        return self._values(*inputs)
