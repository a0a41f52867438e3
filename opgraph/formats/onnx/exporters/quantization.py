"""Quantisation, in the form that runtimes look for."""

from typing import Any

import numpy as np

from opgraph.dims import known
from opgraph.dtypes import BYTE, FLOAT32, INT8
from opgraph.formats.onnx.exporters.builder import Builder, Value
from opgraph.formats.onnx.exporters.table import exports


def _are_usual(integers: Value, scale: Value, zero_point: Value | None) -> bool:
    is_paired = zero_point is None or zero_point.shape == scale.shape
    return integers.dtype in (BYTE, INT8) and scale.dtype == FLOAT32 and is_paired


@exports("QuantizeLinear")
def quantize(g: Builder, args: Any, x: Value, scale: Value, zero_point: Value) -> str | None:
    return g.QuantizeLinear(x, scale, zero_point, axis=args.axis) if _are_usual(zero_point, scale, zero_point) else None


@exports("DequantizeLinear")
def dequantize(g: Builder, args: Any, x: Value, scale: Value, zero_point: Value | None = None) -> str | None:
    if not _are_usual(x, scale, zero_point):
        return None
    if zero_point is None and known(*scale.shape):  # ONNX Runtime needs one to avoid saturating its sums
        return g.DequantizeLinear(x, scale, np.zeros(scale.shape, x.dtype), axis=args.axis)
    return g.DequantizeLinear(x, scale, zero_point, axis=args.axis)
