"""Fewer launches: pieces that do not wait for one another run as one kernel, each on its own range of blocks.

So one launch serves all the updates that are due, all fills, or all second passes. Tiny pieces that do wait for one
another form a chain, which runs in turn on one block. Launches leave the compiler's order, and keep only the order
that their reads and writes of memory need.
"""

import bisect
import itertools
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opgraph.dtypes import Array
from opgraph.kernels.buffers import COUNTER, STATUS, Buffer, View
from opgraph.kernels.cuda import machine
from opgraph.kernels.cuda.launching import Function, Kernel, Piece, device_function_of, function_from, refused
from opgraph.kernels.cuda.machine import BLOCK, device_function, load
from opgraph.kernels.cuda.memory import DeviceArray
from opgraph.kernels.launches import Address, DeviceLaunch
from opgraph.kernels.loops import launches_of
from opgraph.kernels.schedule import ARENA_SLOT, Group, Schedule
from opgraph.sizes import estimate

_LARGEST_LINK, _LONGEST_CHAIN = 2, 8  # in blocks, each of which takes about as long as a launch in a graph
_LINK_HEADER = 3  # words


@dataclass(eq=False)
class _Task:
    group: Group
    launch: DeviceLaunch
    can_join: bool
    """Whether it can be part of a batch."""
    after: set["_Task"] = field(default_factory=set)

    @property
    def is_check(self) -> bool:
        return bool(self.launch.piece and self.launch.piece.is_check)

    @property
    def blocks(self) -> int:
        return estimate(self.launch.blocks)


def batched(schedule: Schedule, moving: Container[Buffer] = ()) -> list[tuple[Group, Any]]:
    """The schedule's launches, in batches. Work that needs the host stays where it is.

    A launch on a `moving` buffer, such as a loop's row, stays alone, as its batch would need a new table each time.
    """
    launches: list[tuple[Group, Any]] = []
    tasks: list[_Task] = []
    for group, launch in launches_of(schedule.groups):
        if isinstance(launch, DeviceLaunch):
            tasks.append(_Task(group, launch, can_join=launch.piece is not None and not uses_any(launch, moving)))
        else:
            launches += [*_in_waves(tasks, schedule), (group, launch)]
            tasks = []
    return [*launches, *_in_waves(tasks, schedule)]


def uses_any(launch: Any, buffers: Container[Buffer]) -> bool:
    return any(word.buffer in buffers for word in launch.words if isinstance(word, Address | View))


def _in_waves(tasks: list[_Task], schedule: Schedule) -> Iterator[tuple[Group, DeviceLaunch]]:
    """Launches that cannot be batched go as soon as they can, so that the most pieces are ready together."""
    _find_dependencies(tasks, schedule)
    done = set[_Task]()
    while tasks:
        ready = [task for task in tasks if task.after <= done]
        if alone := [task for task in ready if not task.can_join]:
            yield from ((task.group, task.launch) for task in alone)
            done.update(alone)
        else:  # Checks get a batch of their own, so that all blocks of any other see the same status.
            are_checks = all(task.is_check for task in ready)
            chains = _chains([task for task in tasks if task.can_join and task.is_check == are_checks], done)
            yield chains[0][0].group, _batch([[task.launch for task in chain] for chain in chains])
            done.update(*chains)
        tasks = [task for task in tasks if task not in done]


def _chains(tasks: Sequence[_Task], done: set[_Task]) -> list[list[_Task]]:
    """The tasks that can run now: those that wait for nothing, and small ones after those that they wait for."""
    chain_of: dict[_Task, tuple[_Task, ...]] = {}
    for task in tasks:
        waits_for = task.after - done
        if waits_for <= chain_of.keys():
            earlier = dict.fromkeys(link for link in chain_of for each in waits_for if link in chain_of[each])
            chain = (*earlier, task)
            sizes = [link.blocks for link in chain]
            if not earlier or (max(sizes) <= _LARGEST_LINK and sum(sizes) <= _LONGEST_CHAIN):
                chain_of.update(dict.fromkeys(chain, chain))
    return list(map(list, dict.fromkeys(chain_of.values())))


@dataclass
class _Stretch:
    """The tasks that last used a stretch of memory."""

    writers: list[_Task] = field(default_factory=list)
    readers: list[_Task] = field(default_factory=list)
    assembled: Buffer | None = None
    """The buffer, if the writers each fill a part of it. They then need not wait for one another."""
    earlier: list[_Task] = field(default_factory=list)
    """What the writers wait for."""

    def read(self, task: _Task) -> None:
        task.after.update(self.writers)
        self.readers.append(task)

    def write(self, task: _Task, part_of: Buffer | None) -> None:
        joins_the_writers = part_of is not None and part_of is self.assembled and not self.readers
        if not joins_the_writers:
            self.earlier, self.writers, self.readers = self.writers + self.readers, [], []
        task.after.update(self.earlier)
        self.writers.append(task)
        self.assembled = part_of


