"""Images from their patches."""

import math

from opgraph.dims import differ, known, number, product
from opgraph.dtypes import FLOATS, INDICES
from opgraph.ir import Tensor
from opgraph.ir.primitives.windows import fold
from opgraph.operators import shapes
from opgraph.operators.arg_types import Integers
from opgraph.operators.declare import builtin, require
from opgraph.operators.window_args import WindowArgs
from opgraph.schema import Args, Port, TensorSpec


class FoldArgs(Args):
    strides: Integers | None = None
    dilations: Integers | None = None
    pads: Integers | None = None
    """All the starts, then all the ends."""

    def window_args(self) -> WindowArgs:
        return WindowArgs(strides=self.strides, dilations=self.dilations, pads=self.pads)


fold_patches = builtin(
    "nn",
    "Fold",
    "Adds overlapping patches up into images, as PyTorch's fold and ONNX's Col2Im do.",
    inputs={
        "x": "Of shape (N, C * cells of a patch, patches).",
        "sizes": Port("Of the images' space.", dtypes=INDICES),
        "kernel": Port("The sizes of a patch.", dtypes=INDICES),
    },
    outputs={"y": "Of shape (N, C, *sizes)."},
    args=FoldArgs,
    dtypes=FLOATS,
)


@fold_patches.shape
def fold_shape(args: FoldArgs, x: TensorSpec, sizes: TensorSpec, patch: TensorSpec) -> TensorSpec:
    shapes.require_rank(x, 3, 3)
    shapes.require_same_shape(sizes, patch)
    space, kernel = shapes.listed(sizes), shapes.listed(patch)
    is_positive = all(size > 0 for size in (*space, *kernel) if known(size))
    require(space and is_positive, f"the sizes {space} and the kernel {kernel} must be positive")
    cells = product(kernel)
    if known(*kernel):
        count = product(args.window_args().geometry(tuple(space), list(map(int, kernel))).positions)
        fits = not (differ(x.shape[2], count) or (known(x.shape[1]) and number(x.shape[1]) % number(cells)))
        require(fits, f"input {x} must have shape (N, C * {cells}, {count})")
    return x.with_shape((x.shape[0], x.shape[1] // cells, *space))


@fold_patches.lowering
def fold_lowering(args: FoldArgs, x: Tensor, sizes: Tensor, patch: Tensor) -> Tensor:
    space, kernel = shapes.contents(sizes), list(map(int, shapes.contents(patch)))
    window, pads, positions = args.window_args().geometry(tuple(space), kernel)
    batch, channels, cells = x.shape[0], x.shape[1] // math.prod(kernel), math.prod(kernel)
    patches = x.reshape(batch, channels, cells, x.shape[2]).transpose(0, 3, 2, 1)
    padded = [size + start + end for size, (start, end) in zip(space, pads, strict=True)]
    images = fold(
        patches.reshape(batch, *map(number, positions), *kernel, channels), window, (batch, *padded, channels)
    )
    inside = (slice(start, start + size) for size, (start, _) in zip(space, pads, strict=True))
    return images[(slice(None), *inside)].moveaxis(-1, 1)
