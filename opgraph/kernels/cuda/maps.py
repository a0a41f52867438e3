"""The map family: elementwise functions, copies, fills and reductions, at any strides."""

import math
from collections.abc import Sequence

from opgraph.ir.primitives.elementwise import Binary
from opgraph.kernels.buffers import View, coalesce
from opgraph.kernels.cuda.launching import Piece, in_turn, reciprocal
from opgraph.kernels.cuda.loop_code import Loop, make_function
from opgraph.kernels.cuda.machine import BLOCK, RESIDENT_BLOCKS, WARP
from opgraph.kernels.instructions import Argument, Body, Map, RowMaps
from opgraph.kernels.launches import DeviceLaunch, Word, access_of, address, bits_of
from opgraph.sizes import ceil_divide, estimate, is_concrete, lifted, minimum

_PACK_BYTES = 16
_MOST_TERMS, _FEWEST_TERMS = 256, 16  # for one thread of a reduction
_PACKED_OPERATIONS = 24  # a longer body is not bound by memory, and its lanes would compete for registers
_LONGEST_FUSED_ROW = 2**14  # one block takes a whole row
_TILE = 8, 16  # of a transpose: a sector of what is read, by two of what is written


def copying(source: View, target: View) -> list[DeviceLaunch]:
    return launches(Map(Body.copy_of(source.dtype), source.shape, [source], [target]))


def clearing(target: View) -> list[DeviceLaunch]:
    return launches(Map(Body.copy_of(target.dtype), target.shape, [target.dtype.type(0)], [target]))


def reducing(reduction: Binary, parts: View, target: View) -> list[DeviceLaunch]:
    """From dense (parts, size) to all of the target's buffer."""
    body = Body((parts.dtype.name,), (), ((0, reduction),))
    return _launches(Map(body, parts.shape, [parts], [View(target.buffer, parts.shape, (0, 1))]), [0], is_last=True)


def launches(work: Map) -> list[DeviceLaunch]:
    """A kernel for each set of reduced axes. The last stores the plain outputs, which may overwrite inputs."""
    work = work.in_memory_order() if work.reductions else _tiled(work.in_memory_order())
    groups: dict[tuple[int, ...], list[int]] = {}
    plain: list[int] = []
    for position, (y, (_, reduction)) in enumerate(zip(work.outputs, work.body.results, strict=True)):
        axes = tuple(axis for axis, stride in enumerate(y.strides) if not stride)
        (groups.setdefault(axes, []) if reduction else plain).append(position)
    groups = groups or {tuple(range(len(work.shape))): []}
    groups[list(groups)[-1]] += plain
    return [launch for axes, outputs in groups.items() for launch in _launches(_only(outputs, work), axes)]