def _find_dependencies(tasks: Sequence[_Task], schedule: Schedule) -> None:
    """Fills in each task's `after`. Memory is cut into stretches wherever a buffer begins or ends."""

    def span(buffer: Buffer) -> list[tuple[int, int]]:
        slot, offset = schedule.places[buffer]
        return [(slot, estimate(offset)), (slot, estimate(offset) + max(estimate(buffer.nbytes), 1))]

    used = {task: _buffers_of(task.launch) for task in tasks}
    bounds = sorted({end for buffers in used.values() for buffer in buffers for end in span(buffer)})
    stretches = [_Stretch() for _ in bounds]
    checks: list[_Task] = []
    for task in tasks:
        instructions = task.group.instructions
        outputs = {y.buffer for each in instructions for y in each.outputs}
        inputs = {x.buffer for each in instructions for x in each.reads} - outputs
        elementwise = (each for each in instructions if each.is_map and not each.is_reduction)
        partly_written = {y.buffer for each in elementwise for y in each.outputs if not y.is_whole}
        for buffer in used[task]:
            first, stop = (bisect.bisect_left(bounds, end) for end in span(buffer))
            for stretch in stretches[first:stop]:
                if buffer in inputs:
                    stretch.read(task)
                else:
                    stretch.write(task, buffer if buffer in partly_written else None)
        # A task waits for the checks only if it may use bad data as indices, or writes state.
        writes_state = any(schedule.places[buffer].slot != ARENA_SLOT for buffer in used[task] if buffer not in inputs)
        if task.is_check:
            if checks and checks[-1].group is task.group:
                task.after.add(checks[-1])
            checks.append(task)
        elif writes_state or (task.group.main and task.launch.is_guarded):
            task.after.update(checks)
        task.after.discard(task)


def _buffers_of(launch: DeviceLaunch) -> list[Buffer]:
    buffers = dict.fromkeys(word.buffer for word in launch.words if isinstance(word, Address))
    return [buffer for buffer in buffers if buffer.contents is None and buffer not in (COUNTER, STATUS)]


def _batch(chains: list[list[DeviceLaunch]]) -> DeviceLaunch:
    links = [link for chain in chains for link in chain]
    if len(links) == 1:
        return links[0]
    kinds = sorted({(link.piece, len(link.words) - 1) for link in links}, key=repr)

    def prepare(stream: Any, words: list[int]) -> Any:
        contents, blocks = _table(chains, kinds, words)
        table = DeviceArray.empty(stream, contents.shape, contents.dtype)
        table.start_upload(contents)
        status = words[0]
        launch = stream.prepare(Kernel(_dispatching, tuple(kinds)), [status, table.address, len(chains)], blocks, BLOCK)
        return lambda keep_alive=table: launch()

    return DeviceLaunch(prepare, [word for link in links for word in link.words])


def _table(chains: list[list[DeviceLaunch]], kinds: list[tuple[Piece, int]], words: list[int]) -> tuple[Array, int]:
    """What tells each block of a batch its work, and the number of blocks.

    It begins with a pair for each chain, and one for the end: the first block, and where the first link lies. The links
    follow. Each is its kind, its number of blocks, where the next link lies, and its arguments.
    """
    header, remaining = 2 * (len(chains) + 1), iter(words)
    starts, links, blocks = list[int](), list[int](), 0
    for chain in chains:
        starts += [blocks, header + len(links)]
        blocks += int(chain[0].blocks) if len(chain) == 1 else 1
        for link in chain:
            _, *arguments = itertools.islice(remaining, len(link.words))  # without the status
            following = header + len(links) + _LINK_HEADER + len(arguments)
            links += [kinds.index((link.piece, len(arguments))), int(link.blocks), following, *arguments]
    return np.array([*starts, blocks, header + len(links), *links], np.int64), blocks


@device_function
def _chain_of(block: int, table: int, chains: int) -> Any:
    """The block's place among those of its chain, their number, and where the chain's links begin and end."""
    low, high = 0, chains
    while high - low > 1:
        middle = (low + high) >> 1
        if load(np.int64, table, 2 * middle) <= block:
            low = middle
        else:
            high = middle
    first, start = load(np.int64, table, 2 * low), load(np.int64, table, 2 * low + 1)
    return block - first, load(np.int64, table, 2 * high) - first, start, load(np.int64, table, 2 * high + 1)


def _dispatching(*kinds: tuple[Piece, int]) -> Function:
    """The kernel of a batch. Each kind of piece comes with the number of its arguments."""
    names: dict[str, Any] = {"cuda": machine.cuda, "sync_block": machine.sync_block}
    names |= {"int64": np.int64, "load": load, "refused": refused, "chain_of": _chain_of}
    lines = ["def batch(status, table, chains):"]
    if not all(piece.is_check for piece, _ in kinds):
        lines += ["    if refused(status):", "        return"]
    lines += [
        "    member, members, at, end = chain_of(int64(cuda.blockIdx.x), table, chains)",
        "    while at < end:",
        "        kind, blocks, block = load(int64, table, at), load(int64, table, at + 1), member",
        "        while block < blocks:",
    ]
    for kind, (piece, count) in enumerate(kinds):
        names[f"piece{kind}"] = device_function_of(piece)
        arguments = ", ".join(f"load(int64, table, at + {_LINK_HEADER + each})" for each in range(count))
        lines += [f"            if kind == {kind}:", f"                piece{kind}(block, blocks, {arguments})"]
    lines += ["            block += members", "        at = load(int64, table, at + 2)", "        sync_block()"]
    return function_from("batch", lines, names)
