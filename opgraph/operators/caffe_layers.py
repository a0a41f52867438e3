"""The layers of Caffe that no other operators add up to."""

import functools

import numpy as np

from opgraph.kernels import lazy
from opgraph.kernels.known import value_of
from opgraph.kernels.lazy import Tensor
from opgraph.operators import shapes
from opgraph.operators.arg_types import Integers
from opgraph.operators.declare import builtin, require
from opgraph.schema import DTYPES, Args, Port, TensorSpec
from opgraph.schema.dims import FreeDim, known

declare = functools.partial(builtin, "shape", dtypes=DTYPES)


class CropArgs(Args):
    axis: int = 2
    """This axis and all later ones are cropped."""
    offsets: Integers = []
    """Where the box begins: one for all cropped axes, or one for each. Left out, 0."""

    def starts(self, ndim: int) -> list[int]:
        """Where the box begins along each cropped axis."""
        count = ndim - self.axis % ndim
        return self.offsets if len(self.offsets) > 1 else (self.offsets or [0]) * count


crop = declare(
    "Crop",
    "A box within x, with the sizes of another tensor from `axis` on.",
    inputs={"x": "A tensor.", "like": Port("Gives the sizes. Its values are not read.", differentiable=False)},
    outputs={"y": "The box."},
    args=CropArgs,
)


@crop.shape
def crop_shape(args: CropArgs, x: TensorSpec, like: TensorSpec) -> TensorSpec:
    shapes.require_rank(like, x.ndim, x.ndim)
    axis, starts = shapes.axis_of(x, args.axis), args.starts(x.ndim)
    require(len(starts) == x.ndim - axis, f"`offsets` must have 1 or {x.ndim - axis} values, but {starts} came")
    for start, size, whole in zip(starts, like.shape[axis:], x.shape[axis:], strict=True):
        fits = start >= 0 and (not known(size, whole) or start + size <= whole)
        require(fits, f"a box like {like} at offsets {starts} is not within {x}")
    return x.with_shape((*x.shape[:axis], *like.shape[axis:]))


@crop.lowering
def crop_lowering(args: CropArgs, x: Tensor, like: Tensor) -> Tensor:
    for axis, start in enumerate(args.starts(x.ndim), args.axis % x.ndim):
        x = x.cut(axis, start, start + like.shape[axis])
    return x


filter_rows = declare(
    "Filter",
    "The rows whose selector is true, in order.",
    inputs={"x": "Rows, along axis 0.", "selector": Port("A flag for each row.", dtypes=("bool",))},
    outputs={"y": "The selected rows."},
)
filter_rows.lowering(lambda args, x, selector: lazy.take(x, lazy.constant(np.flatnonzero(value_of(selector)))))


@filter_rows.shape
def filter_shape(args: Args, x: TensorSpec, selector: TensorSpec) -> TensorSpec:
    shapes.require_rank(x, 1)
    shapes.require_size(selector, x.shape[0], f"one for each row of {x}")
    flags = selector.value
    count = FreeDim(f"count({selector.blob})") if flags is None else int(np.count_nonzero(flags))
    return x.with_shape((count, *x.shape[1:]))
