"""The native loop that walks a plan's table of launches, with the GIL released."""

import ctypes
import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from opgraph.dtypes import Array
from opgraph.ir.primitives.sources import Table
from opgraph.kernels.buffers import COUNTER, Buffer
from opgraph.kernels.cpu import machine_code
from opgraph.kernels.cpu.intrinsics import Pointer, as_words, at, call_kernel, stack_words
from opgraph.kernels.cpu.jit import assembly, c_function, types
from opgraph.kernels.cpu.pool import helper_loop, pool, share
from opgraph.kernels.launches import Address, NativeLaunch
from opgraph.kernels.schedule import Place
from opgraph.sizes import Values, lifted, maximum, select
from opgraph.sizes.words import Words

_HEAD = 5
# NumPy's ABI puts the data pointer right after the object header. Asking for it in Python costs a microsecond.
_DATA_WORD = object.__basicsize__ // 8
_tuple_item = c_function("PyTuple_GetItem", lambda: types.int64(types.int64, types.int64))
llvm.add_symbol("PyTuple_GetItem", ctypes.cast(ctypes.pythonapi.PyTuple_GetItem, ctypes.c_void_p).value)


class Sized(NamedTuple):
    walk: Callable[[tuple[Any, ...]], int]
    """Takes the array in each slot. Returns 0, or the number, from 1, of the launch that refused."""
    team: int
    words: Array
    """They are never written, so any number of threads can walk them at once."""
    bodies: list[Any]
    """The tables that the words point to."""


class LaunchTable:
    """After a header, each launch is its kernel, tasks, team and two counts, its words, and its relocations.

    A relocation is the position of a word that is an offset, and the slot of the array that it points into.
    The slots are a tuple of arrays, or for a loop's body a list of addresses.
    """

    def __init__(
        self, launches: Sequence[NativeLaunch], places: Mapping[Buffer, Place], threads: int, is_body: bool = False
    ) -> None:
        words = [pool.address, len(launches), max((len(launch.words) for launch in launches), default=0), is_body]
        self._bodies: dict[int, LaunchTable] = {}
        self._scalars: dict[Table, list[int]] = defaultdict(list)
        self._arrays: dict[Table, list[int]] = defaultdict(list)
        teams = [select(launch.parallel, _team(launch.tasks, threads), 1) for launch in launches]
        for launch, team in zip(launches, teams, strict=True):
            own, relocations = [], []
            for position, word in enumerate(launch.words):
                if not isinstance(word, (Address, Table, LaunchTable)):
                    own.append(word)
                elif isinstance(word, LaunchTable):
                    own.append(0)
                    self._bodies[len(words) + _HEAD + position] = word
                elif isinstance(word, Table):
                    own.append(0)
                    self._scalars[word].append(len(words) + _HEAD + position)
                elif isinstance(word.buffer.contents, np.ndarray):
                    own.append(word.buffer.contents.ctypes.data + word.offset)
                elif word.buffer is COUNTER:
                    own.append(word.offset)
                elif word.buffer.contents:
                    own.append(word.offset)
                    self._arrays[word.buffer.contents].append(len(words) + _HEAD + position)
                else:
                    slot, offset = places[word.buffer]
                    own.append(offset + word.offset)
                    relocations += [position, slot]
            words += [launch.address, launch.tasks, team, len(own), len(relocations) // 2, *own, *relocations]
        self._words = Words([*words, maximum(1, *dict.fromkeys(teams))])

    def at(self, values: Values, evaluated: Callable[[Table], Array]) -> Sized:
        words = self._words.at(values)
        for table, positions in self._arrays.items():
            words[positions] += evaluated(table).ctypes.data
        for table, positions in self._scalars.items():
            words[positions] = evaluated(table).view(f"i{table.dtype.itemsize}").item()
        team, bodies = int(words[-1]), []
        for position, body in self._bodies.items():
            bodies.append(body.at(values, evaluated))
            words[position], team = bodies[-1].words.ctypes.data, max(team, bodies[-1].team)
        return Sized(functools.partial(_loop(), words.__array_interface__["data"][0]), team, words, bodies)


@lifted
def _team(tasks: int, threads: int) -> int:
    return max(min(tasks, threads), 1)


def _walk(table: Pointer, arrays: int, _: int) -> int:
    words = stack_words(table[2])
    entry = at(table, 4)
    for number in range(table[1]):
        kernel, tasks, team, word_count, relocation_count = entry[0], entry[1], entry[2], entry[3], entry[4]
        for i in range(word_count):
            words[i] = entry[_HEAD + i]
        entry = at(entry, _HEAD + word_count)
        for _ in range(relocation_count):
            slot = entry[1]
            words[entry[0]] += as_words(arrays)[slot] if table[3] else as_words(_tuple_item(arrays, slot))[_DATA_WORD]
            entry = at(entry, 2)
        if team == 1 or not share(as_words(table[0]), kernel, words, tasks, team):
            for task in range(tasks):
                if call_kernel(kernel, words, task, 0):
                    return number + 1
    return 0


def walker_address() -> int:
    return machine_code.address_of("the plan loop", "plan loop", lambda: assembly(_walk))


@functools.cache
def _loop() -> Any:
    helper_loop()  # now, so that a larger batch compiles nothing
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)(walker_address())
