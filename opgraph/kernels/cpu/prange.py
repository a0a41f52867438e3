"""Runs the `prange` loops of users' kernels on our pool, in place of numba's threads.

numba's code calls three functions of its threading layer, and this module replaces them. They read the calling
thread's *team*: a few words in thread-local storage that say how many threads it may use, which share of a loop it is
running, and where errors are counted.
"""

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from opgraph.dtypes import Array
from opgraph.kernels.cpu import cpython, machine_code
from opgraph.kernels.cpu.intrinsics import (
    Pointer,
    as_word,
    as_words,
    at,
    atomic_increment,
    call_function,
    call_kernel,
    stack_words,
)
from opgraph.kernels.cpu.jit import assembly, intrinsic, native, types
from opgraph.kernels.cpu.pool import pool, share

# A team's words. `_ERRORS` is the address of the outermost team's `_ERROR_COUNT`.
_POOL, _THREADS, _THREAD_ID, _ERRORS, _ERROR_COUNT = range(5)
_TEAM_WORDS = 5

_get = cpython.for_kernels("PyThread_tss_get", lambda: types.int64(types.int64))
_set = cpython.for_kernels("PyThread_tss_set", lambda: types.intc(types.int64, types.int64))


def _address_of(symbol: str) -> Any:
    """An intrinsic for an address that differs in each process, and so cannot be in cached code."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        variable = builder.module.globals.get(symbol) or ir.GlobalVariable(builder.module, ir.IntType(8), symbol)
        return builder.ptrtoint(variable, ir.IntType(64))

    return intrinsic(lambda typing: (types.int64(), generate))


_key, _lone_team, _share_kernel = (_address_of(f"opgraph_{name}") for name in ("team_key", "lone_team", "run_share"))


@native
def _team() -> Pointer:
    """A thread that a Python kernel started has none, and works alone."""
    return as_words(_get(_key()) or _lone_team())


def _run_share(loop: Pointer, task: int, worker: int) -> int:
    """Runs one share of a loop. The task's number serves as the thread's id, so reductions give repeatable bits."""
    body, arrays, sizes, steps, data = loop[0], as_words(loop[1]), as_words(loop[2]), as_words(loop[3]), loop[4]
    size_count, array_count, tasks, errors = loop[5] + 1, loop[6], loop[7], loop[8]
    own_arrays, own_sizes, team = stack_words(array_count), stack_words(size_count), stack_words(_TEAM_WORDS)
    first = sizes[0] * task // tasks
    for i in range(array_count):
        own_arrays[i] = arrays[i] + steps[i] * first
    for i in range(size_count):
        own_sizes[i] = sizes[i] if i else sizes[0] * (task + 1) // tasks - first
    team[_THREADS], team[_THREAD_ID], team[_ERRORS] = 1, task, errors
    outer = _get(_key())
    _set(_key(), as_word(team))
    call_function(body, (own_arrays, own_sizes, steps, data))
    _set(_key(), outer)
    return 0


def _parallel_for(
    body: int, arrays: int, sizes: int, steps: int, data: int, inner: int, count: int, threads: int
) -> int:
    team, loop, tasks = _team(), stack_words(9), min(as_words(sizes)[0], threads)
    for i, word in enumerate((body, arrays, sizes, steps, data, inner, count, tasks, team[_ERRORS])):
        loop[i] = word
    if tasks < 2 or not share(as_words(team[_POOL]), _share_kernel(), loop, tasks, tasks):
        for task in range(tasks):
            call_kernel(_share_kernel(), loop, task, 0)
    return 0


def _lead(words: Pointer, task: int, worker: int) -> int:
    """Calls a kernel with a team. The words are the pool, the threads, the kernel, and the kernel's own."""
    team = stack_words(_TEAM_WORDS)
    team[_POOL], team[_THREADS], team[_THREAD_ID] = words[0], words[1], 0
    team[_ERRORS], team[_ERROR_COUNT] = as_word(at(team, _ERROR_COUNT)), 0
    outer = _get(_key())
    _set(_key(), as_word(team))
    failed = call_kernel(words[2], at(words, 3), task, worker)
    _set(_key(), outer)
    return 1 if failed or team[_ERROR_COUNT] else 0


def _new_team(threads: int) -> Array:
    team = np.array([pool.address, threads, 0, 0, 0], np.int64)
    team[_ERRORS] = team[_ERROR_COUNT:].ctypes.data
    return team


_LONE_TEAM = _new_team(1)
_KEY: int = cpython.for_python("PyThread_tss_alloc")()
cpython.for_python("PyThread_tss_create", ctypes.c_void_p)(_KEY)

_FUNCTIONS: dict[str, Any] = {
    "run_share": _run_share,
    "lead": _lead,
    "numba_parallel_for": _parallel_for,
    "get_num_threads": lambda: _team()[_THREADS],
    "get_thread_id": lambda: _team()[_THREAD_ID],
    "count_error": lambda: atomic_increment(as_words(_team()[_ERRORS])),
}


@functools.cache
def load() -> dict[str, int]:
    """Makes each function the symbol `opgraph_<name>`, and gives their addresses."""
    llvm.add_symbol("opgraph_team_key", _KEY)
    llvm.add_symbol("opgraph_lone_team", _LONE_TEAM.ctypes.data)
    addresses = {}
    for name, function in _FUNCTIONS.items():
        words = None if function in (_run_share, _lead) else function.__code__.co_argcount
        build = functools.partial(assembly, function, words)
        addresses[name] = machine_code.address_of("prange", f"prange {name}", build)
        llvm.add_symbol(f"opgraph_{name}", addresses[name])
    return addresses


@contextmanager
def leading(threads: int) -> Iterator[None]:
    """Gives a Python kernel a team, as `_lead` does a jitted one. Raises LostError if one of its loops raised."""
    team, earlier = _new_team(threads), _LONE_TEAM[_ERROR_COUNT]
    put = cpython.for_python("PyThread_tss_set", ctypes.c_void_p, ctypes.c_void_p)
    outer = cpython.for_python("PyThread_tss_get", ctypes.c_void_p)(_KEY)
    try:
        put(_KEY, team.ctypes.data)
        yield
    finally:
        put(_KEY, outer)
    if team[_ERROR_COUNT] or _LONE_TEAM[_ERROR_COUNT] != earlier:
        raise LostError("a parallel loop failed")


class LostError(Exception):
    """A parallel loop raised an error, which numba does not keep."""
