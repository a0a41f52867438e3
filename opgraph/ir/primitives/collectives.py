"""Exchanges among MPI ranks. With one rank they are not needed, and so never built."""

import numpy as np

from opgraph import mpi
from opgraph.dtypes import Array
from opgraph.ir.core import Primitive, Shape, Tensor
from opgraph.ir.primitives.math import where


class Collective(Primitive, abstract=True):
    is_pure = False

    def __call__(self, x: Tensor) -> Tensor:
        return x if mpi.world().size == 1 else super().__call__(x)


class Allreduce(Collective):
    operation: str = "sum"

    def evaluate(self, x: Array) -> Array:
        job, y = mpi.job(), np.array(x)
        # A rank on the CPU back end uses the nonblocking call, which MPI matches only with another such.
        job.comm.Iallreduce(job.mpi.IN_PLACE, y, getattr(job.mpi, self.operation.upper())).Wait()
        return y

    def vjp(self, dy: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        return [Allreduce()(dy)]


class FromRoot(Collective):
    root: int

    def evaluate(self, x: Array) -> Array:
        mpi.job().comm.Bcast(y := np.array(x), self.root)
        return y

    def vjp(self, dy: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        return [where(mpi.world().rank == self.root, Allreduce()(dy), 0)]


class Allgather(Collective):
    """Every rank's input, joined along axis 0."""

    def result_shape(self, x: Tensor | Array) -> Shape:
        return (mpi.world().size * x.shape[0], *x.shape[1:])

    def evaluate(self, x: Array) -> Array:
        mpi.job().comm.Allgather(x, y := np.empty(self.result_shape(x), x.dtype))
        return y

    def vjp(self, dy: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        return [Allreduce()(dy)[mpi.world().rank * x.shape[0] :][: x.shape[0]]]
