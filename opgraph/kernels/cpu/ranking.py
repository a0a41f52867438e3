"""The positions of the k greatest in each row: by a heap that lives in the result, or for a large k by a merge sort."""

from typing import NamedTuple

from opgraph.kernels.buffers import View
from opgraph.kernels.cpu import calling, host
from opgraph.kernels.cpu.intrinsics import Pointer, all_at, at
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.launches import NativeLaunch
from opgraph.sizes import lifted

_MOST_IN_A_HEAP = 1 / 8  # of a row


def launches(instruction: Instruction, threads: int) -> list[NativeLaunch]:
    (x,), (y,) = instruction.reads, instruction.outputs
    (rows, length), k = x.shape, y.shape[1]
    room = _room_to_sort(length, k)
    scratch = (View.allocate((threads, 2 * room), dtype) for dtype in (x.dtype, y.dtype))
    parallel = host.worth_sharing(4 * x.size)
    return [calling.launch(top_k, x, length, y, k, Ranked(*scratch), room, tasks=rows, parallel=parallel)]


@lifted
def _room_to_sort(length: int, k: int) -> int:
    return length if k > _MOST_IN_A_HEAP * length else 0


class Ranked(NamedTuple):
    values: Pointer
    positions: Pointer


@native
def _ranks_below(row: Pointer, i: int, j: int) -> bool:
    """NaN is the greatest, and the lower position wins a tie."""
    a, b = row[i], row[j]
    tied = a == b or (a != a and b != b)
    below: bool = i > j if tied else a < b or b != b
    return below


@native
def _sift_down(row: Pointer, heap: Pointer, size: int, parent: int) -> None:
    """Restores a heap whose root ranks lowest."""
    while 2 * parent + 1 < size:
        child = 2 * parent + 1
        if child + 1 < size and _ranks_below(row, heap[child + 1], heap[child]):
            child += 1
        if _ranks_below(row, heap[parent], heap[child]):
            return
        heap[parent], heap[child] = heap[child], heap[parent]
        parent = child


@native
def top_k(task: int, worker: int, x: Pointer, length: int, y: Pointer, k: int, scratch: Ranked, room: int) -> None:
    if room:
        _by_sorting(at(x, task * length), length, at(y, task * k), k, all_at(scratch, 2 * worker * room))
    else:
        _by_heap(at(x, task * length), length, at(y, task * k), k)


@native
def _by_sorting(row: Pointer, length: int, y: Pointer, k: int, source: Ranked) -> None:
    target, run = all_at(source, length), 1
    for i in range(length):
        source.values[i], source.positions[i] = row[i], i
    while run < length:
        for start in range(0, length, 2 * run):
            _merge(source, start, min(start + run, length), min(start + 2 * run, length), target)
        source, target, run = target, source, 2 * run
    for i in range(k):
        y[i] = source.positions[i]


@native
def _merge(source: Ranked, start: int, middle: int, stop: int, target: Ranked) -> None:
    """Without a branch on the data, which could not be predicted."""
    left, right = start, middle
    for place in range(start, stop):
        a, b = source.values[left], source.values[min(right, stop - 1)]
        takes_right = (left == middle) | ((right < stop) & (a == a) & (not b <= a))
        chosen = left + takes_right * (right - left)
        target.values[place], target.positions[place] = source.values[chosen], source.positions[chosen]
        left, right = left + 1 - takes_right, right + takes_right


@native
def _by_heap(row: Pointer, length: int, heap: Pointer, k: int) -> None:
    for i in range(k):
        heap[i] = i
    for i in range(k // 2):
        _sift_down(row, heap, k, k // 2 - 1 - i)
    for i in range(k, length):
        if _ranks_below(row, heap[0], i):
            heap[0] = i
            _sift_down(row, heap, k, 0)
    for done in range(1, k):
        heap[0], heap[k - done] = heap[k - done], heap[0]
        _sift_down(row, heap, k - done, 0)
