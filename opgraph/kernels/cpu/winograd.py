"""3 x 3 convolutions and their filter gradients by Winograd's algorithm.

A strip is one row of 4 x 4 tiles. A task transforms a few strips into scratch memory, multiplies at each of the
36 points, and transforms back, all within the cache. Padding is read from a row of zeros, so nothing is copied.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from opgraph.kernels import lazy
from opgraph.kernels.cpu import calling, host, simd
from opgraph.kernels.cpu.calling import native
from opgraph.kernels.cpu.intrinsics import Pointer, as_word, at, call_kernel, stack_words
from opgraph.kernels.cpu.product_blocks import panel_width
from opgraph.kernels.cpu.register_tile import TALLEST, multiply_panel, next_width
from opgraph.kernels.cpu.tiles import Tiles, cut_epilogue, locate_tile
from opgraph.kernels.cpu.winograd_transforms import (
    PATCH,
    POINTS,
    TILE,
    filter_matrix,
    patch_to_points,
    points_to_tile,
    tile_to_points,
)
from opgraph.kernels.lazy import Tensor, Window
from opgraph.kernels.storage import View, ceil_divide
from opgraph.kernels.work import Instruction, Map, NativeLaunch

_FEWEST_CHANNELS = 12
_LEAST_WORK = 2**17  # pixels times channels times filters, below which the transforms are not repaid
_MOST_OVERHANG = 1.8
_WIDEST_IMAGE = 2048
_CACHED_FILTERS = 128 * 128  # more must come from memory, for which an image must have enough tiles
_FEWEST_TILES = 16
_TILES_AT_ONCE = 24
_DEPTH_BLOCK = 64  # short, as the transform back magnifies the rounding of each sum


def expand(node: Tensor, threads: int) -> Tensor | None:
    """A convolution or a correlation in terms of these kernels, where that is quicker."""
    if node.op not in ("convolve", "correlate") or node.dtype != np.float32:
        return None
    (x, other), (how,) = node.inputs, node.attrs
    if how.window != Window((3, 3), (1, 1), (1, 1)) or how.groups > 1:
        return None
    _, height, width, filters = (node if node.op == "convolve" else other).shape
    channels, tiles = x.shape[-1], ceil_divide(height, TILE) * ceil_divide(width, TILE)
    fits = channels * filters <= _CACHED_FILTERS or (node.op == "convolve" and tiles >= _FEWEST_TILES)
    gains = min(channels, filters) >= _FEWEST_CHANNELS and height * width * channels * filters >= _LEAST_WORK
    if not (fits and gains and tiles * TILE**2 <= _MOST_OVERHANG * height * width and width <= _WIDEST_IMAGE):
        return None

    lanes, corner = host.lanes(x.dtype), tuple(start for start, _ in how.pads)
    vectors, matrix = ceil_divide(filters, lanes), lazy.constant(filter_matrix(), x.dtype)
    if node.op == "convolve":
        columns = panel_width(vectors) * lanes
        panels = lazy.pad(other, [(0, -filters % columns), *[(0, 0)] * 3]).reshape(-1, columns, 3, 3, channels)
        return Tensor(
            "winograd", [x, lazy.contract(matrix, "xij", panels, "pmijc", "xpcm")], node.shape, x.dtype, corner
        )
    parts = min(threads, x.shape[0] * ceil_divide(height, TILE))
    sums = Tensor("winograd_sums", [x, other], (parts, POINTS, channels + TALLEST, vectors * lanes), x.dtype, corner)
    return lazy.contract(matrix, "xij", sums[:, :, :channels, :filters].sum(0), "xcm", "ijcm").moveaxis(-1, 0)


class Images(NamedTuple):
    data: Pointer
    height: int
    width: int
    channels: int
    top: int
    left: int
    zeros: Pointer


class Strips(NamedTuple):
    total: int
    per_image: int
    tiles: int
    at_once: int


class Points(NamedTuple):
    """Scratch memory of shape (workers, 36, tiles, channels)."""

    data: Pointer
    point_stride: int
    tile_stride: int


def _images(x: View, corner: tuple[int, int]) -> Images:
    _, height, width, channels = x.shape
    return Images(x, height, width, channels, *corner, View.of_constant(np.zeros(channels, x.dtype)))


def _strips(y: View, tiles_at_once: int) -> Strips:
    per_image, tiles = ceil_divide(y.shape[1], TILE), ceil_divide(y.shape[2], TILE)
    return Strips(
        y.shape[0] * per_image, per_image, tiles, min(ceil_divide(tiles_at_once, tiles), y.shape[0] * per_image)
    )


def _points(threads: int, strips: Strips, channels: int, dtype: np.dtype[np.float32]) -> Points:
    stride = ceil_divide(channels, host.lanes(dtype)) * host.lanes(dtype)
    line = host.CACHE_LINE // dtype.itemsize
    size = (
        ceil_divide((strips.at_once * strips.tiles + TALLEST) * stride, line) | 1
    ) * line  # odd, for the cache's sets
    return Points(View.allocate((threads, POINTS, size), dtype), size, stride)


def convolution_launches(instruction: Instruction, epilogue: Map | None, threads: int) -> list[NativeLaunch]:
    (x, filters), (y,), (corner,) = instruction.reads, instruction.outputs, instruction.attrs
    strips, (_, panels, _, columns) = _strips(y, _TILES_AT_ONCE), filters.shape
    strips = strips._replace(at_once=min(strips.at_once, ceil_divide(strips.total * panels, threads)))
    groups = ceil_divide(strips.total, strips.at_once)
    # Tasks that share strips transform them again, so the filters are cut only to fit the cache or feed the threads.
    shares = max(
        ceil_divide(panels * columns, 128), threads // math.gcd(groups, threads) if groups < 4 * threads else 1
    )
    block = ceil_divide(panels, shares) * columns
    strip = View.allocate((threads, TILE * y.shape[2] + 1, block), y.dtype)  # the last row takes what overhangs
    tiles, operand, finishers = cut_epilogue(instruction, epilogue, strip, block, TILE * y.shape[2], block)
    scratch = [_points(threads, strips, channels, y.dtype) for channels in (x.shape[-1], block)]
    arguments = (_images(x, corner), filters, panels, columns, strips, *scratch, strip, y.shape[2], tiles, operand)
    return [calling.launch(winograd, *arguments, tasks=groups * tiles.grid[-1], parallel=True), *finishers]


def sums_launches(instruction: Instruction, threads: int) -> list[NativeLaunch]:
    (x, y), (sums,), (corner,) = instruction.reads, instruction.outputs, instruction.attrs
    strips, parts = _strips(y, _TILES_AT_ONCE), sums.shape[0]
    scratch = [_points(threads, strips, each.shape[-1], y.dtype) for each in (x, y)]
    return [
        calling.launch(
            winograd_sums,
            _images(x, corner),
            _images(y, (0, 0)),
            strips,
            *scratch,
            sums,
            parts,
            tasks=parts,
            parallel=True,
        )
    ]


@native
def _ramp(words: Pointer, count: int, step: Any) -> None:
    for i in range(count):
        words[i] = i * step


@native
def _to_points(x: Images, side: Any, strips: Strips, first: int, count: int, points: Points, target: Pointer) -> None:
    """Transforms the squares of `count` strips: patches if their side is 6, and tiles if it is 4."""
    lanes, sources, targets = simd.lanes(target), stack_words(POINTS), stack_words(POINTS)
    zeros = (as_word(x.zeros) - as_word(x.data)) // 4
    _ramp(targets, POINTS, points.point_stride)
    for strip in range(count):
        image, row = divmod(first + strip, strips.per_image)
        for tile in range(strips.tiles):
            top, left = row * TILE - x.top, tile * TILE - x.left
            for i in range(side):
                start, inside = ((image * x.height + top + i) * x.width + left) * x.channels, 0 <= top + i < x.height
                for j in range(side):
                    sources[i * side + j] = start + j * x.channels if inside and 0 <= left + j < x.width else zeros
            cells = at(target, (strip * strips.tiles + tile) * points.tile_stride)
            for vector in range(points.tile_stride // lanes):
                channel = vector * lanes
                if side == PATCH:
                    patch_to_points(at(x.data, channel), sources, x.channels - channel, at(cells, channel), targets)
                else:
                    tile_to_points(at(x.data, channel), sources, x.channels - channel, at(cells, channel), targets)


@native
def winograd(
    task: int,
    worker: int,
    x: Images,
    filters: Pointer,
    panels: int,
    columns: int,
    strips: Strips,
    inputs: Points,
    outputs: Points,
    strip: Pointer,
    width: int,
    tiles: Tiles,
    operand: int,
) -> None:
    lanes, block = simd.lanes(filters), outputs.tile_stride
    group, share = divmod(task, tiles.grid[2])
    first = group * strips.at_once
    count = min(strips.at_once, strips.total - first)
    rows, vectors = count * strips.tiles, (min(block, tiles.columns - share * block) + lanes - 1) // lanes
    row_offsets, depth_offsets = stack_words(rows + TALLEST), stack_words(_DEPTH_BLOCK)
    sources, targets, words = stack_words(POINTS), stack_words(TILE * TILE), stack_words(3 * tiles.operand_count)
    v, m = (
        at(inputs.data, worker * POINTS * inputs.point_stride),
        at(outputs.data, worker * POINTS * outputs.point_stride),
    )
    _to_points(x, np.int64(PATCH), strips, first, count, inputs, v)

    for row in range(rows + TALLEST):
        row_offsets[row] = min(row, rows - 1) * inputs.tile_stride
    _ramp(depth_offsets, min(_DEPTH_BLOCK, x.channels), np.int64(1))
    for point in range(POINTS):
        for panel in range((vectors * lanes + columns - 1) // columns):
            b = at(filters, (point * panels + share * block // columns + panel) * x.channels * columns)
            c = at(m, point * outputs.point_stride + panel * columns)
            wide = min(columns // lanes, vectors - panel * columns // lanes)
            level = 0
            while level < x.channels:
                a, depth = at(v, point * inputs.point_stride + level), min(_DEPTH_BLOCK, x.channels - level)
                multiply_panel(
                    a,
                    row_offsets,
                    rows,
                    depth_offsets,
                    depth,
                    at(b, level * columns),
                    columns,
                    wide,
                    c,
                    block,
                    level > 0,
                )
                level += depth

    pixels = at(strip, worker * (TILE * width + 1) * block)
    _ramp(sources, POINTS, outputs.point_stride)
    for done in range(count):
        for tile in range(strips.tiles):
            for i in range(TILE):
                for j in range(TILE):
                    targets[i * TILE + j] = (
                        i * width + tile * TILE + j if tile * TILE + j < width else TILE * width
                    ) * block
            for vector in range(vectors):
                cell = (done * strips.tiles + tile) * block + vector * lanes
                points_to_tile(at(m, cell), sources, lanes, at(pixels, vector * lanes), targets)
        strip_rows, strip_columns = locate_tile(tiles, (first + done) * tiles.grid[2] + share, words)
        words[3 * operand] = as_word(pixels)
        call_kernel(tiles.body, words, strip_rows, strip_columns)


@native
def winograd_sums(
    task: int,
    worker: int,
    x: Images,
    y: Images,
    strips: Strips,
    inputs: Points,
    outputs: Points,
    sums: Pointer,
    parts: int,
) -> None:
    """At each point, the sum over this task's tiles of (the patch's channels) times (the tile's filters)."""
    lanes, stride = simd.lanes(sums), outputs.tile_stride
    row_offsets, depth_offsets = stack_words(x.channels + TALLEST), stack_words(strips.at_once * strips.tiles)
    for row in range(x.channels + TALLEST):
        row_offsets[row] = min(row, x.channels - 1)
    _ramp(depth_offsets, strips.at_once * strips.tiles, inputs.tile_stride)
    v, m = (
        at(inputs.data, worker * POINTS * inputs.point_stride),
        at(outputs.data, worker * POINTS * outputs.point_stride),
    )
    start, stop = strips.total * task // parts, strips.total * (task + 1) // parts
    first, vectors = start, stride // lanes
    while first < stop:
        count = min(strips.at_once, stop - first)
        _to_points(x, np.int64(PATCH), strips, first, count, inputs, v)
        _to_points(y, np.int64(TILE), strips, first, count, outputs, m)
        for point in range(POINTS):
            a, b = at(v, point * inputs.point_stride), at(m, point * outputs.point_stride)
            c = at(sums, (task * POINTS + point) * (x.channels + TALLEST) * stride)
            done = 0
            while done < vectors:
                wide = next_width(vectors - done)
                column, depth = done * lanes, count * strips.tiles
                multiply_panel(
                    a,
                    row_offsets,
                    x.channels,
                    depth_offsets,
                    depth,
                    at(b, column),
                    stride,
                    wide,
                    at(c, column),
                    stride,
                    first > start,
                )
                done += wide
        first += count
