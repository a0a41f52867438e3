"""Images as strips of squares, and the scratch memory for their points."""

from typing import NamedTuple

import numpy as np

from opgraph.kernels.buffers import View
from opgraph.kernels.cpu import host, simd
from opgraph.kernels.cpu.intrinsics import Pointer, at, call_function
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.cpu.register_tile import TALLEST
from opgraph.kernels.cpu.winograd import strip_code
from opgraph.kernels.cpu.winograd.strip_code import DTYPE, LANES, Cells, Pixels
from opgraph.kernels.cpu.winograd.transforms import PATCH, POINTS
from opgraph.sizes import ceil_divide, minimum

_TILES_AT_ONCE = 24


class Squares(NamedTuple):
    """How an image is cut: into tiles, or into patches, which overlap and may begin in the padding."""

    side: int
    step: int
    top: int = 0
    left: int = 0


class Images(NamedTuple):
    data: Pointer
    zeros: Pointer
    height: int
    width: int
    channels: int
    squares: Squares
    transform: int


class Strips(NamedTuple):
    total: int
    per_image: int
    tiles: int
    """In one strip."""
    at_once: int
    """How many strips are transformed and multiplied together."""
    span: int
    """The width in pixels that a strip's patches cover."""


class Points(NamedTuple):
    """Scratch memory of shape (workers, 36, tiles, channels)."""

    data: Pointer
    point_stride: int
    tile_stride: int


def images_of(x: View, squares: Squares) -> Images:
    _, height, width, channels = x.shape
    zeros = View.of_constant(np.zeros(channels, DTYPE))
    transform = strip_code.address_of(squares.side, to_points=True)
    return Images(x, zeros, height, width, channels, squares, transform)


def strips_of(y: View, side: int) -> Strips:
    per_image, tiles = ceil_divide(y.shape[1], side), ceil_divide(y.shape[2], side)
    total = y.shape[0] * per_image
    at_once = minimum(ceil_divide(_TILES_AT_ONCE, tiles), total)
    return Strips(total, per_image, tiles, at_once, (tiles - 1) * side + PATCH)


def scratch_points(threads: int, strips: Strips, channels: int) -> Points:
    stride = ceil_divide(channels, LANES) * LANES
    size = host.in_odd_lines((strips.at_once * strips.tiles + TALLEST) * stride, DTYPE)
    return Points(View.allocate((threads, POINTS, size), DTYPE), size, stride)


@native
def points_of(worker: int, points: Points) -> Pointer:
    return at(points.data, worker * POINTS * points.point_stride)


@native
def transform_strips(x: Images, strips: Strips, first: int, count: int, points: Points, target: Pointer) -> None:
    for done in range(count):
        image, row = divmod(first + done, strips.per_image)
        data = at(x.data, image * x.height * x.width * x.channels)
        pixels = Pixels(data, x.zeros, x.height, x.width, x.channels, x.channels)
        cells = Cells(at(target, done * strips.tiles * points.tile_stride), points.point_stride, points.tile_stride)
        top = x.squares.top + row * x.squares.step
        call_function(x.transform, (pixels, cells, top, x.squares.left, x.squares.step, strips.tiles))


@native
def copy_strip(x: Images, strips: Strips, number: int, span: int, stride: int, target: Pointer) -> None:
    """Copies a strip's pixels with their padding, for direct sums: `span` to a row, and `stride` apart."""
    image, row = divmod(number, strips.per_image)
    for i in range(x.squares.side):
        top = x.squares.top + row * x.squares.step + i
        for j in range(span):
            left = x.squares.left + j
            is_inside = 0 <= top < x.height and 0 <= left < x.width
            source = at(x.data, ((image * x.height + top) * x.width + left) * x.channels) if is_inside else x.zeros
            copy_vectors(source, x.channels, at(target, (i * span + j) * stride))


@native
def copy_vectors(source: Pointer, count: int, target: Pointer) -> None:
    """The target is filled to a whole number of vectors, with zeros."""
    for vector in range((count + LANES - 1) // LANES):
        simd.store(target, vector * LANES, LANES, simd.load(source, vector * LANES, count - vector * LANES))
