"""Reading images at places that a tensor gives."""

import functools
import itertools
import operator
from typing import Annotated, Any, Literal

import pydantic

from opgraph import math
from opgraph.dims import differ
from opgraph.dtypes import FLOATS
from opgraph.operators.declare import require
from opgraph.operators.functions import builtin
from opgraph.tensor_code import Blob

_CUBIC_COEFFICIENT = -0.75
_WIDEST_REACH = 3  # from this far outside an image, no mode reads a cell of it


@builtin(
    "nn",
    "GridSample",
    "Of shape (N, C, *places).",
    inputs={
        "x": "Images, of shape (N, C, *space).",
        "grid": "Of shape (N, *places, axes of space): coordinates from -1 to 1, with that of the last axis first.",
    },
    dtypes=FLOATS,
)
def grid_sample(
    x: Blob,
    grid: Blob,
    *,
    mode: Literal["linear", "nearest", "cubic"] = "linear",
    padding_mode: Annotated[
        Literal["zeros", "border", "reflection"], pydantic.Field(description="What lies outside the image.")
    ] = "zeros",
    align_corners: Annotated[
        bool, pydantic.Field(description="-1 and 1 are the centres of the outer cells, and not their outer edges.")
    ] = False,
) -> Any:
    """Interpolates each image at the places of its grid, as ONNX and PyTorch do."""
    rank = x.ndim - 2
    fits = rank > 0 and grid.ndim == x.ndim and not (differ(grid.shape[-1], rank) or differ(grid.shape[0], x.shape[0]))
    require(fits, f"a grid of shape {grid.shape} does not hold places in images of shape {x.shape}")
    axes = []
    for axis, size in enumerate(x.shape[2:]):
        coordinate = grid[..., rank - 1 - axis] + 1
        place = coordinate / 2 * (size - 1) if align_corners else (coordinate * size - 1) / 2
        if padding_mode != "reflection":  # which makes infinities ordinary places
            place = math.minimum(math.maximum(place, -_WIDEST_REACH), size + _WIDEST_REACH)
        axes.append(
            [(*_within(cell, size, padding_mode, align_corners), weight) for cell, weight in _taps(place, mode)]
        )
    images, channels_last = math.arange(x.shape[0])[(..., *[None] * rank)], math.moveaxis(x, 1, -1)
    terms = []
    for corner in itertools.product(*axes):
        cells, are_inside, weights = zip(*corner, strict=True)
        values = channels_last[(images, *cells)]
        if padding_mode == "zeros":
            values = math.where(functools.reduce(operator.and_, are_inside)[..., None], values, 0)
        terms.append(values * functools.reduce(operator.mul, weights)[..., None])
    return math.moveaxis(functools.reduce(operator.add, terms), -1, 1)


def _taps(place: Any, mode: str) -> list[tuple[Any, Any]]:
    """The cells of one axis that a place reads, each with its weight."""
    if mode == "nearest":
        return [(math.round(place).astype("int64"), math.ones_like(place))]
    below, t = math.floor(place).astype("int64"), place - math.floor(place)
    if mode == "linear":
        return [(below, 1 - t), (below + 1, t)]
    a, s = _CUBIC_COEFFICIENT, 1 - t
    near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (t, s)]
    return [(below - 1, a * t * s * s), (below, near[0]), (below + 1, near[1]), (below + 2, a * s * t * t)]


def _within(cell: Any, size: Any, padding_mode: str, align_corners: bool) -> tuple[Any, Any]:
    """The cell of the image that stands for this one, and whether they are the same."""
    if padding_mode == "reflection":
        # The mirrors pass through the centres of the outer cells, or else along their outer edges.
        period = math.maximum(math.asarray(2 * size - 2), 1) if align_corners else 2 * size
        phase = cell % period
        source = math.minimum(phase, period - phase if align_corners else period - 1 - phase)
    else:
        source = math.minimum(math.maximum(cell, 0), size - 1)
    return source, source == cell
