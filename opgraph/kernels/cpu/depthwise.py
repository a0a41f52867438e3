"""Depthwise convolutions over one or two axes, and both their gradients. They read an image where it lies, unpadded."""

import math
from typing import Any, NamedTuple

import numpy as np

from opgraph.dtypes import BYTE, INT8, DType
from opgraph.ir import Tensor, Window, math as m
from opgraph.ir.core import Shaped
from opgraph.ir.primitives.convolution import Bilinear, Convolve, ConvolveBack, Correlate, taps_first
from opgraph.ir.primitives.elementwise import Cast
from opgraph.ir.rewriting import beneath_views, source_of
from opgraph.kernels.buffers import View
from opgraph.kernels.cpu import calling, depthwise_code, host, simd
from opgraph.kernels.cpu.clamping import Clamp, as_clamp
from opgraph.kernels.cpu.depthwise_code import Line, Results, Slide
from opgraph.kernels.cpu.intrinsics import Pointer, as_word, at, call_function, call_kernel, pointer_like, stack_words
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.cpu.loop_code import OPERAND_WORDS
from opgraph.kernels.cpu.tiles import Tiles, cut_epilogue, locate_tile
from opgraph.kernels.instructions import Gemm, Instruction, Map
from opgraph.kernels.launches import NativeLaunch
from opgraph.sizes import ceil_divide, concrete, lifted, minimum

_MOST_CHANNELS = 256  # of a tile
_MOST_PIXELS = 256  # of a tile, whose epilogue may sum them in one float32 accumulator
_TILE_ELEMENTS = 8192  # so that a tile is still in the first-level cache for its epilogue
_SUMMED_PIXELS = 1024  # in a task of the filters' gradient
_LARGEST_REACH = 128  # of a window. It bounds the table of addresses, which is on the stack.
_TASKS_PER_THREAD = 4


class Axis(NamedTuple):
    """A window along one axis of an image.

    The image begins with `before` cells of padding. For a gradient, its cells lie `spread` apart, with zeros between.
    """

    taps: int
    stride: int
    dilation: int
    before: int
    spread: int = 1


class Depthwise(Gemm, Shaped):
    """From images, which may be bytes, and filters of shape (height, width, channels)."""

    down: Axis
    across: Axis

    def result_dtype(self, x: Tensor, w: Tensor) -> DType:
        return w.dtype


class DepthwiseSums(Shaped):
    """The gradient of such filters, in one part for each block of pixels."""

    down: Axis
    across: Axis

    def flops(self, sums: View, x: View, y: View) -> int:
        return 2 * y.size * sums.shape[1]


def specialize(node: Tensor, primitive: Bilinear) -> Tensor | None:
    a, b = node.inputs
    window, pads, groups = primitive.how
    filters = node if isinstance(primitive, Correlate) else b
    if filters.shape[0] != groups or filters.shape[-1] != 1:
        return None
    if node.ndim > 4 or max(*window.reaches, *window.strides) > _LARGEST_REACH:
        return None
    if isinstance(primitive, ConvolveBack):
        return _transposed(node, window, pads)
    axes = [
        Axis(taps, stride, dilation, before) for taps, stride, dilation, (before, _) in zip(*window, pads, strict=True)
    ]
    if isinstance(primitive, Convolve):
        return _convolved(*_on_bytes(a, b), axes, node)
    parts = a.shape[0] * ceil_divide(math.prod(b.shape[1:-1]), _SUMMED_PIXELS)
    sums = DepthwiseSums((parts, window.taps, groups), *_down_and_across(axes))(_as_images(a), _as_images(b))
    return sums.sum(0).moveaxis(-1, 0).reshape(*node.shape)


