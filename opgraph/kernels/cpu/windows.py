"""The window family: pooling and its transposes, on images whose channels lie together."""

import math
from typing import NamedTuple

import numpy as np

from opgraph.dtypes import INT64, Array
from opgraph.ir import Shape
from opgraph.ir.primitives.sources import Table
from opgraph.ir.primitives.windows import Fold, PoolPick, PoolSum, Window
from opgraph.kernels.buffers import View
from opgraph.kernels.cpu import calling, host, operations, simd
from opgraph.kernels.cpu.axes import Axes, axes_of, list_offsets
from opgraph.kernels.cpu.intrinsics import Pointer, at, stack_words
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.launches import NativeLaunch
from opgraph.sizes import ceil_divide

_PIXEL_BLOCK = 64


class Patches(NamedTuple):
    """A view of shape (batch, *positions, *kernel, channels)."""

    data: Pointer
    pixels: Axes
    taps: Pointer


class Sizes(NamedTuple):
    pixels: int
    taps: int
    channels: int


class Share(NamedTuple):
    """Windows overlap, so a task that adds into an image owns a block of its channels throughout."""

    image_pixels: int
    image_channels: int
    channel_block: int
    channel_blocks: int


def launches(instruction: Instruction, threads: int) -> list[NativeLaunch]:
    if instruction.primitive.kind in (PoolSum, PoolPick):
        return [_pooling(instruction)]
    return [_adding_into_images(instruction, threads)]


def _pooling(instruction: Instruction) -> NativeLaunch:
    primitive, (y,) = instruction.primitive, instruction.outputs
    values, images = instruction.reads[0], instruction.reads[-1]
    patches = _patches(images.windows(primitive.window), primitive.window)
    sizes = Sizes(math.prod(y.shape[:-1]), primitive.window.taps, y.shape[-1])
    tasks, parallel = ceil_divide(sizes.pixels, _PIXEL_BLOCK), _is_parallel(sizes, y)
    picks = primitive.kind is PoolPick
    if picks and values != images:
        firsts = _first_taps(primitive, images.shape[1:-1])
        return calling.launch(pool_pick, values, firsts, firsts.size, patches, y, sizes, tasks=tasks, parallel=parallel)
    return calling.launch(pool, picks, patches, y, sizes, tasks=tasks, parallel=parallel)


