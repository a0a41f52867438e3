"""Finds ranks that are out of reach. When a host or its link fails silently, MPI itself would wait for ever."""

import threading
from collections.abc import Callable
from typing import Any

_BEATS_PER_TIMEOUT = 100
_BEAT, _GOODBYE = 0, 1  # the tags of the messages, which are empty


class Heartbeat:
    """A thread that exchanges messages with other ranks, and calls `on_loss` with any that are silent for too long.

    It goes on while the rank is busy, so a slow rank is not taken for a lost one. Rank 0 watches all the others and
    they watch rank 0, so both sides of a broken link find out.
    """

    def __init__(self, mpi: Any, timeout: float, on_loss: Callable[[list[int]], None]) -> None:
        self._mpi, self._comm = mpi, mpi.COMM_WORLD.Dup()
        self._interval, self._on_loss = timeout / _BEATS_PER_TIMEOUT, on_loss
        self._peers = range(1, self._comm.size) if self._comm.rank == 0 else [0]
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="opgraph heartbeat", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Every rank must call it before MPI ends, since no message may be under way then."""
        self._stopping.set()
        self._thread.join()
        self._send(_GOODBYE)
        for peer in self._peers:
            status = self._mpi.Status()
            while status.tag != _GOODBYE:
                self._comm.Recv(bytearray(), peer, status=status)

    def _run(self) -> None:
        # It counts beats and not seconds, so that a job which a scheduler has suspended can go on afterwards.
        missed = dict.fromkeys(self._peers, 0)
        while not self._stopping.wait(self._interval):
            self._send(_BEAT)
            for peer in self._peers:
                missed[peer] = 0 if self._receive_beats(peer) else missed[peer] + 1
            if lost := [peer for peer in self._peers if missed[peer] >= _BEATS_PER_TIMEOUT]:
                self._on_loss(lost)

    def _send(self, tag: int) -> None:
        for peer in self._peers:
            self._comm.Isend(b"", peer, tag).Free()

    def _receive_beats(self, peer: int) -> bool:
        """Takes all that have come, without waiting, and says whether there were any."""
        received = False
        while self._comm.Iprobe(peer, _BEAT):
            self._comm.Recv(bytearray(), peer, _BEAT)
            received = True
        return received
