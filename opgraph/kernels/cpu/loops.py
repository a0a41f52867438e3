"""A loop as one kernel, which walks its body's table again and again."""

import ctypes
import threading
from typing import Any

import numpy as np

from opgraph.kernels.buffers import View
from opgraph.kernels.cpu import calling
from opgraph.kernels.cpu.intrinsics import Pointer, as_word, as_words, call_kernel, pointer_like, stack_words
from opgraph.kernels.cpu.jit import native
from opgraph.kernels.cpu.table import LaunchTable, walker_address
from opgraph.kernels.interrupts import let_signals_in
from opgraph.kernels.launches import NativeLaunch, address
from opgraph.kernels.loops import CONDITION_SLOT, LoopLaunch

INTERRUPTED = -1
_BETWEEN_POLLS = 20_000_000  # nanoseconds, as estimated by a loop's `cost`
_SPENT = np.zeros(1, np.int64)
"""The time that finished loops have run since the last poll. It is shared, so that short inner loops add up too."""

_ALWAYS = View.of_constant(np.ones(1, np.uint8))

interruption = threading.local()


def _poll(*_: int) -> int:
    """Runs Python's signal handlers, and returns 1 if one raised."""
    try:
        let_signals_in()
    except BaseException as error:  # it cannot pass through native code
        interruption.error = error
        return 1
    return 0


_POLL = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(_poll)


def launch(loop: LoopLaunch, body: LaunchTable, polls: bool) -> NativeLaunch:
    """Only a plan that holds signals back `polls`, since a handler that ran outside `_poll` could not stop it."""
    length = 2**63 - 1 if loop.course.length is None else loop.course.length
    poll = ctypes.cast(_POLL, ctypes.c_void_p).value if polls else 0
    first: list[Any] = [address(slot.view) for slot in loop.slots]
    steps = [slot.step * slot.view.dtype.itemsize for slot in loop.slots]
    flag = loop.slots[CONDITION_SLOT].view if loop.course.is_conditional else _ALWAYS
    calls: list[Any] = [walker_address(), body, poll, _SPENT.ctypes.data, loop.cost, address(flag)]
    return calling.launch(run_loop, calls, length, _ALWAYS, len(first), first, steps, loop.status)


@native
def run_loop(
    task: int,
    worker: int,
    calls: Pointer,
    length: int,
    byte_pointer: Pointer,
    count: int,
    first: Pointer,
    steps: Pointer,
    status: Pointer,
) -> Any:
    """Each slot's address begins at `first`, and moves by its step. A refusal leaves its details in `status`."""
    walk, table, poll, shared, cost = calls[0], as_words(calls[1]), calls[2], as_words(calls[3]), calls[4]
    slots, spent = stack_words(count), 0
    goes_on = pointer_like(byte_pointer, calls[5])  # numba cannot load a bool through a pointer
    for i in range(count):
        slots[i] = first[i]
    for iteration in range(length):
        if not goes_on[0]:
            break
        refused = call_kernel(walk, table, as_word(slots), 0)
        if refused:
            status[0], status[1] = refused, iteration
            return True
        for i in range(count):
            slots[i] += steps[i]
        spent += cost
        if poll and spent + shared[0] > _BETWEEN_POLLS:
            spent = shared[0] = 0
            if call_kernel(poll, slots, 0, 0):
                status[0] = INTERRUPTED
                return True
    if poll:
        shared[0] += spent
    return False
