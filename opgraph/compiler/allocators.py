"""Two ways to lay buffers out in one arena, as they are taken and given back."""

import bisect
from collections.abc import Sequence

from opgraph.kernels.buffers import ALIGNMENT
from opgraph.sizes import estimate, lifted, maximum


def _aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT


class Gaps:
    """For sizes that are numbers: best fit over a sorted list of gaps, each a start and a stop."""

    def __init__(self) -> None:
        self._size = 0
        self._gaps: list[tuple[int, int]] = []

    def take(self, nbytes: int) -> int:
        """The offset of the smallest gap that fits. Without one, the arena grows, from any gap at its end."""
        nbytes = _aligned(nbytes)
        fitting = [(start, stop) for start, stop in self._gaps if stop - start >= nbytes]
        if fitting:
            start, stop = min(fitting, key=lambda gap: gap[1] - gap[0])
            self._gaps.remove((start, stop))
            if start + nbytes < stop:
                bisect.insort(self._gaps, (start + nbytes, stop))
            return start
        ends_in_a_gap = self._gaps and self._gaps[-1][1] == self._size
        start = self._gaps.pop()[0] if ends_in_a_gap else self._size
        self._size = start + nbytes
        return start

    def give_back(self, start: int, nbytes: int) -> None:
        if not nbytes:
            return
        stop = start + _aligned(nbytes)
        low = high = bisect.bisect(self._gaps, (start, stop))
        if low and self._gaps[low - 1][1] == start:
            low -= 1
            start = self._gaps[low][0]
        if high < len(self._gaps) and self._gaps[high][0] == stop:
            stop = self._gaps[high][1]
            high += 1
        self._gaps[low:high] = [(start, stop)]

    def finish(self, taken: Sequence[int]) -> tuple[Sequence[int], int]:
        """The offset of each thing that `take` gave, and the arena's size."""
        return taken, self._size


class Regions:
    """For free sizes. A region is as large as the largest of the buffers that take turns in it, at any size."""

    def __init__(self) -> None:
        self._sizes: list[dict[int, None]] = []
        """For each region, the sizes of its buffers, as an ordered set."""
        self._estimates: list[int] = []
        self._free: list[int] = []

    def take(self, nbytes: int) -> int:
        """The number of a region. Best is one that has held this very size, since it never has to grow for it."""
        wanted = estimate(nbytes)

        def misfit(region: int) -> tuple[bool, bool, int]:
            spare = self._estimates[region] - wanted
            return nbytes not in self._sizes[region], spare < 0, abs(spare)

        if self._free:
            region = min(reversed(self._free), key=misfit)  # on a tie the latest, which is still in the cache
            self._free.remove(region)
        else:
            region = len(self._sizes)
            self._sizes.append({})
            self._estimates.append(0)
        self._sizes[region][nbytes] = None
        self._estimates[region] = max(self._estimates[region], wanted)
        return region

    def give_back(self, region: int, nbytes: int) -> None:
        self._free.append(region)

    def finish(self, taken: Sequence[int]) -> tuple[Sequence[int], int]:
        starts = [0]
        for sizes in self._sizes:
            starts.append(_next_start(starts[-1], maximum(0, *sizes)))
        return [starts[region] for region in taken], starts[-1]


@lifted
def _next_start(start: int, nbytes: int) -> int:
    return start + _aligned(nbytes)
