"""Functions that move, join and pick elements."""

import functools
import itertools
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgraph.dims import shapes_differ
from opgraph.errors import ShapeError
from opgraph.math.creation import arange, asarray
from opgraph.tensor_code import TensorLike, expressions as ex
from opgraph.tensor_code.blob import Axes
from opgraph.tensor_code.builder import as_list
from opgraph.tensor_code.free_sizes import is_size, measured
from opgraph.tensor_code.tracing import also_on_arrays


def of_method(name: str, doc: str) -> Callable[..., Any]:
    """A blob's method as a function."""
    method = getattr(TensorLike, name)

    @functools.wraps(method)
    def function(x: Any, *args: Any, **keywords: Any) -> Any:
        return method(asarray(x), *args, **keywords)

    function.__doc__ = doc
    return also_on_arrays(function)


def with_axis(x: Any, axis: int | None) -> tuple[Any, int]:
    """x as a blob, and the axis to work along. None means the one axis of the flattened x."""
    return (asarray(x).ravel(), 0) if axis is None else (asarray(x), axis)


reshape = of_method("reshape", "The elements in another shape. One -1 is inferred.")
ravel = of_method("ravel", "The elements as a vector.")
squeeze = of_method("squeeze", "Without these axes of size 1.")
swapaxes = of_method("swapaxes", "With two axes exchanged.")


@also_on_arrays
def transpose(x: Any, axes: Sequence[int] | None = None) -> Any:
    """With the axes in this order, by default the reverse."""
    return asarray(x).transpose(axes)


@also_on_arrays
def moveaxis(x: Any, source: int, destination: int) -> Any:
    """With one axis in another place."""
    x = asarray(x)
    axes = list(range(x.ndim))
    axes.insert(ex.axis_of(x, destination), axes.pop(ex.axis_of(x, source)))
    return x.transpose(axes)


@also_on_arrays
def expand_dims(x: Any, axis: int | Sequence[int]) -> Any:
    """With axes of size 1 at these positions."""
    return ex.apply("ExpandDims", asarray(x), dims=axis)


@also_on_arrays
def broadcast_to(x: Any, shape: Any) -> Any:
    """x, repeated along its axes of size 1 and along new leading ones."""
    x, sizes = asarray(x), as_list(shape)
    y = ex.apply("Expand", x, measured(x.net, sizes))
    spec = y.net.spec(y)
    if spec and shapes_differ(spec.shape, tuple(sizes)):
        raise ShapeError(f"{str(x)!r} of shape {x.shape} does not broadcast to {tuple(sizes)}")
    return y


@also_on_arrays
def concatenate(pieces: Sequence[Any], axis: int | None = 0) -> Any:
    """The pieces, joined along an axis."""
    if axis is None:
        pieces, axis = list(map(ravel, pieces)), 0
    return ex.promoting("Concat", *pieces, axis=axis)


concat = concatenate


@also_on_arrays
def stack(pieces: Sequence[Any], axis: int = 0) -> Any:
    """The pieces, along a new axis."""
    return ex.promoting("Concat", *pieces, axis=axis, add_axis=True)


