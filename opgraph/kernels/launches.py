"""What a back end makes of a group: calls of kernels, whose arguments are words."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from opgraph.ir.primitives.sources import Table
from opgraph.kernels.buffers import COUNTER, Buffer, View
from opgraph.kernels.instructions import Argument


class Address(NamedTuple):
    """A word that points into a buffer."""

    buffer: Buffer
    offset: int
    """In bytes."""


Word: TypeAlias = int | Address | Table
"""A table stands for the bits of its one element."""
Access: TypeAlias = Literal["scalar", "counter", "uniform", "dense", "strided"]
"""How an operand is reached along its last axis. A uniform one is the same element throughout."""


def address(view: View) -> Address:
    return Address(view.buffer.alias_of or view.buffer, view.offset * view.dtype.itemsize)


def bits_of(scalar: np.generic | Table) -> int | Table:
    return scalar if isinstance(scalar, Table) else int(np.asarray(scalar).view(f"i{scalar.itemsize}"))


def access_of(x: Argument) -> Access:
    if not isinstance(x, View):
        return "scalar"
    if x.buffer is COUNTER:
        return "counter"
    if x.strides[-1] == 0:
        return "uniform"
    return "dense" if x.strides[-1] == 1 else "strided"


class PythonLaunch(NamedTuple):
    """Calls `function` with an array for each view."""

    function: Callable[..., None]
    words: list[View]
    is_guarded: bool = True


class NativeLaunch(NamedTuple):
    """Calls the kernel at `address` as `kernel(words, task, worker)` for each task."""

    address: int
    words: list[Word]
    tasks: int
    parallel: int
    """A flag, which may depend on sizes."""
    diagnosis: PythonLaunch | None = None
    """Run if the kernel fails, to raise an error that says why."""
    is_guarded: bool = True


class DeviceLaunch(NamedTuple):
    """Work for a GPU."""

    prepare: Callable[[Any, list[int]], Callable[[], None]]
    """From a stream and the resolved words, a call that queues it."""
    words: list[Word]
    is_guarded: bool = True
    """Whether it does nothing once the step is refused. Only then may it write state."""
    diagnosis: Callable[[Any], None] | None = None
    """Raises if the status says that this launch refused the step."""
    piece: Any = None
    """Its code as a `Piece`, if that can also run as part of another launch."""
    blocks: int = 0
    """How many blocks the piece needs."""


Launch: TypeAlias = NativeLaunch | PythonLaunch | DeviceLaunch
