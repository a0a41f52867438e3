"""Resizing along any axes, by ONNX's rules."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Literal

import numpy as np

from opgraph import ir
from opgraph.dims import Dim, FreeDim, known, number
from opgraph.dtypes import DTYPES, FLOATS, INDICES, Array, is_float
from opgraph.ir import Tensor, add_up, math as m, value_of
from opgraph.operators import shapes
from opgraph.operators.arg_types import Integers
from opgraph.operators.declare import builtin, require
from opgraph.operators.tensors import along
from opgraph.schema import Args, Port, TensorSpec
from opgraph.sizes import estimate, is_concrete

_Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn", "align_corners", "asymmetric"
]
_Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "ceil_if_shrinking"]

_FEWEST_CHANNELS = 8
_TIE = 1e-6  # ONNX Runtime takes a place this near the middle of two cells for a tie


class ResampleArgs(Args):
    mode: Literal["nearest", "linear", "cubic"] = "nearest"
    axes: Integers = []
    """Those that the target is for. None listed means all."""
    coordinates: _Coordinates = "half_pixel"
    """How a cell of y maps to a place in x."""
    rounding: _Rounding = "round_prefer_floor"
    """Which cell is the nearest. `ceil_if_shrinking` is `floor` along an axis that grows."""
    cubic_coeff_a: float = -0.75
    exclude_outside: bool = False
    """Cells outside x have no weight. Otherwise they repeat the edge."""
    antialias: bool = False
    """Widen the filter when shrinking."""
    keep_aspect_ratio: Literal["stretch", "not_larger", "not_smaller"] = "stretch"
    """For a target of sizes: scale all its axes alike, so that the result fits within the target, or covers it."""

    def common_scale(self, sizes: Sequence[Dim], target: Sequence[Dim]) -> Fraction:
        ratios = [Fraction(int(wanted), max(int(size), 1)) for size, wanted in zip(sizes, target, strict=True)]
        return min(ratios) if self.keep_aspect_ratio == "not_larger" else max(ratios)

    def fitted(self, sizes: Sequence[Dim], target: Sequence[Dim]) -> list[Dim]:
        """The new sizes that keep the aspect ratio. Halves round up."""
        if not known(*sizes, *target):
            return [FreeDim(f"{self.keep_aspect_ratio}({sizes},{target})[{axis}]") for axis in range(len(sizes))]
        return [math.floor(int(size) * self.common_scale(sizes, target) + Fraction(1, 2)) for size in sizes]

    def places(self, cells: Tensor, size: Tensor, new_size: Tensor, scale: Tensor) -> Tensor:
        """Where these new cells lie in x, in the scale's dtype. Each step rounds as in ONNX Runtime."""
        cells, size, new_size = (each.astype(scale.dtype) for each in (cells, size, new_size))
        match self.coordinates:
            case "asymmetric":
                return cells / scale
            case "align_corners":
                return cells * (size - 1) / m.maximum(new_size - 1, 1)
            case "tf_half_pixel_for_nn":
                return (cells + 0.5) / scale
            case "pytorch_half_pixel":
                return m.where(new_size > 1, (cells + 0.5) / scale - 0.5, 0)
            case "half_pixel_symmetric":
                offset = (size / 2 * (1 - new_size / (size * scale))).astype("float64")
                return (offset + (cells.astype("float64") + 0.5) / scale.astype("float64") - 0.5).astype(scale.dtype)
        return (cells + 0.5) / scale - 0.5

    def exact_places(self, cells: Tensor, size: Tensor, new_size: Tensor) -> tuple[Tensor, Tensor]:
        """`places` for the scale `new_size / size`, as integer numerators over an even denominator."""
        match self.coordinates:
            case "asymmetric":
                return 2 * cells * size, 2 * new_size
            case "align_corners":
                return 2 * cells * (size - 1), 2 * m.maximum(new_size - 1, 1)
            case "tf_half_pixel_for_nn":
                return (2 * cells + 1) * size, 2 * new_size
            case "pytorch_half_pixel":
                return m.where(new_size > 1, (2 * cells + 1) * size - new_size, 0), 2 * new_size
        return (2 * cells + 1) * size - new_size, 2 * new_size

    def nearest(self, cells: Tensor, size: Tensor, new_size: Tensor, scale: Tensor | None = None) -> Tensor:
        """The cell of x that each new cell copies: exactly for a size, and in float32 for a scale."""
        if scale is None:
            numerators, denominator = self.exact_places(cells, size, new_size)
            numerators = m.maximum(numerators, 0)
            below = numerators / denominator
            rest, shrinks = numerators - below * denominator, new_size < size
            past_middle, from_middle = 2 * rest > denominator, 2 * rest >= denominator
        else:
            places = m.maximum(self.places(cells, size, new_size, scale), 0)
            below = places.astype("int64")
            rest, shrinks = places - m.floor(places), scale < 1
            past_middle, from_middle = rest - 0.5 > _TIE, rest - 0.5 >= -_TIE
        rounds_up = {
            "round_prefer_floor": past_middle,
            "round_prefer_ceil": from_middle,
            "ceil": rest > 0,
            "ceil_if_shrinking": (rest > 0) & shrinks,
        }
        nearest = below if self.rounding == "floor" else m.where(rounds_up[self.rounding], below + 1, below)
        return m.minimum(nearest, size - 1)

    def sources(self, size: int, new_size: int, scale: float | None) -> Array:
        """`nearest`, for all cells of an axis whose sizes are known."""
        given = None if scale is None else ir.constant(scale, np.float32)
        return value_of(self.nearest(*_axis(size, new_size), given))

    def taps(self, size: int, new_size: int, scale: float) -> tuple[Array, Array]:
        """The cells of x that each new cell mixes, and their weights. Both have shape (taps, new cells)."""
        places = value_of(self.places(*_axis(size, new_size), ir.constant(scale, np.float64)))
        narrowing = min(scale, 1) if self.antialias else 1
        reach = math.ceil((1 if self.mode == "linear" else 2) / narrowing)
        cells = np.floor(places) + np.arange(1 - reach, reach + 1)[:, None]
        d, a = np.abs(cells - places) * narrowing, self.cubic_coeff_a
        d = np.where(np.abs(d - d.round()) < 1e-10, d.round(), d)  # a rounding error must not give a cell weight
        if self.mode == "linear":
            weights = np.maximum(1 - d, 0)
        else:
            weights = np.select([d < 1, d < 2], [((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)])
        if self.exclude_outside:
            weights *= (cells >= 0) & (cells < size)
        cells = np.clip(cells, 0, size - 1).astype(np.int64)
        for tap in range(len(cells) - 1, 0, -1):  # a repeated edge counts once, or its infinity could cancel itself
            repeats = cells[tap] == cells[tap - 1]
            weights[tap - 1, repeats] += weights[tap, repeats]
            weights[tap, repeats] = 0
        return cells, weights / weights.sum(0)

    def resized(self, x: Tensor, axis: int, new_size: int, scale: float | None) -> Tensor:
        """Along one axis. `scale` is None where the size was given."""
        size = x.shape[axis]
        if not new_size:
            return x.cut(axis, 0, 0)
        if new_size == size and scale in (None, 1):
            return x
        if self.mode == "nearest":
            return ir.take(x, ir.table([new_size], np.int64, self.sources, size, new_size, scale), axis)
        if not is_concrete(size, new_size) and not self.antialias:
            count = 2 if self.mode == "linear" else 4
            cells, weights = (
                ir.table([count, new_size], dtype, self._part_of_taps, part, size, new_size, scale)
                for part, dtype in enumerate([np.dtype(np.int64), x.dtype])
            )
            return add_up(_weighted(x, axis, cells[i : i + 1], weights[i : i + 1]) for i in range(count))
        taps = zip(*self.taps(int(size), int(new_size), scale or new_size / size), strict=True)
        return add_up(_weighted(x, axis, ir.constant(at), ir.constant(by, x.dtype)) for at, by in taps if by.any())

    def _part_of_taps(self, part: int, size: int, new_size: int, scale: float | None) -> Array:
        return self.taps(size, new_size, scale or new_size / size)[part]


def _axis(size: int, new_size: int) -> tuple[Tensor, Tensor, Tensor]:
    return ir.iota([new_size]), ir.constant(size, np.int64), ir.constant(new_size, np.int64)


def _weighted(x: Tensor, axis: int, cells: Tensor, weights: Tensor) -> Tensor:
    """A cell of weight 0 gives 0, even if it is infinite or NaN."""
    taken, factors = ir.take(x, cells.reshape(cells.size), axis), along(weights, axis, x.ndim)
    return m.where(factors == 0, 0, taken) * factors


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
    require(args.mode == "nearest" or is_float(x.dtype), f"the {args.mode} mode needs floats, not {x}")
    axes = [shapes.axis_of(x, axis) for axis in args.axes or range(x.ndim)]
    require(len(set(axes)) == len(axes), f"axes {args.axes} must be distinct")
    shapes.require_size(target, len(axes), "one for each axis")
    sizes, listed = list(x.shape), shapes.listed(target)
    if args.keep_aspect_ratio != "stretch":
        require(not is_float(target.dtype), "`keep_aspect_ratio` is for sizes, not for scales")
        listed = args.fitted([sizes[axis] for axis in axes], listed)
    for axis, wanted in zip(axes, listed, strict=True):
        sizes[axis] = _new_size(sizes[axis], wanted, is_float(target.dtype))
        require(x.shape[axis] != 0 or sizes[axis] == 0 or not known(sizes[axis]), f"axis {axis} of {x} is empty")
    return x.with_shape(sizes)


@resample.lowering
def resample_lowering(args: ResampleArgs, x: Tensor, target: Tensor) -> Tensor:
    is_scale = is_float(target.dtype)
    wanted = {
        axis % x.ndim: each for axis, each in zip(args.axes or range(x.ndim), shapes.contents(target), strict=True)
    }
    sizes = {axis: _new_size(x.shape[axis], each, is_scale) for axis, each in wanted.items()}
    scales = wanted if is_scale else {}
    if args.keep_aspect_ratio != "stretch":
        request = [x.shape[axis] for axis in wanted], list(wanted.values())
        sizes = dict(zip(wanted, args.fitted(*request), strict=True))
        scales = dict.fromkeys(wanted, float(args.common_scale(*request)))
    if all(size == x.shape[axis] for axis, size in sizes.items()):  # as in ONNX Runtime, whatever the scales are
        return x
    # Many channels go last, where convolutions keep them, so that whole runs of memory are copied.
    has_channels = x.ndim > 3 and estimate(x.shape[1]) >= _FEWEST_CHANNELS and sizes.get(1, x.shape[1]) == x.shape[1]
    order = [0, *range(2, x.ndim), 1] if has_channels else list(range(x.ndim))
    x = x.transpose(*order)
    for axis, size in sizes.items():
        x = args.resized(x, order.index(axis), number(size), scales.get(axis))
    return x.transpose(*ir.views.inverse_of(order))
