"""Brings equal indices together, so that a scatter adds each row's total once.

The table's rows are cut into shares, one for each task. A task groups the positions of the indices that fall in its
share, in its own part of the scratch memory.
"""

from typing import Any, NamedTuple

from opgraph.kernels.buffers import View
from opgraph.kernels.cpu import calling
from opgraph.kernels.cpu.intrinsics import Pointer, at
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.launches import NativeLaunch

_NONE = -1
_SLOTS_EACH = 4  # the hash table has two to four slots for each position, so it is at most half full
_FIBONACCI = 0x9E3779B97F4A7C15 - 2**64  # 2**64 over the golden ratio, which spreads any run of indices


class Groups(NamedTuple):
    positions: Pointer
    """The positions of the indices. Those of equal indices lie side by side, in their original order."""
    spans: Pointer
    """Where each share's positions start and stop."""
    shares: int


def launch(indices: View, rows: int, shares: int, parallel: bool) -> tuple[NativeLaunch, Groups]:
    room = indices.size + shares
    sizes = room, 2 * shares, room, room, _SLOTS_EACH * room
    positions, spans, *scratch = (View.allocate([size], indices.dtype) for size in sizes)
    groups = Groups(positions, spans, shares)
    arguments = indices, indices.size, rows, groups, tuple(scratch)
    return calling.launch(group, *arguments, tasks=shares, parallel=parallel), groups


@native
def group(share: int, worker: int, indices: Pointer, total: int, rows: int, groups: Groups, scratch: Any) -> None:
    listed, following, slots = scratch
    low, high = rows * share // groups.shares, rows * (share + 1) // groups.shares
    start, descents = share, 0  # each share has a spare cell, as the listing below writes one ahead
    for position in range(total):
        start += indices[position] < low
    for position in range(total - 1):  # sorted indices are grouped already
        descents += indices[position + 1] < indices[position]
    mine, count = at(listed if descents else groups.positions, start), 0
    for position in range(total):  # without a branch, which could not be predicted
        mine[count] = position
        count += (low <= indices[position]) & (indices[position] < high)
    groups.spans[2 * share], groups.spans[2 * share + 1] = start, start + count
    if descents and count:
        _chain(indices, mine, count, at(following, start), at(slots, _SLOTS_EACH * start))
        _list_chains(mine, count, at(following, start), at(groups.positions, start))


@native
def _chain(indices: Pointer, mine: Pointer, count: int, following: Pointer, slots: Pointer) -> None:
    """Links each of these positions to the next one with its index, through a hash table."""
    bits = 1
    while 1 << bits <= _SLOTS_EACH * count // 2:
        bits += 1
    mask = (1 << bits) - 1
    for slot in range(mask + 1):
        slots[slot] = _NONE
    for done in range(count):
        i = count - 1 - done
        index = indices[mine[i]]
        slot = (index * _FIBONACCI >> (64 - bits)) & mask
        while slots[slot] != _NONE and indices[mine[slots[slot]]] != index:
            slot = (slot + 1) & mask
        following[i], slots[slot] = slots[slot], i


@native
def _list_chains(mine: Pointer, count: int, following: Pointer, positions: Pointer) -> None:
    """Lists the positions one chain after another, and strikes each out of `mine`."""
    done = 0
    for first in range(count):
        i = first
        while i != _NONE and mine[i] != _NONE:
            positions[done], mine[i] = mine[i], _NONE
            done, i = done + 1, following[i]
