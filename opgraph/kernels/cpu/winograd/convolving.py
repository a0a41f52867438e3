"""The convolution's kernel. It multiplies the safe tiles' points by the filters', and sums the others directly."""

import math
from typing import NamedTuple

from opgraph.ir.core import Shaped
from opgraph.kernels.buffers import View
from opgraph.kernels.cpu import calling, simd
from opgraph.kernels.cpu.axes import list_multiples
from opgraph.kernels.cpu.intrinsics import Pointer, as_word, at, call_function, call_kernel, stack_words
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.cpu.loop_code import OPERAND_WORDS
from opgraph.kernels.cpu.prefetching import MOST_PAIRS, one_run
from opgraph.kernels.cpu.register_tile import TALLEST, Left, Matrix, multipliers, multiply_and_fetch
from opgraph.kernels.cpu.tiles import Tiles, cut_epilogue, locate_tile
from opgraph.kernels.cpu.winograd import screening, strip_code, tiling
from opgraph.kernels.cpu.winograd.screening import Screen
from opgraph.kernels.cpu.winograd.strip_code import LANES, Cells, Pixels
from opgraph.kernels.cpu.winograd.tiling import Images, Points, Squares, Strips
from opgraph.kernels.cpu.winograd.transforms import PATCH, POINTS
from opgraph.kernels.instructions import Gemm, Instruction, Map
from opgraph.kernels.launches import NativeLaunch
from opgraph.sizes import ceil_divide, lifted, minimum

_FILTERS_AT_ONCE = 128
_DEPTH_BLOCK = 64  # short, as the transform back magnifies the rounding of each sum


class Winograd(Gemm, Shaped):
    """A convolution, from the images, the filters' points, their taps, and how many of each filter's are 0."""

    patches: Squares


class Filters(NamedTuple):
    points: Pointer
    """Of shape (36, panels, channels, columns)."""
    taps: Pointer
    """Of shape (panels, side, side, channels, columns)."""
    panels: int
    columns: int
    multipliers: Pointer


class Direct(NamedTuple):
    """Scratch memory for the tiles that are not safe: a strip of the padded image, and its results."""

    patches: Pointer
    patches_size: int
    sums: Pointer
    sums_size: int


class Result(NamedTuple):
    """Scratch memory for one strip of the result, on its way to the epilogue."""

    data: Pointer
    side: int
    width: int
    transform: int
    epilogue: Tiles
    operand: int


class Job(NamedTuple):
    x: Images
    filters: Filters
    strips: Strips
    inputs: Points
    outputs: Points
    direct: Direct
    y: Result


def launches(instruction: Instruction[Winograd], threads: int, epilogue: Map | None = None) -> list[NativeLaunch]:
    (x, w, taps, zero_counts), (y,) = instruction.reads, instruction.outputs
    squares = instruction.primitive.patches
    side, width = squares.step, y.shape[2]
    filters = Filters(w, taps, w.shape[1], w.shape[3], multipliers(w.dtype))
    strips = tiling.strips_of(y, side)
    strips = strips._replace(at_once=minimum(strips.at_once, ceil_divide(strips.total * filters.panels, threads)))
    groups = ceil_divide(strips.total, strips.at_once)
    shares = _shares(groups, filters.panels * filters.columns, threads)
    block = ceil_divide(filters.panels, shares) * filters.columns

    pixels = View.allocate((threads, side * width + 1, block), y.dtype)  # the extra one takes writes past the edge
    tiles, operand, finishers = cut_epilogue(instruction, epilogue, pixels, block, side * width, block)
    result = Result(pixels, side, width, strip_code.address_of(side, to_points=False), tiles, operand)
    inputs, outputs = (tiling.scratch_points(threads, strips, channels) for channels in (x.shape[-1], block))
    screen = screening.screen_for(y, side, strips, zero_counts, instruction.primitive.depth, threads)
    patches = View.allocate((threads, PATCH * strips.span * x.shape[-1] + LANES), y.dtype)
    sums = View.allocate((threads, (side * width + TALLEST) * block), y.dtype)
    direct = Direct(patches, patches.shape[1], sums, sums.shape[1])
    job = Job(tiling.images_of(x, squares), filters, strips, inputs, outputs, direct, result)
    return [calling.launch(winograd, job, screen, tasks=groups * tiles.grid[-1], parallel=True), *finishers]


@lifted
def _shares(groups: int, filters: int, threads: int) -> int:
    """Into how many shares to cut the filters.

    Each share transforms the same strips again, so there are only enough to fit the cache and keep the threads busy.
    """
    for_threads = threads // math.gcd(groups, threads) if groups < 4 * threads else 1
    return max(ceil_divide(filters, _FILTERS_AT_ONCE), for_threads)


