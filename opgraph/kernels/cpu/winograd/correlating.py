"""The kernel that multiplies the points of two images, for a convolution's gradient in the filters."""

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
    images_of,
    points_of,
    scratch_points,
    strips_of,
    transform_strips,
)
from opgraph.kernels.cpu.winograd.transforms import POINTS
from opgraph.kernels.work import Instruction, NativeLaunch


def launches(instruction: Instruction, threads: int) -> list[NativeLaunch]:
    (x, y), (sums,), (patches,) = instruction.reads, instruction.outputs, instruction.attrs
    strips, parts = strips_of(y, patches.step), sums.shape[0]
    images = images_of(x, patches), images_of(y, Squares(patches.step, patches.step))
    scratch = (scratch_points(threads, strips, each.channels) for each in images)
    return [
        calling.launch(
            winograd_sums, *images, strips, *scratch, sums, parts, multipliers(y.dtype), tasks=parts, parallel=True
        )
    ]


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
    first, vectors = start, stride // LANES
    while first < stop:
        count = min(strips.at_once, stop - first)
        transform_strips(x, strips, first, count, of_x, v)
        transform_strips(y, strips, first, count, of_y, m)
        for point in range(POINTS):
            a = Left(at(v, point * of_x.point_stride), row_offsets, x.channels, depth_offsets, count * strips.tiles)
            b, c = at(m, point * of_y.point_stride), at(sums, (task * POINTS + point) * (x.channels + TALLEST) * stride)
            for panel in range((vectors + WIDEST - 1) // WIDEST):
                left, right = panel_start(panel, vectors), panel_start(panel + 1, vectors)
                b_panel, c_panel = Matrix(at(b, left * LANES), stride), Matrix(at(c, left * LANES), stride)
                multiply_panel(code, a, b_panel, right - left, c_panel, first > start)
        first += count
