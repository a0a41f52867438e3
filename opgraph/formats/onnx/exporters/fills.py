"""Operators that make tensors. Random ones keep their distribution, but a runtime draws its own numbers."""

from typing import Any

import numpy as np

from opgraph.dtypes import HALVES, widened
from opgraph.formats.onnx.exporters.builder import Builder, Value
from opgraph.formats.onnx.exporters.table import exports


def _shape(g: Builder, args: Any, like: Value | None) -> str:
    if like is None:
        return g.sizes([*args.shape, *args.extra_shape])
    leading = g.integers(like) if args.input_as_shape else g.sizes(like.shape)
    return g.Concat(leading, args.extra_shape, axis=0) if args.extra_shape else leading


def _filled(g: Builder, args: Any, like: Value | None, value: float = 0) -> str:
    """A half is filled as float32, since runtimes lack most operators for it."""
    dtype = np.dtype(args.result_dtype())
    return g.Expand(np.array(value, dtype).astype(widened(dtype)), _shape(g, args, like))


def _rounded(g: Builder, args: Any, y: str) -> str:
    return g.cast(y, dtype) if (dtype := np.dtype(args.result_dtype())) in HALVES else y


exports("ConstantFill")(lambda g, args, like=None: _rounded(g, args, _filled(g, args, like, args.value)))


@exports("UniformFill")
def uniform(g: Builder, args: Any, like: Value | None = None) -> str:
    return _rounded(g, args, g.RandomUniformLike(_filled(g, args, like), low=args.min, high=args.max))


@exports("GaussianFill")
def gaussian(g: Builder, args: Any, like: Value | None = None) -> str:
    return _rounded(g, args, g.RandomNormalLike(_filled(g, args, like), mean=args.mean, scale=args.std))


@exports("Range")
def range_(g: Builder, args: Any, *bounds: Value) -> str | None:
    if not bounds:
        return None
    dtype = bounds[0].dtype
    wide = np.float64 if dtype.kind == "f" else np.int64
    given = [g.cast(g.reshape(each, []), wide) for each in bounds]
    start, step = (g.constant(np.array(each, wide)) for each in (args.start, args.step))
    if len(given) == 1:  # a lone bound is the stop
        given.insert(0, start)
    if len(given) == 2:
        given.append(step)
    return g.cast(g.Range(*given), dtype)
