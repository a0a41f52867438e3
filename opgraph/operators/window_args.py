"""The arguments that convolutions and pools share, in each of Caffe2's spellings."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from opgraph import ir
from opgraph.dims import D, Dim, Shape, known, number
from opgraph.ir import Tensor, Window
from opgraph.operators.arg_types import Integers, OrderArgs
from opgraph.operators.declare import require
from opgraph.operators.shapes import ceil_divide
from opgraph.schema import TensorSpec

PAD_VALID, PAD_SAME, PAD_CEIL = 1, 2, 3  # the codes of `legacy_pad`


class Geometry(NamedTuple):
    window: Window
    pads: list[tuple[int, int]]
    positions: Shape

    def padded(self, x: Tensor, value: float = 0) -> Tensor:
        """x has its channels last."""
        return ir.pad(x, [(0, 0), *self.pads, (0, 0)], value)


class PadArgs(OrderArgs):
    pad: int | Integers | None = None
    """For every side, or for both sides of each axis."""
    pads: Integers | None = None
    """All the starts, then all the ends."""
    pad_t: int | None = None
    pad_l: int | None = None
    pad_b: int | None = None
    pad_r: int | None = None

    def spelt(self, name: str, count: int, default: Sequence[int], sides: str = "hw") -> tuple[int, ...]:
        """The `count` values of an argument in any of its spellings, such as `stride`, `strides` or `stride_h`."""
        shared, each = getattr(self, name), getattr(self, name + "s")
        single = [getattr(self, f"{name}_{side}") for side in sides]
        if each is not None:
            values = each
        elif isinstance(shared, list):  # one for each axis, which for pads serves both of its sides
            values = shared * (len(sides) // 2)
        else:
            values = default if shared is None else [shared] * count
        require(len(values) == count, f"`{name}s` must have {count} values, but {list(values)} came")
        if any(value is not None for value in single):
            require(count == len(sides), f"`{name}_{sides[0]}` and its like are for 2-D images; use `{name}s`")
            values = [value if own is None else own for value, own in zip(values, single, strict=True)]
        return tuple(values)

    def explicit_pads(self, rank: int, may_crop: bool = False) -> list[tuple[int, int]]:
        pads = self.spelt("pad", 2 * rank, [0] * 2 * rank, "tlbr")
        require(may_crop or min(pads) >= 0, f"pads must not be negative, but {list(pads)} came")
        return list(zip(pads[:rank], pads[rank:], strict=True))

    def split(self, shape: tuple[D, ...]) -> tuple[D, tuple[D, ...], D]:
        """An image's batch, space and channels."""
        return (shape[0], shape[2:], shape[1]) if self.order == "NCHW" else (shape[0], shape[1:-1], shape[-1])

    def image(self, like: TensorSpec, space: Sequence[Dim], channels: Dim) -> TensorSpec:
        batch = like.shape[0]
        return like.with_shape((batch, channels, *space) if self.order == "NCHW" else (batch, *space, channels))


class WindowArgs(PadArgs):
    kernel: int | Integers | None = None
    """The window's size, along every axis or each."""
    kernels: Integers | None = None
    kernel_h: int | None = None
    kernel_w: int | None = None
    stride: int | Integers | None = None
    """1 if left out."""
    strides: Integers | None = None
    stride_h: int | None = None
    stride_w: int | None = None
    dilation: int | Integers | None = None
    """1 if left out."""
    dilations: Integers | None = None
    dilation_h: int | None = None
    dilation_w: int | None = None
    legacy_pad: Literal[0, 1, 2, 3] = 0
    """In place of the pads: 1 for none, 2 for a size of `ceil(in / stride)`, 3 for Caffe's rounding up."""

    def window(self, rank: int, kernel: Sequence[int] | None = None) -> Window:
        """`kernel` is the size that the weights imply."""
        ones = [1] * rank
        sizes = self.spelt("kernel", rank, kernel or [0] * rank)
        window = Window(sizes, self.spelt("stride", rank, ones), self.spelt("dilation", rank, ones))
        for name, values in zip(("kernel", "stride", "dilation"), window, strict=True):
            require(min(values) > 0, f"`{name}` must be given and positive along each axis, but is {list(values)}")
        if kernel is not None:
            require(tuple(kernel) == sizes, f"the kernel is {list(sizes)}, but the weights' is {list(kernel)}")
        return window

    def geometry(self, space: Shape, kernel: Sequence[int] | None = None) -> Geometry:
        window = self.window(len(space), kernel)
        pads, positions = [], []
        axes = zip(space, window.reaches, window.strides, self.explicit_pads(len(space)), strict=True)
        for size, reach, stride, explicit in axes:
            count, pad = self.slide(size, reach, stride, explicit)
            positions.append(count)
            pads.append(pad)
        return Geometry(window, pads, tuple(positions))

    def slide(self, size: Dim, reach: int, stride: int, explicit: tuple[int, int]) -> tuple[Dim, tuple[int, int]]:
        """How many positions a window takes along one axis, and the pads that they need."""
        start, end = (0, 0) if self.legacy_pad == PAD_VALID else explicit
        if self.legacy_pad == PAD_SAME:
            count = ceil_divide(size, stride)
        elif self.legacy_pad == PAD_CEIL:
            count = ceil_divide(size + 2 * start - reach, stride) + 1
            if known(size) and (count - 1) * stride >= size + start:  # that window would hold only padding
                count -= 1
        else:
            count = (size + start + end - reach) // stride + 1
        if not known(size):
            return count, (start, end)
        require(count > 0, f"a window of {reach} does not fit in an axis of {size}, padded by {start} and {end}")
        if self.legacy_pad in (PAD_SAME, PAD_CEIL):
            total = max(number((count - 1) * stride + reach - size), 0)
            start = total // 2 if self.legacy_pad == PAD_SAME else start
            end = max(total - start, 0)
        return count, (start, end)
