"""Which tiles Winograd's algorithm may compute.

It mixes a whole patch, so each result carries rounding noise from pixels outside its own window. That is harmless
where the windows are all about as strong as the patch, and no result should be exactly 0 or equal to its neighbour.
"""

import math
from typing import NamedTuple

from opgraph.ir import Tensor, math as m
from opgraph.kernels.buffers import View
from opgraph.kernels.cpu.intrinsics import Pointer, at, call_function
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.cpu.winograd import screen_code
from opgraph.kernels.cpu.winograd.strip_code import DTYPE, LANES
from opgraph.kernels.cpu.winograd.tiling import Images, Strips
from opgraph.kernels.cpu.winograd.transforms import PATCH

_MOST_CONTRAST = 8.0**2  # of energies, between a patch's strongest pixel and that of any of its windows
_LARGEST = 2.0**50  # below this, no transform or product overflows
_FEWEST_MASKING_ZEROS = 3  # a safe window has at least this many cells that are not 0


class Screen(NamedTuple):
    scratch: Pointer
    """For each worker: a row of energies for each row of a patch, then the weakest and the strongest."""
    stride: int
    measure_pixels: int
    measure_windows: int
    result_height: int
    result_width: int
    zero_counts: Pointer
    filters: int
    filter_size: int


def zero_counts(w: Tensor) -> Tensor:
    """How many weights of each filter are 0, or infinity if any is NaN or huge."""
    return m.where(abs(w) < _LARGEST, (w == 0).astype(DTYPE), math.inf).sum(range(1, w.ndim))


def screen_for(y: View, side: int, strips: Strips, counts: View, filter_size: int, threads: int) -> Screen:
    stride = (strips.span // LANES + 2) * LANES
    scratch = View.allocate((threads, PATCH + 2, stride), DTYPE)
    code = screen_code.energies_address(), screen_code.windows_address(side)
    return Screen(scratch, stride, *code, y.shape[1], y.shape[2], counts, counts.size, filter_size)


@native
def mark_safe(screen: Screen, worker: int, x: Images, strips: Strips, first: int, count: int, safe: Pointer) -> int:
    """Says for each tile of these strips whether it is safe, and returns how many are."""
    side, stride, total = x.squares.step, screen.stride, 0
    energies = at(screen.scratch, worker * (PATCH + 2) * stride)
    weakest, strongest = at(energies, PATCH * stride), at(energies, (PATCH + 1) * stride)
    are_dense = _filters_are_dense(screen)
    for done in range(count):
        image, row = divmod(first + done, strips.per_image)
        shared = PATCH - side if done and row else 0  # the rows that the strip above has measured
        for cell in range(shared * stride):
            energies[cell] = energies[side * stride + cell]
        for i in range(shared, PATCH):
            _measure_row(screen, x, image, x.squares.top + row * side + i, strips.span, at(energies, i * stride))
        rows = screen.result_height - row * side
        call_function(screen.measure_windows, (energies, weakest, strongest, stride, rows, strips.tiles * side))
        for tile in range(strips.tiles):
            low, high = weakest[tile * side], strongest[tile * side]
            for column in range(tile * side + 1, (tile + 1) * side):
                low = min(low, weakest[min(column, screen.result_width - 1)])
                high = max(high, strongest[column])
            safe[done * strips.tiles + tile] = are_dense & (high <= _MOST_CONTRAST * low) & (high < _LARGEST**2)
            total += safe[done * strips.tiles + tile]
    return total


@native
def _filters_are_dense(screen: Screen) -> bool:
    """Zero weights could hide all of a window's nonzero cells. A filter of only zeros is exact either way."""
    are_dense = True
    for i in range(screen.filters):
        are_dense &= (screen.zero_counts[i] < _FEWEST_MASKING_ZEROS) | (screen.zero_counts[i] == screen.filter_size)
    return are_dense


@native
def _measure_row(screen: Screen, x: Images, image: int, row: int, span: int, energies: Pointer) -> None:
    for cell in range(screen.stride):
        energies[cell] = math.nan
    start, stop = max(x.squares.left, 0), min(x.squares.left + span, x.width)
    if 0 <= row < x.height:
        pixels = at(x.data, ((image * x.height + row) * x.width + start) * x.channels)
        call_function(screen.measure_pixels, (pixels, at(energies, start - x.squares.left), stop - start, x.channels))
