"""The primitives in ONNX. Each takes the result's spec, then its inputs, then its attributes."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgraph.dims import Dim, Shape, known, product
from opgraph.dtypes import Array
from opgraph.formats.onnx.exporters import formulas
from opgraph.formats.onnx.exporters.builder import LAST, Builder, Inexpressible, Value
from opgraph.formats.onnx.exporters.images import window_attributes
from opgraph.formats.onnx.exporters.reductions import passing_nan
from opgraph.ir import Primitive, Tensor, Window
from opgraph.ir.primitives import assembly, indexing, products, reductions, running, sources, views, windows
from opgraph.ir.primitives.elementwise import Elementwise
from opgraph.ir.regions import Region
from opgraph.schema import TensorSpec


def decomposed_if_lacking(node: Tensor) -> Tensor | None:
    is_known = isinstance(node.primitive, Elementwise) or node.primitive.kind in _PRIMITIVES
    return None if is_known else node.primitive.decompose(*node.inputs)


def export(g: Builder, primitive: Primitive, y: TensorSpec, inputs: Sequence[Value], attrs: Sequence[Any]) -> Value:
    if isinstance(primitive, Elementwise):
        return Value(formulas.export(g, primitive, inputs), y)
    if isinstance(primitive, sources.Input):  # the one input that is not the operator's own is the random key
        raise Inexpressible("it draws random numbers")
    if primitive.kind not in _PRIMITIVES:
        raise Inexpressible(f"ONNX has nothing for its primitive {primitive.name!r}")
    return Value(_PRIMITIVES[primitive.kind](g, y, *inputs, *attrs), y)


def _constant(g: Builder, y: TensorSpec, contents: Array | Shape) -> str:
    if isinstance(contents, np.ndarray):
        return g.constant(contents)
    return g.cast(g.reshape(g.sizes(contents), y.shape), y.dtype)


def _iota(g: Builder, y: TensorSpec, steps: Shape) -> str:
    terms = [
        g.Reshape(g.Mul(g.counting(size), [step]), [-1] + [1] * (y.ndim - axis - 1))
        for axis, (size, step) in enumerate(zip(y.shape, steps, strict=True))
        if step != 0
    ]
    return g.Expand(functools.reduce(g.Add, terms) if terms else np.array(0), y.shape)


def _sum(g: Builder, y: TensorSpec, x: Value, axes: Shape) -> str:
    if x.dtype.kind == "f":
        return g.ReduceSum(x, axes)
    total = g.cast(x, np.int64)
    for axis in axes:  # ONNX Runtime's ReduceSum adds integers as floats, and its CumSum does not
        running = g.CumSum(g.Pad(total, [1, 0], None, [axis]), np.array(axis))
        total = g.Slice(running, [-1], [LAST], [axis])
    return g.cast(total, x.dtype)


def _extremum(kind: str, g: Builder, y: TensorSpec, x: Value, axes: Shape) -> str:
    if x.dtype.kind == "f":
        return passing_nan(g, kind, x, axes, keepdims=1)
    if x.dtype in (np.int32, np.int64):
        return g.add(kind, x, axes)
    # ONNX reduces few of the other dtypes. Shifted by half its range, uint64 keeps its order as int64.
    shift = np.array(np.iinfo(np.int64).min if x.dtype == np.uint64 else 0)
    return g.cast(g.BitwiseXor(g.add(kind, g.BitwiseXor(g.cast(x, np.int64), shift), axes), shift), x.dtype)


def _or_past_the_start(stop: Dim) -> Dim:
    return -LAST if known(stop) and stop < 0 else stop


def _slice(g: Builder, y: TensorSpec, x: Value, region: Region) -> str:
    cuts = [
        # Going backwards it may stop below 0, which ONNX would count from the end.
        (0, 0, axis, 1) if span.size == 0 else (span.start, _or_past_the_start(span.stop), axis, span.step)
        for axis, span in enumerate(region)
        if span != (0, x.shape[axis], 1)
    ]
    return g.Slice(x, *zip(*cuts, strict=True)) if cuts else x


def _assemble(g: Builder, y: TensorSpec, *pieces_then_regions: Any) -> str:
    """A Concat if the pieces lie in a row along one axis. Otherwise they are one piece and its constant padding."""
    *pieces, regions = pieces_then_regions
    cut = {axis for region in regions for axis, span in enumerate(region) if span != (0, y.shape[axis], 1)}
    axis = min(cut, default=0)
    if len(cut) <= 1 and all(a[axis].stop == b[axis].start for a, b in itertools.pairwise(regions)):
        return g.Concat(*pieces, axis=axis)
    after = [size - span.stop for size, span in zip(y.shape, regions[0], strict=True)]
    filler = next(node.inputs[0] for node in reversed(g.nodes) if pieces[1] in node.outputs)  # what was broadcast
    return g.Pad(pieces[0], [*(span.start for span in regions[0]), *after], filler)


def _contract(g: Builder, y: TensorSpec, a: Value, b: Value, a_axes: Shape, b_axes: Shape, y_axes: Shape) -> str:
    """As one MatMul, since ONNX Runtime's Einsum crashes on an empty batch."""
    sizes = dict(zip(a_axes + b_axes, a.shape + b.shape, strict=True))
    batch = [label for label in y_axes if label in a_axes and label in b_axes]
    rows, columns = ([label for label in y_axes if label not in others] for others in (b_axes, a_axes))
    inner, order = [label for label in a_axes if label not in y_axes], batch + rows + columns

    def transposed(x: str, axes: Sequence[Dim], wanted: Sequence[Dim]) -> str:
        return x if list(axes) == list(wanted) else g.Transpose(x, perm=list(map(axes.index, wanted)))

    def matrices(x: Value, axes: Shape, *groups: list[Dim]) -> str:
        shape = [product(sizes[label] for label in group) for group in groups]
        return g.reshape(transposed(x, axes, list(itertools.chain(*groups))), shape)

    result = g.MatMul(matrices(a, a_axes, batch, rows, inner), matrices(b, b_axes, batch, inner, columns))
    return transposed(g.reshape(result, [sizes[label] for label in order]), order, y_axes)