def _tiled(work: Map) -> Map:
    """If an operand is transposed, neighbouring threads take a tile, so that they use whole sectors of each operand."""
    crossing = [x.order[-1] for x in work.stored if not x.is_broadcast and x.ndim > 1 and estimate(x.strides[-1]) > 1]
    if not crossing or crossing[0] == len(work.shape) - 1 or not is_concrete(work.shape[crossing[0]], work.shape[-1]):
        return work
    axes = crossing[0], len(work.shape) - 1
    sides = [_largest_divisor(work.shape[axis], most) for axis, most in zip(axes, _TILE, strict=True)]
    counts = dict(zip(axes, sides, strict=True))
    shape = (*(size // counts.get(axis, 1) for axis, size in enumerate(work.shape)), *sides)

    def cut(x: View) -> View:
        outer = (stride * counts.get(axis, 1) for axis, stride in enumerate(x.strides))
        return x._replace(shape=shape, strides=(*outer, *(x.strides[axis] for axis in axes)))

    return work.with_views(shape, cut)


def _largest_divisor(number: int, most: int) -> int:
    return max(each for each in range(1, most + 1) if number % each == 0)


def can_fuse(rows: RowMaps) -> bool:
    """Whether the rows are short enough for one block, and each reduction gives one number for each row."""
    for work in rows.maps:
        if estimate(math.prod(work.shape[-2:])) > _LONGEST_FUSED_ROW:
            return False
        for y in work.reductions:
            is_kept = [bool(stride) for stride in y.strides]
            if any(size != 1 and is_kept[axis] != (axis < y.ndim - 2) for axis, size in enumerate(y.shape)):
                return False
    return True


def row_launches(rows: RowMaps) -> list[DeviceLaunch]:
    """One team of threads takes a row through all the maps, so what passes between them stays in its cache."""
    longest = max((math.prod(work.shape[-2:]) for work in rows.maps), key=estimate)
    team, inner_axes = _team_for(longest), [len(rows.maps[0].shape) - 2, len(rows.maps[0].shape) - 1]
    turns = (_launches(work, inner_axes, is_last=True, row_team=team) for work in rows.maps)
    return [in_turn([launch for each in turns for launch in each])]


@lifted
def _team_for(row: int) -> int:
    return min(BLOCK, _power_of_two(ceil_divide(row, _FEWEST_TERMS // 2)))


def _only(outputs: Sequence[int], work: Map) -> Map:
    body = work.body._replace(results=tuple(work.body.results[i] for i in outputs))
    return work._replace(body=body, outputs=[work.outputs[i] for i in outputs])


def _launches(
    work: Map, inner_axes: Sequence[int], is_last: bool = False, row_team: int | None = None
) -> list[DeviceLaunch]:
    """A reduction that `is_last` is not cut into chunks. It may then set `row_team`, the threads for each result."""
    work, kept_ndim = _coalesced(work, inner_axes, row_team is not None or bool(work.reductions))
    shape, operands = work.shape, [*work.inputs, *work.outputs]
    kept, inner = math.prod(shape[:kept_ndim]), math.prod(shape[kept_ndim:])
    dense = [x for x in operands if isinstance(x, View) and access_of(x) == "dense"]
    packs = dense and len(work.body.operations) <= _PACKED_OPERATIONS
    pack = min(4, _PACK_BYTES // max(x.dtype.itemsize for x in dense)) if packs else 1
    inner_ndim, wide = len(shape) - kept_ndim, kept * inner >= 2**31
    stays_in_a_row = inner_ndim == 1 or shape[-1] % pack == 0
    packed = int(stays_in_a_row and all(_rows_are_aligned(x, pack) for x in dense))
    loop = Loop(work.body, tuple(map(access_of, operands)), kept_ndim, inner_ndim, pack, wide)
    piece = Piece(make_function, (loop,))
    if not kept_ndim:
        blocks = minimum(ceil_divide(inner, BLOCK * pack), 8 * RESIDENT_BLOCKS)
        return [piece.launch(inner, packed, *_divisors(*shape), *_words(operands), blocks=blocks)]

    if row_team is None:
        lanes, team, chunk = _teams(kept, inner, pack, access_of(max(work.stored, key=_reach)) == "dense")
    else:
        lanes, team = 1, row_team
    if is_last:
        chunk, chunks = ceil_divide(inner, pack) * pack, 1
    else:
        chunks = ceil_divide(inner, chunk)
    finishers = []
    for y, (_, reduction) in zip(work.outputs, work.body.results, strict=True):
        if reduction and chunks != 1:  # each chunk leaves a part, and another launch combines those
            parts = View.allocate((chunks, kept), y.dtype)
            operands = [
                x._replace(buffer=parts.buffer) if isinstance(x, View) and x.buffer is y.buffer else x for x in operands
            ]
            finishers += reducing(reduction, parts, y)
    words = inner, packed, chunk, kept * chunks, *_divisors(kept, lanes, team, *shape), *_words(operands)
    return [piece.launch(*words, blocks=ceil_divide(kept * chunks, BLOCK // team)), *finishers]


def _reach(x: View) -> int:
    """About how many distinct elements it has."""
    return math.prod(estimate(size) for size, stride in zip(x.shape, x.strides, strict=True) if stride)


def _divisors(*sizes: int) -> list[int]:
    return [word for size in sizes for word in (size, reciprocal(size))]


@lifted
def _teams(kept: int, inner: int, pack: int, is_dense: bool) -> tuple[int, int, int]:
    """How many kept elements lie side by side in a warp, how many threads share a chunk, and the chunk's length."""
    # Neighbouring threads must read neighbouring elements, whether those are kept or reduced.
    lanes = 1 if is_dense else min(WARP, _power_of_two(kept))
    team = min(BLOCK // lanes, _power_of_two(ceil_divide(inner, pack * 2)))
    chunks_to_fill_the_gpu = min(RESIDENT_BLOCKS * BLOCK // (kept * team), inner // (team * _FEWEST_TERMS))
    chunks = max(ceil_divide(inner, team * _MOST_TERMS), chunks_to_fill_the_gpu)
    return lanes, team, ceil_divide(inner, chunks * pack) * pack


def _coalesced(work: Map, inner_axes: Sequence[int], keeps_axes: bool) -> tuple[Map, int]:
    """The work on as few axes as may be, the kept ones first, and how many those are."""
    views = [x for x in [*work.inputs, *work.outputs] if isinstance(x, View)]
    kept_axes = [axis for axis in range(len(work.shape)) if axis not in inner_axes]
    (kept_sizes, kept_strides), (inner_sizes, inner_strides) = (
        coalesce([work.shape[axis] for axis in axes], [[view.strides[axis] for axis in axes] for view in views])
        for axes in (kept_axes, inner_axes)
    )
    if not keeps_axes:
        kept_sizes, kept_strides = [], [[] for _ in views]
    shape = (*kept_sizes, *inner_sizes)
    strides = {view: (*a, *b) for view, a, b in zip(views, kept_strides, inner_strides, strict=True)}
    return work.with_views(shape, lambda view: view._replace(shape=shape, strides=strides[view])), len(kept_sizes)


def _rows_are_aligned(x: View, pack: int) -> bool:
    steps = [stride for stride, size in zip(x.strides[:-1], x.shape[:-1], strict=True) if size > 1]
    return x.buffer.is_aligned and all(step % pack == 0 for step in [x.offset, *steps])


def _words(operands: Sequence[Argument]) -> list[Word]:
    words: list[Word] = []
    for x in operands:
        words += [address(x), *x.strides] if isinstance(x, View) else [bits_of(x)]
    return words


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
