"""The native loop that walks a plan's table of launches, with the GIL released."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from numba import types

from opgraph.kernels.cpu import machine_code
from opgraph.kernels.cpu.calling import assembly
from opgraph.kernels.cpu.intrinsics import Pointer, as_words, at, call_kernel, stack_words
from opgraph.kernels.cpu.pool import helper_loop, pool, share

# NumPy's ABI puts the data pointer right after the object header. Asking for it in Python costs a microsecond.
_DATA_WORD = object.__basicsize__ // 8
_tuple_item = types.ExternalFunction("PyTuple_GetItem", types.int64(types.int64, types.int64))
llvm.add_symbol(_tuple_item.symbol, ctypes.cast(ctypes.pythonapi.PyTuple_GetItem, ctypes.c_void_p).value)


class Entry(NamedTuple):
    """One launch in a table."""

    kernel: int
    tasks: int
    team: int
    words: list[int]
    relocations: list[tuple[int, int]]
    """The positions of the words that are offsets, each with the slot of the array that it points into."""


class Table:
    """Launches as one array of words, which is never written, so any number of threads can run it at once."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        words = [pool.address, len(entries), max(len(entry.words) for entry in entries)]
        for entry in entries:
            words += [entry.kernel, entry.tasks, entry.team, len(entry.words), len(entry.relocations), *entry.words]
            words += [number for relocation in entry.relocations for number in relocation]
        self._words = np.array(words, np.int64)
        self.team = max(entry.team for entry in entries)
        self.run: Callable[[tuple[Any, ...]], int] = functools.partial(
            _loop(), ctypes.c_void_p(self._words.ctypes.data)
        )
        """Takes the array in each slot. Returns 0, or the number, from 1, of the launch that refused."""


def _walk(table: Pointer, arrays: int, _: int) -> int:
    words = stack_words(table[2])
    entry = at(table, 3)
    for number in range(table[1]):
        kernel, tasks, team, word_count, relocation_count = entry[0], entry[1], entry[2], entry[3], entry[4]
        for i in range(word_count):
            words[i] = entry[5 + i]
        entry = at(entry, 5 + word_count)
        for _ in range(relocation_count):
            words[entry[0]] += as_words(_tuple_item(arrays, entry[1]))[_DATA_WORD]
            entry = at(entry, 2)
        if team == 1 or not share(as_words(table[0]), kernel, words, tasks, team):
            for task in range(tasks):
                if call_kernel(kernel, words, task, 0):
                    return number + 1
    return 0


@functools.cache
def _loop() -> Any:
    helper_loop()  # now, so that a larger batch compiles nothing
    address = machine_code.address_of("the plan loop", "plan loop", lambda: assembly(_walk))
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)(address)
