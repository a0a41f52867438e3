"""Operators that pad, and with negative widths crop."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from opgraph import ir
from opgraph.dims import Dim, known
from opgraph.dtypes import DTYPES
from opgraph.ir import Tensor
from opgraph.operators import shapes
from opgraph.operators.arg_types import Integers
from opgraph.operators.declare import builtin, in_place_of, require
from opgraph.operators.window_args import PadArgs
from opgraph.schema import Args, TensorSpec

declare = functools.partial(builtin, dtypes=DTYPES)


class BorderArgs(Args):
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant"
    """As in `numpy.pad`."""
    value: int | float = 0
    """For the constant mode."""

    def padded_spec(self, x: TensorSpec, widths: Sequence[tuple[Dim, Dim]]) -> TensorSpec:
        for size, (before, after) in zip(x.shape, widths, strict=True):
            if known(size, before, after):
                left = size + min(before, 0) + min(after, 0)
                require(left >= 0, f"pads of {before} and {after} crop more than the {size} cells of {x}")
                copies_cells = self.mode != "constant" and max(before, after) > 0
                require(left or not copies_cells, f"an empty axis of {x} has no {self.mode} padding")
        return x.with_shape(size + before + after for size, (before, after) in zip(x.shape, widths, strict=True))

    def padded(self, x: Tensor, widths: Sequence[tuple[int, int]]) -> Tensor:
        if self.mode == "constant":
            return ir.pad(x, widths, self.value)
        x = ir.pad(x, [(min(before, 0), min(after, 0)) for before, after in widths])
        for axis, (before, after) in enumerate(widths):
            if max(before, after) > 0:
                size, added = x.shape[axis], (max(before, 0), max(after, 0))
                x = ir.take(x, ir.table([size + sum(added)], np.int64, self._sources, size, added), axis)
        return x

    def _sources(self, size: int, added: tuple[int, int]) -> Any:
        return np.pad(np.arange(size), added, self.mode)


class PadImageArgs(PadArgs, BorderArgs):
    def widths(self, ndim: int) -> list[tuple[int, int]]:
        space = self.explicit_pads(ndim - 2, may_crop=True)
        return [(0, 0), (0, 0), *space] if self.order == "NCHW" else [(0, 0), *space, (0, 0)]


pad_image = declare(
    "nn",
    "PadImage",
    "Pads the sides of images. A negative pad crops.",
    inputs={"x": "Images."},
    outputs={"y": "The new images."},
    args=PadImageArgs,
)
pad_image.lowering(lambda args, x: args.padded(x, args.widths(x.ndim)))


@pad_image.shape
def pad_image_shape(args: PadImageArgs, x: TensorSpec) -> TensorSpec:
    shapes.require_rank(x, 3)
    return args.padded_spec(x, args.widths(x.ndim))


class PadAnyArgs(BorderArgs):
    pads: Integers = []
    """The starts of all axes, then their ends. A negative one crops."""


pad = declare(
    "shape",
    "Pad",
    "Pads any axes of a tensor.",
    inputs={"x": "A tensor.", **in_place_of("pads")},
    outputs={"y": "The padded tensor."},
    args=PadAnyArgs,
)


@pad.shape
def pad_shape(args: PadAnyArgs, x: TensorSpec, given: TensorSpec | None = None) -> TensorSpec:
    return args.padded_spec(x, _paired(args.pads if given is None else shapes.listed(given), x.ndim))


@pad.lowering
def pad_lowering(args: PadAnyArgs, x: Tensor, given: Tensor | None = None) -> Tensor:
    return args.padded(x, _paired(args.pads if given is None else shapes.contents(given), x.ndim))


def _paired(pads: list[Any], ndim: int) -> list[tuple[Any, Any]]:
    require(len(pads) == 2 * ndim, f"`pads` must have {2 * ndim} values, but {pads} came")
    return list(zip(pads[:ndim], pads[ndim:], strict=True))
