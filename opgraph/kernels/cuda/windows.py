"""The window family. A thread computes one element, and the transposes gather, so they need no atomics."""

import math
from typing import Any

import numpy as np

from opgraph.kernels.cuda.launching import Function, Kernel, offsets_in, offsets_of, refused
from opgraph.kernels.cuda.machine import cuda, device_function, load, store
from opgraph.kernels.lazy.windows import Window
from opgraph.kernels.storage import View
from opgraph.kernels.work import DeviceLaunch, Instruction

_NOWHERE = -1


def launches(instruction: Instruction) -> list[DeviceLaunch]:
    (window,), (y,), inputs = instruction.attrs, instruction.outputs, instruction.reads
    op, rank = instruction.op, len(window.kernel)
    image = inputs[-1] if op in ("pool_sum", "pool_pick") else y
    patches, channels, taps = image.windows(window), image.shape[-1], math.prod(window.kernel)
    pixel_axes, tap_axes = slice(1, 1 + rank), slice(1 + rank, -1)
    pixels, cells = math.prod(patches.shape[pixel_axes]), math.prod(image.shape[1:-1])
    pooling = (offsets_of(patches, pixel_axes), offsets_of(patches, tap_axes), pixels, taps, channels, cells * channels)
    if op in ("pool_sum", "pool_pick"):
        return [Kernel(_pooling, (y.dtype, op)).over(y.size, inputs[0], inputs[-1], y, *pooling)]

    x, covering = inputs[0], View.of_constant(_covering(image.shape[1:-1], window))
    if op == "fold":
        places = (x.strides[0], offsets_of(x, pixel_axes), offsets_of(x, tap_axes))
        return [Kernel(_folding, (y.dtype,)).over(y.size, x, y, covering, cells, taps, channels, *places)]
    winners = View.allocate(x.shape, np.dtype(np.int32))
    return [
        Kernel(_pooling, (y.dtype, "winner")).over(x.size, inputs[1], inputs[1], winners, *pooling),
        Kernel(_routing, (y.dtype,)).over(y.size, x, y, covering, cells, taps, channels, winners, pixels),
    ]


def _covering(space: tuple[int, ...], window: Window) -> np.ndarray[Any, Any]:
    """For each cell of an image and each tap, the window that has the cell at that tap, if any."""
    numbers = View.allocate((1, *space, 1), np.dtype(np.int64)).windows(window)
    rank = len(space)
    corners, taps = (offsets_in(numbers, axes) for axes in (slice(1, 1 + rank), slice(1 + rank, -1)))
    table = np.full((math.prod(space), taps.size), _NOWHERE, np.int32)
    table[corners[:, None] + taps, np.arange(taps.size)] = np.arange(corners.size)[:, None]
    return table


@device_function
def _locate(index: int, pixels: int, channels: int) -> Any:
    rest, channel = divmod(index, channels)
    image, pixel = divmod(rest, pixels)
    return image, pixel, channel


def _pooling(dtype: np.dtype[Any], op: str) -> Function:
    number, sums, picks = dtype.type, op == "pool_sum", op == "pool_pick"

    def pool(
        status: int,
        count: int,
        values: int,
        keys: int,
        y: int,
        corners: int,
        offsets: int,
        pixels: int,
        taps: int,
        channels: int,
        image_size: int,
    ) -> None:
        if refused(status):
            return
        for index in range(cuda.grid(1), count, cuda.gridsize(1)):
            image, pixel, channel = _locate(index, pixels, channels)
            corner = image * image_size + load(np.int64, corners, pixel) + channel
            best, winner = load(number, keys, corner), 0
            for tap in range(1, taps):
                key = load(number, keys, corner + load(np.int64, offsets, tap))
                if sums:
                    best += key
                elif not key <= best and best == best:
                    best, winner = key, tap
            if sums or picks:
                store(
                    number, y, index, best if sums else load(number, values, corner + load(np.int64, offsets, winner))
                )
            else:
                store(np.int32, y, index, winner)

    return pool


def _folding(dtype: np.dtype[Any]) -> Function:
    number = dtype.type

    def fold(
        status: int,
        count: int,
        x: int,
        y: int,
        covering: int,
        cells: int,
        taps: int,
        channels: int,
        image_stride: int,
        corners: int,
        offsets: int,
    ) -> None:
        if refused(status):
            return
        for index in range(cuda.grid(1), count, cuda.gridsize(1)):
            image, cell, channel = _locate(index, cells, channels)
            total = number(0)
            for tap in range(taps):
                pixel = load(np.int32, covering, cell * taps + tap)
                if pixel != _NOWHERE:
                    place = load(np.int64, corners, pixel) + load(np.int64, offsets, tap)
                    total += load(number, x, image * image_stride + place + channel)
            store(number, y, index, total)

    return fold


def _routing(dtype: np.dtype[Any]) -> Function:
    number = dtype.type

    def route(
        status: int,
        count: int,
        x: int,
        y: int,
        covering: int,
        cells: int,
        taps: int,
        channels: int,
        winners: int,
        pixels: int,
    ) -> None:
        if refused(status):
            return
        for index in range(cuda.grid(1), count, cuda.gridsize(1)):
            image, cell, channel = _locate(index, cells, channels)
            total = number(0)
            for tap in range(taps):
                pixel = np.int64(load(np.int32, covering, cell * taps + tap))
                pooled = (image * pixels + pixel) * channels + channel
                if pixel != _NOWHERE and load(np.int32, winners, pooled) == tap:
                    total += load(number, x, pooled)
            store(number, y, index, total)

    return route
