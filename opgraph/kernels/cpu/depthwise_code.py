"""The inner loops of a depthwise convolution and of its filters' gradient, as LLVM vector code along the channels.

They read the image through a table of pixels' addresses, in which padding is the address of some zeros.
"""

from collections import defaultdict
from typing import Any, NamedTuple

from llvmlite import ir

from opgraph.dtypes import DType
from opgraph.kernels.cpu import host, machine_code
from opgraph.kernels.cpu.clamping import Clamp
from opgraph.kernels.cpu.jit import cgutils
from opgraph.kernels.cpu.vector import INT64, Vector, begin_function, element_type

_RUNS = (7, 3, 1)  # pixels at a time. Most nets' images are a multiple of 7 wide.


class Slide(NamedTuple):
    """How the window moves along a line."""

    taps: int
    stride: int
    dilation: int


class Line(NamedTuple):
    """The pixels that a line of results is made of."""

    table: Any
    """For each row of the window, `span` addresses."""
    span: Any
    filter_rows: Any
    """For each row of the window, the address of its taps, which lie `tap_stride` apart."""
    rows: Any
    tap_stride: Any


class Results(NamedTuple):
    data: Any
    pixels: Any
    pixel_stride: Any
    channels: Any


def address_of(image: DType, dtype: DType, slide: Slide, *, correlates: bool) -> int:
    """The address of `function(line, results, clamp)`, which writes a line of results.

    If it `correlates`, it reads their gradient from `results` instead, and adds the filters' gradient to the taps.
    """
    title = f"a {dtype} depthwise {'correlation' if correlates else 'convolution'} of {image} by {slide}"
    return machine_code.address_of(title, title, lambda: (_assembly(image, dtype, slide, correlates), "line"))


def _assembly(image: DType, dtype: DType, slide: Slide, correlates: bool) -> str:
    words, data, lanes = INT64.as_pointer(), element_type(dtype).as_pointer(), host.lanes(dtype)
    kinds = Line(words, INT64, words, INT64, INT64), Results(data, INT64, INT64, INT64)
    builder, (line, y, clamp) = begin_function("line", [*kinds, Clamp(data, ir.DoubleType(), ir.DoubleType())])
    whole, done = builder.and_(y.channels, INT64(-lanes)), INT64(0)

    def emit(run: _Run) -> None:
        return run.correlate(line, y) if correlates else run.convolve(line, y, clamp)

    for pixels in _RUNS:
        stop = builder.sub(y.pixels, builder.urem(builder.sub(y.pixels, done), INT64(pixels)))
        with cgutils.for_range_slice(builder, done, stop, INT64(pixels)) as (first, _):
            with cgutils.for_range_slice(builder, INT64(0), whole, INT64(lanes)) as (channel, _):
                emit(_Run(builder, image, dtype, slide, first, pixels, channel, None))
            with builder.if_then(builder.icmp_signed("<", whole, y.channels)):
                mask = Vector.first_lanes(builder, builder.sub(y.channels, whole), lanes)
                emit(_Run(builder, image, dtype, slide, first, pixels, whole, mask))
        done = stop
    builder.ret_void()
    return str(builder.module)


class _Run(NamedTuple):
    """One vector of channels, of a few neighbouring results. Their windows overlap, so they share their loads."""

    builder: Any
    image: DType
    dtype: DType
    slide: Slide
    first: Any
    pixels: int
    channel: Any
    mask: Vector | None

    def convolve(self, line: Line, y: Results, clamp: Clamp) -> None:
        builder, zero = self.builder, Vector.constant(self.builder, [0] * host.lanes(self.dtype), self.dtype)
        totals = [cgutils.alloca_once_value(builder, zero.value) for _ in range(self.pixels)]
        with cgutils.for_range(builder, line.rows) as row:
            taps, weights = self._taps(line, row.index), {}
            for column, uses in self._uses():
                x = self._pixel(line, row.index, column)
                for pixel, tap in uses:
                    if tap not in weights:
                        weights[tap] = self._load(taps[tap])
                    total = x.intrinsic("fmuladd", weights[tap], zero.of(builder.load(totals[pixel])))
                    builder.store(total.value, totals[pixel])
        for cell, total in zip(self._results(y), totals, strict=True):
            clamp.applied(zero.of(builder.load(total)), self.channel, self.mask).store(cell, self.mask)

    def correlate(self, line: Line, y: Results) -> None:
        factors = [self._load(cell) for cell in self._results(y)]
        with cgutils.for_range(self.builder, line.rows) as row:
            taps, sums = self._taps(line, row.index), dict[int, Vector]()
            for column, uses in self._uses():
                x = self._pixel(line, row.index, column)
                for pixel, tap in uses:
                    sums[tap] = x.intrinsic("fmuladd", factors[pixel], sums[tap]) if pixel else x * factors[0]
                    if pixel == self.pixels - 1:
                        (self._load(taps[tap]) + sums[tap]).store(taps[tap], self.mask)

    def _uses(self) -> list[tuple[int, list[tuple[int, int]]]]:
        """Each column that is read, from the left, with the (pixel, tap) pairs that need it."""
        uses = defaultdict(list)
        for pixel in range(self.pixels):
            for tap in range(self.slide.taps):
                uses[pixel * self.slide.stride + tap * self.slide.dilation].append((pixel, tap))
        return sorted(uses.items())

    def _pixel(self, line: Line, row: Any, column: int) -> Vector:
        builder = self.builder
        corner = builder.add(builder.mul(row, line.span), builder.mul(self.first, INT64(self.slide.stride)))
        pixel = self._listed_address(builder.gep(line.table, [corner]), INT64(column), self.image)
        return Vector.load(builder, pixel, host.lanes(self.dtype), self.image, self.mask).cast(self.dtype)

    def _taps(self, line: Line, row: Any) -> list[Any]:
        return self._spaced_pointers(
            self._listed_address(line.filter_rows, row, self.dtype), line.tap_stride, self.slide.taps
        )

    def _results(self, y: Results) -> list[Any]:
        offset = self.builder.add(self.builder.mul(self.first, y.pixel_stride), self.channel)
        return self._spaced_pointers(self.builder.gep(y.data, [offset]), y.pixel_stride, self.pixels)

    def _listed_address(self, addresses: Any, index: Any, dtype: DType) -> Any:
        builder = self.builder
        first = builder.inttoptr(builder.load(builder.gep(addresses, [index])), element_type(dtype).as_pointer())
        return builder.gep(first, [self.channel])

    def _spaced_pointers(self, first: Any, stride: Any, count: int) -> list[Any]:
        return [self.builder.gep(first, [self.builder.mul(stride, INT64(i))]) for i in range(count)]

    def _load(self, pointer: Any) -> Vector:
        return Vector.load(self.builder, pointer, host.lanes(self.dtype), self.dtype, self.mask)
