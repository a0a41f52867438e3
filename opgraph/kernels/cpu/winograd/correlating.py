"""The kernels of a convolution's gradient in the filters: by the points of two images, and directly for a few taps."""

from typing import NamedTuple

from opgraph.ir.core import Shaped
from opgraph.kernels.buffers import View
from opgraph.kernels.cpu import calling
from opgraph.kernels.cpu.axes import list_multiples
from opgraph.kernels.cpu.intrinsics import Pointer, at, stack_words
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.cpu.register_tile import TALLEST, Left, multipliers, multiply_whole
from opgraph.kernels.cpu.winograd import tiling
from opgraph.kernels.cpu.winograd.strip_code import DTYPE, LANES
from opgraph.kernels.cpu.winograd.tiling import Images, Points, Squares, Strips
from opgraph.kernels.cpu.winograd.transforms import PATCH, POINTS
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.launches import NativeLaunch


class WinogradSums(Shaped):
    """For each thread and point, the channels of the images times the filters of the gradient."""

    patches: Squares


class DirectSums(WinogradSums):
    """The same for each tap in place of each point, but only where the third input is not 0."""


class Job(NamedTuple):
    x: Images
    y: Images
    strips: Strips
    sums: Pointer
    parts: int
    multipliers: Pointer


def _job(instruction: Instruction[WinogradSums]) -> Job:
    (x, y, *_), (sums,), patches = instruction.reads, instruction.outputs, instruction.primitive.patches
    images = tiling.images_of(x, patches), tiling.images_of(y, Squares(patches.step, patches.step))
    return Job(*images, tiling.strips_of(y, patches.step), sums, sums.shape[0], multipliers(y.dtype))


def launches(instruction: Instruction[WinogradSums], threads: int) -> list[NativeLaunch]:
    job = _job(instruction)
    scratch = (tiling.scratch_points(threads, job.strips, each.channels) for each in (job.x, job.y))
    return [calling.launch(winograd_sums, job, *scratch, tasks=job.parts, parallel=True)]


def direct_launches(instruction: Instruction[DirectSums], threads: int) -> list[NativeLaunch]:
    job, wanted, stride = _job(instruction), instruction.reads[2], instruction.outputs[0].shape[-1]
    size = PATCH * job.strips.span * (job.x.channels + stride) + LANES
    scratch = View.allocate((threads, size), DTYPE)
    return [calling.launch(direct_sums, job, wanted, scratch, size, stride, tasks=job.parts, parallel=True)]


@native
def winograd_sums(task: int, worker: int, job: Job, of_x: Points, of_y: Points) -> None:
    """At each point, the sum over this task's tiles of (the patch's channels) times (the tile's filters)."""
    x, y, strips, sums, parts, code = job
    row_offsets, depth_offsets = stack_words(x.channels + TALLEST), stack_words(strips.at_once * strips.tiles)
    list_multiples(1, x.channels, TALLEST, row_offsets)
    list_multiples(of_x.tile_stride, strips.at_once * strips.tiles, 0, depth_offsets)
    x_points, y_points = tiling.points_of(worker, of_x), tiling.points_of(worker, of_y)
    stride = of_y.tile_stride
    start, stop = strips.total * task // parts, strips.total * (task + 1) // parts
    first = start
    while first < stop:
        count = min(strips.at_once, stop - first)
        tiling.transform_strips(x, strips, first, count, of_x, x_points)
        tiling.transform_strips(y, strips, first, count, of_y, y_points)
        for point in range(POINTS):
            patches = at(x_points, point * of_x.point_stride)
            a = Left(patches, row_offsets, x.channels, depth_offsets, count * strips.tiles)
            b = at(y_points, point * of_y.point_stride)
            c = at(sums, (task * POINTS + point) * (x.channels + TALLEST) * stride)
            multiply_whole(code, a, b, c, stride, first > start)
        first += count


@native
def direct_sums(task: int, worker: int, job: Job, wanted: Pointer, scratch: Pointer, room: int, stride: int) -> None:
    """For each wanted tap and channel, a row of sums over this task's pixels. The other rows are not written."""
    x, y, strips, sums, parts, code = job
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

    tiles, own = at(scratch, worker * room), at(sums, task * (size + TALLEST) * stride)
    patches = at(tiles, side * y.width * stride)
    start, stop = strips.total * task // parts, strips.total * (task + 1) // parts
    for number in range(start, stop):
        tiling.copy_strip(x, strips, number, strips.span, x.channels, patches)
        tiling.copy_strip(y, strips, number, y.width, stride, tiles)
        rows = min(side, y.height - number % strips.per_image * side)
        multiply_whole(code, Left(patches, taps, count, pixels, rows * y.width), tiles, own, stride, number > start)
    for moved in range(count):  # each row moves down to its place, the last first so that none is overwritten
        row = count - 1 - moved
        tiling.copy_vectors(at(own, row * stride), stride, at(own, places[row] * stride))