def _on_bytes(x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    """If the images are bytes times a scale, gives the bytes and the scaled filters instead."""
    scaled = source_of(x)
    if scaled.primitive is m.multiply:
        widened, scale = scaled.inputs
        holds_bytes = isinstance(widened.primitive, Cast) and widened.inputs[0].dtype in (BYTE, INT8)
        if holds_bytes and scale.size == 1 and scale.ndim <= widened.ndim:
            return beneath_views(x, lambda _: widened.inputs[0]), w * scale.reshape()
    return x, w


def _transposed(node: Tensor, window: Window, pads: tuple[tuple[int, int], ...]) -> Tensor:
    """The flipped filters, over an image with zeros between its cells."""
    y, w = node.inputs
    axes = [
        Axis(taps, 1, dilation, dilation * (taps - 1) - before, stride)
        for taps, stride, dilation, (before, _) in zip(*window, pads, strict=True)
    ]
    flipped = w[:, *[slice(None, None, -1)] * len(axes)]
    return _convolved(y, flipped, axes, node)


def _convolved(x: Tensor, w: Tensor, axes: list[Axis], node: Tensor) -> Tensor:
    shape, taps = _as_images(node).shape, math.prod(w.shape[1:])
    return Depthwise(shape, 1, 2, 1, taps, *_down_and_across(axes))(_as_images(x), taps_first(w)).reshape(*node.shape)


def _down_and_across(axes: list[Axis]) -> list[Axis]:
    """A convolution over one axis is taken as one over images of height 1."""
    return axes if len(axes) == 2 else [Axis(1, 1, 1, 0), *axes]


def _as_images(x: Tensor) -> Tensor:
    return x if x.ndim == 4 else x.reshape(x.shape[0], 1, *x.shape[1:])


class Job(NamedTuple):
    x: Pointer
    zeros: Pointer
    height: int
    width: int
    channels: int
    down: Axis
    across: Axis
    result_width: int
    code: int


class Epilogue(NamedTuple):
    tiles: Tiles
    operand: int
    only_clamps: int
    clamp: Clamp


def _job(instruction: Instruction[Depthwise | DepthwiseSums], y: View) -> Job:
    x, primitive = instruction.reads[0], instruction.primitive
    across = primitive.across
    slide = Slide(*concrete((across.taps, across.stride, across.dilation)))
    code = depthwise_code.address_of(x.dtype, y.dtype, slide, correlates=isinstance(primitive, DepthwiseSums))
    zeros = View.of_constant(np.zeros(_MOST_CHANNELS, x.dtype))
    _, height, width, channels = x.shape
    return Job(x, zeros, height, width, channels, primitive.down, across, y.shape[2], code)


def _channel_block(y: View) -> int:
    """The size that cuts the channels evenly into the fewest blocks of whole cache lines."""
    channels, line = y.shape[-1], host.CACHE_LINE // y.dtype.itemsize
    return ceil_divide(channels, ceil_divide(channels, _MOST_CHANNELS) * line) * line


def _is_parallel(y: View, taps: int) -> bool:
    return host.worth_sharing(y.size, (taps + 4) / host.lanes(y.dtype))


def launches(instruction: Instruction[Depthwise], threads: int, epilogue: Map | None = None) -> list[NativeLaunch]:
    (_, w), (y,) = instruction.reads, instruction.outputs
    images, height, width, _ = y.shape
    channels = _channel_block(y)
    pixels = _pixel_block(height, width, channels, ceil_divide(threads * _TASKS_PER_THREAD, images))
    scratch = View.allocate((threads, pixels * channels), y.dtype)
    tiles, operand, finishers = cut_epilogue(instruction, epilogue, scratch, channels, pixels, channels)
    clamp, job = as_clamp(epilogue, y.buffer), _job(instruction, y)
    identity = Clamp(View.of_constant(np.zeros(_MOST_CHANNELS, y.dtype)), -math.inf, math.inf)
    arguments = job, w, scratch, Epilogue(tiles, operand, int(clamp is not None), clamp or identity)
    parallel = _is_parallel(y, instruction.primitive.depth)
    return [calling.launch(depthwise, *arguments, tasks=math.prod(tiles.grid), parallel=parallel), *finishers]


@lifted
def _pixel_block(height: int, width: int, channels: int, least_blocks: int) -> int:
    """The pixels of a tile: whole lines of the result, unless one line is too long."""
    if width > _MOST_PIXELS:
        return _MOST_PIXELS
    fitting = min(_TILE_ELEMENTS // channels, _MOST_PIXELS) // width
    return width * max(min(fitting, height // least_blocks), 1)


def sums_launches(instruction: Instruction[DepthwiseSums], threads: int) -> list[NativeLaunch]:
    (_, y), (sums,) = instruction.reads, instruction.outputs
    parts, taps, channels = sums.shape
    block, pixels = _channel_block(y), y.shape[1] * y.shape[2]
    arguments = _job(instruction, y), y, pixels, sums, minimum(block, channels)
    tasks = parts * ceil_divide(channels, block)
    return [calling.launch(depthwise_sums, *arguments, tasks=tasks, parallel=_is_parallel(y, taps))]


@native
def depthwise(task: int, worker: int, job: Job, w: Pointer, scratch: Pointer, epilogue: Epilogue) -> None:
    tiles, operand, only_clamps, (bias, low, high) = epilogue
    words = stack_words(OPERAND_WORDS * tiles.operand_count)
    pixels, channels = locate_tile(tiles, task, words)
    rest, channel_block = divmod(task, tiles.grid[2])
    image, pixel_block = divmod(rest, tiles.grid[1])
    first, channel = pixel_block * tiles.row_block, channel_block * tiles.column_block
    if only_clamps:
        output = at(words, OPERAND_WORDS * (tiles.operand_count - 1))
        y = Results(pointer_like(w, output[0]), pixels, output[1] // simd.itemsize(w), channels)
        _line_by_line(job, image, first, channel, w, y, Clamp(at(bias, channel), low, high))
    else:
        y = Results(at(scratch, worker * tiles.row_block * tiles.column_block), pixels, tiles.column_block, channels)
        _line_by_line(job, image, first, channel, w, y, epilogue.clamp)
        words[OPERAND_WORDS * operand] = as_word(y.data)
        call_kernel(tiles.body, words, pixels, channels)


@native
def depthwise_sums(task: int, worker: int, job: Job, y: Pointer, pixels: int, sums: Pointer, block: int) -> None:
    part, channel_block = divmod(task, (job.channels + block - 1) // block)
    image, pixel_block = divmod(part, (pixels + _SUMMED_PIXELS - 1) // _SUMMED_PIXELS)
    first, channel, taps = pixel_block * _SUMMED_PIXELS, channel_block * block, job.down.taps * job.across.taps
    own, channels = at(sums, part * taps * job.channels), min(block, job.channels - channel)
    for tap in range(taps):
        for i in range(channels):
            own[tap * job.channels + channel + i] = 0
    corner = at(y, (image * pixels + first) * job.channels + channel)
    given = Results(corner, min(_SUMMED_PIXELS, pixels - first), job.channels, channels)
    _line_by_line(job, image, first, channel, own, given, Clamp(own, 0.0, 0.0))


@native
def _line_by_line(job: Job, image: int, first: int, channel: int, filters: Pointer, y: Results, clamp: Clamp) -> None:
    """Runs the job's code on the results from pixel `first` on. A window's rows that lie in padding are skipped."""
    down, across = job.down, job.across
    reach = across.dilation * (across.taps - 1) + 1
    longest = min(job.result_width, max(_MOST_PIXELS // across.stride, 1))
    span = (longest - 1) * across.stride + reach
    table, filter_rows = stack_words(down.taps * span), stack_words(down.taps)
    done = 0
    while done < y.pixels:
        line, column = divmod(first + done, job.result_width)
        count = min(y.pixels - done, job.result_width - column, longest)
        rows = 0
        for tap in range(down.taps):
            row, between = line * down.stride + tap * down.dilation - down.before, 0
            if down.spread > 1:
                row, between = divmod(row, down.spread)
            if 0 <= row < job.height and not between:
                pixels = at(job.x, (image * job.height + row) * job.width * job.channels + channel)
                _list_pixels(job, pixels, column * across.stride - across.before, span, at(table, rows * span))
                filter_rows[rows] = as_word(at(filters, tap * across.taps * job.channels + channel))
                rows += 1
        results = Results(at(y.data, done * y.pixel_stride), count, y.pixel_stride, y.channels)
        call_function(job.code, (Line(table, span, filter_rows, rows, job.channels), results, clamp))
        done += count


@native
def _list_pixels(job: Job, pixels: Pointer, start: int, count: int, addresses: Pointer) -> None:
    """The addresses of `count` cells of a spread and padded line, from the cell `start` on."""
    spread, first, zeros = job.across.spread, as_word(pixels), as_word(job.zeros)
    pixel_bytes = job.channels * simd.itemsize(pixels)
    if spread == 1:
        for i in range(count):
            addresses[i] = first + (start + i) * pixel_bytes if 0 <= start + i < job.width else zeros
        return
    pixel, between = divmod(start, spread)
    for i in range(count):
        addresses[i] = first + pixel * pixel_bytes if 0 <= pixel < job.width and not between else zeros
        pixel, between = (pixel + 1, 0) if between + 1 == spread else (pixel, between + 1)


KERNELS: dict[object, Any] = {Depthwise: launches, DepthwiseSums: sums_launches}
