"""Which convolutions gain from these kernels, and how each is written in them."""

import math

from opgraph.kernels import lazy
from opgraph.kernels.cpu.register_tile import TALLEST, WIDEST
from opgraph.kernels.cpu.winograd.strip_code import DTYPE, LANES
from opgraph.kernels.cpu.winograd.strips import Squares
from opgraph.kernels.cpu.winograd.transforms import PATCH, POINTS, filter_matrix
from opgraph.kernels.lazy import Convolution, Tensor, Window
from opgraph.kernels.lazy.convolution import transposes_to_convolution
from opgraph.kernels.lazy.tensor import Shape
from opgraph.kernels.storage import ceil_divide

_TILE_SIDES = {Window((side, side), (1, 1), (1, 1)): PATCH + 1 - side for side in (3, 5)}

_FEWEST_CHANNELS = 12
_LEAST_WORK = 2**20  # multiplications for one image, below which the transforms are not repaid
_MOST_OVERHANG = 1.8
_WIDEST_IMAGE = 2048
_CACHED_FILTERS = 128 * 128  # more must come from memory, for which an image must have enough tiles
_FEWEST_TILES = 16


def expand(node: Tensor, threads: int) -> Tensor | None:
    if node.op not in ("convolve", "convolve_back", "correlate") or node.dtype != DTYPE:
        return None
    (a, b), (how,) = node.inputs, node.attrs
    if how.window not in _TILE_SIDES or how.groups > 1:
        return None
    (top, _), (left, _) = how.pads
    patches = Squares(PATCH, _TILE_SIDES[how.window], -top, -left)
    if node.op == "convolve":
        return _convolve(a, b, patches, node.shape) if _gains(node.shape, b.shape, patches.step) else None
    if node.op == "correlate":
        gains = _gains(b.shape, node.shape, patches.step) and _is_cached(node.shape)  # each thread has its own sums
        return _correlate(a, b, patches, threads) if gains else None
    gains = _gains(a.shape, b.shape, patches.step) and not transposes_to_convolution(how, a.shape, node.shape)
    return _convolve_back(a, b, how, node.shape) if gains else None


def _gains(y_shape: Shape, w_shape: Shape, side: int) -> bool:
    (_, height, width, filters), channels = y_shape, w_shape[-1]
    tiles = ceil_divide(height, side) * ceil_divide(width, side)
    return (
        min(channels, filters) >= _FEWEST_CHANNELS
        and height * width * math.prod(w_shape) >= _LEAST_WORK
        and tiles * side**2 <= _MOST_OVERHANG * height * width
        and width <= _WIDEST_IMAGE
        and (_is_cached(w_shape) or tiles >= _FEWEST_TILES)
    )


def _is_cached(w_shape: Shape) -> bool:
    return w_shape[0] * w_shape[-1] <= _CACHED_FILTERS


def _convolve(x: Tensor, w: Tensor, patches: Squares, shape: Shape) -> Tensor:
    return Tensor("winograd", [x, _filter_points(w)], shape, DTYPE, patches, patches.step, math.prod(w.shape[1:]))


def _convolve_back(y: Tensor, w: Tensor, how: Convolution, shape: Shape) -> Tensor:
    """Each tile gives a whole patch, and the patches are added up."""
    (batch, _, _, channels), side = shape, _TILE_SIDES[how.window]
    rows, columns = (ceil_divide(size, side) for size in y.shape[1:3])
    terms = side**2 * w.size // (POINTS * channels)
    inputs, attrs = [y, _filter_points(w.transpose(3, 1, 2, 0))], (Squares(side, side), PATCH, terms)
    apart = Tensor("winograd", inputs, (batch, rows * PATCH, columns * PATCH, channels), DTYPE, *attrs)
    apart = apart.reshape(batch, rows, PATCH, columns, PATCH, channels).moveaxis(3, 2)
    covered = ((count - 1) * side + PATCH for count in (rows, columns))
    images = lazy.fold(apart, Window((PATCH, PATCH), (side, side), (1, 1)), (batch, *covered, channels))
    return how.unpadded(images, shape)


def _correlate(x: Tensor, y: Tensor, patches: Squares, threads: int) -> Tensor:
    (batch, height, _, filters), channels = y.shape, x.shape[-1]
    parts = min(threads, batch * ceil_divide(height, patches.step))
    shape = (parts, POINTS, channels + TALLEST, ceil_divide(filters, LANES) * LANES)
    sums = Tensor("winograd_sums", [x, y], shape, DTYPE, patches)[:, :, :channels, :filters].sum(0)
    matrix = lazy.constant(filter_matrix(PATCH + 1 - patches.step), DTYPE)
    return lazy.contract(matrix, "xij", sums, "xcm", "ijcm").moveaxis(-1, 0)


def _filter_points(w: Tensor) -> Tensor:
    """As panels, of shape (36, panels, channels, columns)."""
    filters, side, _, channels = w.shape
    columns = _panel_width(ceil_divide(filters, LANES)) * LANES
    panels = lazy.pad(w, [(0, -filters % columns), *[(0, 0)] * 3]).reshape(-1, columns, side, side, channels)
    return lazy.contract(lazy.constant(filter_matrix(side), DTYPE), "xij", panels, "pmijc", "xpcm")


def _panel_width(vectors: int) -> int:
    """One that leaves no last panel of a single vector, which is slow."""
    return min((WIDEST, WIDEST - 1), key=lambda width: vectors % width == 1) if vectors > WIDEST else vectors
