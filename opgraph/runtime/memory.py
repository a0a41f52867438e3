"""The last pass: gives each buffer a place, reusing memory by lifetime."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from opgraph.kernels.cpu.host import CACHE_LINE
from opgraph.kernels.storage import COUNTER, STATUS, Buffer, View
from opgraph.kernels.work import Address, DeviceLaunch, Launch, PythonLaunch, Work

ARENA_SLOT, PREPARED_SLOT, FIRST_INPUT_SLOT = range(3)


class Task(NamedTuple):
    """Work, and the launches that an engine made of it."""

    work: Work
    launches: Sequence[Launch]

    def blamed(self) -> AbstractContextManager[None]:
        origin = self.work.instructions[0].origin
        return origin.op.blamed(origin.index)  # type: ignore[no-any-return]

    @property
    def is_guarded(self) -> bool:
        """Whether it is skipped after a refusal. Only then may it write state."""
        return all(launch.is_guarded for launch in self.launches if isinstance(launch, DeviceLaunch))

    @property
    def buffers(self) -> list[Buffer]:
        """The ones that need a place."""
        used: dict[Buffer, None] = {}
        for launch in self.launches:
            items = launch.views if isinstance(launch, PythonLaunch) else launch.words
            used.update((item.buffer, None) for item in items if isinstance(item, Address | View))
        return [buffer for buffer in used if buffer.contents is None and buffer not in (COUNTER, STATUS)]

    @property
    def copied(self) -> tuple[Buffer, Buffer] | None:
        """The source and the target, if all that this does is copy a buffer as it lies."""
        only, *others = self.work.instructions
        if others or only.op != "cast" or not isinstance(x := only.inputs[0], View):
            return None
        y = only.outputs[0]
        return (x.buffer, y.buffer) if x.dtype == y.dtype and _coincide(x, y) else None

    def may_overwrite(self, source: Buffer, target: Buffer) -> bool:
        """Whether each element of `source` is read only just before the same element of `target` is written."""
        work = self.work
        if work.map is None or (work.primitive and any(view.buffer is source for view in work.primitive.reads)):
            return self.copied == (source, target)
        reads = [x for x in work.map.inputs if isinstance(x, View) and x.buffer is source]
        writes = [
            (y, result)
            for y, result in zip(work.map.outputs, work.map.formula.results, strict=True)
            if y.buffer is target
        ]
        return bool(reads and writes) and all(not result[1] and _coincide(x, y) for x in reads for y, result in writes)


def _coincide(x: View, y: View) -> bool:
    same_steps = all(size == 1 or a == b for size, a, b in zip(x.shape, x.strides, y.strides, strict=True))
    return same_steps and x.dtype.itemsize == y.dtype.itemsize and x.is_whole and y.is_whole


class Place(NamedTuple):
    slot: int
    """Which of a run's arrays."""
    offset: int = 0


class Lifetimes:
    """The first and the last task that touches each buffer."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks
        self.first: dict[Buffer, int] = {}
        self.last: dict[Buffer, int] = {}
        self.last_refusal = -1
        for time, task in enumerate(tasks):
            for buffer in task.buffers:
                self.first.setdefault(buffer, time)
                self.last[buffer] = time
            if task.work.primitive and task.work.primitive.may_fail:
                self.last_refusal = time

    def in_place_chain(self, old: Buffer, new: Buffer, reserved: set[Buffer]) -> list[Buffer]:
        """The buffers that can lie in the state `old` so that it ends as `new`. None, if `new` must be staged.

        Rows scattered into a copy of a table are then scattered into the table itself.
        """
        chain = [new]
        while (copied := self.tasks[self.first[chain[-1]]].copied) and copied[1] is chain[-1]:
            source = copied[0]
            if source in reserved or self.last.get(source) != self.first[chain[-1]]:
                break
            chain.append(source)
        while chain:
            written, needed = self.first[chain[-1]], self.last.get(old, -1)
            free = needed < written or (needed == written and self.tasks[written].may_overwrite(old, chain[-1]))
            if free and written > self.last_refusal and self.tasks[written].is_guarded:
                break
            chain.pop()
        return chain


def keep(buffers: Sequence[Buffer], placed: dict[Buffer, Place]) -> int:
    """Places prepared weights, which last from run to run, and returns their size."""
    arena = _Arena()
    placed.update((buffer, Place(PREPARED_SLOT, arena.take(buffer.nbytes))) for buffer in buffers)
    return arena.size


def allocate(tasks: Sequence[Task], placed: dict[Buffer, Place]) -> int:
    """Places every other buffer in the arena, and returns the arena's size."""
    lives, arena = Lifetimes(tasks), _Arena()
    born, dying = defaultdict(list), defaultdict(list)
    for buffer, time in lives.first.items():
        if buffer not in placed:
            born[time].append(buffer)
            dying[lives.last[buffer]].append(buffer)
    for time, task in enumerate(tasks):
        spent = [buffer for buffer in dying[time] if lives.first[buffer] < time]
        taken_over = set()
        for buffer in born[time]:
            source = next((each for each in spent if each not in taken_over and task.may_overwrite(each, buffer)), None)
            if source is None:
                placed[buffer] = Place(ARENA_SLOT, arena.take(buffer.nbytes))
            else:
                placed[buffer] = placed[source]
                taken_over.add(source)
        for buffer in dying[time]:
            if buffer not in taken_over:
                arena.give_back(placed[buffer].offset, buffer.nbytes)
    return arena.size


class _Arena:
    """Best fit over a sorted list of gaps."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []

    def take(self, nbytes: int) -> int:
        nbytes += -nbytes % CACHE_LINE
        fitting = [gap for gap in self._gaps if gap[1] - gap[0] >= nbytes or gap[1] == self.size]
        if not fitting:
            self.size += nbytes
            return self.size - nbytes
        start, stop = gap = min(fitting, key=lambda gap: (gap[1] - gap[0] < nbytes, gap[1] - gap[0]))
        index = self._gaps.index(gap)
        self._gaps[index : index + 1] = [(start + nbytes, stop)] if start + nbytes < stop else []
        self.size = max(self.size, start + nbytes)
        return start

    def give_back(self, start: int, nbytes: int) -> None:
        if not nbytes:
            return
        stop = start + nbytes + -nbytes % CACHE_LINE
        low = high = bisect.bisect(self._gaps, (start, stop))
        if low and self._gaps[low - 1][1] == start:
            low -= 1
            start = self._gaps[low][0]
        if high < len(self._gaps) and self._gaps[high][0] == stop:
            stop = self._gaps[high][1]
            high += 1
        self._gaps[low:high] = [(start, stop)]
