"""Reading and writing at indices that are data."""

from collections.abc import Sequence
from typing import Any

from opgraph import math, ops
from opgraph.dtypes import is_float
from opgraph.pytorch.converters.table import Result, along_axes, cast, converts, require
from opgraph.tensor_code import Blob

_REDUCTIONS: dict[str, Any] = {"none": "none", "sum": "add", "prod": "mul", "amax": "max", "amin": "min"}


def _counted_from_0(indices: Blob, size: Any) -> Any:
    """Looking them up among the valid ones refuses a negative one, as PyTorch does."""
    return ops.Gather(math.arange(size), indices, wrap_negative=False)


def _without_masks(indices: Sequence[Blob | None]) -> list[Any]:
    """A mask becomes the indices of its true elements, one vector for each of its axes."""
    spelled: list[Any] = []
    for index in indices:
        if index is not None and index.dtype.kind in "bu":
            places = ops.NonZero(index)
            spelled += [places[axis] for axis in range(index.ndim)]
        else:
            spelled.append(index)
    return spelled


converts("nonzero")(lambda x: ops.NonZero(x).T)
along_axes("gather")(
    lambda x, dim, i, sparse_grad=False: ops.GatherElements(x, _counted_from_0(i, x.shape[dim]), axis=dim)
)
along_axes("index_select")(lambda x, dim, i: ops.Gather(x, i, axis=dim, wrap_negative=False, dense_gradient=True))


@converts("index.Tensor _unsafe_index.Tensor")
def index(x: Blob, indices: Sequence[Blob | None]) -> Blob:
    return x[(*(slice(None) if each is None else each for each in _without_masks(indices)), ...)]


@converts("index_put _unsafe_index_put")
def index_put(x: Blob, indices: Sequence[Blob | None], values: Blob, accumulate: bool = False) -> Any:
    values, (first, *others) = cast(values, x.dtype), indices
    if first is not None and first.dtype == bool and not (others or values.ndim or accumulate):
        return math.where(first[(..., *[None] * (x.ndim - first.ndim))], values, x)
    spelled = _without_masks(indices)
    axes = [axis for axis, each in enumerate(spelled) if each is not None]
    zeros = sum(0 * spelled[axis] for axis in axes)  # in the shape that the indices broadcast to
    places = math.stack([spelled[axis] + zeros for axis in axes], -1)
    updates = math.broadcast_to(values, index(x, spelled).shape)
    if axes == list(range(axes[0], axes[-1] + 1)):  # the indices' axes are then in their place, and not in front
        inside = list(range(axes[0], axes[0] + places.ndim - 1))
        updates = updates.transpose(inside + [axis for axis in range(updates.ndim) if axis not in inside])
    order = axes + [axis for axis in range(x.ndim) if axis not in axes]
    written = ops.ScatterND(x.transpose(order), places, updates, add=accumulate)
    return written.transpose([order.index(axis) for axis in range(x.ndim)])


@converts("masked_select")
def masked_select(x: Blob, mask: Blob) -> Any:
    x, mask = math.where(mask, x, x), mask | math.zeros_like(x, bool)  # each broadcast against the other
    return index(x.ravel(), [mask.ravel()])


@converts("masked_scatter")
def masked_scatter(x: Blob, mask: Blob, source: Blob, *, y: Result) -> Any:
    mask = math.broadcast_to(mask, y.shape)
    rows = ops.Gather(math.pad(source.ravel(), (1, 0)), mask.cumsum().reshape(y.shape), dense_gradient=True)
    return math.where(mask, rows, x)


@along_axes("scatter.src scatter.value")
def scatter(x: Blob, dim: int, indices: Blob, source: Any, reduce: str = "none") -> Any:
    """The source may be a number, or larger than the indices."""
    if 0 in indices.shape:
        return x
    is_tensor = isinstance(source, Blob)
    updates = source[tuple(map(slice, indices.shape))] if is_tensor else math.full(indices.shape, source, x.dtype)
    places = _counted_from_0(indices, x.shape[dim])
    return ops.ScatterElements(x, places, updates, axis=dim, reduction=_REDUCTIONS[reduce])


along_axes("scatter_add")(lambda x, dim, indices, source: scatter(x, dim, indices, source, "sum"))


@along_axes("scatter_reduce.two")
def scatter_reduce(x: Blob, dim: int, indices: Blob, source: Blob, reduce: str, include_self: bool = True) -> Any:
    if reduce == "mean":
        counts = scatter(math.full_like(x, int(include_self)), dim, indices, 1, "sum").clip(1)
        total = scatter_reduce(x, dim, indices, source, "sum", include_self)
        return total / counts if is_float(x.dtype) else total // counts
    if not include_self:  # any of a place's updates leaves a maximum or minimum as it is
        x = scatter(x, dim, indices, {"sum": 0, "prod": 1}.get(reduce, source))
    return scatter(x, dim, indices, source, reduce)


@converts("embedding")
def embedding(
    table: Blob, ids: Blob, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Any:
    require(not scale_grad_by_freq, "`scale_grad_by_freq`")
    rows = ops.Gather(table, ids, wrap_negative=False, dense_gradient=not sparse)
    return rows if padding_idx < 0 else math.where((ids == padding_idx)[..., None], math.stop_gradient(rows), rows)


@converts("embedding_bag.padding_idx")
def embedding_bag(table: Blob, ids: Blob, offsets: Blob, *how: Any, y: Result) -> Any:
    scale_grad_by_freq, mode, sparse, weights, _, padding_idx = how
    rows, count = embedding(table, ids, -1, scale_grad_by_freq, sparse), y.shape[0]
    # A row goes to the last bag that begins before it. One bag more takes the padding, and what no bag has.
    begun = ops.ScatterAdd(math.zeros(ids.shape[0] + 1, "int64"), offsets, math.ones(offsets.shape, "int64"))
    bags = begun.cumsum()[:-1] - 1
    bags = bags if padding_idx is None else math.where(ids == padding_idx % table.shape[0], count, bags)
    rows = rows if weights is None else rows * weights[:, None]
    zeros = math.zeros((count + 1, *y.shape[1:]), y.dtype)
    places = math.broadcast_to(bags[:, None], rows.shape)
    reduced = scatter_reduce(zeros, 0, places, rows, ("sum", "mean", "amax")[mode], include_self=False)
    return reduced[:count], None, None, None


@converts("embedding_dense_backward")
def embedding_backward(dy: Blob, ids: Blob, _: Any, padding_idx: int, scale_grad_by_freq: bool, *, y: Result) -> Any:
    require(not scale_grad_by_freq, "`scale_grad_by_freq`")
    rows = dy if padding_idx < 0 else math.where((ids == padding_idx)[..., None], 0, dy)
    return ops.ScatterAdd(math.zeros(y.shape, y.dtype), ids, rows)