@native
def winograd(task: int, worker: int, job: Job, screen: Screen) -> None:
    x, _, strips, inputs, outputs, _, y = job
    block, shares = outputs.tile_stride, y.epilogue.grid[2]
    group, share = divmod(task, shares)
    first, columns = group * strips.at_once, min(block, y.epilogue.columns - share * block)
    count = min(strips.at_once, strips.total - first)
    safe, words = stack_words(count * strips.tiles), stack_words(OPERAND_WORDS * y.epilogue.operand_count)
    input_points, output_points = tiling.points_of(worker, inputs), tiling.points_of(worker, outputs)
    safe_count = screening.mark_safe(screen, worker, x, strips, first, count, safe)
    if safe_count:
        tiling.transform_strips(x, strips, first, count, inputs, input_points)
        _multiply_points(job, input_points, count * strips.tiles, share * block, columns, output_points)

    pixels = at(y.data, worker * (y.side * y.width + 1) * block)
    for done in range(count):
        if safe_count:
            points = Cells(at(output_points, done * strips.tiles * block), outputs.point_stride, block)
            image = Pixels(pixels, at(pixels, y.side * y.width * block), y.side, y.width, block, columns)
            call_function(y.transform, (image, points, 0, 0, y.side, strips.tiles))
        if safe_count < count * strips.tiles:
            _sum_directly(job, worker, first + done, at(safe, done * strips.tiles), share * block, columns, pixels)
        strip_rows, _ = locate_tile(y.epilogue, (first + done) * shares + share, words)
        words[OPERAND_WORDS * y.operand] = as_word(pixels)
        call_kernel(y.epilogue.body, words, strip_rows, columns)


@native
def _multiply_points(
    job: Job, input_points: Pointer, tiles: int, first: int, columns: int, output_points: Pointer
) -> None:
    """At each point, multiplies the tiles by `columns` filters from the `first` on."""
    channels, filters, inputs, outputs = job.x.channels, job.filters, job.inputs, job.outputs
    rows, depths = stack_words(tiles + TALLEST), stack_words(_DEPTH_BLOCK)
    list_multiples(inputs.tile_stride, tiles, TALLEST, rows)
    list_multiples(1, _DEPTH_BLOCK, 0, depths)
    for point in range(POINTS):
        a = Left(at(input_points, point * inputs.point_stride), rows, tiles, depths, channels)
        b = at(filters.points, (point * filters.panels * filters.columns + first) * channels)
        c = Matrix(at(output_points, point * outputs.point_stride), outputs.tile_stride)
        _multiply(a, filters, b, channels, columns, c, False, at(b, filters.panels * filters.columns * channels))


@native
def _multiply(
    a: Left, filters: Filters, b: Pointer, panel_depth: int, columns: int, c: Matrix, add: bool, following: Pointer
) -> None:
    """c = a b, or with `add` c += a b. The columns of `a` are contiguous, so one list of offsets serves each block.

    `following` is the `b` of the next call, which is prefetched.
    """
    addresses = stack_words(MOST_PAIRS)
    for panel in range((columns + filters.columns - 1) // filters.columns):
        column = panel * filters.columns
        vectors = (min(filters.columns, columns - column) + LANES - 1) // LANES
        k = 0
        while k < a.depth:
            depth = min(_DEPTH_BLOCK, a.depth - k)
            left = Left(at(a.data, k), a.row_offsets, a.rows, a.depth_offsets, depth)
            right = Matrix(at(b, column * panel_depth + k * filters.columns), filters.columns)
            target = Matrix(at(c.data, column), c.row_stride)
            ahead = at(right.data, depth * filters.columns)
            if k + depth == a.depth and column + filters.columns >= columns:
                ahead = following
            fetches = one_run(addresses, as_word(ahead), depth * filters.columns * simd.itemsize(b))
            multiply_and_fetch(filters.multipliers, left, right, vectors, target, add or k > 0, fetches)
            k += depth


@native
def _sum_directly(job: Job, worker: int, number: int, safe: Pointer, first: int, columns: int, pixels: Pointer) -> None:
    """Writes over the pixels of one strip's tiles that are not safe."""
    x, filters, strips, _, outputs, direct, y = job
    places, corners = stack_words(y.side * y.width), stack_words(y.side * y.width + TALLEST)
    depths, count = stack_words(_DEPTH_BLOCK), 0
    for tile in range(strips.tiles):
        for row in range(0 if safe[tile] else y.side):
            for column in range(tile * y.side, min((tile + 1) * y.side, y.width)):
                places[count], corners[count] = row * y.width + column, (row * strips.span + column) * x.channels
                count += 1
    if not count:
        return
    for spare in range(TALLEST):
        corners[count + spare] = 0
    list_multiples(1, _DEPTH_BLOCK, 0, depths)

    patches = at(direct.patches, worker * direct.patches_size)
    sums = Matrix(at(direct.sums, worker * direct.sums_size), outputs.tile_stride)
    tiling.copy_strip(x, strips, number, strips.span, x.channels, patches)
    kernel = PATCH + 1 - y.side
    run = kernel * x.channels  # a row of a window
    for row in range(kernel):
        a = Left(at(patches, row * strips.span * x.channels), corners, count, depths, run)
        b = at(filters.taps, first * kernel * run + row * run * filters.columns)
        _multiply(a, filters, b, kernel * run, columns, sums, row > 0, at(b, run * filters.columns))
    for i in range(count):
        tiling.copy_vectors(at(sums.data, i * sums.row_stride), columns, at(pixels, places[i] * sums.row_stride))