@also_on_arrays
def split(x: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    """A list of this many equal pieces, or of those between these indices."""
    x = asarray(x)
    if isinstance(indices_or_sections, numbers.Integral):
        if int(indices_or_sections) < 1:
            raise ShapeError(f"the number of pieces must be 1 or more, but {indices_or_sections} came")
        return as_list(ex.apply("Split", x, outputs=int(indices_or_sections), axis=axis))
    return [_along(x, axis, slice(*ends)) for ends in itertools.pairwise([None, *indices_or_sections, None])]


@also_on_arrays
def flip(x: Any, axis: Axes = None) -> Any:
    """In reverse order along these axes, by default all."""
    x = asarray(x)
    axes = ex.axes_of(x, axis)
    return x[tuple(slice(None, None, -1 if each in axes else None) for each in range(x.ndim))]


@also_on_arrays
def roll(x: Any, shift: Any, axis: int | None = None) -> Any:
    """Shifted along an axis. What leaves at the end comes in at the start."""
    if isinstance(shift, tuple | list):
        raise ShapeError(f"`shift` must be one integer, but {shift!r} came: roll along one axis at a time")
    x = asarray(x)
    if axis is None:
        return roll(x.ravel(), shift, 0).reshape(x.shape)
    size = x.shape[ex.axis_of(x, axis)]
    cut = -shift % (size + 1 // (size + 1))  # max(size, 1), in the arithmetic that a free size has
    return concatenate(split(x, [cut], axis)[::-1], axis)


@also_on_arrays
def tile(x: Any, reps: Any) -> Any:
    """Whole copies of x, side by side."""
    x, counts = asarray(x), as_list(reps)
    y = x[(None,) * max(len(counts) - x.ndim, 0)]
    for axis, count in enumerate(counts, -len(counts)):
        y = ex.apply("Tile", y, count, axis)
    return y


@also_on_arrays
def repeat(x: Any, repeats: Any, axis: int | None = None) -> Any:
    """Each element this many times in a row."""
    if not is_size(repeats):
        raise ShapeError(f"`repeats` must be one integer, but {repeats!r} came")
    x, axis = with_axis(x, axis)
    axis = ex.axis_of(x, axis)
    copies = ex.apply("Tile", expand_dims(x, axis + 1), repeats, axis + 1)
    return copies.reshape(*x.shape[:axis], x.shape[axis] * repeats, *x.shape[axis + 1 :])


@also_on_arrays
def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: float = 0) -> Any:
    """With (before, after) more cells on each axis. The modes are constant, reflect, edge and wrap."""
    x = asarray(x)
    try:
        before, after = np.broadcast_to(np.array(pad_width, object), (x.ndim, 2)).T
    except ValueError:
        raise ShapeError(f"{pad_width} is not a (before, after) for each of {x.ndim} axes") from None
    return ex.apply("Pad", x, pads=[*before, *after], mode=mode, value=constant_values)


@also_on_arrays
def take(x: Any, indices: Any, axis: int | None = None) -> Any:
    """The slices at these indices along an axis, or the elements of the flattened x."""
    x, axis = with_axis(x, axis)
    return ex.apply("Gather", x, indices, axis=axis)


@also_on_arrays
def take_along_axis(x: Any, indices: Any, axis: int | None = -1) -> Any:
    """From each line along an axis, the elements at that line's own indices."""
    x, axis = with_axis(x, axis)
    indices = asarray(indices)
    if indices.ndim != x.ndim:
        raise ShapeError(f"the indices {str(indices)!r} must have {x.ndim} axes, as {str(x)!r} has")
    lines = [arange(size)[(..., *[None] * (x.ndim - each - 1))] for each, size in enumerate(x.shape)]
    lines[ex.axis_of(x, axis)] = indices
    return x[tuple(lines)]


@also_on_arrays
def tril(x: Any, k: int = 0) -> Any:
    """With zeros above diagonal k of the last two axes."""
    return ex.apply("Triangle", asarray(x), k=k)


@also_on_arrays
def triu(x: Any, k: int = 0) -> Any:
    """With zeros below diagonal k of the last two axes."""
    return ex.apply("Triangle", asarray(x), k=k, upper=True)


@also_on_arrays
def diff(x: Any, n: int = 1, axis: int = -1) -> Any:
    """The differences between neighbours, taken n times."""
    if n < 0:
        raise ShapeError(f"`n` must be 0 or more, but {n} came")
    y = asarray(x)
    for _ in range(n):
        y = _along(y, axis, slice(1, None)) - _along(y, axis, slice(-1))
    return y


def _along(x: Any, axis: int, cut: slice) -> Any:
    """x sliced along one axis. Its rank need not be known."""
    if axis >= 0:
        return x[(*[slice(None)] * axis, cut)]
    return x[(..., cut, *[slice(None)] * (-axis - 1))]
