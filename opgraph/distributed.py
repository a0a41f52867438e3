"""Data-parallel training on MPI. Without a launcher, everything here works as one rank."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from opgraph import formats, mpi
from opgraph.dims import known
from opgraph.dtypes import Array
from opgraph.errors import DefinitionError, in_memory
from opgraph.gradients import Losses, SparseGradient
from opgraph.net import Net
from opgraph.optim import Optimizer
from opgraph.tensor_code import BlobNames, as_names

_UNSIZED_PER_BUCKET = 8
"""How many parameters of unknown size are taken to fill a bucket."""
_SAVED = 1
"""The token on which the ranks agree once a checkpoint is written."""


def rank() -> int:
    return mpi.world().rank


def size() -> int:
    """The number of ranks."""
    return mpi.world().size


def shard(count: int, seed: int | None = None) -> Array:
    """This rank's indices into a data set of `count` items. Every rank gets as many, and so takes as many steps.

    A seed, such as the epoch, shuffles them alike on all ranks. The last `count % size()` go to no rank.
    """
    if count < size():
        raise DefinitionError(f"{count} items cannot be shared among {size()} ranks")
    with in_memory(f"the indices of {count} items"):
        order = np.arange(count) if seed is None else np.random.default_rng(seed).permutation(count)
    return order[rank() : count - count % size() : size()]


def save(path: str | os.PathLike[str], net: Net, blobs: Mapping[str, Any]) -> None:
    """`og.save` on rank 0. Every rank calls it, and can read the file when it returns."""
    if rank() == 0:
        formats.save(path, net, blobs)
    mpi.world().agree(_SAVED)


class DataParallel:
    """An optimizer that averages gradients over the ranks, and makes `net.init` broadcast rank 0's blobs.

    Gradients travel in buckets of about `bucket_bytes`. Each starts as soon as the backward pass has filled it.
    """

    def __init__(self, optimizer: Optimizer, bucket_bytes: int = 2**20) -> None:
        if not isinstance(optimizer, Optimizer):
            raise DefinitionError(f"DataParallel wraps an optimizer such as og.optim.SGD(), but {optimizer!r} came")
        self.optimizer, self._bucket_bytes = optimizer, bucket_bytes
        mpi.world()  # from now on, a rank that fails ends the job

    def __getattr__(self, name: str) -> Any:
        if name not in ("lr", "scheduled_lr", "grad_norm", "groups"):
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def minimize(self, net: Net, loss: Losses, params: BlobNames | None = None) -> dict[str, Any]:
        """As the optimizer's own. Returns the averaged gradients."""
        return self.apply(net, net.add_gradient_ops(loss, self.optimizer.trained(net, params), sparse=True))

    def apply(self, net: Net, grads: Mapping[str, Any]) -> dict[str, Any]:
        """As the optimizer's own. Returns the averaged gradients."""
        averaged: dict[str, Any] = dict.fromkeys(self.optimizer.trained(net, list(grads)))
        dense = {param: grad for param, grad in grads.items() if isinstance(grad, str)}
        sparse = {param: grad for param, grad in grads.items() if param not in dense}
        averaged.update(self._average_dense(net, dense))
        averaged.update(_average_sparse(net, sparse))
        self.optimizer.apply(net, averaged)
        _broadcast_in_init(net, [*grads, *net.params, *net.states])
        return averaged

    def _average_dense(self, net: Net, grads: Mapping[str, str]) -> dict[str, str]:
        averaged: dict[str, str] = {}
        for bucket in self._buckets(net, grads):
            parts = [grads[param] for param in bucket]
            results = net.append("Allreduce", parts, None, {"average": True}, role="update", early=True)
            averaged.update(zip(bucket, results if len(bucket) > 1 else [results], strict=True))
        return averaged

    def _buckets(self, net: Net, grads: Mapping[str, str]) -> list[list[str]]:
        """Groups the parameters, in the order in which the backward pass makes their gradients."""
        written_at = {blob: index for index, op in enumerate(net.ops) for blob in op.outputs}
        buckets: list[list[str]] = []
        filled = 0.0
        for param in sorted(grads, key=lambda param: written_at.get(grads[param], -1)):
            if not buckets or filled >= self._bucket_bytes:
                buckets.append([])
                filled = 0
            buckets[-1].append(param)
            spec = net.spec(param)
            if spec and known(spec.size):
                filled += int(spec.size) * spec.dtype.itemsize
            else:
                filled += self._bucket_bytes / _UNSIZED_PER_BUCKET
        return buckets


def _average_sparse(net: Net, grads: Mapping[str, SparseGradient]) -> dict[str, SparseGradient]:
    pairs = {param: as_names(grad) for param, grad in grads.items()}
    # A step is split into stages where a shape depends on data. With all capacities first, it is split only once.
    capacities = [net.append("CommonCapacity", [indices], None, {}, role="update") for indices, _ in pairs.values()]
    return {
        param: SparseGradient(*net.append("AverageRows", [*pair, capacity], None, {}, role="update"))
        for (param, pair), capacity in zip(pairs.items(), capacities, strict=True)
    }


def _broadcast_in_init(net: Net, blobs: list[str]) -> None:
    """Makes `net.init` give every rank rank 0's value of these blobs, and of all that it fills."""
    filled = [blob for op in net.init.ops for blob in op.outputs]
    done = {op.outputs[0] for op in net.init.ops if op.type == "Broadcast"}
    for blob in dict.fromkeys([*blobs, *filled]):
        if blob not in done:
            net.init.Broadcast(blob, blob)
