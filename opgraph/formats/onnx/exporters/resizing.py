"""Resizing. It becomes Resize where that reads the cells that we read, and else gathers them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.dims import fixed, known
from opgraph.formats.onnx.exporters.builder import Builder, Value
from opgraph.formats.onnx.exporters.formulas import export_formula
from opgraph.formats.onnx.exporters.table import exports
from opgraph.operators import images, shapes
from opgraph.operators.resampling import ResampleArgs
from opgraph.schema import TensorSpec


def _listed(target: Value) -> list[Any] | None:
    return None if target.spec.value is None else shapes.listed(target.spec)


def _sizes_agree(x: Value, axes: Sequence[int], scales: Sequence[float] | None) -> bool:
    """Whether ONNX's checker infers our sizes. It scales in float64, so 10 * 0.7 is 6 there and 7 in runtimes."""
    pairs = zip((x.shape[axis] for axis in axes), np.array(scales or [], np.float32).tolist(), strict=False)
    return all(math.floor(size * scale) == shapes.scaled(size, scale) for size, scale in pairs if known(size))


def _resize(g: Builder, method: ResampleArgs, x: Value, axes: Sequence[int], target: Value) -> str:
    is_scale = target.dtype.kind == "f"
    rounding = "floor" if method.rounding == "ceil_if_shrinking" else method.rounding
    return g.Resize(
        x,
        None,
        g.cast(g.vector(target), np.float32) if is_scale else None,
        None if is_scale else g.integers(target),
        axes=axes,
        keep_aspect_ratio_policy=method.keep_aspect_ratio,
        mode=method.mode,
        coordinate_transformation_mode=method.coordinates,
        nearest_mode=rounding,
        cubic_coeff_a=method.cubic_coeff_a,
        exclude_outside=int(method.exclude_outside and method.mode != "nearest"),
        antialias=int(method.antialias and method.mode != "nearest"),
    )


def _gathered(g: Builder, method: ResampleArgs, x: Value, axes: Sequence[int], target: Value, copies: bool) -> str:
    """The nearest mode. With `copies`, scales that change no size leave x as it is."""
    is_scale, listed = target.dtype.kind == "f", _listed(target)
    sizes, scales = g.sizes([x.shape[axis] for axis in axes]), g.cast(g.vector(target), np.float32)
    new_sizes = g.cast(g.Mul(g.cast(sizes, np.float32), scales), np.int64) if is_scale else g.integers(target)
    changes = g.Greater(g.ReduceMax(g.Abs(g.Sub(new_sizes, sizes))), np.array(0))
    y = str(x)
    for position, axis in enumerate(axes):
        if listed and listed[position] == (1 if is_scale else x.shape[axis]):
            continue
        size, new_size, scale = (g.Gather(each, np.array(position)) for each in (sizes, new_sizes, scales))
        cells = g.Range(np.array(0), new_size, np.array(1))
        operands = [Value(each, TensorSpec((), "int64")) for each in (cells, size, new_size)]
        if is_scale:
            operands.append(Value(scale, TensorSpec((), "float32")))
        moves = g.Not(g.Equal(scale, np.array(1, np.float32)) if is_scale else g.Equal(size, new_size))
        sources = export_formula(g, method.nearest, operands)
        y = g.Gather(y, g.Where(g.And(moves, changes) if copies else moves, sources, cells), axis=axis)
    return y


def _resize_reads_our_cells(method: ResampleArgs, x: Value, axes: Sequence[int], target: Value) -> bool:
    listed = _listed(target)
    if method.coordinates == "tf_half_pixel_for_nn":  # later opsets lack it
        return False
    if target.dtype.kind == "f":
        only_grows = listed is not None and min(listed, default=1) >= 1
        return _sizes_agree(x, axes, listed) and (only_grows or method.rounding != "ceil_if_shrinking")
    sizes = [x.shape[axis] for axis in axes]
    if listed is None or not known(*sizes) or 0 in sizes or method.rounding == "ceil_if_shrinking":
        return False
    # Runtimes turn a size into a float32 scale.
    return all(
        np.array_equal(method.sources(size, new_size, None), method.sources(size, new_size, new_size / size))
        for size, new_size in zip(fixed(sizes), listed, strict=True)
    )


@exports("Resample")
def resample(g: Builder, args: ResampleArgs, x: Value, target: Value) -> str | None:
    axes, listed = [axis % x.ndim for axis in args.axes or range(x.ndim)], _listed(target)
    is_scale = target.dtype.kind == "f"
    if args.keep_aspect_ratio != "stretch":
        is_fixed = listed is not None and known(*(x.shape[axis] for axis in axes))
        return None if is_fixed else _resize(g, args, x, axes, target)
    if args.mode == "nearest":
        if _resize_reads_our_cells(args, x, axes, target):
            return _resize(g, args, x, axes, target)
        return _gathered(g, args, x, axes, target, copies=True)
    if args.coordinates == "tf_half_pixel_for_nn":
        return None
    if listed is not None:
        resized = {axis for axis, each in zip(axes, listed, strict=True) if each != (1 if is_scale else x.shape[axis])}
        # Runtimes interpolate along the space of images, and little else.
        is_usual = args.mode == "linear" and x.ndim in (4, 5) and resized.isdisjoint((0, 1))
        suits_resize = is_usual and _sizes_agree(x, axes, listed if is_scale else None)
        if not suits_resize and known(*(x.shape[axis] for axis in resized)):
            return None
    return _resize(g, args, x, axes, target)


def _scales(g: Builder, args: images.ResizeArgs, given: Value | None) -> Value:
    factors = np.array([args.height_scale, args.width_scale], np.float32)
    return given or Value(g.constant(factors), TensorSpec.of(factors))


@exports("ResizeNearest")
def resize_nearest(g: Builder, args: images.ResizeArgs, x: Value, given: Value | None = None) -> str:
    scales = _scales(g, args, given)
    listed = _listed(scales)
    # Where no size changes, Resize copies x, but a scale a little over 1 repeats cells of ours.
    if listed and _sizes_agree(x, args.axes, listed) and not all(1 <= scale < 2 for scale in listed):
        return _resize(g, images.NEAREST, x, args.axes, scales)
    return _gathered(g, images.NEAREST, x, args.axes, scales, copies=False)


@exports("UpsampleBilinear")
def upsample_bilinear(g: Builder, args: images.ResizeArgs, x: Value, given: Value | None = None) -> str | None:
    scales = _scales(g, args, given)
    if not _sizes_agree(x, args.axes, _listed(scales)):
        return None
    return _resize(g, images.BILINEAR, x, args.axes, scales)
