"""Parts of transformers, written in tensor code as a user's operators are."""

from typing import Annotated, Any

import pydantic

from opgraph import math
from opgraph.dims import differ
from opgraph.dtypes import FLOATS, is_float
from opgraph.operators.declare import require
from opgraph.operators.functions import builtin
from opgraph.tensor_code import Blob
from opgraph.tensor_code.expressions import axis_of


@builtin("nn", "RMSNorm", "In the shape of x.", inputs={"w": "A factor for each feature."}, dtypes=FLOATS)
def rms_norm(x: Blob, w: Blob | None = None, *, axis: int = -1, epsilon: pydantic.NonNegativeFloat = 1e-6) -> Any:
    """`x / sqrt(mean(x ** 2) + epsilon) * w`, where the mean is over `axis` and all later ones."""
    axes = list(range(axis_of(x, axis), x.ndim))
    y = x * (1 / math.sqrt((x * x).mean(axes, keepdims=True) + epsilon))
    return y if w is None else y * w.reshape(x.shape[axis:])


@builtin(
    "nn",
    "RotaryEmbedding",
    "In the shape of x.",
    inputs={"x": "Of shape (..., time, features).", "positions": "They broadcast to (..., time). Left out, 0, 1, ..."},
)
def rotary_embedding(
    x: Blob,
    positions: Blob | None = None,
    *,
    base: pydantic.PositiveFloat = 10000.0,
    interleaved: Annotated[bool, pydantic.Field(description="Pair neighbours, and not the two halves.")] = False,
) -> Any:
    """Turns pair i of the features by the angle `position * base ** (-2 * i / features)`."""
    require(x.ndim >= 2 and is_float(x.dtype), "input 'x' must hold floats, on 2 or more axes")
    half = x.shape[-1] // 2
    require(not differ(2 * half, x.shape[-1]), f"input 'x' has {x.shape[-1]} features, which do not form pairs")
    steps = math.arange(x.shape[-2]) if positions is None else positions
    # In float32, an angle at position 100,000 would be 0.004 off.
    angles = steps.astype("float64")[..., None] * base ** (-math.arange(half) / half)
    cos, sin = math.cos(angles).astype(x.dtype), math.sin(angles).astype(x.dtype)
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else math.split(x, 2, -1)
    return math.stack([a * cos - b * sin, b * cos + a * sin], -1 if interleaved else -2).reshape(x.shape)
