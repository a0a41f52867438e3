"""The window family. A thread computes one element, and the transposes gather, so they need no atomics."""

import math
from typing import Any

import numpy as np

from opgraph.dtypes import INT64, DType
from opgraph.ir.primitives.sources import Table
from opgraph.ir.primitives.windows import Fold, PoolPick, PoolSum, Window
from opgraph.kernels.buffers import View
from opgraph.kernels.cuda.launching import Function, Kernel, offsets, offsets_of
from opgraph.kernels.cuda.machine import device_function, load, store
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.launches import DeviceLaunch

_NOWHERE = -1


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
    covering = View.of_table(Table((cells, taps), np.dtype(np.int32), _covering, (space, window)))
    gathering = (x, y, covering, cells, taps, channels)
    if kind is Fold:
        places = (x.strides[0], offsets_of(x, pixel_axes), offsets_of(x, tap_axes))
        return [Kernel(_gathering, (y.dtype, kind)).over(y.size, *gathering, *places, 0)]
    winners = View.allocate(x.shape, np.dtype(np.int32))
    return [
        Kernel(_pooling, (y.dtype, kind)).over(x.size, inputs[1], inputs[1], winners, *pooling),
        Kernel(_gathering, (y.dtype, kind)).over(y.size, *gathering, pixels * channels, 0, 0, winners),
    ]


def _covering(space: tuple[int, ...], window: Window) -> np.ndarray[Any, Any]:
    """For each cell of an image and each tap, the window that has the cell at that tap, if any."""
    numbers = View.allocate((1, *space, 1), np.dtype(np.int64)).windows(window)
    pixel_axes, tap_axes = slice(1, 1 + len(space)), slice(1 + len(space), -1)
    corners, taps = (offsets(numbers.shape[axes], numbers.strides[axes]) for axes in (pixel_axes, tap_axes))
    table = np.full((math.prod(space), taps.size), _NOWHERE, np.int32)
    table[corners[:, None] + taps, np.arange(taps.size)] = np.arange(corners.size)[:, None]
    return table


@device_function
def _locate(index: int, pixels: int, channels: int) -> Any:
    rest, channel = divmod(index, channels)
    image, pixel = divmod(rest, pixels)
    return image, pixel, channel


def _pooling(dtype: DType, kind: type) -> Function:
    """For a route, it gives the tap that wins each window."""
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

    def gather(index: int, x: int, y: int, covering: int, cells: int, taps: int, channels: int, *places: int) -> None:
        """Sums what the windows over a cell hold for it. A fold has `corners` and `offsets`, and a route `winners`."""
        image_stride, corners, offsets, winners = places
        image, cell, channel = _locate(index, cells, channels)
        first, total = image * image_stride + channel, number(0)
        for tap in range(taps):
            pixel = np.int64(load(np.int32, covering, cell * taps + tap))
            if pixel == _NOWHERE:
                continue
            if folds:
                total += load(number, x, first + load(np.int64, corners, pixel) + load(np.int64, offsets, tap))
            elif load(np.int32, winners, first + pixel * channels) == tap:
                total += load(number, x, first + pixel * channels)
        store(number, y, index, total)

    return gather