def _adding_into_images(instruction: Instruction, threads: int) -> NativeLaunch:
    """For a Fold or a PoolRoute."""
    primitive, (y,), window = instruction.primitive, instruction.outputs, instruction.primitive.window
    target, images, channels = y.windows(window), y.shape[0], y.shape[-1]
    sizes = Sizes(math.prod(target.shape[1 : y.ndim - 1]), window.taps, channels)  # for one image
    line = host.CACHE_LINE // y.dtype.itemsize
    block = ceil_divide(channels, ceil_divide(2 * threads, images) * line) * line
    share = Share(math.prod(y.shape[1:-1]), channels, block, ceil_divide(channels, block))
    tasks, parallel = images * share.channel_blocks, _is_parallel(sizes._replace(pixels=images * sizes.pixels), y)
    if not isinstance(primitive, Fold):
        arguments = *instruction.reads, _first_taps(primitive, y.shape[1:-1]), _patches(target, window)
        return calling.launch(pool_route, *arguments, sizes, share, tasks=tasks, parallel=parallel)

    (source,) = instruction.reads
    if share.channel_blocks == 1 and source.strides[-2] == target.strides[-2] == channels:
        # A row of a window is one run of memory on both sides, so it is taken as one tap.
        sizes = Sizes(sizes.pixels, window.taps // window.kernel[-1], channels * window.kernel[-1])
        source, target = (each._replace(shape=(*each.shape[:-2], 1, sizes.channels)) for each in (source, target))
    sides = _patches(source, window), _patches(target, window)
    return calling.launch(fold, *sides, sizes, share, tasks=tasks, parallel=parallel)


def _is_parallel(sizes: Sizes, y: View) -> bool:
    return host.worth_sharing(3 * sizes.pixels * sizes.taps * ceil_divide(sizes.channels, host.lanes(y.dtype)))


def _first_taps(pool: PoolPick, space: Shape) -> View:
    return View.of_table(Table(pool.window.positions(space), INT64, pool.window.first_taps, (space, pool.margins)))


def _patches(view: View, window: Window) -> Patches:
    outer = 1 + len(window.kernel)
    taps = Table(view.shape[outer:-1], INT64, _offsets, (view.shape[outer:-1], view.strides[outer:-1]))
    return Patches(view, axes_of(view.shape[:outer], view.strides[:outer]), View.of_table(taps))


def _offsets(shape: Shape, strides: Shape) -> Array:
    return np.tensordot(strides, np.indices(shape), 1)


_maximum = simd.lanewise(operations.maximum)


@native
def pool(task: int, worker: int, takes_maxima: bool, x: Patches, y: Pointer, sizes: Sizes) -> None:
    lanes, offsets = simd.lanes(y), stack_words(_PIXEL_BLOCK)
    first = task * _PIXEL_BLOCK
    count = min(_PIXEL_BLOCK, sizes.pixels - first)
    list_offsets(x.pixels, first, count, offsets)
    for pixel in range(count):
        for vector in range((sizes.channels + lanes - 1) // lanes):
            corner, left = offsets[pixel] + vector * lanes, sizes.channels - vector * lanes
            total = simd.load(x.data, corner, left)
            for tap in range(1, sizes.taps):
                term = simd.load(x.data, corner + x.taps[tap], left)
                total = _maximum(total, term) if takes_maxima else simd.add(total, term)
            simd.store(y, (first + pixel) * sizes.channels + vector * lanes, left, total)


@native
def pool_pick(
    task: int, worker: int, values: Pointer, firsts: Pointer, positions: int, keys: Patches, y: Pointer, sizes: Sizes
) -> None:
    lanes, offsets = simd.lanes(y), stack_words(_PIXEL_BLOCK)
    first = task * _PIXEL_BLOCK
    count = min(_PIXEL_BLOCK, sizes.pixels - first)
    list_offsets(keys.pixels, first, count, offsets)
    position = first % positions
    for pixel in range(count):
        first_tap = firsts[position]
        position = position + 1 if position + 1 < positions else 0
        for vector in range((sizes.channels + lanes - 1) // lanes):
            corner, left = offsets[pixel] + vector * lanes, sizes.channels - vector * lanes
            cell = corner + keys.taps[first_tap]
            best, picked = simd.load(keys.data, cell, left), simd.load(values, cell, left)
            for tap in range(first_tap + 1, sizes.taps):
                key = simd.load(keys.data, corner + keys.taps[tap], left)
                picked = simd.if_beats(key, best, simd.load(values, corner + keys.taps[tap], left), picked)
                best = simd.if_beats(key, best, key, best)
            simd.store(y, (first + pixel) * sizes.channels + vector * lanes, left, picked)


@native
def _claim(task: int, images: Pointer, share: Share) -> tuple[int, int, int]:
    """Zeroes a task's part of the images, and returns its image, its first channel and how many it has."""
    image, block = divmod(task, share.channel_blocks)
    first = block * share.channel_block
    count = min(share.channel_block, share.image_channels - first)
    runs, length = (1, share.image_pixels * count) if share.channel_blocks == 1 else (share.image_pixels, count)
    for run in range(runs):
        cells = at(images, (image * share.image_pixels + run) * share.image_channels + first)
        for i in range(length):
            cells[i] = 0
    return image, first, count


@native
def fold(task: int, worker: int, x: Patches, y: Patches, sizes: Sizes, share: Share) -> None:
    lanes, sources, targets = simd.lanes(y.data), stack_words(_PIXEL_BLOCK), stack_words(_PIXEL_BLOCK)
    image, channel, channels = _claim(task, y.data, share)
    channels = sizes.channels if share.channel_blocks == 1 else channels
    for block in range((sizes.pixels + _PIXEL_BLOCK - 1) // _PIXEL_BLOCK):
        count = min(_PIXEL_BLOCK, sizes.pixels - block * _PIXEL_BLOCK)
        list_offsets(x.pixels, image * sizes.pixels + block * _PIXEL_BLOCK, count, sources)
        list_offsets(y.pixels, image * sizes.pixels + block * _PIXEL_BLOCK, count, targets)
        for pixel in range(count):
            for tap in range(sizes.taps):
                source = at(x.data, sources[pixel] + x.taps[tap] + channel)
                target = at(y.data, targets[pixel] + y.taps[tap] + channel)
                for vector in range((channels + lanes - 1) // lanes):
                    i, left = vector * lanes, channels - vector * lanes
                    simd.store(target, i, left, simd.add(simd.load(target, i, left), simd.load(source, i, left)))


@native
def pool_route(
    task: int, worker: int, pooled: Pointer, keys: Pointer, firsts: Pointer, y: Patches, sizes: Sizes, share: Share
) -> None:
    """Adds each pooled element to the first tap of its window that holds the greatest key."""
    lanes, offsets = simd.lanes(keys), stack_words(_PIXEL_BLOCK)
    image, channel, channels = _claim(task, y.data, share)
    for block in range((sizes.pixels + _PIXEL_BLOCK - 1) // _PIXEL_BLOCK):
        first = image * sizes.pixels + block * _PIXEL_BLOCK
        count = min(_PIXEL_BLOCK, sizes.pixels - block * _PIXEL_BLOCK)
        list_offsets(y.pixels, first, count, offsets)
        for vector in range((channels + lanes - 1) // lanes):
            start, left = channel + vector * lanes, channels - vector * lanes
            for pixel in range(count):
                corner = offsets[pixel] + start
                best = simd.load(keys, corner, left)
                for tap in range(1, sizes.taps):
                    key = simd.load(keys, corner + y.taps[tap], left)
                    best = simd.if_beats(key, best, key, best)
                unplaced = simd.load(pooled, (first + pixel) * sizes.channels + start, left)
                nothing = simd.zeros(keys)
                for tap in range(firsts[block * _PIXEL_BLOCK + pixel], sizes.taps):
                    cell = corner + y.taps[tap]
                    key = simd.load(keys, cell, left)
                    placed = simd.if_beats(best, key, nothing, unplaced)
                    unplaced = simd.if_beats(best, key, unplaced, nothing)
                    simd.store(y.data, cell, left, simd.add(simd.load(y.data, cell, left), placed))
