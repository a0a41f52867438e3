"""Operators that make tensors, and those that copy them."""

from typing import Any

from opgraph import math, ops
from opgraph.pytorch.converters.table import Result, cast, converts

converts("clone alias _to_copy lift_fresh_copy lift_fresh resolve_conj resolve_neg")(lambda x: x)
converts("detach detach_copy")(math.stop_gradient)
converts("copy")(lambda _, source, non_blocking=False, *, y: math.broadcast_to(cast(source, y.dtype), y.shape))
converts("_local_scalar_dense")(lambda x: x.reshape(()))

converts("full full_like fill.Scalar")(lambda _, fill_value, *, y: math.full(y.shape, fill_value, y.dtype))
converts("scalar_tensor")(lambda value, *, y: math.asarray(value, y.dtype))
converts("empty.memory_format empty_strided empty_permuted")(lambda *_, y: math.zeros(y.shape, y.dtype))

converts("rand rand_like")(lambda _, *, y: ops.UniformFill(math.zeros(y.shape, y.dtype), dtype=y.dtype))
converts("randn randn_like")(lambda _, *, y: ops.GaussianFill(math.zeros(y.shape, y.dtype), dtype=y.dtype))
converts("randperm")(lambda _, *, y: math.argsort(ops.UniformFill(math.zeros(y.shape, "float64"), dtype="float64")))
converts("bernoulli.default")(lambda p: ops.UniformFill(p, dtype=p.dtype) < p)
converts("bernoulli.p")(lambda x, p: ops.UniformFill(x) < p)


@converts("arange.start_step")
def arange(start: Any, _: Any, step: Any = 1, *, y: Result) -> Any:
    """PyTorch has counted the elements."""
    positions = math.arange(y.shape[0])
    return positions if (start, step) == (0, 1) else start + positions * step
