"""Two ways to lay buffers out in one arena, as they are taken and given back."""

import bisect
from collections.abc import Sequence

from opgraph.kernels.buffers import ALIGNMENT
from opgraph.sizes import estimate, lifted, maximum


class Gaps:
    """For sizes that are numbers: best fit over a sorted list of gaps. What it gives out is an offset."""

    def __init__(self) -> None:
        self._size = 0
        self._gaps: list[tuple[int, int]] = []

    def take(self, nbytes: int) -> int:
        nbytes += -nbytes % ALIGNMENT
        fitting = [gap for gap in self._gaps if gap[1] - gap[0] >= nbytes or gap[1] == self._size]
        if not fitting:
            self._size += nbytes
            return self._size - nbytes
        start, stop = gap = min(fitting, key=lambda gap: (gap[1] - gap[0] < nbytes, gap[1] - gap[0]))
        index = self._gaps.index(gap)
        self._gaps[index : index + 1] = [(start + nbytes, stop)] if start + nbytes < stop else []
        self._size = max(self._size, start + nbytes)
        return start

    def give_back(self, start: int, nbytes: int) -> None:
        if not nbytes:
            return
        stop = start + nbytes + -nbytes % ALIGNMENT
        low = high = bisect.bisect(self._gaps, (start, stop))
        if low and self._gaps[low - 1][1] == start:
            low -= 1
            start = self._gaps[low][0]
        if high < len(self._gaps) and self._gaps[high][0] == stop:
            stop = self._gaps[high][1]
            high += 1
        self._gaps[low:high] = [(start, stop)]

    def finish(self, taken: Sequence[int]) -> tuple[Sequence[int], int]:
        """The offset of each of these, and the arena's size."""
        return taken, self._size


class Regions:
    """For free sizes. A region is as large as the largest of the buffers that take turns in it, at any size."""

    def __init__(self) -> None:
        self._tenants: list[dict[int, None]] = []
        self._estimates: list[int] = []
        self._free: list[int] = []

    def take(self, nbytes: int) -> int:
        wanted = estimate(nbytes)

        def misfit(region: int) -> tuple[bool, bool, int]:
            spare = self._estimates[region] - wanted
            return nbytes not in self._tenants[region], spare < 0, abs(spare)

        if self._free:
            self._free.remove(region := min(reversed(self._free), key=misfit))  # the latest is still in the cache
        else:
            region = len(self._tenants)
            self._tenants.append({})
            self._estimates.append(0)
        self._tenants[region][nbytes] = None
        self._estimates[region] = max(self._estimates[region], wanted)
        return region

    def give_back(self, region: int, nbytes: int) -> None:
        self._free.append(region)

    def finish(self, taken: Sequence[int]) -> tuple[Sequence[int], int]:
        starts = [0]
        for tenants in self._tenants:
            starts.append(_next_start(starts[-1], maximum(0, *tenants)))
        return [starts[region] for region in taken], starts[-1]


@lifted
def _next_start(start: int, nbytes: int) -> int:
    return start + nbytes + -nbytes % ALIGNMENT
