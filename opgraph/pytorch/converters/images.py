"""Convolutions, pools and sampling."""

import functools
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from opgraph import math, ops
from opgraph.pytorch.converters.table import CONVERTERS, Result, converts, overloads
from opgraph.tensor_code import Blob


def _per_axis(sizes: Sequence[int], rank: int) -> list[int]:
    return list(sizes) * rank if len(sizes) == 1 else list(sizes)


def _convolution(
    w: Blob, stride: Any, padding: Any, dilation: Any, transposed: bool, output_padding: Any, groups: int
) -> tuple[str, dict[str, Any]]:
    rank = w.ndim - 2
    args = {
        "strides": _per_axis(stride, rank),
        "pads": _per_axis(padding, rank) * 2,
        "dilations": _per_axis(dilation, rank),
    }
    more = {"adjs": _per_axis(output_padding, rank)} if transposed else {}
    return "ConvTranspose" if transposed else "Conv", {**args, **more, "group": groups}


@converts("convolution")
def convolution(x: Blob, w: Blob, bias: Blob | None, *how: Any) -> Any:
    type, args = _convolution(w, *how)
    return x.net.add(type, [x, w] if bias is None else [x, w, bias], **args)


@converts("convolution_backward")
def convolution_backward(dy: Blob, x: Blob, w: Blob, _: Any, *how: Any) -> Any:
    """What the last argument does not ask for is dropped as unused."""
    type, args = _convolution(w, *how[:-1])
    return *x.net.add(f"{type}Gradient", [x, w, dy], wrt=[0, 1], **args), dy.sum([0, *range(2, dy.ndim)])


def window(
    rank: int, kernel: Any, stride: Any = (), padding: Any = (0,), dilation: Any = (1,), ceil_mode: bool = False
) -> dict[str, Any]:
    sizes = {"kernels": kernel, "strides": stride or kernel, "dilations": dilation}
    return {name: _per_axis(each, rank) for name, each in sizes.items()} | {
        "pads": _per_axis(padding, rank) * 2,
        "ceil_mode": ceil_mode,
    }


def _pooling(name: str, pool: Callable[..., Any]) -> None:
    """For two and three axes of space, with or without a batch."""

    def convert(rank: int, x: Blob, *args: Any) -> Any:
        if x.ndim == rank + 2:
            return pool(rank, x, *args)
        results = pool(rank, x[None], *args)
        return [each[0] for each in results] if isinstance(results, tuple) else results[0]

    for rank in (2, 3):
        converts(name.format(rank))(functools.partial(convert, rank))


def max_pool(rank: int, x: Blob, *how: Any) -> Any:
    args = window(rank, *how)
    return ops.MaxPool(x, **args), ops.MaxPoolIndices(x, **args) % prod(x.shape[2:])


def average_pool(
    rank: int,
    x: Blob,
    kernel: Any,
    stride: Any = (),
    padding: Any = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Any:
    args = window(rank, kernel, stride, padding, (1,), ceil_mode)
    if divisor is None:
        return ops.AveragePool(x, count_include_pad=count_include_pad, **args)
    # The sum of a window is its mean where every cell counts, overhanging ones too.
    pads_and_strides = zip(args["pads"][:rank], args["strides"], strict=True)
    widths = [(pad, pad + step if ceil_mode else pad) for pad, step in pads_and_strides]
    means = ops.AveragePool(math.pad(x, [(0, 0), (0, 0), *widths]), kernels=args["kernels"], strides=args["strides"])
    return means[tuple(map(slice, ops.AveragePool(x, **args).shape))] * (prod(args["kernels"]) / divisor)


def _bins(x: Blob, axis: int, count: Any) -> tuple[Blob, Blob]:
    """The cells of each bin of an adaptive pool, padded to one width with its last, and which of them count."""
    length, bins = x.shape[axis], math.arange(count)[:, None]
    starts, ends = bins * length // count, ((bins + 1) * length + count - 1) // count
    cells = starts + math.arange(length // count + 2)
    return math.minimum(cells, ends - 1), cells < ends


def adaptive_average_pool(rank: int, x: Blob, sizes: Sequence[Any]) -> Any:
    for axis, count in enumerate(sizes, 2):
        cells, counted = _bins(x, axis, count)
        means = math.where(counted, math.moveaxis(x, axis, -1)[..., cells], 0).sum(-1) / counted.sum(-1)
        x = math.moveaxis(means, -1, axis)
    return x


def adaptive_max_pool(rank: int, x: Blob, sizes: Sequence[Any]) -> Any:
    places = math.broadcast_to(math.arange(prod(x.shape[2:])).reshape(x.shape[2:]), x.shape)
    for axis in reversed(range(2, x.ndim)):  # so that the first of tied cells wins
        cells, _ = _bins(x, axis, sizes[axis - 2])
        windows = [math.take(each, cells, axis) for each in (x, places)]
        best = windows[0].argmax(axis + 1, keepdims=True)
        x, places = (math.take_along_axis(each, best, axis + 1).squeeze(axis + 1) for each in windows)
    return x, places


_pooling("max_pool{}d_with_indices", max_pool)
_pooling("avg_pool{}d", average_pool)
_pooling("_adaptive_avg_pool{}d", adaptive_average_pool)
_pooling("adaptive_max_pool{}d", adaptive_max_pool)


@converts("avg_pool2d_backward avg_pool3d_backward _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def average_pool_backward(dy: Blob, x: Any, *how: Any, y: Result) -> Any:
    name = y.node.target.overloadpacket.__name__.removesuffix("_backward")
    forward, rank = CONVERTERS[next(overloads(name))], int(name[-2])
    x = ops.Copy(x)  # so that the gradient is of this use alone
    pooled = forward(x, *how) if how else forward(x, dy.shape[-rank:])  # an adaptive pool takes its result's sizes
    return x.net.add_gradient_ops({pooled: dy}, [x])[x]


@converts("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
def max_pool_backward(dy: Blob, x: Blob, *how: Any, y: Result) -> Any:
    rank = 3 if "3d" in str(y.node.target) else 2
    planes = [each.reshape(*x.shape[:-rank], prod(each.shape[-rank:])) for each in (math.zeros_like(x), how[-1], dy)]
    return ops.ScatterElements(*planes, axis=-1, add=True).reshape(x.shape)


@converts("grid_sampler_2d grid_sampler_3d")
def grid_sample(x: Blob, grid: Blob, mode: int, padding: int, align_corners: bool) -> Any:
    how: dict[str, Any] = {
        "mode": ("linear", "nearest", "cubic")[mode],
        "padding_mode": ("zeros", "border", "reflection")[padding],
    }
    return ops.GridSample(x, grid, align_corners=align_corners, **how)


@converts("col2im")
def fold(x: Blob, sizes: Any, kernel: Any, dilation: Any, padding: Any, stride: Any, *, y: Result) -> Any:
    batched = x if x.ndim == 3 else x[None]
    return ops.Fold(batched, sizes, kernel, strides=stride, dilations=dilation, pads=[*padding] * 2).reshape(y.shape)
