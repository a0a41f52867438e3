"""The k greatest of each row: in k rounds if they are few, and else by a merge sort."""

from typing import Any

import numpy as np

from opgraph.dtypes import DType
from opgraph.kernels.buffers import View
from opgraph.kernels.cuda.launching import Function, Kernel, refused
from opgraph.kernels.cuda.machine import BLOCK, cuda, device_function, load, store
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.launches import DeviceLaunch

_MOST_ROUNDS = 64


def launches(instruction: Instruction) -> list[DeviceLaunch]:
    (x,), (y,) = instruction.reads, instruction.outputs
    (rows, length), k, dtype = x.shape, y.shape[1], np.dtype(x.dtype)
    if k <= _MOST_ROUNDS:
        return [Kernel(_in_rounds, (dtype,)).launch(x, length, y, k, blocks=rows)]
    # Each pass doubles the sorted runs, from one of two buffers into the other. The last keeps only the first k.
    orders = [View.allocate(x.shape, y.dtype) for _ in range(2)]
    last = int((length - 1).bit_length()) - 1
    targets = [(y, k) if doubling == last else (orders[doubling % 2], length) for doubling in range(last + 1)]
    return [
        Kernel(_merging, (dtype,)).over(x.size, x, length, 2**doubling, orders[1 - doubling % 2], *target)
        for doubling, target in enumerate(targets)
    ]


def _comparing(dtype: DType) -> Function:
    number = dtype.type

    @device_function
    def ranks_below(x: int, row: int, i: int, j: int) -> Any:
        """Position -1 stands for none, which ranks below all."""
        if i < 0 or j < 0:
            return i < 0 <= j
        a, b = load(number, x, row + i), load(number, x, row + j)
        return i > j if a == b or (a != a and b != b) else a < b or b != b

    return ranks_below


def _in_rounds(dtype: DType) -> Function:
    ranks_below: Any = _comparing(dtype)

    def top_k(status: int, x: int, length: int, y: int, k: int) -> None:
        """A block takes a row, and in each round finds the best that ranks below the last round's."""
        if refused(status):
            return
        board, thread = cuda.shared.array(BLOCK, np.int64), np.int64(cuda.threadIdx.x)
        row, previous = np.int64(cuda.blockIdx.x) * length, -1
        for rank in range(k):
            best = -1
            for i in range(thread, length, BLOCK):
                if (rank == 0 or ranks_below(x, row, i, previous)) and ranks_below(x, row, best, i):
                    best = i
            board[thread] = best
            half = BLOCK // 2
            while half:
                cuda.syncthreads()
                if thread < half and ranks_below(x, row, board[thread], board[thread + half]):
                    board[thread] = board[thread + half]
                half //= 2
            cuda.syncthreads()
            previous = board[0]
            cuda.syncthreads()
            if thread == 0:
                store(np.int64, y, np.int64(cuda.blockIdx.x) * k + rank, previous)

    return top_k


def _merging(dtype: DType) -> Function:
    ranks_below: Any = _comparing(dtype)

    def merge(index: int, x: int, length: int, run: int, order: int, target: int, kept: int) -> None:
        """Places one element of two sorted runs, by counting those of the other run that come before it."""
        number, place = divmod(index, length)
        row, other = number * length, (place // run ^ 1) * run
        own = load(np.int64, order, index) if run > 1 else place
        low, high = other, min(other + run, length)
        while low < high:
            middle = (low + high) // 2
            if ranks_below(x, row, own, load(np.int64, order, row + middle) if run > 1 else middle):
                low = middle + 1
            else:
                high = middle
        merged = place // (2 * run) * 2 * run + place % run + low - other
        if merged < kept:
            store(np.int64, target, number * kept + merged, own)

    return merge
