"""Activations that ONNX has under a name of its own, which runtimes fuse with what comes before."""

import math
from typing import Any

import numpy as np

from opgraph.formats.onnx.exporters.builder import Builder, Value
from opgraph.formats.onnx.exporters.table import exports


def _counterpart(operator: str, **attributes: str) -> None:
    """`attributes` gives, for each of ONNX's, the argument that it is."""

    @exports(operator)
    def exporter(g: Builder, args: Any, x: Value) -> str | None:
        if x.dtype != np.float32:  # attributes are float32, and runtimes have few kernels for other dtypes
            return None
        return g.add(operator, x, **{name: float(getattr(args, ours)) for name, ours in attributes.items()})


_counterpart("Relu")
_counterpart("Softsign")
_counterpart("LeakyRelu", alpha="alpha")
_counterpart("Elu", alpha="alpha")
_counterpart("Selu", alpha="alpha", gamma="scale")
_counterpart("HardSigmoid", alpha="alpha", beta="beta")


def _clipped(g: Builder, x: Value, low: float | None, high: float | None) -> str | None:
    if x.dtype.kind != "f":
        return None
    # A bound that is left out would be the greatest finite number.
    return g.Clip(x, x.number(-math.inf if low is None else low), x.number(math.inf if high is None else high))


exports("Clip")(lambda g, args, x: _clipped(g, x, args.min, args.max))
exports("ReluN")(lambda g, args, x: _clipped(g, x, 0, args.n))


@exports("PRelu")
def prelu(g: Builder, args: Any, x: Value, slope: Value) -> str:
    trailing = [1] * (x.ndim - 2 if args.order == "NCHW" else 0)
    return g.PRelu(x, g.reshape(slope, [] if slope.spec.size == 1 else [slope.spec.size, *trailing]))


@exports("Dropout")
def dropout(g: Builder, args: Any, x: Value) -> list[str]:
    """Only nets in test mode are exported."""
    return [x, g.Expand(np.array(True), g.Shape(x))]
