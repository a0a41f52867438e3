"""Pieces of shape rules that many operators share."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np

import opgraph.sizes
from opgraph.dims import D, Dim, FreeDim, Shape, differ, known, number, product, shapes_differ
from opgraph.errors import ShapeError
from opgraph.ir import Tensor, sizes_in
from opgraph.operators.arg_types import OrderArgs
from opgraph.operators.declare import require
from opgraph.schema import TensorSpec
from opgraph.sizes import lifted

LONGEST_LIST = 2**16
_EXACT_IN_FLOAT32 = 2**24


ceil_divide = cast(Callable[[Dim, int], Dim], opgraph.sizes.ceil_divide)
"""Its arithmetic suits free dimensions too."""


def like_first(args: Any, x: TensorSpec, *_: TensorSpec) -> TensorSpec:
    return x


def like_first_with_axis(args: Any, x: TensorSpec) -> TensorSpec:
    axis_of(x, args.axis)
    return x


def axis_of(x: TensorSpec, axis: Dim, *, gaps: bool = False) -> int:
    """An axis counted from 0. With `gaps` it is a place to cut at, which may also be the end."""
    first, last = -x.ndim, x.ndim if gaps else x.ndim - 1
    require(first <= axis <= last, f"axis {axis} is out of range for {x}: it must be from {first} to {last}")
    return int(axis + x.ndim if axis < 0 else axis)


def axes_of(x: TensorSpec, axes: Iterable[Dim] | None) -> list[int]:
    """Sorted, distinct axes. None means all."""
    return list(range(x.ndim)) if axes is None else sorted({axis_of(x, axis) for axis in axes})


def as_matrix(x: TensorSpec, axis: int) -> tuple[Dim, Dim]:
    axis = axis_of(x, axis, gaps=True)
    return product(x.shape[:axis]), product(x.shape[axis:])


def require_rank(x: TensorSpec, fewest: int, most: int | None = None) -> None:
    if most is None:
        require(x.ndim >= fewest, f"input {x} must have {fewest} or more axes")
    else:
        wanted = fewest if most == fewest else f"{fewest} to {most}"
        require(fewest <= x.ndim <= most, f"input {x} must have {wanted} axes")


def require_size(x: TensorSpec, size: Dim, reason: str) -> None:
    require(not differ(x.size, size), f"input {x} must have {size} element{'' if size == 1 else 's'}, {reason}")


def require_same_shape(first: TensorSpec, *others: TensorSpec) -> None:
    for other in others:
        require(not shapes_differ(first.shape, other.shape), f"inputs {first} and {other} must have one shape")


def require_one_source(name: str, as_input: TensorSpec | None, as_argument: object) -> None:
    given_once = (as_input is None) != (as_argument is None)
    require(given_once, f"the {name} must be either a second input or the argument `{name}`")


def require_channels(args: OrderArgs, x: TensorSpec, *others: TensorSpec) -> None:
    require_rank(x, 2)
    for other in others:
        require_size(other, x.shape[args.channel_axis], f"one for each channel of {x}")


def require_groups(args: OrderArgs, x: TensorSpec, groups: int) -> None:
    require_rank(x, 2)
    channels = x.shape[args.channel_axis]
    require(not known(channels) or channels % groups == 0, f"the channels of {x} do not form {groups} groups")


def broadcast(shapes: Sequence[Shape], inputs: Sequence[object]) -> Shape:
    """NumPy's broadcasting. `inputs` are named if it fails."""
    ndim = max(map(len, shapes))
    result = []
    for sizes in zip(*((1,) * (ndim - len(shape)) + shape for shape in shapes), strict=True):
        stretched = [size for size in sizes if size != 1]
        numbers = list(filter(known, stretched))
        if any(size != numbers[0] for size in numbers[1:]):
            raise ShapeError(f"inputs {' and '.join(map(str, inputs))} do not broadcast together")
        result.append((numbers or stretched or [1])[0])
    return tuple(result)


def listed(x: TensorSpec) -> list[Dim]:
    """The sizes that a small tensor holds. Where they are not known yet, they are free dimensions."""
    require(x.ndim <= 1 and known(x.size), f"input {x} must be a vector of known length")
    require(x.size <= LONGEST_LIST, f"input {x} holds sizes or axes, so it may have at most {LONGEST_LIST} elements")
    value = x.peek() if x.peek else None
    return [FreeDim(f"{x.blob}[{i}]") for i in range(x.size)] if value is None else list(value.reshape(-1).tolist())


def contents(x: Tensor) -> list[Any]:
    """The sizes that a small tensor holds: `listed`, for a lowering."""
    return list(sizes_in(x).reshape(-1).tolist())


def with_size(shape: tuple[D, ...], axis: int, *sizes: D) -> tuple[D, ...]:
    """With these sizes in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def reduced(shape: tuple[D, ...], axes: Sequence[int], keepdims: bool) -> tuple[D | int, ...]:
    """What a reduction along these axes leaves."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keepdims or axis not in axes)


def scaled(size: Dim, scale: Any) -> Dim:
    """`floor(size * scale)`, in float32 as Caffe2 rounds it, so that 10 * 0.7 is 7."""
    is_whole = known(scale) and scale == int(scale)
    if is_whole and (not known(size) or size * int(scale) <= _EXACT_IN_FLOAT32):
        return size * int(scale)
    return _scaled(number(size), float(scale)) if known(size, scale) else FreeDim(f"({size}*{scale})")


@lifted
def _scaled(size: int, scale: float) -> int:
    return int(np.float32(size) * np.float32(scale))
