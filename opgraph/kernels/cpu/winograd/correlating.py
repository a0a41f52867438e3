"""The kernels of a convolution's gradient in the filters: by the points of two images, and directly for a few taps."""

from opgraph.ir.core import Shaped
from opgraph.kernels.buffers import View
from opgraph.kernels.cpu import calling
from opgraph.kernels.cpu.axes import list_multiples
from opgraph.kernels.cpu.calling import native
from opgraph.kernels.cpu.intrinsics import Pointer, at, stack_words
from opgraph.kernels.cpu.register_tile import TALLEST, WIDEST, Left, Matrix, multipliers, multiply_panel, panel_start
from opgraph.kernels.cpu.winograd.strip_code import LANES
from opgraph.kernels.cpu.winograd.strips import (
    Images,
    Points,
    Squares,
    Strips,
    copy_strip,
    copy_vectors,
    images_of,
    points_of,
    scratch_points,
    strips_of,
    transform_strips,
)
from opgraph.kernels.cpu.winograd.transforms import PATCH, POINTS
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.launches import NativeLaunch


class WinogradSums(Shaped):
    """For each thread and point, the channels of the images times the filters of the gradient."""

    patches: Squares


class DirectSums(WinogradSums):
    """The same for each tap, where the third input wants it."""


def launches(instruction: Instruction[WinogradSums], threads: int) -> list[NativeLaunch]:
    (x, y), (sums,), patches = instruction.reads, instruction.outputs, instruction.primitive.patches
    strips, parts = strips_of(y, patches.step), sums.shape[0]
    images = images_of(x, patches), images_of(y, Squares(patches.step, patches.step))
    scratch = (scratch_points(threads, strips, each.channels) for each in images)
    return [
        calling.launch(
            winograd_sums, *images, strips, *scratch, sums, parts, multipliers(y.dtype), tasks=parts, parallel=True
        )
    ]


def direct_launches(instruction: Instruction, threads: int) -> list[NativeLaunch]:
    (x, y, wanted), (sums,), patches = instruction.reads, instruction.outputs, instruction.primitive.patches
    strips, (parts, _, stride) = strips_of(y, patches.step), sums.shape
    images = images_of(x, patches), images_of(y, Squares(patches.step, patches.step))
    scratch = View.allocate((threads, PATCH * strips.span * (x.shape[-1] + stride) + LANES), y.dtype)
    arguments = *images, strips, wanted, scratch, scratch.shape[1], sums, stride, parts, multipliers(y.dtype)
    return [calling.launch(direct_sums, *arguments, tasks=parts, parallel=True)]


@native
def winograd_sums(
    task: int,
    worker: int,
    x: Images,
    y: Images,
    strips: Strips,
    of_x: Points,
    of_y: Points,
    sums: Pointer,
    parts: int,
    code: Pointer,
) -> None:
    """At each point, the sum over this task's tiles of (the patch's channels) times (the tile's filters)."""
    row_offsets, depth_offsets = stack_words(x.channels + TALLEST), stack_words(strips.at_once * strips.tiles)
    list_multiples(1, x.channels, TALLEST, row_offsets)
    list_multiples(of_x.tile_stride, strips.at_once * strips.tiles, 0, depth_offsets)
    v, m, stride = points_of(worker, of_x), points_of(worker, of_y), of_y.tile_stride
    start, stop = strips.total * task // parts, strips.total * (task + 1) // parts
    first = start
    while first < stop:
        count = min(strips.at_once, stop - first)
        transform_strips(x, strips, first, count, of_x, v)
        transform_strips(y, strips, first, count, of_y, m)
        for point in range(POINTS):
            a = Left(at(v, point * of_x.point_stride), row_offsets, x.channels, depth_offsets, count * strips.tiles)
            b, c = at(m, point * of_y.point_stride), at(sums, (task * POINTS + point) * (x.channels + TALLEST) * stride)
            _multiply(code, a, b, c, stride, first > start)
        first += count


@native
def direct_sums(
    task: int,
    worker: int,
    x: Images,
    y: Images,
    strips: Strips,
    wanted: Pointer,
    scratch: Pointer,
    scratch_size: int,
    sums: Pointer,
    stride: int,
    parts: int,
    code: Pointer,
) -> None:
    """For each wanted tap and channel, a row of sums over this task's pixels. The other rows are not written."""
    side = y.squares.side
    kernel = PATCH + 1 - side
    run, size = kernel * x.channels, kernel**2 * x.channels
    places, taps, pixels = stack_words(size), stack_words(size + TALLEST), stack_words(side * y.width)
    count = 0
    for place in range(size):
        if wanted[place]:
            places[count], taps[count] = place, place // run * strips.span * x.channels + place % run
            count += 1
    if not count:
        return
    for spare in range(TALLEST):
        taps[count + spare] = 0
    for pixel in range(side * y.width):
        pixels[pixel] = (pixel // y.width * strips.span + pixel % y.width) * x.channels

    tiles, own = at(scratch, worker * scratch_size), at(sums, task * (size + TALLEST) * stride)
    patches = at(tiles, side * y.width * stride)
    start, stop = strips.total * task // parts, strips.total * (task + 1) // parts
    for number in range(start, stop):
        copy_strip(x, strips, number, strips.span, x.channels, patches)
        copy_strip(y, strips, number, y.width, stride, tiles)
        rows = min(side, y.height - number % strips.per_image * side)
        _multiply(code, Left(patches, taps, count, pixels, rows * y.width), tiles, own, stride, number > start)
    for moved in range(count):  # from the last, as no row lies after its place
        row = count - 1 - moved
        copy_vectors(at(own, row * stride), stride, at(own, places[row] * stride))


@native
def _multiply(code: Pointer, a: Left, b: Pointer, c: Pointer, stride: int, add: bool) -> None:
    vectors = stride // LANES
    for panel in range((vectors + WIDEST - 1) // WIDEST):
        left, right = panel_start(panel, vectors), panel_start(panel + 1, vectors)
        b_panel, c_panel = Matrix(at(b, left * LANES), stride), Matrix(at(c, left * LANES), stride)
        multiply_panel(code, a, b_panel, right - left, c_panel, add)
