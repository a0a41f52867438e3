"""The one thread pool, which every kernel shares.

The thread that runs a plan leads. It gives each seat a range of tasks, works through its own, and then takes
from the others', so a helper that is asleep or has lost its core delays nothing that it has not begun. Results
depend on how work is cut into tasks, never on who ran them.

Inside PyTorch, its OpenMP threads take the helpers' seats, since two pools that spin would take each other's cores.
"""

import ctypes
import functools
import os
import threading
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from opgraph.kernels.cpu import intrinsics, machine_code
from opgraph.kernels.cpu.intrinsics import Pointer, as_word, as_words, at, call_kernel
from opgraph.kernels.cpu.jit import assembly, c_function, native, types
from opgraph.kernels.device import MAX_THREADS

# The pool is an array of words in padded blocks of 128 bytes: one for the job, then one for each seat.
_BLOCK = 16
_LEADING, _KERNEL, _WORDS, _TEAM, _PARALLEL, _THREAD_NUMBER, _GUEST, _GUESTS = range(8)
_STATE, _WAKE_LOCK, _NEXT_TASK, _END_TASK = range(4)
_IDLE, _INVITED, _WORKING, _ASLEEP = range(4)

_SPINS_BEFORE_SLEEP = 16_384  # a few hundred microseconds, which bridges the Python between two steps
_SPINS_BEFORE_YIELD = 512

# CPython's locks are portable, and need no GIL.
_ACQUIRE, _RELEASE = "PyThread_acquire_lock", "PyThread_release_lock"
_acquire = c_function(_ACQUIRE, lambda: types.intc(types.int64, types.intc))
_release = c_function(_RELEASE, lambda: types.void(types.int64))
_yield_core = c_function("SwitchToThread" if os.name == "nt" else "sched_yield", lambda: types.intc())
for _name in (_ACQUIRE, _RELEASE):
    llvm.add_symbol(_name, ctypes.cast(getattr(ctypes.pythonapi, _name), ctypes.c_void_p).value)


@native
def _take_tasks(pool: Pointer, worker: int) -> None:
    team = pool[_TEAM]
    for turn in range(team):
        seat = at(pool, _BLOCK * (1 + (worker + turn) % team))
        while intrinsics.atomic_load(at(seat, _NEXT_TASK)) < seat[_END_TASK]:
            task = intrinsics.atomic_increment(at(seat, _NEXT_TASK))
            if task < seat[_END_TASK]:
                call_kernel(pool[_KERNEL], as_words(pool[_WORDS]), task, worker)


@native
def share(pool: Pointer, kernel: int, words: Pointer, tasks: int, team: int) -> bool:
    """Runs all tasks on `team` threads. Returns False at once if another thread is leading the pool."""
    if not intrinsics.atomic_replace(at(pool, _LEADING), 0, 1):
        return False
    pool[_KERNEL], pool[_WORDS], pool[_TEAM] = kernel, as_word(words), team
    for worker in range(team):
        seat = at(pool, _BLOCK * (1 + worker))
        seat[_NEXT_TASK], seat[_END_TASK] = tasks * worker // team, tasks * (worker + 1) // team
    parallel = intrinsics.atomic_load(at(pool, _PARALLEL))
    if parallel:  # all of its threads, as OpenMP ends those that a smaller team leaves out
        intrinsics.call_function(parallel, (pool[_GUEST], pool, pool[_GUESTS], 0))
    else:
        _lead_helpers(pool, team)
    intrinsics.atomic_swap(at(pool, _LEADING), 0)
    return True


@native
def _lead_helpers(pool: Pointer, team: int) -> None:
    for worker in range(1, team):
        seat = at(pool, _BLOCK * (1 + worker))
        if intrinsics.atomic_swap(at(seat, _STATE), _INVITED) == _ASLEEP:
            _release(seat[_WAKE_LOCK])
    _take_tasks(pool, 0)
    for worker in range(1, team):
        state = at(pool, _BLOCK * (1 + worker) + _STATE)
        intrinsics.atomic_replace(state, _INVITED, _IDLE)
        spins = 0
        while intrinsics.atomic_load(state) == _WORKING:
            spins += 1
            if spins < _SPINS_BEFORE_YIELD:
                intrinsics.pause()
            else:
                _yield_core()


def _help_as_guest(pool: Pointer, _: int, __: int) -> int:
    worker = call_kernel(pool[_THREAD_NUMBER], pool, 0, 0) & 0xFFFFFFFF
    if worker < pool[_TEAM]:
        _take_tasks(pool, worker)
    return 0


def _help_forever(pool: Pointer, worker: int, _: int) -> int:
    seat = at(pool, _BLOCK * (1 + worker))
    state = at(seat, _STATE)
    spins = 0
    while worker:
        spins += 1
        if intrinsics.atomic_load(state) == _INVITED and intrinsics.atomic_replace(state, _INVITED, _WORKING):
            _take_tasks(pool, worker)
            intrinsics.atomic_swap(state, _IDLE)
            spins = 0
        elif spins < _SPINS_BEFORE_SLEEP:
            intrinsics.pause()
        elif intrinsics.atomic_replace(state, _IDLE, _ASLEEP):
            _acquire(seat[_WAKE_LOCK], 1)
            spins = 0
    return 0


def python_api(name: str, *argument_types: Any) -> Any:
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, *argument_types)((name, ctypes.pythonapi))


class OpenMp(NamedTuple):
    """The addresses of `GOMP_parallel` and `omp_get_thread_num`."""

    parallel: int
    thread_number: int


class Pool:
    def __init__(self) -> None:
        self._words = _BLOCK * (MAX_THREADS + 1)
        # Never freed, as the helpers outlive the interpreter's clean-up.
        block = python_api("PyMem_RawMalloc", ctypes.c_size_t)(8 * (self._words + _BLOCK))
        self.address: int = block + -block % (8 * _BLOCK)
        self._job = (ctypes.c_int64 * _BLOCK).from_address(self.address)
        self._forget_helpers()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_helpers)

    def _forget_helpers(self) -> None:
        ctypes.memset(self.address, 0, 8 * self._words)
        self.size = 1
        self._growing = threading.RLock()  # a signal handler may run a step

    def borrow(self, openmp: OpenMp | None, threads: int = 0) -> None:
        """From now on OpenMP's threads help, or with None our own. Either is right at any moment."""
        if openmp:
            self._job[_THREAD_NUMBER : _GUESTS + 1] = [openmp.thread_number, _guest(), threads]
        self._job[_PARALLEL] = openmp.parallel if openmp else 0

    def grow(self, size: int) -> None:
        """Starts helpers until `size` threads can work, counting the leader."""
        with self._growing:
            while (worker := self.size) < size:
                self.size += 1  # first, since after Ctrl-C a seat may stay empty but must not get two helpers
                lock = python_api("PyThread_allocate_lock")()
                python_api(_ACQUIRE, ctypes.c_void_p, ctypes.c_int)(lock, 1)
                ctypes.c_int64.from_address(self.address + 8 * (_BLOCK * (1 + worker) + _WAKE_LOCK)).value = lock
                arguments = (self.address, worker, 0)
                threading.Thread(target=helper_loop(), args=arguments, name=f"opgraph-{worker}", daemon=True).start()


@functools.cache
def helper_loop() -> Any:
    address = machine_code.address_of("the thread pool", "pool helper", lambda: assembly(_help_forever))
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(address)


@functools.cache
def _guest() -> int:
    return machine_code.address_of("the thread pool", "pool guest", lambda: assembly(_help_as_guest))


pool = Pool()
