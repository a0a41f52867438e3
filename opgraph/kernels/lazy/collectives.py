"""Exchanges among MPI ranks. With one rank they are not needed, and so never built."""

from opgraph.kernels import mpi
from opgraph.kernels.lazy.tensor import Tensor


def allreduce(x: Tensor, reduction: str = "sum") -> Tensor:
    return x if mpi.world().size == 1 else Tensor("allreduce", [x], x.shape, x.dtype, reduction)


def from_root(x: Tensor, root: int) -> Tensor:
    return x if mpi.world().size == 1 else Tensor("from_root", [x], x.shape, x.dtype, root)


def allgather(x: Tensor) -> Tensor:
    """Every rank's x, joined along axis 0."""
    size = mpi.world().size
    return x if size == 1 else Tensor("allgather", [x], (size * x.shape[0], *x.shape[1:]), x.dtype)
