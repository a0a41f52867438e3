"""Sends each piece of work to its kernel family."""

from collections.abc import Callable, Sequence

from opgraph.kernels import reference
from opgraph.kernels.cuda import checks, cublas, indexing, maps, products, windows
from opgraph.kernels.work import Instruction, Launch, Work

_FAMILIES: dict[str, Callable[[Instruction], Sequence[Launch]]] = {
    "product": products.launches,
    "check": checks.launches,
    "take": indexing.take_launches,
    "scatter": indexing.scatter_launches,
    "segments": indexing.segments_launches,
    "top_k": indexing.top_k_launches,
    **dict.fromkeys(["pool_sum", "pool_pick", "pool_route", "fold"], windows.launches),
}


def launches(work: Work, with_cublas: bool) -> Sequence[Launch]:
    if work.primitive is None:
        assert work.map is not None
        return maps.launches(work.map)
    if with_cublas and work.primitive.op == "product" and (found := cublas.launches(work.primitive, maps.copying)):
        return found
    if work.primitive.op == "call" or work.primitive.is_collective:
        return [reference.launch(work.primitive)]
    return _FAMILIES[work.primitive.op](work.primitive)
