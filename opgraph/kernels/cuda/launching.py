"""What every GPU kernel shares.

A kernel's parameters are int64 words. The first is the address of the stream's status: once a check has refused
the step, the kernels that follow do nothing, so a step needs no synchronisation and spoils no state.
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opgraph.dtypes import INT64, DType
from opgraph.ir import Shape
from opgraph.ir.primitives.sources import Table
from opgraph.kernels import debugging
from opgraph.kernels.buffers import STATUS, View
from opgraph.kernels.cuda.machine import BLOCK, RESIDENT_BLOCKS, cuda, device_function, load, sync_block, thread_index
from opgraph.kernels.launches import Address, DeviceLaunch, Word, address
from opgraph.sizes import ceil_divide, lifted, minimum

Function: TypeAlias = Callable[..., None]


def function_from(name: str, lines: Iterable[str], scope: Mapping[str, Any]) -> Function:
    """The function of this name that the lines of Python define, with `scope` as its globals."""
    source, names = "\n".join(lines), {**scope, "__name__": __name__}
    if debugging.wants("kernels"):
        debugging.show(f"a {name}", source)
    exec(compile(source, f"<{name}>", "exec"), names)
    function: Function = names[name]
    return function


class Kernel(NamedTuple):
    """A kernel, which is `make(*variant)`. Its `repr` is its name in the cache."""

    make: Callable[..., Function]
    variant: tuple[Any, ...] = ()

    def launch(self, *arguments: View | Word, blocks: int, threads: int = BLOCK) -> DeviceLaunch:
        words = [Address(STATUS, 0), *(address(each) if isinstance(each, View) else each for each in arguments)]
        return DeviceLaunch(lambda stream, values: stream.prepare(self, values, int(blocks), threads), words)

    def over(self, count: int, *arguments: View | Word) -> DeviceLaunch:
        """For a function that takes an index before its arguments. It is called for each index below `count`."""
        return Piece(_grid_stride_loop, (self,)).launch(count, *arguments, blocks=blocks_for(count))

    def __repr__(self) -> str:
        return f"{self.make.__module__}.{self.make.__name__}{self.variant}"


class Piece(NamedTuple):
    """Likewise a device function `(block, blocks, *arguments)`. One launch can run many such pieces."""

    make: Callable[..., Function]
    variant: tuple[Any, ...] = ()
    is_check: bool = False
    """A check runs after a refusal too."""

    def launch(self, *arguments: View | Word, blocks: int) -> DeviceLaunch:
        return Kernel(_alone, (self,)).launch(*arguments, blocks=blocks)._replace(piece=self, blocks=blocks)

    def __repr__(self) -> str:
        return repr(Kernel(self.make, self.variant))


@functools.cache
def device_function_of(code: Kernel | Piece) -> Function:
    return device_function(code.make(*code.variant))


def _alone(piece: Piece) -> Function:
    """The kernel that runs just this piece."""
    function, is_check = device_function_of(piece), piece.is_check

    def kernel(status: int, *arguments: int) -> None:
        if is_check or not refused(status):
            function(np.int64(cuda.blockIdx.x), np.int64(cuda.gridDim.x), *arguments)

    return kernel


def in_turn(launches: Sequence[DeviceLaunch]) -> DeviceLaunch:
    """One piece that runs several in order. A block must need only what the same block of an earlier piece wrote."""
    piece = Piece(_in_turn, tuple((each.piece, len(each.words) - 1) for each in launches))
    return piece.launch(*(word for each in launches for word in each.words[1:]), blocks=launches[0].blocks)


def _in_turn(*pieces: tuple[Piece, int]) -> Function:
    """Each piece comes with the number of its arguments."""
    scope: dict[str, Any] = {"sync_block": sync_block}
    parameters, body = [], []
    for turn, (piece, count) in enumerate(pieces):
        scope[f"piece{turn}"] = device_function_of(piece)
        parameters.append(", ".join(f"x{turn}_{each}" for each in range(count)))
        if turn:
            body.append("    sync_block()")
        body.append(f"    piece{turn}(block, blocks, {parameters[-1]})")
    return function_from("sequence", [f"def sequence(block, blocks, {', '.join(parameters)}):", *body], scope)


def blocks_for(count: int) -> int:
    return minimum(ceil_divide(count, BLOCK), RESIDENT_BLOCKS)


def _grid_stride_loop(body: Kernel) -> Function:
    function = device_function_of(body)

    def loop(block: int, blocks: int, count: int, *arguments: int) -> None:
        for index in range(block * BLOCK + thread_index(), count, blocks * BLOCK):
            function(index, *arguments)

    return loop


@lifted
def reciprocal(divisor: int) -> int:
    """A factor and a shift in one word, with which `split` divides. A GPU has no instruction for integer division."""
    shift = 31 + (divisor - 1).bit_length()
    return ((1 << shift) // max(divisor, 1) + 1) * 256 + shift


@device_function
def split(index: int, divisor: int, reciprocal: int) -> Any:
    """`divmod` of an index below 2**31."""
    quotient = np.int64(np.uint32(index)) * np.int64(np.uint32(reciprocal >> 8)) >> (reciprocal & 63)
    return quotient, index - quotient * divisor


def raw(view: View) -> DType:
    """A dtype of the same size, for kernels that only move data."""
    return np.dtype(f"u{view.dtype.itemsize}")


def offsets(shape: Shape, strides: Shape) -> NDArray[np.int64]:
    """Where each element lies."""
    grids = np.indices(shape, sparse=True)
    return np.ravel(sum((grid * stride for grid, stride in zip(grids, strides, strict=True)), np.int64(0)))


def offsets_of(view: View, axes: slice) -> View:
    """The offsets of a view's elements along these axes, as a table for a kernel."""
    return View.of_table(Table((math.prod(view.shape[axes]),), INT64, offsets, (view.shape[axes], view.strides[axes])))


@device_function
def refused(status: int) -> Any:
    return load(np.int64, status, 0) != 0
