"""Resizing along any axes, by ONNX's rules."""

import math
from typing import Any, Literal

import numpy as np

from opgraph.kernels import lazy
from opgraph.kernels.lazy import Tensor
from opgraph.operators import shapes
from opgraph.operators.arg_types import Integers
from opgraph.operators.declare import builtin, require
from opgraph.operators.tensors import add_up, along
from opgraph.schema import DTYPES, FLOATS, INDICES, Args, Port, TensorSpec
from opgraph.schema.dims import Dim, known
from opgraph.schema.tensor_spec import Array

_Coordinates = Literal["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


class ResampleArgs(Args):
    mode: Literal["nearest", "linear", "cubic"] = "nearest"
    axes: Integers = []
    """Those that the target is for. None listed means all."""
    coordinates: _Coordinates = "half_pixel"
    """How a cell of y maps to a place in x."""
    rounding: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor"
    """Which cell is the nearest."""
    cubic_coeff_a: float = -0.75
    exclude_outside: bool = False
    """Cells outside x have no weight. Otherwise they repeat the edge."""
    antialias: bool = False
    """Widen the filter when shrinking."""

    def places(self, size: int, new_size: int, scale: float) -> Array:
        """Where each new cell lies in x."""
        cells = np.arange(new_size, dtype=np.float64)
        centres = (cells + 0.5) / scale - 0.5
        match self.coordinates:
            case "asymmetric":
                return cells / scale
            case "align_corners":
                return cells * (size - 1) / max(new_size - 1, 1)
            case "pytorch_half_pixel" if new_size == 1:
                return cells * 0
            case "half_pixel_symmetric":
                return centres + size / 2 * (1 - new_size / (size * scale))
        return centres

    def nearest(self, places: Array) -> Array:
        offset = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(self.rounding, 0)
        rounded = np.ceil if self.rounding in ("ceil", "round_prefer_floor") else np.floor
        return np.asarray(rounded(places + offset))

    def taps(self, places: Array, size: int, scale: float) -> tuple[Array, Array]:
        """The cells of x that each new cell mixes, and their weights. Both have shape (taps, new cells)."""
        narrowing = min(scale, 1) if self.antialias else 1
        reach = math.ceil((1 if self.mode == "linear" else 2) / narrowing)
        cells = np.floor(places) + np.arange(1 - reach, reach + 1)[:, None]
        d, a = np.abs(cells - places) * narrowing, self.cubic_coeff_a
        if self.mode == "linear":
            weights = np.maximum(1 - d, 0)
        else:
            weights = np.select([d <= 1, d < 2], [((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)])
        if self.exclude_outside:
            weights *= (cells >= 0) & (cells < size)
        return cells, weights / weights.sum(0)


resample = builtin(
    "nn",
    "Resample",
    "Resizes any axes, as ONNX's Resize does. Only the nearest mode takes integers.",
    inputs={
        "x": "A tensor.",
        "target": Port(
            "For each axis, a size if these are integers, and else a scale.",
            dtypes=(*FLOATS, *INDICES),
            differentiable=False,
        ),
    },
    outputs={"y": "The resized tensor."},
    args=ResampleArgs,
    dtypes=DTYPES,
)


def _new_size(size: Dim, target: Any, is_scale: bool) -> Dim:
    if known(target):
        require(0 < target < 2**31, f"a size or scale must be positive and below 2**31, but {target} came")
    return shapes.scaled(size, target) if is_scale else target


@resample.shape
def resample_shape(args: ResampleArgs, x: TensorSpec, target: TensorSpec) -> TensorSpec:
    require(args.mode == "nearest" or x.dtype.kind == "f", f"the {args.mode} mode needs floats, not {x}")
    axes = [shapes.axis_of(x, axis) for axis in args.axes or range(x.ndim)]
    require(len(set(axes)) == len(axes), f"axes {args.axes} must be distinct")
    shapes.require_size(target, len(axes), "one for each axis")
    sizes = list(x.shape)
    for axis, wanted in zip(axes, shapes.listed(target), strict=True):
        sizes[axis] = _new_size(sizes[axis], wanted, target.dtype.kind == "f")
        require(x.shape[axis] != 0 or sizes[axis] == 0 or not known(sizes[axis]), f"axis {axis} of {x} is empty")
    return x.with_shape(sizes)


@resample.lowering
def resample_lowering(args: ResampleArgs, x: Tensor, target: Tensor) -> Tensor:
    is_scale = target.dtype.kind == "f"
    for axis, wanted in zip(args.axes or range(x.ndim), shapes.contents(target), strict=True):
        size = x.shape[axis]
        scale = wanted if is_scale else wanted / size
        if size and scale != 1:
            x = _resampled(args, x, axis % x.ndim, _new_size(size, wanted, is_scale), scale)
    return x


def _resampled(args: ResampleArgs, x: Tensor, axis: int, new_size: int, scale: float) -> Tensor:
    size = x.shape[axis]
    if not new_size:
        return x.cut(axis, 0, 0)

    def taken(cells: Array) -> Tensor:
        return lazy.take(x, lazy.constant(np.clip(cells, 0, size - 1), np.int64), axis)

    places = args.places(size, new_size, scale)
    if args.mode == "nearest":
        return taken(args.nearest(places))
    taps = zip(*args.taps(places, size, scale), strict=True)
    return add_up(taken(cells) * along(lazy.constant(weights, x.dtype), axis, x.ndim) for cells, weights in taps)
