"""How a matrix product is cut into tasks."""

import functools
import itertools
from typing import NamedTuple

from opgraph.kernels.cpu import host
from opgraph.kernels.cpu.register_tile import TILE_ROWS, WIDEST
from opgraph.sizes import ceil_divide, is_concrete, lifted

MOST_ROWS = 256  # with a block of depth, this much of A stays in the second-level cache
MOST_VECTORS = min(8 * WIDEST, 1024 // host.VECTOR_BYTES)  # so the results stay there too, beside what is prefetched
DEPTH_BLOCK = 256 if WIDEST == 3 else 128  # so a panel of B stays in the first-level cache

# Rough costs in cycles, beside half a cycle for each vector multiply-add.
_PACKING_A_VECTOR = 4.0
_FETCHING_A_PACKED_VECTOR = 1.0
_FETCHING_FROM_A = 0.4
_LISTING_AN_OFFSET = 1.5
_FINISHING_A_VECTOR = 2.0
_STARTING_A_ROW = 40.0
_STARTING_A_TASK = 400.0

_WHOLE_TILES = 24  # so many rows make whole tiles of every height in TILE_ROWS
_CACHED_VECTORS = 2**18 // host.VECTOR_BYTES  # a packed B of this size stays in the second-level cache
_STREAMING_ROWS = 32  # with so few, the product waits for a large B, which streams best one whole panel at a time
_IMBALANCE = 0.1  # threads never finish together, which costs this share of a task


class Blocks(NamedTuple):
    rows: int
    vectors: int
    depth: int
    """Less than the whole depth only if there are too few results to keep the threads busy."""


def _workers(batch: int, rows: int, vectors: int, depth: int, threads: int) -> int:
    return threads if host.worth_sharing(batch, _task_cycles(rows, vectors, depth)) else 1


def choose(batch: int, rows: int, vectors: int, depth: int, threads: int, is_packed: bool) -> tuple[int, Blocks]:
    """How many threads should work, and on what blocks."""
    if not is_concrete(batch, rows, vectors, depth):
        workers, *blocks = _scaled_down(batch, rows, vectors, depth, threads, is_packed)
        return workers, Blocks(*blocks)
    workers = _workers(batch, rows, vectors, depth, threads)
    return workers, _quickest(batch, rows, vectors, depth, workers, is_packed)


@lifted
def _scaled_down(batch: int, rows: int, vectors: int, depth: int, threads: int, is_packed: bool) -> tuple[int, ...]:
    """For free sizes, where a search for each would be slow: scales down the best blocks for the next powers of two."""
    workers = _workers(batch, rows, vectors, depth, threads)
    all_batches, all_rows, all_depth = (1 << (size - 1).bit_length() for size in (batch, rows, depth))
    all_vectors = vectors if is_packed else 1 << (vectors - 1).bit_length()  # panels are cut for the exact width
    best = _quickest(min(all_batches, 4 * workers), all_rows, all_vectors, all_depth, workers, is_packed)
    height = _scaled_block(rows, all_rows, best.rows, TILE_ROWS[-1])
    width = best.vectors if is_packed else _scaled_block(vectors, all_vectors, best.vectors, 1)
    return workers, height, width, _scaled_block(depth, all_depth, best.depth, DEPTH_BLOCK)


def _scaled_block(size: int, larger: int, block: int, unit: int) -> int:
    """The block that cuts `size` into about as many pieces as `block` cuts `larger`."""
    pieces = ceil_divide(larger, block)
    return min(size, block, ceil_divide(size, pieces * unit) * unit)


def _task_cycles(rows: int, vectors: int, depth: int, packed: bool = False) -> float:
    multiplying = max(rows, TILE_ROWS[min(vectors, WIDEST) - 1] - 1) * max(vectors, 1.3) / 2
    each_k = (
        multiplying
        + vectors * (_FETCHING_A_PACKED_VECTOR if packed else _PACKING_A_VECTOR)
        + rows * _FETCHING_FROM_A
        + _LISTING_AN_OFFSET
    )
    return depth * each_k + rows * (vectors * _FINISHING_A_VECTOR + _STARTING_A_ROW) + _STARTING_A_TASK


@functools.lru_cache(maxsize=1024)
def _quickest(batch: int, rows: int, vectors: int, depth: int, threads: int, is_packed: bool) -> Blocks:
    """The blocks that the cost model expects to finish first."""

    def sizes(total: int, largest: int, unit: int) -> set[int]:
        """Candidates: the multiples of `unit` that cut `total` evenly into a few numbers of blocks."""
        fewest = ceil_divide(total, largest)
        counts = {fewest + 1, *(fewest * 2**doublings for doublings in range(threads.bit_length() + 2))}
        return {min(total, ceil_divide(total, count * unit) * unit) for count in counts}

    def time(blocks: Blocks) -> float:
        parts = ceil_divide(depth, blocks.depth)
        tasks = batch * ceil_divide(rows, blocks.rows) * ceil_divide(vectors, blocks.vectors) * parts
        rounds = ceil_divide(tasks, threads) + (_IMBALANCE if threads > 1 else 0)
        adding_up = batch * rows * vectors * parts * _FINISHING_A_VECTOR + 5 * _STARTING_A_TASK if parts > 1 else 0
        return rounds * _task_cycles(*blocks, packed=is_packed) + adding_up

    heights = sizes(rows, MOST_ROWS, TILE_ROWS[-1]) | sizes(rows, MOST_ROWS - MOST_ROWS % _WHOLE_TILES, _WHOLE_TILES)
    widths = sizes(vectors, MOST_VECTORS, WIDEST)
    if is_packed and rows <= _STREAMING_ROWS and vectors * depth > _CACHED_VECTORS:
        widths = {_without_lone_vector(min(vectors, WIDEST), vectors)}
    elif is_packed:
        widths = {_without_lone_vector(width, vectors) for width in widths}
        if vectors * depth <= _CACHED_VECTORS:
            widths.add(vectors)
    else:
        widths |= sizes(vectors, MOST_VECTORS, 1)
    depths = sizes(depth, 256 * DEPTH_BLOCK, DEPTH_BLOCK)
    candidates = itertools.starmap(Blocks, itertools.product(sorted(heights), sorted(widths), sorted(depths)))
    return min((each for each in candidates if each.rows <= MOST_ROWS), key=time)


def _without_lone_vector(width: int, vectors: int) -> int:
    """Widens blocks until the last is not a single vector, which would begin in the middle of the last panel."""
    while width < vectors and vectors % width == 1:
        width += WIDEST
    return width
