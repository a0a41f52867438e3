"""Fewer launches: pieces that do not wait for one another run as one kernel, each on its own range of blocks.

So one launch serves all the updates that are due, all fills, or all second passes. Tiny pieces that do wait for one
another run in turn on one block. The compiler's order is otherwise free, since memory says what must come first.
"""

import bisect
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opgraph.kernels.buffers import COUNTER, STATUS, Buffer
from opgraph.kernels.cuda import machine
from opgraph.kernels.cuda.launching import Function, Kernel, Piece, device_function_of, refused
from opgraph.kernels.cuda.machine import BLOCK, device_function, load
from opgraph.kernels.cuda.memory import DeviceArray
from opgraph.kernels.launches import Address, DeviceLaunch
from opgraph.kernels.schedule import ARENA_SLOT, Group, Schedule
from opgraph.sizes import estimate

_LARGEST_LINK, _LONGEST_CHAIN = 2, 8  # in blocks, each of which takes about as long as a launch in a graph


@dataclass(eq=False)
class _Task:
    group: Group
    launch: DeviceLaunch
    after: set["_Task"] = field(default_factory=set)

    @property
    def is_check(self) -> bool:
        return bool(self.launch.piece and self.launch.piece.is_check)

    @property
    def blocks(self) -> int:
        return estimate(self.launch.blocks)


def batched(schedule: Schedule) -> list[tuple[Group, Any]]:
    """Its launches. Work that needs the host stays where it is."""
    launches: list[tuple[Group, Any]] = []
    tasks: list[_Task] = []
    for group in schedule.groups:
        for launch in group.launches:
            if isinstance(launch, DeviceLaunch):
                tasks.append(_Task(group, launch))
            else:
                launches, tasks = [*launches, *_in_waves(tasks, schedule), (group, launch)], []
    return [*launches, *_in_waves(tasks, schedule)]


def _in_waves(tasks: list[_Task], schedule: Schedule) -> Iterator[tuple[Group, DeviceLaunch]]:
    """Launches that cannot be batched go as soon as they can, so that the most pieces are ready together."""
    _find_dependencies(tasks, schedule)
    done = set[_Task]()
    while tasks:
        ready = [task for task in tasks if task.after <= done]
        if alone := [task for task in ready if not task.launch.piece]:
            yield from ((task.group, task.launch) for task in alone)
            done.update(alone)
        else:  # Checks go apart, since others must all see one verdict.
            are_checks = all(task.is_check for task in ready)
            chains = _chains([task for task in tasks if task.launch.piece and task.is_check == are_checks], done)
            yield chains[0][0].group, _batch([[task.launch for task in chain] for chain in chains])
            done.update(*chains)
        tasks = [task for task in tasks if task not in done]


def _chains(tasks: Sequence[_Task], done: set[_Task]) -> list[list[_Task]]:
    chain_of: dict[_Task, tuple[_Task, ...]] = {}
    for task in tasks:
        waits_for = task.after - done
        if waits_for <= chain_of.keys():
            earlier = dict.fromkeys(link for link in chain_of for each in waits_for if link in chain_of[each])
            chain, sizes = (*earlier, task), [link.blocks for link in (*earlier, task)]
            if not earlier or (max(sizes) <= _LARGEST_LINK and sum(sizes) <= _LONGEST_CHAIN):
                chain_of.update(dict.fromkeys(chain, chain))
    return list(map(list, dict.fromkeys(chain_of.values())))


@dataclass
class _Stretch:
    """Who last used a stretch of memory."""

    writers: list[_Task] = field(default_factory=list)
    readers: list[_Task] = field(default_factory=list)
    assembled: Buffer | None = None
    """The buffer, if the writers each fill a part of it."""
    earlier: list[_Task] = field(default_factory=list)
    """Whom the writers waited for."""


