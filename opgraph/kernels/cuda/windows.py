"""The window family. A thread computes one element, and the transposes gather, so they need no atomics."""

import math
from typing import Any

import numpy as np

from opgraph.dtypes import INT64, DType
from opgraph.ir.primitives.sources import Table
from opgraph.ir.primitives.windows import Fold, PoolPick, PoolSum, Window
from opgraph.kernels.buffers import View
from opgraph.kernels.cuda.launching import Function, Kernel, offsets_of
from opgraph.kernels.cuda.machine import device_function, load, store
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.launches import DeviceLaunch
from opgraph.sizes import ceil_divide

_NOWHERE = -1
_AXIS_WORDS = 6


def launches(instruction: Instruction) -> list[DeviceLaunch]:
    primitive, (y,), inputs = instruction.primitive, instruction.outputs, instruction.reads
    kind, window, rank = primitive.kind, primitive.window, len(primitive.window.kernel)
    image = inputs[-1] if kind in (PoolSum, PoolPick) else y
    patches, channels, taps = image.windows(window), image.shape[-1], window.taps
    pixel_axes, tap_axes = slice(1, 1 + rank), slice(1 + rank, -1)
    pixels, cells = math.prod(patches.shape[pixel_axes]), math.prod(image.shape[1:-1])
    margins = primitive.margins if isinstance(primitive, PoolPick) else (0,) * rank
    firsts = View.of_table(Table((pixels,), INT64, window.first_taps, (image.shape[1:-1], margins)))
    tables = offsets_of(patches, pixel_axes), offsets_of(patches, tap_axes), firsts
    pooling = (*tables, pixels, taps, channels, cells * channels)
    if kind in (PoolSum, PoolPick):
        return [Kernel(_pooling, (y.dtype, kind)).over(y.size, inputs[0], inputs[-1], y, *pooling)]

    x, space = inputs[0], image.shape[1:-1]
    axes = View.of_table(Table((rank, _AXIS_WORDS), INT64, _geometry, (space, window)))
    gathering = (x, y, axes, rank, cells, channels)
    if kind is Fold:
        places = (x.strides[0], offsets_of(x, pixel_axes), offsets_of(x, tap_axes))
        return [Kernel(_gathering, (y.dtype, kind)).over(y.size, *gathering, *places, 0)]
    winners = View.allocate(x.shape, np.dtype(np.int32))
    return [
        Kernel(_pooling, (y.dtype, kind)).over(x.size, inputs[1], inputs[1], winners, *pooling),
        Kernel(_gathering, (y.dtype, kind)).over(y.size, *gathering, pixels * channels, 0, 0, winners),
    ]


def _geometry(space: tuple[int, ...], window: Window) -> list[tuple[int, ...]]:
    """For each axis, the last first: its size, windows, taps, stride, dilation, and the most windows over one cell."""
    counts = window.positions(space)
    most = map(min, counts, map(ceil_divide, window.reaches, window.strides))
    return list(zip(space, counts, *window, most, strict=True))[::-1]


@device_function
def _covering(candidate: int, cell: int, axes: int, rank: int) -> Any:
    """One of the windows that may lie over a cell, or _NOWHERE, and the tap at which it does."""
    pixel, tap, pixel_step, tap_step = np.int64(0), np.int64(0), np.int64(1), np.int64(1)
    for at in range(0, rank * _AXIS_WORDS, _AXIS_WORDS):
        size, count, taps = load(np.int64, axes, at), load(np.int64, axes, at + 1), load(np.int64, axes, at + 2)
        stride, dilation = load(np.int64, axes, at + 3), load(np.int64, axes, at + 4)
        cell, place = divmod(cell, size)
        candidate, back = divmod(candidate, load(np.int64, axes, at + 5))
        position = min(place // stride, count - 1) - back
        own, between = divmod(place - position * stride, dilation)
        if position < 0 or between or own >= taps:
            return np.int64(_NOWHERE), tap
        pixel, tap = pixel + position * pixel_step, tap + own * tap_step
        pixel_step, tap_step = pixel_step * count, tap_step * taps
    return pixel, tap


@device_function
def _locate(index: int, pixels: int, channels: int) -> Any:
    rest, channel = divmod(index, channels)
    image, pixel = divmod(rest, pixels)
    return image, pixel, channel


def _pooling(dtype: DType, kind: type) -> Function:
    """For `PoolRoute`, the kernel gives the tap that wins each window."""
    number, sums, picks = dtype.type, kind is PoolSum, kind is PoolPick

    def pool(index: int, values: int, keys: int, y: int, corners: int, offsets: int, firsts: int, *sizes: int) -> None:
        pixels, taps, channels, image_size = sizes
        image, pixel, channel = _locate(index, pixels, channels)
        corner = image * image_size + load(np.int64, corners, pixel) + channel
        winner = load(np.int64, firsts, pixel)
        best = load(number, keys, corner + load(np.int64, offsets, winner))
        for tap in range(winner + 1, taps):
            key = load(number, keys, corner + load(np.int64, offsets, tap))
            if sums:
                best += key
            elif not key <= best and best == best:
                best, winner = key, tap
        if sums:
            store(number, y, index, best)
        elif picks:
            store(number, y, index, load(number, values, corner + load(np.int64, offsets, winner)))
        else:
            store(np.int32, y, index, winner)

    return pool


def _gathering(dtype: DType, kind: type) -> Function:
    number, folds = dtype.type, kind is Fold

    def gather(index: int, x: int, y: int, axes: int, rank: int, cells: int, channels: int, *places: int) -> None:
        """Sums what the windows over a cell hold for it. A fold has `corners` and `offsets`, and a route `winners`."""
        image_stride, corners, offsets, winners = places
        image, cell, channel = _locate(index, cells, channels)
        first, total = image * image_stride + channel, number(0)
        candidates = np.int64(1)
        for axis in range(1, rank + 1):
            candidates *= load(np.int64, axes, axis * _AXIS_WORDS - 1)
        for candidate in range(candidates):
            pixel, tap = _covering(candidate, cell, axes, rank)
            if pixel == _NOWHERE:
                continue
            if folds:
                total += load(number, x, first + load(np.int64, corners, pixel) + load(np.int64, offsets, tap))
            elif load(np.int32, winners, first + pixel * channels) == tap:
                total += load(number, x, first + pixel * channels)
        store(number, y, index, total)

    return gather
