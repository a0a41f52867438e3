"""Sends each piece of work to its kernel family."""

from collections.abc import Callable, Sequence

from opgraph.kernels.cpu import (
    checks,
    collectives,
    indexing,
    maps,
    packing,
    products,
    ranking,
    user_kernels,
    windows,
    winograd,
)
from opgraph.kernels.work import Instruction, Launch, Work

_FAMILIES: dict[str, Callable[[Instruction, int], Sequence[Launch]]] = {
    "check": checks.launches,
    "pack": packing.launches,
    "winograd_sums": winograd.correlating.launches,
    "direct_sums": winograd.correlating.direct_launches,
    "take": indexing.take_launches,
    "scatter": indexing.scatter_launches,
    "segments": indexing.segments_launches,
    "top_k": ranking.launches,
    "call": user_kernels.launches,
    **dict.fromkeys(["pool_sum", "pool_pick", "pool_route", "fold"], windows.launches),
}


def launches(work: Work, threads: int) -> Sequence[Launch]:
    if work.primitive is None:
        assert work.map is not None
        return maps.launches(work.map, threads)
    if work.primitive.is_product:
        family = winograd.convolving.launches if work.primitive.op == "winograd" else products.launches
        return family(work.primitive, work.map, threads)
    if work.primitive.is_collective:
        return collectives.launches(work.primitive, threads)
    return _FAMILIES[work.primitive.op](work.primitive, threads)
