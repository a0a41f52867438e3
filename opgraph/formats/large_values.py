"""Long lists of numbers in a JSON document, as tensors beside it.

It knows nothing of nets, so it serves an argument of any operator, at any depth.
"""

import itertools
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from opgraph.dtypes import Array
from opgraph.errors import FormatError
from opgraph.schema import arrays

Location: TypeAlias = tuple[str | int, ...]
"""The keys and indices that lead to a value."""

LEAST_NUMBERS = 128


def take_out(document: Any) -> tuple[Any, dict[Location, Array]]:
    """The document with None for each long list, and those lists."""
    taken: dict[Location, Array] = {}

    def visit(value: Any, location: Location) -> Any:
        if isinstance(value, dict):
            return {key: visit(item, (*location, key)) for key, item in value.items()}
        if not isinstance(value, list | tuple):
            return value
        if (tensor := _as_tensor(value)) is None:
            return [visit(item, (*location, index)) for index, item in enumerate(value)]
        taken[location] = tensor
        return None

    return visit(document, ()), taken


def put_back(document: Any, tensors: Mapping[Location, Array]) -> None:
    for location, tensor in tensors.items():
        if not tensor.size:  # one of shape (10**12, 0) takes no room in the file, but is that many lists
            raise FormatError(f"its net is damaged: the tensor for {list(location)} is empty")
        try:
            *outer, last = location
            holder = document
            for key in outer:
                holder = holder[key]
            is_vacant = holder[last] is None
        except (LookupError, TypeError, ValueError):
            is_vacant = False
        if not is_vacant:
            raise FormatError(f"its net is damaged: it has no place for a tensor at {list(location)}")
        holder[last] = tensor.tolist()


def _as_tensor(values: list[Any] | tuple[Any, ...]) -> Array | None:
    """The nested lists as an array, if they are long, form a rectangle, and have a dtype that holds them exactly."""
    shape, kinds = [len(values)], set(map(type, values))
    while kinds and kinds <= {list, tuple} and len(lengths := set(map(len, values))) == 1:
        shape += lengths
        values = list(itertools.chain.from_iterable(values))
        kinds = set(map(type, values))
    if len(values) < LEAST_NUMBERS:
        return None
    flat = _exact_array(values, kinds)
    return None if flat is None else flat.reshape(shape)


def _exact_array(numbers: list[Any] | tuple[Any, ...], kinds: set[type]) -> Array | None:
    """In the narrowest dtype that holds them all."""
    if kinds == {bool}:
        return np.array(numbers, bool)
    if kinds == {int}:
        least, most = min(numbers), max(numbers)
        for dtype in ("int32", "int64", "uint64"):
            if np.iinfo(dtype).min <= least and most <= np.iinfo(dtype).max:
                return np.array(numbers, dtype)
    if kinds == {float} or (kinds == {int, float} and all(abs(x) <= 2**53 for x in numbers if type(x) is int)):
        floats = np.array(numbers, np.float64)
        return floats.astype(np.float32) if arrays.holds(np.dtype(np.float32), floats) else floats
    return None
