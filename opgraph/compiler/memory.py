"""Gives each buffer a place: state is written where it lies, and temporaries share an arena by lifetime."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from opgraph.compiler.allocators import Gaps, Regions
from opgraph.compiler.maps import as_map
from opgraph.ir.primitives.elementwise import Cast
from opgraph.kernels.buffers import Buffer, View
from opgraph.kernels.device import Device
from opgraph.kernels.instructions import Instruction
from opgraph.kernels.schedule import ARENA_SLOT, FIRST_INPUT_SLOT, Group, Place, Prepared, Result, Schedule
from opgraph.sizes import estimate, is_concrete


def plan_memory(
    preparation: list[Group],
    groups: list[Group],
    inputs: list[Buffer],
    prepared: Mapping[Buffer, Prepared],
    outputs: Mapping[Buffer, Result],
    device: Device,
    is_body: bool = False,
) -> Schedule:
    """Launches are made here, since they bring scratch buffers that need places too. Loops have theirs already."""
    for group in preparation + groups:
        with group.origin.blamed():
            group.launches = group.launches or device.launches(group)
    fresh = {buffer: result for buffer, result in outputs.items() if result.destination is None}
    places = {buffer: Place(slot) for slot, buffer in enumerate([*inputs, *prepared, *fresh], FIRST_INPUT_SLOT)}

    lives, reserved, commits = _Lifetimes(groups), {*inputs, *outputs, *prepared}, []
    if is_body:  # its carries are temporaries, so a refusal may find them half written
        lives.last_refusal = -1
    for new, result in outputs.items():
        if result.destination is not None and new.size:
            old = inputs[result.destination]
            chain = lives.in_place_chain(old, new, reserved)
            places.update(dict.fromkeys(chain, places[old]))
            if not chain:
                commits.append(_commit(groups[lives.first[new]], new, old, device))
    arena_bytes = _allocate(preparation + groups + commits, places, device)

    def needed(groups: list[Group]) -> list[Group]:
        return [group for group in groups if not _copies_onto_itself(group, places)]

    once = Schedule(needed(preparation), places, arena_bytes) if preparation else None
    return Schedule(needed(groups + commits), places, arena_bytes, list(fresh.values()), once, list(prepared.values()))


def _commit(writer: Group, new: Buffer, old: Buffer, device: Device) -> Group:
    """The copy of new state onto the old, for state that could not be written in place."""
    source, target = (View(buffer, (buffer.size,), (1,)) for buffer in (new, old))
    copy = [Instruction(Cast(new.dtype), [source], [target], writer.instructions[-1].origin)]
    group = Group(copy, as_map(copy, copy))
    group.launches = device.launches(group)
    return group


def _copied(group: Group) -> tuple[Buffer, Buffer] | None:
    """The source and the target, if all that the group does is copy a buffer as it lies."""
    only, *others = group.instructions
    if others or not isinstance(only.primitive, Cast) or not isinstance(x := only.inputs[0], View):
        return None
    y = only.outputs[0]
    return (x.buffer, y.buffer) if x.dtype == y.dtype and _coincide(x, y) else None


def _copies_onto_itself(group: Group, places: Mapping[Buffer, Place]) -> bool:
    if (copied := _copied(group)) is None:
        return False
    source, target = copied
    return places.get(source) == places[target]


def _may_overwrite(group: Group, source: Buffer, target: Buffer) -> bool:
    """Whether each element of `source` is read only just before the same element of `target` is written."""
    if group.main and any(view.buffer is source for view in group.main.reads):
        return False
    maps = list(enumerate(group.maps))
    reads = [(turn, x) for turn, each in maps for x in each.inputs if isinstance(x, View) and x.buffer is source]
    writes = [(turn, y, y in each.reductions) for turn, each in maps for y in each.outputs if y.buffer is target]
    pairs = list(itertools.product(reads, writes))
    return bool(pairs) and all(i <= j and not reduces and _coincide(x, y) for (i, x), (j, y, reduces) in pairs)


def _coincide(x: View, y: View) -> bool:
    same_steps = all(size == 1 or a == b for size, a, b in zip(x.shape, x.strides, y.strides, strict=True))
    return x.shape == y.shape and same_steps and x.dtype.itemsize == y.dtype.itemsize and x.is_whole and y.is_whole


class _Lifetimes:
    """The first and the last group that touches each buffer."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.groups = groups
        self.first: dict[Buffer, int] = {}
        self.last: dict[Buffer, int] = {}
        self.last_refusal = -1
        """The last group that may refuse the step."""
        for time, group in enumerate(groups):
            for buffer in group.buffers:
                self.first.setdefault(buffer, time)
                self.last[buffer] = time
            if group.instructions[0].primitive.may_refuse:
                self.last_refusal = time

    def in_place_chain(self, old: Buffer, new: Buffer, reserved: set[Buffer]) -> list[Buffer]:
        """The buffers that can take the place of the state `old`: `new`, the buffer that it is a copy of, and so on.

        So rows that are scattered into a copy of a table go into the table itself. The list is empty if `new` must
        be written elsewhere and then committed.
        """
        chain = [new]
        while (copied := _copied(self.groups[self.first[chain[-1]]])) and copied[1] is chain[-1]:
            source = copied[0]
            if source in reserved or self.last.get(source) != self.first[chain[-1]]:
                break
            chain.append(source)
        while chain:
            written, needed = self.first[chain[-1]], self.last.get(old, -1)
            free = needed < written or (needed == written and _may_overwrite(self.groups[written], old, chain[-1]))
            is_guarded = all(launch.is_guarded for launch in self.groups[written].launches)
            if free and is_guarded and written > self.last_refusal:
                break
            chain.pop()
        return chain


def _smallest(buffers: list[Buffer], nbytes: float) -> set[Buffer]:
    """As many of the smallest buffers as fit in so many bytes."""
    if not nbytes:
        return set()
    buffers = sorted(buffers, key=lambda buffer: estimate(buffer.nbytes))
    totals = itertools.accumulate(estimate(buffer.nbytes) for buffer in buffers)
    return {buffer for buffer, total in zip(buffers, totals, strict=True) if total <= nbytes}


def _allocate(groups: Sequence[Group], places: dict[Buffer, Place], device: Device) -> int:
    """Places every other buffer in the arena, and returns the arena's size."""
    lives, taken = _Lifetimes(groups), dict[Buffer, int]()
    apart = _smallest([buffer for buffer in lives.first if buffer not in places], device.spare_bytes)
    arena = Gaps() if is_concrete(*(buffer.size for buffer in lives.first)) else Regions()
    born, dying = defaultdict(list), defaultdict(list)
    for buffer, time in lives.first.items():
        if buffer not in places:
            born[time].append(buffer)
            if buffer not in apart:
                dying[lives.last[buffer]].append(buffer)
    for time, group in enumerate(groups):
        spent = [buffer for buffer in dying[time] if lives.first[buffer] < time]
        taken_over = set()
        for buffer in born[time]:
            source = next((x for x in spent if x not in taken_over and _may_overwrite(group, x, buffer)), None)
            if source is None:
                taken[buffer] = arena.take(buffer.nbytes)
            else:
                taken[buffer] = taken[source]
                taken_over.add(source)
        for buffer in dying[time]:
            if buffer not in taken_over:
                arena.give_back(taken[buffer], buffer.nbytes)
    offsets, size = arena.finish(list(taken.values()))
    places.update((buffer, Place(ARENA_SLOT, offset)) for buffer, offset in zip(taken, offsets, strict=True))
    return size
