"""Lists of addresses that the register tile prefetches as it multiplies, so that the next step finds them cached."""

from typing import NamedTuple

from opgraph.kernels.cpu import host
from opgraph.kernels.cpu.intrinsics import Pointer
from opgraph.kernels.cpu.jit import native

PAIR = 2 * host.CACHE_LINE
MOST_PAIRS = 2048


class Fetches(NamedTuple):
    """The addresses of pairs of cache lines. The first word is read even if there are none."""

    addresses: Pointer
    pairs: int


class Runs(NamedTuple):
    """Evenly spaced runs of memory, in bytes."""

    address: int
    runs: int
    stride: int
    length: int


@native
def append_share(fetches: Fetches, runs: Runs, share: int, shares: int) -> Fetches:
    """Cuts the runs into `shares` parts, and appends part number `share` to the list, as far as there is room."""
    if not runs.runs:
        return fetches
    first, stop = runs.runs * share // shares, runs.runs * (share + 1) // shares
    start, count, length = runs.address + first * runs.stride, stop - first, runs.length
    if count and 0 < runs.stride <= length:  # the runs touch, so they are one
        count, length = 1, (count - 1) * runs.stride + length
    addresses, listed = fetches
    pairs = min((length + PAIR - 1) // PAIR, MOST_PAIRS - listed)
    for run in range(count):
        if listed + pairs <= MOST_PAIRS:
            for pair in range(pairs):
                addresses[listed + pair] = start + run * runs.stride + pair * PAIR
            listed += pairs
    return Fetches(addresses, listed)


@native
def one_run(addresses: Pointer, start: int, length: int) -> Fetches:
    return append_share(Fetches(addresses, 0), Runs(start, 1, 0, length), 0, 1)
