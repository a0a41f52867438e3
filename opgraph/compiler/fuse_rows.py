"""Joins maps that pass statistics of rows to one another, as in a softmax or a norm, so that they make one pass.

They then take turns on each block of rows, and what only they read stays in a worker's scratch memory.
"""

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from opgraph.ir import Shape
from opgraph.kernels.buffers import Buffer, View, coalesce
from opgraph.kernels.instructions import Instruction, Map, RowMaps
from opgraph.kernels.schedule import Group
from opgraph.sizes import estimate, is_concrete

_LONGEST_ROW = 2**17  # a longer one leaves the cache anyway
_LONGEST_LONE_ROW = 2**13  # where there is just one row, a longer one is better shared among threads
_MOST_LINES = 256  # of one row, as a loop sums them in one float32 accumulator
_MOST_MAPS = 12


def fuse_rows(groups: Sequence[Group], results: Collection[Buffer], can_fuse: Callable[[RowMaps], bool]) -> list[Group]:
    """Each group moves to its first reader, if the two can be joined."""
    joining = _Joining(can_fuse)
    for group in groups:
        joining.add(group)
    groups = list(joining.maps)
    if any(group.rows for group in groups):
        _mark_private_buffers(groups, results)
    return groups


def _mark_private_buffers(groups: Sequence[Group], results: Collection[Buffer]) -> None:
    users = defaultdict(set)
    for group in groups:
        for view in (view for each in group.instructions for view in each.reads + each.outputs):
            users[view.buffer].add(group)
    for group in groups:
        if group.rows:
            written = {y.buffer for each in group.rows.maps for y in each.outputs if _fills_rows(y)}
            private = {buffer for buffer in written if len(users[buffer]) == 1 and buffer not in results}
            group.rows = group.rows._replace(private=frozenset(private))


class _Joining:
    def __init__(self, can_fuse: Callable[[RowMaps], bool]) -> None:
        self._can_fuse = can_fuse
        self.maps: dict[Group, list[Map]] = {}
        """The groups so far, each with its maps as fusion made them. A group with a main instruction lists none."""
        self._writers: dict[Buffer, list[Group]] = defaultdict(list)
        self._readers: dict[Group, set[Instruction]] = defaultdict(set)

    def add(self, group: Group) -> None:
        maps = [] if group.main else group.maps
        while maps and (joined := self._joined(group, maps)):
            group, maps = joined
        for source in self._sources(group):
            self._readers[source].add(group.instructions[-1])
        self.maps[group] = maps
        for y in (y for each in maps for y in each.outputs):
            self._writers[y.buffer].append(group)

    def _sources(self, group: Group) -> list[Group]:
        reads = (x.buffer for each in group.instructions for x in each.reads)
        writers = dict.fromkeys(writer for buffer in reads for writer in self._writers.get(buffer, ()))
        return [writer for writer in writers if writer in self.maps]

    def _joined(self, late: Group, maps: list[Map]) -> tuple[Group, list[Map]] | None:
        for early in self._sources(late):
            together = self.maps[early] + maps
            may_move = self._readers[early].issubset(late.instructions)
            if may_move and len(together) <= _MOST_MAPS and (rows := _by_rows(together)) and self._can_fuse(rows):
                del self.maps[early]
                return Group(early.instructions + late.instructions, rows=rows), together
        return None


def _by_rows(maps: list[Map]) -> RowMaps | None:
    """The maps over (*rows, lines, columns), if each row needs nothing that is computed for another."""
    count = _row_count(maps)
    if count is None or not all(_suits_a_task(math.prod(each.shape), count) for each in maps):
        return None
    splits = [split for each in maps if (split := _split(each.shape, count))]
    if len(splits) < len(maps):
        return None
    rows = max((leading for leading, _ in splits), key=len)
    shaped = [found for each, (_, row) in zip(maps, splits, strict=True) if (found := _as_rows(each, rows, row))]
    return RowMaps(shaped) if len(shaped) == len(maps) and _keep_rows_apart(shaped) else None


def _row_count(maps: list[Map]) -> int | None:
    """From the first reduction whose result one of the maps reads. The rows are the axes before the reduced ones."""
    read = {x.buffer for each in maps for x in each.inputs if isinstance(x, View)}
    for y in (y for each in maps for y in each.reductions if y.buffer in read):
        reduced = (axis for axis, size in enumerate(y.shape) if size != 1 and not y.strides[axis])
        return math.prod(y.shape[: next(reduced, y.ndim)])
    return None


def _keep_rows_apart(maps: list[Map]) -> bool:
    outputs = [y for each in maps for y in each.outputs]
    written = {y.buffer: y for y in outputs}
    passed = (x for each in maps for x in each.inputs if isinstance(x, View) and x.buffer in written)
    return len(written) == len(outputs) and all(_stays_in_its_row(written[x.buffer], x) for x in passed)


def _suits_a_task(size: int, rows: int) -> bool:
    if rows == 1:
        return is_concrete(size) and size <= _LONGEST_LONE_ROW
    return estimate(size) <= _LONGEST_ROW * estimate(rows)


def _split(shape: Shape, count: int) -> tuple[Shape, Shape] | None:
    """The axes that hold that many rows, and those of one row."""
    sizes = tuple(size for size in shape if size != 1)
    for axis, leading in enumerate(itertools.accumulate(sizes, operator.mul, initial=1)):
        if leading == count:
            return sizes[:axis], sizes[axis:]
    return None


def _as_rows(work: Map, rows: Shape, row: Shape) -> Map | None:
    """The map over (*rows, lines, columns), if strides can express that."""
    views = {x: x.reshape((*rows, *row)) for x in [*work.inputs, *work.outputs] if isinstance(x, View)}
    found = {x: view for x, view in views.items() if view}
    if len(found) < len(views):
        return None
    sizes, strides = coalesce(row, [view.strides[len(rows) :] for view in found.values()])
    if len(sizes) > 2:
        return None
    if len(sizes) == 1:
        sizes, strides = [1, *sizes], [[0, *each] for each in strides]
    if work.reductions and not (is_concrete(sizes[0]) and sizes[0] <= _MOST_LINES):
        return None
    shape = (*rows, *sizes)
    for (x, view), within in zip(found.items(), strides, strict=True):
        found[x] = view._replace(shape=shape, strides=(*view.strides[: len(rows)], *within))
    shaped = work.with_views(shape, found.__getitem__)
    return shaped if shape[-1] == 1 or all(x.strides[-1] in (0, 1) for x in shaped.stored) else None


def _cells(x: View) -> object:
    """Which elements of a row's memory it reaches."""
    axes = [(size, stride) for size, stride in zip(x.shape[-2:], x.strides[-2:], strict=True) if stride and size != 1]
    return coalesce([size for size, _ in axes], [[stride for _, stride in axes]]) if axes else None


def _stays_in_its_row(y: View, x: View) -> bool:
    """Whether each row of x reads only what the same row of y wrote."""
    is_aligned = (x.offset, x.strides[:-2]) == (y.offset, y.strides[:-2]) and all(y.strides[:-2])
    return is_aligned and _cells(x) in (None, _cells(y))


def _fills_rows(y: View) -> bool:
    """Whether its buffer is nothing but one dense row after another."""
    dense = y._replace(shape=tuple(size if stride else 1 for size, stride in zip(y.shape, y.strides, strict=True)))
    return all(y.strides[:-2]) and dense.is_whole and dense.is_contiguous
