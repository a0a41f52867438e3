"""The one thread pool, which every kernel shares.

The thread that runs a plan is the *leader*, and the pool's threads are its *helpers*. Each has a *seat*, to which the
leader gives a range of tasks. A thread works through its own range and then steals from the others, so a helper that
is asleep or has lost its core delays only a task that it has begun. Results depend on how work is cut into tasks,
never on who ran them.

Inside PyTorch, its OpenMP threads take the helpers' seats, since two pools that spin would take each other's cores.
"""

import ctypes
import functools
import os
import threading
from typing import Any, NamedTuple

from opgraph.kernels.cpu import cpython, intrinsics, machine_code
from opgraph.kernels.cpu.intrinsics import Pointer, as_word, as_words, at, call_kernel
from opgraph.kernels.cpu.jit import assembly, c_function, native, types
from opgraph.kernels.device import MAX_THREADS

# The pool is an array of words in padded blocks of 128 bytes: one for the job, then one for each seat.
_BLOCK = 16
_HAS_LEADER, _KERNEL, _WORDS, _TEAM = range(4)  # the job's words
_OMP_PARALLEL, _OMP_THREAD_NUMBER, _OMP_HELPER, _OMP_THREADS = range(4, 8)  # and those that `borrow` sets
_STATE, _WAKE_LOCK, _NEXT_TASK, _END_TASK = range(4)  # a seat's words
_IDLE, _INVITED, _WORKING, _ASLEEP = range(4)  # a seat's states

_SPINS_BEFORE_SLEEP = 16_384  # a few hundred microseconds, which bridges the Python between two steps
_SPINS_BEFORE_YIELD = 512

_acquire = cpython.for_kernels("PyThread_acquire_lock", lambda: types.intc(types.int64, types.intc))
_release = cpython.for_kernels("PyThread_release_lock", lambda: types.void(types.int64))
_yield_core = c_function("SwitchToThread" if os.name == "nt" else "sched_yield", lambda: types.intc())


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
    if not intrinsics.atomic_replace(at(pool, _HAS_LEADER), 0, 1):
        return False
    pool[_KERNEL], pool[_WORDS], pool[_TEAM] = kernel, as_word(words), team
    for worker in range(team):
        seat = at(pool, _BLOCK * (1 + worker))
        seat[_NEXT_TASK], seat[_END_TASK] = tasks * worker // team, tasks * (worker + 1) // team
    parallel = intrinsics.atomic_load(at(pool, _OMP_PARALLEL))
    if parallel:  # on all of OpenMP's threads, since it would end those that a smaller team leaves out
        intrinsics.call_function(parallel, (pool[_OMP_HELPER], pool, pool[_OMP_THREADS], 0))
    else:
        _lead_helpers(pool, team)
    intrinsics.atomic_swap(at(pool, _HAS_LEADER), 0)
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


def _help_from_openmp(pool: Pointer, _: int, __: int) -> int:
    worker = call_kernel(pool[_OMP_THREAD_NUMBER], pool, 0, 0) & 0xFFFFFFFF  # it returns a C int
    if worker < pool[_TEAM]:
        _take_tasks(pool, worker)
    return 0


def _help_forever(pool: Pointer, worker: int, _: int) -> int:
    seat = at(pool, _BLOCK * (1 + worker))
    state = at(seat, _STATE)
    spins = 0
    while worker:  # for ever, since only the leader is worker 0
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


class OpenMp(NamedTuple):
    """The addresses of `GOMP_parallel` and `omp_get_thread_num`."""

    parallel: int
    thread_number: int


class Pool:
    def __init__(self) -> None:
        self._words = _BLOCK * (MAX_THREADS + 1)
        # Never freed, as the helpers outlive the interpreter's clean-up.
        block = cpython.for_python("PyMem_RawMalloc", ctypes.c_size_t)(8 * (self._words + _BLOCK))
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
        """Makes OpenMP's threads the helpers, or with None our own again. It is safe while a job runs."""
        if openmp:
            self._job[_OMP_THREAD_NUMBER : _OMP_THREADS + 1] = [openmp.thread_number, _openmp_helper(), threads]
        self._job[_OMP_PARALLEL] = openmp.parallel if openmp else 0

    def grow(self, size: int) -> None:
        """Starts helpers until `size` threads can work, counting the leader."""
        with self._growing:
            while (worker := self.size) < size:
                self.size += 1  # first: Ctrl-C may leave a seat empty, but must not give it two helpers
                lock = cpython.for_python("PyThread_allocate_lock")()
                cpython.for_python("PyThread_acquire_lock", ctypes.c_void_p, ctypes.c_int)(lock, 1)
                ctypes.c_int64.from_address(self.address + 8 * (_BLOCK * (1 + worker) + _WAKE_LOCK)).value = lock
                arguments = (self.address, worker, 0)
                threading.Thread(target=helper_loop(), args=arguments, name=f"opgraph-{worker}", daemon=True).start()


@functools.cache
def helper_loop() -> Any:
    address = machine_code.address_of("the thread pool", "pool helper", lambda: assembly(_help_forever))
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(address)


@functools.cache
def _openmp_helper() -> int:
    return machine_code.address_of("the thread pool", "pool OpenMP helper", lambda: assembly(_help_from_openmp))


pool = Pool()
