"""Keeping signal handlers out of Python code that holds a workspace's state.

A handler may raise, as Ctrl-C's does, or save the workspace, so it must not run between two writes of one step.
Python runs none during a native call, so a step that is one such call needs nothing from here.
"""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from opgraph.errors import KernelError

# `signal` wraps these functions to convert numbers to enums, which makes a scan of the handlers ten times slower.
_signal = importlib.import_module("_signal")
_SIGNALS = sorted(_signal.valid_signals())


class _Section:
    """The handlers that have been set aside, and the signals that came meanwhile."""

    def __init__(self, lock: threading.RLock) -> None:
        self.lock = lock
        self.raised: Exception | None = None
        self._handlers: dict[int, Callable[[int, FrameType | None], Any]] = {}
        self._pending: dict[int, FrameType | None] = {}

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._pending[number] = frame
        if _thread.section is not self:
            self.deliver()

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    def intercept(self) -> None:
        for number, handler in zip(_SIGNALS, map(_signal.getsignal, _SIGNALS), strict=True):
            if callable(handler):
                self._handlers[number] = handler
                _signal.signal(number, self)

    def restore(self) -> None:
        for number, handler in self._handlers.items():
            if _signal.getsignal(number) is self:  # or else a kernel or a handler has set another
                _signal.signal(number, handler)

    def deliver(self) -> None:
        if self._pending:
            number, frame = self._pending.popitem()
            try:
                self._handlers[number](number, frame)
            except Exception as error:
                self.raised = error
                raise
            finally:
                self.deliver()


class _Thread(threading.local):
    section: _Section | None = None


_thread = _Thread()


@contextmanager
def uninterrupted(lock: threading.RLock) -> Iterator[None]:
    """Holds `lock`. Signals that come meanwhile are handled once it is free, as a handler may wait for a reader."""
    section, outer = _Section(lock), _thread.section
    try:
        if threading.current_thread() is threading.main_thread():  # the one that runs handlers
            section.intercept()
        _thread.section = section
        with lock:
            yield
    finally:
        try:
            section.restore()
        except BaseException:  # from a handler that is back already
            section.restore()
            raise
        finally:
            _thread.section = outer
            section.deliver()


def interruptibly(kernel: Callable[..., None], *arrays: Any) -> None:
    """Calls a user's Python kernel with signals and readers let in, since it may be slow or wait for a reader.

    That is safe because a plan writes state only after its last such kernel, which might refuse the step.
    """
    section = _thread.section
    if section is None:
        kernel(*arrays)
        return
    section.lock.release()
    try:
        _thread.section = None
        section.deliver()
        kernel(*arrays)
    except KernelError as error:
        if section.raised and error.__cause__ is section.raised:  # a handler's error is not the kernel's
            raise section.raised from None
        raise
    finally:
        _thread.section = section
        section.lock.acquire()


def let_signals_in() -> None:
    """Runs the handlers of any pending signals. A long loop may, since it too comes before any write to state."""
    if _thread.section is not None and _thread.section.has_pending:
        interruptibly(lambda: None)
