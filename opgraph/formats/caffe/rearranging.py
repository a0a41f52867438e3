"""Layers that reshape, join, cut, select or reduce."""

import itertools

from opgraph.errors import FormatError
from opgraph.formats.caffe.layer import MANY, Layer, builtin
from opgraph.formats.protos import enum_name


def _reshape_axes(layer: Layer, start: int, stop: int, sizes: list[int]) -> None:
    """Puts `sizes` in place of a run of axes. The others are copied by 0, so that they stay free."""
    net, ndim = layer.net, len(layer.shape)
    after = ndim - stop
    if not after or len(sizes) == stop - start:
        layer.emit("Reshape", shape=[0] * start + sizes + [0] * after)
        return
    for axis, size in enumerate(sizes[stop - start :], stop):
        if size == 0 and axis < ndim:  # it copies an axis from beyond the run
            (sizes[axis - start],) = layer.fixed([layer.shape[axis]])
    # A 0 copies the size at its own position, so the later axes are moved to the front, where they keep theirs.
    rotated = net.Transpose(layer.bottom, axes=[*range(stop, ndim), *range(stop)])
    reshaped = net.Reshape(rotated, shape=[0] * (after + start) + sizes)
    layer.emit("Transpose", reshaped, axes=[*range(after, after + start + len(sizes)), *range(after)])


@builtin("Reshape")
def reshape(layer: Layer) -> None:
    p, ndim = layer.message.reshape_param, len(layer.shape)
    start = p.axis if p.axis >= 0 else ndim + 1 + p.axis
    stop = ndim if p.num_axes == -1 else start + p.num_axes
    if not 0 <= start <= stop <= ndim:
        raise FormatError(f"{p.num_axes} axes from axis {p.axis} on are not within shape {layer.shape}")
    _reshape_axes(layer, start, stop, list(p.shape.dim))


@builtin("Flatten")
def flatten(layer: Layer) -> None:
    p = layer.message.flatten_param
    _reshape_axes(layer, layer.axis(p.axis), layer.axis(p.end_axis) + 1, [-1])


@builtin("Split", tops=(1, MANY))
def split(layer: Layer) -> None:
    for top in layer.tops:
        layer.net.Copy(layer.bottom, top)


@builtin("Concat", bottoms=(1, MANY))
def concat(layer: Layer) -> None:
    p = layer.message.concat_param
    layer.emit("Concat", axis=p.concat_dim if p.HasField("concat_dim") else p.axis)


@builtin("Slice", tops=(1, MANY))
def slice_(layer: Layer) -> None:
    p, net = layer.message.slice_param, layer.net
    axis = layer.axis(p.slice_dim if p.HasField("slice_dim") else p.axis)
    if not p.slice_point:
        net.Split(layer.bottom, layer.tops, name=layer.name or None, axis=axis)
        return
    if len(p.slice_point) != len(layer.tops) - 1:
        raise FormatError(f"{len(p.slice_point)} slice points do not give {len(layer.tops)} tops")
    whole = net.Copy(layer.bottom) if layer.bottom in layer.tops else layer.bottom
    for top, (start, end) in zip(layer.tops, itertools.pairwise([0, *p.slice_point, -1]), strict=True):
        net.Slice(whole, top, starts=[0] * axis + [start], ends=[-1] * axis + [end])


@builtin("Tile")
def tile(layer: Layer) -> None:
    layer.emit("Tile", axis=layer.message.tile_param.axis, tiles=layer.message.tile_param.tiles)


@builtin("Crop", bottoms=(2, 2))
def crop(layer: Layer) -> None:
    layer.emit("Crop", axis=layer.message.crop_param.axis, offsets=list(layer.message.crop_param.offset))


@builtin("BatchReindex", bottoms=(2, 2))
def batch_reindex(layer: Layer) -> None:
    indices = layer.net.Cast(layer.bottoms[1], to="int64")
    layer.emit("Gather", [layer.bottom, indices], wrap_negative=False, dense_gradient=True)


@builtin("Filter", bottoms=(2, MANY), tops=(1, MANY))
def filter_(layer: Layer) -> None:
    *sources, selector = layer.bottoms
    if len(sources) != len(layer.tops):
        raise FormatError("it needs a top for each bottom but the last")
    flags = layer.net.Cast(layer.net.FlattenToVec(selector), to="bool")
    for source, top in zip(sources, layer.tops, strict=True):
        layer.net.Filter([source, flags], top)


@builtin("Reduction")
def reduction(layer: Layer) -> None:
    p, net = layer.message.reduction_param, layer.net
    operation = enum_name(p, "operation")
    terms = net.Sqr(layer.bottom) if operation == "SUMSQ" else layer.bottom
    operator = {"ASUM": "ReduceL1", "MEAN": "ReduceMean"}.get(operation, "ReduceSum")
    reduced = net.add(operator, terms, axes=range(layer.axis(p.axis), len(layer.shape)), keepdims=False)
    layer.emit("Scale", reduced, scale=p.coeff)


def _greatest(layer: Layer, x: str, axis: int) -> tuple[str, str]:
    """The greatest values and their indices, as floats. In Caffe the higher index wins a tie, so x is reversed."""
    net, k = layer.net, layer.message.argmax_param.top_k
    layer.check_top_k(k, layer.spec(x).shape[axis])
    backwards = [net.GivenTensorInt64Fill([], shape=[1], values=[bound]) for bound in (-1, -(2**31), axis, -1)]
    values, from_end = net.TopK(net.StridedSlice([x, *backwards]), k=k, axis=axis)
    last = net.Add([net.Cast(net.Shape(x, axes=[axis]), to="int64"), backwards[0]])
    return values, net.Cast(net.Sub([last, from_end]), to="float32")


@builtin("ArgMax")
def arg_max(layer: Layer) -> None:
    p, net = layer.message.argmax_param, layer.net
    if p.HasField("axis"):
        values, indices = _greatest(layer, layer.bottom, layer.axis(p.axis))
        layer.emit("Copy", values if p.out_max_val else indices)
        return
    values, indices = _greatest(layer, net.Flatten(layer.bottom), 1)
    rows = [indices, values] if p.out_max_val else [indices]
    shape = [0, len(rows), p.top_k] + [1] * (len(layer.shape) - 3)
    layer.emit("Reshape", net.Concat(rows, axis=1), shape=shape)
