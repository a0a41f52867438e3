"""What every GPU kernel shares.

A kernel's parameters are int64 words. The first is the address of the stream's status: once a check has refused
the step, the kernels that follow do nothing, so a step needs no synchronisation and spoils no state.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opgraph.dtypes import INT64, DType
from opgraph.ir import Shape
from opgraph.ir.primitives.sources import Table
from opgraph.kernels.buffers import STATUS, View
from opgraph.kernels.cuda.machine import BLOCK, RESIDENT_BLOCKS, cuda, device_function, load
from opgraph.kernels.launches import Address, DeviceLaunch, Word, address
from opgraph.sizes import ceil_divide, minimum

Function: TypeAlias = Callable[..., None]


class Kernel(NamedTuple):
    """A function that gives a kernel, and what to call it with. Its `repr` is its name in the cache."""

    make: Callable[..., Function]
    variant: tuple[Any, ...] = ()

    def launch(self, *arguments: View | Word, blocks: int, threads: int = BLOCK) -> DeviceLaunch:
        words = [Address(STATUS, 0), *(address(each) if isinstance(each, View) else each for each in arguments)]
        return DeviceLaunch(lambda stream, values: stream.prepare(self, values, int(blocks), threads), words)

    def over(self, count: int, *arguments: View | Word) -> DeviceLaunch:
        """For a function that takes an index before its arguments. It is called for each index below `count`."""
        return Kernel(_grid_stride_loop, (self,)).launch(count, *arguments, blocks=blocks_for(count))

    def __repr__(self) -> str:
        return f"{self.make.__module__}.{self.make.__name__}{self.variant}"


def blocks_for(count: int) -> int:
    return minimum(ceil_divide(count, BLOCK), RESIDENT_BLOCKS)


def _grid_stride_loop(body: Kernel) -> Function:
    function = device_function(body.make(*body.variant))

    def loop(status: int, count: int, *arguments: int) -> None:
        if not refused(status):
            for index in range(cuda.grid(1), count, cuda.gridsize(1)):
                function(index, *arguments)

    return loop


def raw(view: View) -> DType:
    """A dtype of the same size, for kernels that only move data."""
    return np.dtype(f"u{view.dtype.itemsize}")


def offsets(shape: Shape, strides: Shape) -> NDArray[np.int64]:
    """Where each element lies."""
    grids = np.indices(shape, sparse=True)
    return np.ravel(sum((grid * stride for grid, stride in zip(grids, strides, strict=True)), np.int64(0)))


def offsets_of(view: View, axes: slice) -> View:
    """Those along these axes, as a table for a kernel."""
    return View.of_table(Table((math.prod(view.shape[axes]),), INT64, offsets, (view.shape[axes], view.strides[axes])))


@device_function
def refused(status: int) -> Any:
    return load(np.int64, status, 0) != 0
