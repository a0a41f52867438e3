"""Which convolutions gain from these kernels, and how each is written in them."""

import math

from opgraph import ir
from opgraph.ir import Shape, Tensor, Window
from opgraph.ir.primitives.convolution import Convolve, Correlate
from opgraph.ir.primitives.math import where
from opgraph.kernels.cpu.register_tile import TALLEST, WIDEST
from opgraph.kernels.cpu.winograd.convolving import Winograd
from opgraph.kernels.cpu.winograd.correlating import DirectSums, WinogradSums
from opgraph.kernels.cpu.winograd.screening import zero_counts
from opgraph.kernels.cpu.winograd.strip_code import DTYPE, LANES
from opgraph.kernels.cpu.winograd.tiling import Squares
from opgraph.kernels.cpu.winograd.transforms import PATCH, POINTS, filter_matrix
from opgraph.sizes import ceil_divide, estimate, minimum

_TILE_SIDES = {Window((side, side), (1, 1), (1, 1)): PATCH + 1 - side for side in (3, 5)}

_FEWEST_CHANNELS = 12
_LEAST_WORK = 2**20  # multiplications for one image, below which the transforms are not repaid
_MOST_OVERHANG = 1.8  # the tiles' area over the result's
_WIDEST_IMAGE = 2048  # a strip's offsets are listed on the stack
_CACHED_FILTERS = 128 * 128  # filters times channels. More come from memory each time,
_FEWEST_TILES = 16  # which pays only if an image has this many tiles.
_NOISE = 2.0**-17  # 64 epsilons


def specialize(node: Tensor, threads: int) -> Tensor | None:
    if not isinstance(node.primitive, Convolve | Correlate) or node.dtype != DTYPE:
        return None
    (a, b), how = node.inputs, node.primitive.how
    if how.window not in _TILE_SIDES:
        return None
    (top, _), (left, _) = how.pads
    patches = Squares(PATCH, _TILE_SIDES[how.window], -top, -left)
    if isinstance(node.primitive, Convolve):
        return _convolve(a, b, patches, node.shape) if _gains(node.shape, b.shape, patches.step) else None
    gains = _gains(b.shape, node.shape, patches.step) and _is_cached(node.shape)  # each thread has its own sums
    return _correlate(a, b, patches, threads) if gains else None


def _gains(y_shape: Shape, w_shape: Shape, side: int) -> bool:
    _, height, width, filters = map(estimate, y_shape)
    channels = w_shape[-1]
    tiles = ceil_divide(height, side) * ceil_divide(width, side)
    return (
        min(channels, filters) >= _FEWEST_CHANNELS
        and height * width * math.prod(w_shape) >= _LEAST_WORK
        and tiles * side**2 <= _MOST_OVERHANG * height * width
        and (_is_cached(w_shape) or tiles >= _FEWEST_TILES)
        and y_shape[2] <= _WIDEST_IMAGE
    )


def _is_cached(w_shape: Shape) -> bool:
    return w_shape[0] * w_shape[-1] <= _CACHED_FILTERS


def _convolve(x: Tensor, w: Tensor, patches: Squares, shape: Shape) -> Tensor:
    filters, side, _, channels = w.shape
    columns = _panel_width(ceil_divide(filters, LANES)) * LANES
    panels = ir.pad(w, [(0, -filters % columns), *[(0, 0)] * 3]).reshape(-1, columns, side, side, channels)
    taps = panels.moveaxis(1, -1).row_major()
    points = ir.contract(ir.constant(filter_matrix(side), DTYPE), "xij", taps, "pijcm", "xpcm")
    return Winograd(shape, 1, 2, 1, math.prod(w.shape[1:]), patches)(x, points, taps, zero_counts(w))


def _correlate(x: Tensor, y: Tensor, patches: Squares, threads: int) -> Tensor:
    """The filters' gradient.

    A sum that is smaller than the rounding error of its points cannot be trusted: it may be an exact 0, or be swamped
    by an outlier or a NaN. Its tap and channel are summed again, directly.
    """
    (batch, height, _, filters), channels = y.shape, x.shape[-1]
    parts = minimum(threads, batch * ceil_divide(height, patches.step))
    stride = ceil_divide(filters, LANES) * LANES
    sums = WinogradSums((parts, POINTS, channels + TALLEST, stride), patches)(x, y)
    points = sums[:, :, :channels, :filters].sum(0)
    matrix = filter_matrix(PATCH + 1 - patches.step)
    quick = ir.contract(ir.constant(matrix, DTYPE), "xij", points, "xcm", "ijcm")
    noise = (abs(points) * ir.constant(_NOISE * abs(matrix).max((1, 2), keepdims=True), DTYPE)).sum(0)
    doubtful = where(abs(quick) - noise >= 0, 0, 1).max(-1, keepdims=True)
    direct = DirectSums((parts, doubtful.size + TALLEST, stride), patches)(x, y, doubtful)
    direct = direct[:, : doubtful.size, :filters].sum(0).reshape(*quick.shape)
    return where(doubtful > 0, direct, quick).moveaxis(-1, 0)


def _panel_width(vectors: int) -> int:
    """In vectors. It avoids a last panel of a single vector, which is slow."""
    if vectors <= WIDEST:
        return vectors
    return WIDEST - 1 if vectors % WIDEST == 1 and vectors % (WIDEST - 1) != 1 else WIDEST
