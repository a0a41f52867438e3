"""Operators that move elements."""

import functools
import itertools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph import math, ops
from opgraph.pytorch.converters.table import Result, along_axes, cast, converts, require
from opgraph.pytorch.tensors import is_whole, memory_order
from opgraph.tensor_code import Blob


def along(x: Blob, dim: int, index: Any) -> Blob:
    return x[(*[slice(None)] * (dim % x.ndim), index)]


converts("view _unsafe_view unsqueeze squeeze squeeze.dim squeeze.dims")(lambda x, *_, y: x.reshape(y.shape))
converts("expand")(lambda x, _, implicit=False, *, y: math.broadcast_to(x, y.shape))
converts("permute")(lambda x, dims: x.transpose([dim % x.ndim for dim in dims]))
converts("select.int")(along)
converts("repeat")(math.tile)
converts("tril")(lambda x, diagonal=0: math.tril(x, diagonal))
converts("triu")(lambda x, diagonal=0: math.triu(x, diagonal))
along_axes("flip")(math.flip)


@converts("slice.Tensor")
def slice_(x: Blob, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Blob:
    usual = [(start, 0), (end, sys.maxsize), (step, 1)]
    start, end, step = (None if isinstance(bound, int) and bound == default else bound for bound, default in usual)
    return x if start is end is step is None else along(x, dim, slice(start, end, step))


@converts("split_with_sizes")
def split(x: Blob, sizes: Sequence[Any], dim: int = 0) -> list[Blob]:
    return [slice_(x, dim, *ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


@converts("cat")
def cat(pieces: Sequence[Blob], dim: int = 0, *, y: Result) -> Any:
    """An empty vector may stand beside tensors of any rank."""
    fitting = [cast(x, y.dtype) for x in pieces if x.ndim == y.example.ndim and x.shape != (0,)]
    return math.concatenate(fitting, dim) if fitting else pieces[0]


@converts("slice_scatter")
def slice_scatter(x: Blob, source: Blob, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    source, start = cast(source, x.dtype), start or 0
    if step == 1:
        before = along(x, dim, slice(start))
        return math.concatenate(
            [before, source, along(x, dim, slice(before.shape[dim] + source.shape[dim], None))], dim
        )
    places = math.arange(x.shape[dim])[start:end:step, None]
    return math.moveaxis(ops.ScatterND(math.moveaxis(x, dim, 0), places, math.moveaxis(source, dim, 0)), 0, dim)


@converts("select_scatter")
def select_scatter(x: Blob, source: Blob, dim: int, index: Any) -> Any:
    return slice_scatter(x, math.expand_dims(source, dim), dim, index)


def _diagonal_places(offset: int, length: Any) -> list[Blob]:
    return [math.arange(length) + max(start, 0) for start in (-offset, offset)]


@converts("diagonal_scatter")
def diagonal_scatter(x: Blob, source: Blob, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    order = [dim1 % x.ndim, dim2 % x.ndim]
    order += [axis for axis in range(x.ndim) if axis not in order]
    places, rows = math.stack(_diagonal_places(offset, source.shape[-1]), -1), math.moveaxis(source, -1, 0)
    return ops.ScatterND(x.transpose(order), places, cast(rows, x.dtype)).transpose(np.argsort(order))


@converts("diagonal")
def diagonal(x: Blob, offset: int = 0, dim1: int = 0, dim2: int = 1, *, y: Result) -> Blob:
    others = [axis for axis in range(x.ndim) if axis not in (dim1 % x.ndim, dim2 % x.ndim)]
    return x.transpose(*others, dim1 % x.ndim, dim2 % x.ndim)[..., *_diagonal_places(offset, y.shape[-1])]


@converts("unfold")
def unfold(x: Blob, dim: int, size: int, step: int) -> Any:
    if not x.ndim:
        return x[None][:size]
    starts = math.arange((x.shape[dim] - size) // step + 1) * step
    return math.moveaxis(along(x, dim, starts[:, None] + math.arange(size)), dim % x.ndim + 1, -1)


def _in_memory(x: Blob, sizes: Sequence[Any], strides: Sequence[Any], offset: Any, y: Result) -> tuple[Any, Any, Any]:
    """The order of the axes of x in PyTorch's memory, its elements in that order, and the places of a view of those."""
    example = y.node.args[0].meta["val"]
    require(is_whole(example), "a view of a part by strides")
    places = math.asarray(offset or 0)
    for size, stride in zip(sizes, strides, strict=True):
        places = places[..., None] + math.arange(size) * stride
    order = memory_order(example)
    return order, x.transpose(order).ravel(), places


@converts("as_strided")
def as_strided(x: Blob, sizes: Sequence[Any], strides: Sequence[Any], offset: Any = None, *, y: Result) -> Any:
    _, elements, places = _in_memory(x, sizes, strides, offset, y)
    return ops.Gather(elements, places, dense_gradient=True)


@converts("as_strided_scatter")
def as_strided_scatter(x: Blob, source: Blob, sizes: Any, strides: Any, offset: Any = None, *, y: Result) -> Any:
    order, elements, places = _in_memory(x, sizes, strides, offset, y)
    written = ops.ScatterElements(elements, places.ravel(), source.ravel())
    return written.reshape([x.shape[axis] for axis in order]).transpose(np.argsort(order))


def pad(mode: str, x: Blob, widths: Sequence[Any], value: float = 0) -> Any:
    """The widths begin at the last axis."""
    pairs = [*zip(widths[::2], widths[1::2], strict=True), *[(0, 0)] * (x.ndim - len(widths) // 2)]
    if mode != "constant" and any(isinstance(width, int) and width < 0 for width in widths):
        # PyTorch pads from the elements that a negative width then cuts off.
        cuts = [min(width, 0) if isinstance(width, int) else 0 for width in widths]
        return pad("constant", pad(mode, x, [width - cut for width, cut in zip(widths, cuts, strict=True)]), cuts)
    return math.pad(x, pairs[::-1], mode, value) if x.ndim else x


converts("constant_pad_nd")(functools.partial(pad, "constant"))
converts("reflection_pad1d reflection_pad2d reflection_pad3d")(functools.partial(pad, "reflect"))
converts("replication_pad1d replication_pad2d replication_pad3d")(functools.partial(pad, "edge"))
