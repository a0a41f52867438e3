"""Operators that find places in a tensor, as many as the data has. Gather reads what lies there, with a gradient."""

import functools
import math

import numpy as np

from opgraph.dims import at_most
from opgraph.dtypes import DTYPES, Array
from opgraph.operators import shapes
from opgraph.operators.declare import builtin
from opgraph.schema import Args, Port, TensorSpec

declare = functools.partial(builtin, "shape", inputs={"x": "A tensor."}, dtypes=DTYPES, differentiable=False)

non_zero = declare(
    "NonZero",
    "The indices of the elements that are not 0, in row-major order.",
    outputs={"indices": Port("Of shape (axes of x, found).", dtypes=("int64",))},
)
non_zero.shape(lambda args, x: TensorSpec((x.ndim, at_most(x.size, f"nonzero({x.blob})")), "int64"))


@non_zero.numpy_kernel
def find_non_zero(x: Array, indices: Array) -> int:
    found = np.argwhere(x)
    indices[:, : len(found)] = found.T
    return len(found)


class UniqueArgs(Args):
    axis: int | None = None
    """Compare whole slices along this axis. None compares the elements of the flattened x."""
    sorted: bool = True
    """In ascending order, with NaN last. Otherwise in the order in which they first occur."""


unique_indices = declare(
    "UniqueIndices",
    "Where the distinct elements or slices lie. All NaNs count as one value.",
    outputs={
        "firsts": Port("For each distinct one, the index of its first occurrence.", dtypes=("int64",)),
        "inverse": Port("For each one in x, its place among the distinct ones.", dtypes=("int64",)),
        "counts": Port("How often each distinct one occurs.", dtypes=("int64",)),
    },
    args=UniqueArgs,
)


@unique_indices.shape
def unique_indices_shape(args: UniqueArgs, x: TensorSpec) -> list[TensorSpec]:
    total = x.size if args.axis is None else x.shape[shapes.axis_of(x, args.axis)]
    distinct = TensorSpec([at_most(total, f"unique({x.blob},{args.axis})")], "int64")
    return [distinct, TensorSpec([total], "int64"), distinct]


@unique_indices.numpy_kernel
def find_unique(x: Array, firsts: Array, inverse: Array, counts: Array, axis: int | None, sorted: bool) -> int:
    _, found, groups, sizes = np.unique(
        x.reshape(-1) if axis is None else _comparable_rows(np.moveaxis(x, axis, 0)),
        return_index=True,
        return_inverse=True,
        return_counts=True,
        axis=None if axis is None else 0,
    )
    order = np.arange(len(found)) if sorted else np.argsort(found)
    firsts[: len(found)], counts[: len(found)] = found[order], sizes[order]
    inverse[:] = np.argsort(order)[groups.reshape(-1)]
    return len(found)


def _comparable_rows(x: Array) -> Array:
    """Each element as its rank, since NumPy takes slices that hold a NaN to differ from themselves."""
    ranks: Array = np.unique(x.reshape(-1), return_inverse=True)[1]
    return ranks.reshape(len(x), math.prod(x.shape[1:]))
