"""The kernel that multiplies an image's points by the filters', for a convolution or its gradient in the images."""

import math
from typing import NamedTuple

from opgraph.kernels.cpu import calling
from opgraph.kernels.cpu.axes import list_multiples
from opgraph.kernels.cpu.calling import native
from opgraph.kernels.cpu.intrinsics import Pointer, as_word, at, call_function, call_kernel, stack_words
from opgraph.kernels.cpu.register_tile import TALLEST, Left, Matrix, multipliers, multiply_panel
from opgraph.kernels.cpu.tiles import Tiles, cut_epilogue, locate_tile
from opgraph.kernels.cpu.winograd import strip_code
from opgraph.kernels.cpu.winograd.strip_code import LANES, Strip
from opgraph.kernels.cpu.winograd.strips import (
    Images,
    Points,
    Strips,
    images_of,
    points_of,
    scratch_points,
    strips_of,
    transform_strips,
)
from opgraph.kernels.cpu.winograd.transforms import POINTS
from opgraph.kernels.storage import View, ceil_divide
from opgraph.kernels.work import Instruction, Map, NativeLaunch

_FILTERS_AT_ONCE = 128
_DEPTH_BLOCK = 64  # short, as the transform back magnifies the rounding of each sum


class Filters(NamedTuple):
    """Of shape (36, panels, channels, columns)."""

    data: Pointer
    panels: int
    columns: int
    multipliers: Pointer


class Result(NamedTuple):
    """Scratch memory for one strip of the result, on its way to the epilogue."""

    data: Pointer
    side: int
    width: int
    transform: int
    epilogue: Tiles
    operand: int


def launches(instruction: Instruction, epilogue: Map | None, threads: int) -> list[NativeLaunch]:
    (x, w), (y,), (squares, side, _) = instruction.reads, instruction.outputs, instruction.attrs
    filters, width = Filters(w, w.shape[1], w.shape[3], multipliers(w.dtype)), y.shape[2]
    strips = strips_of(y, side)
    strips = strips._replace(at_once=min(strips.at_once, ceil_divide(strips.total * filters.panels, threads)))
    groups = ceil_divide(strips.total, strips.at_once)
    # Tasks that share strips transform them again, so the filters are cut only to fit the cache or feed the threads.
    for_threads = threads // math.gcd(groups, threads) if groups < 4 * threads else 1
    shares = max(ceil_divide(filters.panels * filters.columns, _FILTERS_AT_ONCE), for_threads)
    block = ceil_divide(filters.panels, shares) * filters.columns

    pixels = View.allocate((threads, side * width + 1, block), y.dtype)  # the last takes what overhangs
    tiles, operand, finishers = cut_epilogue(instruction, epilogue, pixels, block, side * width, block)
    result = Result(pixels, side, width, strip_code.address_of(side, to_points=False), tiles, operand)
    inputs, outputs = (scratch_points(threads, strips, channels) for channels in (x.shape[-1], block))
    arguments = images_of(x, squares), filters, strips, inputs, outputs, result
    return [calling.launch(winograd, *arguments, tasks=groups * tiles.grid[-1], parallel=True), *finishers]


@native
def winograd(
    task: int, worker: int, x: Images, filters: Filters, strips: Strips, inputs: Points, outputs: Points, y: Result
) -> None:
    block, shares = outputs.tile_stride, y.epilogue.grid[2]
    group, share = divmod(task, shares)
    first, columns = group * strips.at_once, min(block, y.epilogue.columns - share * block)
    count = min(strips.at_once, strips.total - first)
    v, m = points_of(worker, inputs), points_of(worker, outputs)
    transform_strips(x, strips, first, count, inputs, v)

    rows = count * strips.tiles
    row_offsets, depth_offsets = stack_words(rows + TALLEST), stack_words(_DEPTH_BLOCK)
    list_multiples(inputs.tile_stride, rows, TALLEST, row_offsets)
    list_multiples(1, min(_DEPTH_BLOCK, x.channels), 0, depth_offsets)
    for point in range(POINTS):
        for panel in range((columns + filters.columns - 1) // filters.columns):
            column = panel * filters.columns
            b = at(filters.data, (point * filters.panels * filters.columns + share * block + column) * x.channels)
            c = Matrix(at(m, point * outputs.point_stride + column), block)
            vectors = (min(filters.columns, columns - column) + LANES - 1) // LANES
            level = 0
            while level < x.channels:
                depth = min(_DEPTH_BLOCK, x.channels - level)
                a = Left(at(v, point * inputs.point_stride + level), row_offsets, rows, depth_offsets, depth)
                multiply_panel(
                    filters.multipliers,
                    a,
                    Matrix(at(b, level * filters.columns), filters.columns),
                    vectors,
                    c,
                    level > 0,
                )
                level += depth

    pixels, words = at(y.data, worker * (y.side * y.width + 1) * block), stack_words(3 * y.epilogue.operand_count)
    for done in range(count):
        strip = Strip(
            image=pixels,
            outside=at(pixels, y.side * y.width * block),
            points=at(m, done * strips.tiles * block),
            height=y.side,
            width=y.width,
            pixel_stride=block,
            channels=columns,
            top=0,
            left=0,
            step=y.side,
            squares=strips.tiles,
            point_stride=outputs.point_stride,
            square_stride=block,
        )
        call_function(y.transform, strip)
        strip_rows, _ = locate_tile(y.epilogue, (first + done) * shares + share, words)
        words[3 * y.operand] = as_word(pixels)
        call_kernel(y.epilogue.body, words, strip_rows, columns)