def _find_dependencies(tasks: Sequence[_Task], schedule: Schedule) -> None:
    def span(buffer: Buffer) -> list[tuple[int, int]]:
        slot, offset = schedule.places[buffer]
        return [(slot, estimate(offset)), (slot, estimate(offset) + max(estimate(buffer.nbytes), 1))]

    used = {task: _buffers_of(task.launch) for task in tasks}
    bounds = sorted({end for buffers in used.values() for buffer in buffers for end in span(buffer)})
    stretches, checks = [_Stretch() for _ in bounds], list[_Task]()
    for task in tasks:
        instructions = task.group.instructions
        outputs = {y.buffer for each in instructions for y in each.outputs}
        inputs = {x.buffer for each in instructions for x in each.reads} - outputs
        parts = {
            y.buffer
            for each in instructions
            if each.is_map and not each.is_reduction
            for y in each.outputs
            if not y.is_whole
        }
        for buffer in used[task]:
            for stretch in stretches[slice(*(bisect.bisect_left(bounds, end) for end in span(buffer)))]:
                if buffer in inputs:
                    task.after.update(stretch.writers)
                    stretch.readers.append(task)
                    continue
                if not (buffer in parts and stretch.assembled is buffer and not stretch.readers):
                    stretch.earlier, stretch.writers, stretch.readers = stretch.writers + stretch.readers, [], []
                task.after.update(stretch.earlier)
                stretch.writers.append(task)
                stretch.assembled = buffer if buffer in parts else None
        # Bad data harms only what indexes by it, or writes state.
        writes_state = any(schedule.places[buffer].slot != ARENA_SLOT for buffer in used[task] if buffer not in inputs)
        if task.is_check:
            task.after.update(check for check in checks[-1:] if check.group is task.group)
            checks.append(task)
        elif writes_state or (task.group.main and task.launch.is_guarded):
            task.after.update(checks)
        task.after.discard(task)


def _buffers_of(launch: DeviceLaunch) -> list[Buffer]:
    buffers = dict.fromkeys(word.buffer for word in launch.words if isinstance(word, Address))
    return [buffer for buffer in buffers if buffer.contents is None and buffer not in (COUNTER, STATUS)]


def _batch(chains: list[list[DeviceLaunch]]) -> DeviceLaunch:
    """Its table has a row for each chain and one more, of the first block and the first link. The links follow.

    A link is its kind, its blocks, where the next one lies, and its arguments.
    """
    links = [link for chain in chains for link in chain]
    if len(links) == 1:
        return links[0]
    kinds = sorted({(link.piece, len(link.words) - 1) for link in links}, key=repr)

    def prepare(stream: Any, words: list[int]) -> Any:
        rows, listed, position = [0, 2 * len(chains) + 2], list[int](), 0
        for chain in chains:
            for link in chain:
                arguments, position = words[position + 1 : position + len(link.words)], position + len(link.words)
                following = rows[1] + len(listed) + 3 + len(arguments)
                listed += [kinds.index((link.piece, len(arguments))), int(link.blocks), following, *arguments]
            rows += [rows[-2] + (int(chain[0].blocks) if len(chain) == 1 else 1), rows[1] + len(listed)]
        table = DeviceArray.empty(stream, (len(rows + listed),), np.dtype(np.int64))
        table.start_upload(np.array(rows + listed, np.int64))
        launch = stream.prepare(
            Kernel(_dispatching, tuple(kinds)), [words[0], table.address, len(chains)], rows[-2], BLOCK
        )
        return functools.partial(lambda keep_alive: launch(), table)

    return DeviceLaunch(prepare, [word for link in links for word in link.words])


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
    names: dict[str, Any] = {"cuda": machine.cuda, "sync_block": machine.sync_block, "__name__": __name__}
    names |= {"int64": np.int64, "load": load, "refused": refused, "chain_of": _chain_of}
    lines = [
        "def batch(status, table, chains):",
        *([] if kinds[0][0].is_check else ["    if refused(status):", "        return"]),
        "    member, members, at, end = chain_of(int64(cuda.blockIdx.x), table, chains)",
        "    while at < end:",
        "        kind, blocks, block = load(int64, table, at), load(int64, table, at + 1), member",
        "        while block < blocks:",
    ]
    for kind, (piece, count) in enumerate(kinds):
        names[f"piece{kind}"] = device_function_of(piece)
        arguments = ", ".join(f"load(int64, table, at + {3 + each})" for each in range(count))
        lines += [f"            if kind == {kind}:", f"                piece{kind}(block, blocks, {arguments})"]
    lines += ["            block += members", "        at = load(int64, table, at + 2)", "        sync_block()"]
    exec(compile("\n".join(lines), "<batch>", "exec"), names)
    batch: Function = names["batch"]
    return batch
