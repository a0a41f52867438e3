"""The native loop that walks a plan's table of launches, with the GIL released."""

import ctypes
import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgraph.dtypes import Array
from opgraph.ir.primitives.sources import Table
from opgraph.kernels.buffers import COUNTER, Buffer
from opgraph.kernels.cpu import cpython, machine_code
from opgraph.kernels.cpu.intrinsics import Pointer, as_words, at, call_kernel, stack_words
from opgraph.kernels.cpu.jit import assembly, types
from opgraph.kernels.cpu.pool import helper_loop, pool, share
from opgraph.kernels.launches import Address, NativeLaunch
from opgraph.kernels.schedule import Place
from opgraph.sizes import Values, lifted, maximum, select
from opgraph.sizes.words import Words

_POOL, _LAUNCH_COUNT, _MOST_WORDS, _IS_BODY = range(4)  # the table's header
_TABLE_HEADER, _LAUNCH_HEADER = 4, 5  # in words
# NumPy's ABI puts the data pointer right after the object header. Asking for it in Python costs a microsecond.
_DATA_WORD = object.__basicsize__ // 8
_tuple_item = cpython.for_kernels("PyTuple_GetItem", lambda: types.int64(types.int64, types.int64))


class Sized(NamedTuple):
    """A table with the values of its free sizes filled in."""

    walk: Callable[[tuple[Any, ...]], int]
    """Takes the array in each slot. Returns 0, or the number, from 1, of the launch that refused."""
    team: int
    """The most threads that any launch uses."""
    words: Array
    """Read-only, so any number of threads can walk them at once."""
    bodies: list[Any]
    """The tables of loops' bodies, kept alive because the words point to them."""


class LaunchTable:
    """A header, and then for each launch: a header of its own, its words, and its relocations.

    A launch's header is its kernel's address, and how many tasks, threads, words and relocations it has.
    A relocation is the position of a word that holds an offset, and the slot of the array whose address is added to it.
    The slots are a tuple of arrays, or for a loop's body a list of addresses.
    """

    def __init__(
        self, launches: Sequence[NativeLaunch], places: Mapping[Buffer, Place], threads: int, is_body: bool = False
    ) -> None:
        most_words = max((len(launch.words) for launch in launches), default=0)
        words = [pool.address, len(launches), most_words, is_body]
        # The positions of the words that `at` fills in
        self._bodies: dict[int, LaunchTable] = {}
        self._scalars: dict[Table, list[int]] = defaultdict(list)
        self._arrays: dict[Table, list[int]] = defaultdict(list)
        teams = [select(launch.parallel, _team(launch.tasks, threads), 1) for launch in launches]
        for launch, team in zip(launches, teams, strict=True):
            own, relocations, start = [], [], len(words) + _LAUNCH_HEADER
            for position, word in enumerate(launch.words):
                if not isinstance(word, (Address, Table, LaunchTable)):
                    own.append(word)
                elif isinstance(word, LaunchTable):
                    own.append(0)
                    self._bodies[start + position] = word
                elif isinstance(word, Table):
                    own.append(0)
                    self._scalars[word].append(start + position)
                elif isinstance(word.buffer.contents, np.ndarray):
                    own.append(word.buffer.contents.ctypes.data + word.offset)
                elif word.buffer is COUNTER:
                    own.append(word.offset)
                elif word.buffer.contents:
                    own.append(word.offset)
                    self._arrays[word.buffer.contents].append(start + position)
                else:
                    slot, offset = places[word.buffer]
                    own.append(offset + word.offset)
                    relocations += [position, slot]
            words += [launch.address, launch.tasks, team, len(own), len(relocations) // 2, *own, *relocations]
        largest_team = maximum(1, *dict.fromkeys(teams))
        self._words = Words([*words, largest_team])

    def at(self, values: Values, evaluated: Callable[[Table], Array]) -> Sized:
        words = self._words.at(values)
        for table, positions in self._arrays.items():
            words[positions] += evaluated(table).ctypes.data
        for table, positions in self._scalars.items():
            words[positions] = evaluated(table).view(f"i{table.dtype.itemsize}").item()
        team, bodies = int(words[-1]), []
        for position, body in self._bodies.items():
            sized = body.at(values, evaluated)
            bodies.append(sized)
            words[position] = sized.words.ctypes.data
            team = max(team, sized.team)
        return Sized(functools.partial(_walker(), words.__array_interface__["data"][0]), team, words, bodies)


@lifted
def _team(tasks: int, threads: int) -> int:
    return max(min(tasks, threads), 1)


def _walk(table: Pointer, slots: int, _: int) -> int:
    words = stack_words(table[_MOST_WORDS])
    entry = at(table, _TABLE_HEADER)
    for number in range(table[_LAUNCH_COUNT]):
        kernel, tasks, team, word_count, relocation_count = entry[0], entry[1], entry[2], entry[3], entry[4]
        for i in range(word_count):
            words[i] = entry[_LAUNCH_HEADER + i]
        entry = at(entry, _LAUNCH_HEADER + word_count)
        for _ in range(relocation_count):
            slot = entry[1]
            words[entry[0]] += (
                as_words(slots)[slot] if table[_IS_BODY] else as_words(_tuple_item(slots, slot))[_DATA_WORD]
            )
            entry = at(entry, 2)
        if team == 1 or not share(as_words(table[_POOL]), kernel, words, tasks, team):
            for task in range(tasks):
                if call_kernel(kernel, words, task, 0):
                    return number + 1
    return 0


def walker_address() -> int:
    return machine_code.address_of("the plan loop", "plan loop", lambda: assembly(_walk))


@functools.cache
def _walker() -> Any:
    helper_loop()  # loaded now, so that a later batch that needs threads compiles nothing
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)(walker_address())