def _windows(g: Builder, y: TensorSpec, x: Value, window: Window) -> str:
    rank, gathered = x.ndim - 2, str(x)
    for axis, (kernel, stride, dilation) in enumerate(zip(*window, strict=True)):
        starts = g.Reshape(g.Mul(g.counting(y.shape[1 + axis]), [stride]), [-1, 1])
        gathered = g.Gather(gathered, g.Add(starts, np.arange(kernel) * dilation), axis=1 + 2 * axis)
    return g.Transpose(gathered, perm=[0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1])


def _pool(kind: str, g: Builder, x: Value, window: Window) -> str:
    pooled = g.add(kind, g.channels_first(x, "NHWC"), **window_attributes(window))
    return g.in_order(pooled, x.ndim, "NHWC")


def _pool_sum(g: Builder, y: TensorSpec, x: Value, window: Window) -> str:
    return g.Mul(_pool("AveragePool", g, x, window), x.number(math.prod(window.kernel)))


def _pool_pick(g: Builder, y: TensorSpec, values: Value, keys: Value, window: Window, margins: Shape) -> str:
    if values != keys:
        raise Inexpressible("ONNX cannot pick from one tensor by the maxima of another")
    return _pool("MaxPool", g, values, window)


def _scatter(g: Builder, y: TensorSpec, x: Value, indices: Value, slices: Value, add: bool) -> str:
    places = g.Expand(g.Unsqueeze(indices, [0, 2]), g.Shape(slices))
    return g.ScatterElements(x, places, slices, axis=1, reduction="add" if add else "none")


def _segments(g: Builder, y: TensorSpec, lengths: Value, total: Value) -> str:
    """A row's segment is the number of segments that have ended by then."""
    ends, ones = g.CumSum(lengths, np.array(0)), g.Expand(np.array(1), g.Shape(lengths))
    endings = g.ScatterElements(g.Expand(np.array(0), [y.shape[0] + 1]), ends, ones, reduction="add")
    return g.Slice(g.CumSum(endings, np.array(0)), [0], [-1])


_PRIMITIVES: dict[object, Callable[..., str]] = {
    sources.Constant: _constant,
    sources.Sizes: _constant,
    sources.Iota: _iota,
    reductions.Sum: _sum,
    reductions.Max: functools.partial(_extremum, "ReduceMax"),
    reductions.Min: functools.partial(_extremum, "ReduceMin"),
    views.Reshape: lambda g, y, x: g.reshape(x, y.shape),
    views.Transpose: lambda g, y, x, axes: g.Transpose(x, perm=axes),
    views.Broadcast: lambda g, y, x: g.Expand(x, y.shape),
    views.Slice: _slice,
    assembly.Assemble: _assemble,
    products.Contract: _contract,
    windows.Windows: _windows,
    windows.PoolSum: _pool_sum,
    windows.PoolPick: _pool_pick,
    running.RunningSum: lambda g, y, x: g.CumSum(x, np.array(1)),
    sources.Unset: lambda g, y: g.Expand(np.zeros((), y.dtype), y.shape),
    indexing.Take: lambda g, y, x, indices: g.Gather(x, indices, axis=1),
    indexing.Scatter: _scatter,
    indexing.Segments: _segments,
    indexing.TopK: lambda g, y, rows: g.add_many(2, "TopK", rows, y.shape[1:], axis=1)[1],
}
