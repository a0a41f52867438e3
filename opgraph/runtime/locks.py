"""How threads, signal handlers and forks share a workspace."""

import itertools
import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from opgraph.kernels.device import LockCalls
from opgraph.kernels.interrupts import uninterrupted

_WAKING_SECONDS = 2e-4


class Locks:
    """A workspace's locks.

    All are reentrant, since a feed, a Python kernel or a signal handler may use the workspace inside a step.
    Take `turn` in a plain `with`: Ctrl-C could stop a wrapper written in Python before it had released the lock.
    """

    def __init__(self) -> None:
        self.reset()
        _all[next(_numbers)] = self

    def reset(self) -> None:
        self.turn = threading.RLock()
        """Held by a step or an assignment, so that one writes at a time."""
        self.state = threading.RLock()
        """Held while blobs are read or half written. A writer takes it after `turn`, and a reader alone."""
        self.writing: LockCalls = (self.state.acquire,), (self.state.release,)
        self.in_step = False
        """Whether the holder of `turn` is running a plan."""
        self.readers: dict[int, threading.RLock] = {}
        """By thread, a lock that it holds in place of `turn` while it runs a plan that writes nothing."""
        self.queue: list[None] = []
        """An entry for each call that waits behind a step."""

    @contextmanager
    def queueing(self) -> Iterator[None]:
        """Asks steps to give way. Otherwise a loop of steps would take a lock again before a waiting thread woke."""
        queue = self.queue
        queue.append(None)
        try:
            yield
        finally:
            queue.pop()

    @contextmanager
    def whole_state(self) -> Iterator[None]:
        """Inside, no step, assignment or signal handler changes a blob or sees one change."""
        with self.queueing(), uninterrupted(self.state):
            yield

    def reading(self) -> LockCalls:
        """For the holder of `turn`, to let others have it during a native call."""
        thread = threading.get_ident()
        own = self.readers.get(thread) or self.readers.setdefault(thread, threading.RLock())
        return (own.acquire, self.turn.release), (own.release, self.turn.acquire)

    def wait_for_readers(self) -> None:
        """For the holder of `turn`, before it writes. None can start meanwhile."""
        for lock in tuple(self.readers.values()):
            with lock:
                pass

    def give_way(self) -> None:
        time.sleep(_WAKING_SECONDS)


def interruption_behind(error: Exception) -> BaseException | None:
    """The error of a signal handler that interrupted a reader's wait to get `turn` back.

    The reader's `with` then releases a lock that it does not hold, and that RuntimeError hides the real one.
    """
    return error.__context__ if type(error) is RuntimeError and "un-acquired lock" in str(error) else None


_numbers = itertools.count()
_all: weakref.WeakValueDictionary[int, Locks] = weakref.WeakValueDictionary()
_forking = threading.local()


def _before_fork() -> None:
    """Waits for writes to end, so that the child inherits whole steps."""
    _forking.held = []
    for reference in _all.valuerefs():  # a list, in one order for all threads
        if locks := reference():
            with locks.queueing():
                locks.state.acquire()
            _forking.held.append(locks.state)


def _after_fork_in_parent() -> None:
    for lock in _forking.held:
        lock.release()


def _after_fork_in_child() -> None:
    """The threads that held locks do not exist in the child."""
    for locks in _all.values():
        locks.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
