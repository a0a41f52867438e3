"""The k greatest of each row, by a heap that lives in the result."""

from opgraph.kernels.cpu import calling, host
from opgraph.kernels.cpu.calling import native
from opgraph.kernels.cpu.intrinsics import Pointer, at
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.launches import NativeLaunch


def launches(instruction: Instruction, threads: int) -> list[NativeLaunch]:
    (x,), (y,) = instruction.reads, instruction.outputs
    parallel = host.worth_sharing(4 * x.size)
    return [calling.launch(top_k, x, x.shape[1], y, y.shape[1], tasks=x.shape[0], parallel=parallel)]


@native
def _ranks_below(row: Pointer, i: int, j: int) -> bool:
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
def top_k(task: int, worker: int, x: Pointer, length: int, y: Pointer, k: int) -> None:
    row, heap = at(x, task * length), at(y, task * k)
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
