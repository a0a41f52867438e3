"""The memory that plans run in."""

import threading

from opgraph.dtypes import BYTE
from opgraph.errors import in_memory
from opgraph.kernels.device import Device, Storage


class Arena:
    """The memory for the temporaries of any plan that runs. It only grows."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.memory: Storage = device.empty((0,), BYTE)

    def grow(self, nbytes: int) -> None:
        self.memory = self.device.empty((0,), BYTE)  # so that the old and the new are never both held
        with in_memory("the tensors of this step"):
            self.memory = self.device.empty((nbytes,), BYTE)


class ArenaOfThread(Arena, threading.local):
    """Each thread that uses it finds one of its own."""
