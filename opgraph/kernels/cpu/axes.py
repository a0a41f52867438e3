"""Several axes walked as one, which is what lets a convolution be a matrix product on a view."""

from collections.abc import Sequence
from typing import NamedTuple

from opgraph.kernels.buffers import coalesce
from opgraph.kernels.cpu.intrinsics import Pointer
from opgraph.kernels.cpu.jit import native


class Axes(NamedTuple):
    ndim: int
    sizes: Pointer
    strides: Pointer


def axes_of(shape: Sequence[int], strides: Sequence[int]) -> Axes:
    sizes, (steps,) = coalesce(shape, [strides])
    return Axes(len(sizes), sizes, steps)


@native
def offset_of(axes: Axes, index: int) -> int:
    """Where the element with this flat index lies."""
    offset = 0
    axis = axes.ndim - 1
    while axis:
        index, position = divmod(index, axes.sizes[axis])
        offset += position * axes.strides[axis]
        axis -= 1
    total: int = offset + index * axes.strides[0]
    return total


@native
def list_offsets(axes: Axes, first: int, count: int, offsets: Pointer) -> None:
    """The offsets of `count` elements from flat index `first` on."""
    size, stride = axes.sizes[axes.ndim - 1], axes.strides[axes.ndim - 1]
    done = 0
    while done < count:
        offset = offset_of(axes, first + done)
        run = min(count - done, size - (first + done) % size)
        for i in range(run):
            offsets[done + i] = offset + i * stride
        done += run


@native
def list_multiples(stride: int, count: int, repeats: int, offsets: Pointer) -> None:
    """The offsets of `count` elements along one axis, and then the last of them again `repeats` times."""
    for i in range(count + repeats):
        offsets[i] = min(i, count - 1) * stride
