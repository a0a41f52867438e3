"""NumPy's indexing, as one operator."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pydantic

from opgraph import ir
from opgraph.dims import Dim, FreeDim, Shape, fixed, known, number
from opgraph.dtypes import DTYPES, INTEGERS
from opgraph.ir import Tensor
from opgraph.ir.regions import Span
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, require
from opgraph.operators.tensors import valid_indices
from opgraph.schema import Args, Port, TensorSpec

_NUMBER = r"(-?\d{1,19}|\?)"
_ENTRY = rf" *(\.\.\.|None|{_NUMBER}|{_NUMBER}?:{_NUMBER}?(:{_NUMBER}?)?) *"


class Subscript(NamedTuple):
    """An index as steps: slicing, new axes, and last the picking of elements along some of the axes."""

    slices: list[slice]
    """One for each axis of x."""
    new_axes: list[int]
    picks: dict[int, Any]
    """An integer or a tensor of them, by axis. These axes count the new ones."""
    place: int
    """Where the picks' shape goes: where they stand if they are side by side, and else first."""

    def expanded(self, shape: Sequence[Any]) -> list[Any]:
        sizes = iter(shape)
        return [1 if axis in self.new_axes else next(sizes) for axis in range(len(shape) + len(self.new_axes))]

    def unpicked(self, shape: Sequence[Any]) -> list[Any]:
        return [size for axis, size in enumerate(shape) if axis not in self.picks]


class IndexArgs(Args):
    index: str
    """As between NumPy's brackets, with `?` for each further input in turn: `"..., ::2"` or `":, :?, None, ?"`."""

    @pydantic.field_validator("index")
    @classmethod
    def _has_only_entries(cls, index: str) -> str:
        if index and not all(re.fullmatch(_ENTRY, entry) for entry in index.split(",")):
            raise ValueError("its entries must be integers, slices, `...`, `None` or `?`")
        return index

    def subscript(self, x: Any, tensors: Sequence[Any], as_bound: Callable[[Any], Any]) -> Subscript:
        """`as_bound` gives a slice's bound from its tensor."""
        require(self.index.count("?") == len(tensors), f"[{self.index}] needs an input for each `?`")
        entries, given = [entry.strip() for entry in self.index.split(",") if entry], iter(tensors)
        unindexed = x.ndim - sum(entry not in ("...", "None") for entry in entries)
        require(unindexed >= 0, f"[{self.index}] has more indices than {x} has axes")
        require(entries.count("...") <= 1, f"[{self.index}] may have only one `...`")

        def bound(text: str) -> Any:
            if text == "?":
                return as_bound(next(given))
            return int(text) if text else None

        slices: list[slice] = []
        new_axes: list[int] = []
        picks: dict[int, Any] = {}
        places = []  # of the picks, among the entries
        for place, entry in enumerate(entries if "..." in entries else [*entries, "..."]):
            axis = len(slices) + len(new_axes)
            if entry == "...":
                slices += [slice(None)] * unindexed
            elif entry == "None":
                new_axes.append(axis)
            elif ":" in entry:
                slices.append(slice(*map(bound, entry.split(":"))))
            else:
                picks[axis] = next(given) if entry == "?" else int(entry)
                slices.append(slice(None))
                places.append(place)
        are_side_by_side = bool(places) and places[-1] - places[0] < len(places)
        return Subscript(slices, new_axes, picks, min(picks) if are_side_by_side else 0)


index = builtin(
    "shape",
    "Index",
    "`x[...]`, as in NumPy: slices, integers, new axes and tensors of integers, which broadcast together.",
    inputs={
        "x": "A tensor.",
        "indices": Port("Integers, or a slice's bound.", dtypes=INTEGERS, optional=True, variadic=True),
    },
    outputs={"y": "What they pick."},
    args=IndexArgs,
    dtypes=DTYPES,
)


def _listed_bound(bound: TensorSpec) -> Dim:
    shapes.require_size(bound, 1, "as it is a slice's bound")
    return shapes.listed(bound)[0]


def _sliced_size(size: Dim, cut: slice) -> Dim:
    """A free size is taken to be large enough for the slice's bounds, but only where the result stays free."""
    require(cut.step != 0, "a slice's step must not be 0")
    bounds = [bound for bound in (cut.start, cut.stop, cut.step) if bound is not None]
    if known(size, *bounds):
        return Span.of(number(size), cut).size
    step = 1 if cut.step is None else cut.step

    def position(bound: "Dim | None", default: Dim) -> Dim:
        if bound is None:
            return default
        counts_from_the_end = bound.scale < 0 if isinstance(bound, FreeDim) else bound < 0
        return size + bound if counts_from_the_end else bound

    if known(step) and (step > 0 or cut.start is cut.stop is None):
        length = shapes.ceil_divide(position(cut.stop, size) - position(cut.start, 0), abs(step))
        if isinstance(length, FreeDim) and length.scale > 0:
            return length
    return FreeDim(f"{size}[{':'.join('' if b is None else str(b) for b in (cut.start, cut.stop, cut.step))}]")


def picked_shape(picks: dict[int, Any]) -> Shape:
    tensors = [pick for pick in picks.values() if not isinstance(pick, int)]
    return shapes.broadcast([(), *(pick.shape for pick in tensors)], tensors)


@index.shape
def index_shape(args: IndexArgs, x: TensorSpec, *tensors: TensorSpec) -> TensorSpec:
    subscript = args.subscript(x, tensors, _listed_bound)
    sliced = subscript.expanded(list(map(_sliced_size, x.shape, subscript.slices)))
    for axis, pick in subscript.picks.items():
        if isinstance(pick, int) and known(sliced[axis]):
            require(-sliced[axis] <= pick < sliced[axis], f"index {pick} is out of range for {sliced[axis]} in {x}")
    rest = subscript.unpicked(sliced)
    return x.with_shape((*rest[: subscript.place], *picked_shape(subscript.picks), *rest[subscript.place :]))


@index.lowering
def index_lowering(args: IndexArgs, x: Tensor, *tensors: Tensor) -> Tensor:
    subscript = args.subscript(x, tensors, lambda bound: shapes.contents(bound)[0])
    y, picks, place = x[tuple(subscript.slices)], subscript.picks, subscript.place
    y = y.reshape(*subscript.expanded(y.shape))
    rest = subscript.unpicked(y.shape)
    row, rows = None, 1  # the axes that tensors pick along become one, of this many rows
    for axis, pick in picks.items():
        if isinstance(pick, int):
            y = y.cut(axis, pick, pick + 1 or None)
        else:
            valid = valid_indices(pick, y.shape[axis], wrap=True)
            row = valid if row is None else row * y.shape[axis] + valid
            rows *= y.shape[axis]
    if row is None:
        return y.reshape(*rest)
    others = subscript.unpicked(range(y.ndim))
    table = y.transpose(*others[:place], *picks, *others[place:]).reshape(*rest[:place], rows, *rest[place:])
    return ir.take(table, row.broadcast_to(fixed(picked_shape(picks))), place)
