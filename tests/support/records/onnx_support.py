"""Records of the operators that came with ONNX."""

import numpy as np

from tests.support.records import bad, integers, normal, record, sample, uniform

record("Asinh", np.arcsinh, sample(normal(2, 3)), sample([0.0, 1e-9, -40.0]))
record("Acosh", np.arccosh, sample(uniform(1.5, 9, 2, 3)))
record("Atanh", np.arctanh, sample(uniform(-0.9, 0.9, 2, 3)))
record("Expm1", np.expm1, sample(normal(2, 3)))
record("Round", np.round, sample([0.5, 1.5, -2.5, 2.6]))
record(
    "Remainder",
    lambda a, b, sign_follow_divisor=False: (np.mod if sign_follow_divisor else np.fmod)(a, b),
    sample([7.3, -7.3], [[2.0], [-3.0]]),
    sample([7.3, -7.3], [[2.0], [-3.0]], sign_follow_divisor=True),
    sample([7, -7, 6], [[2], [-3]], sign_follow_divisor=True),
)
record("BitwiseAnd", np.bitwise_and, sample(integers(-99, 99, 2, 3), integers(-99, 99, 3)))
record("BitwiseOr", np.bitwise_or, sample(integers(-99, 99, 2, 3), integers(-99, 99, 3)))
record("BitwiseXor", np.bitwise_xor, sample(integers(-99, 99, 2, 3), integers(-99, 99, 3)))
record(
    "BitShift",
    lambda a, b, direction="left": (np.left_shift if direction == "left" else np.right_shift)(a, b),
    sample(np.uint8([[1], [201]]), np.uint8([0, 3, 7, 8, 200])),
    sample(np.int32([[-77], [77]]), np.int32([0, 3, 31, 32, -1]), direction="right"),
)


def strided_slice(x, starts, ends, axes, steps):
    cuts = [slice(None)] * x.ndim
    for axis, *cut in zip(axes, starts, ends, steps, strict=True):
        cuts[axis] = slice(*cut)
    return x[tuple(cuts)]


record(
    "StridedSlice",
    strided_slice,
    sample(normal(4, 5), [1, -1], [99, -99], [0, -1], [2, -2]),
    bad("must not be 0", normal(4), [0], [2], [0], [0]),
    bad("must be distinct", normal(4), [0, 0], [2, 2], [0, -1], [1, 1]),
)


def scattered(x, places, updates, add=False, reduction="none"):
    if reduction == "mean":
        totals, counts = (scattered(a, places, b, add=True) for a, b in ((x, updates), (np.ones_like(x), 1)))
        return totals / counts if x.dtype.kind == "f" else totals // counts
    if combine := np.add if add else {"mul": np.multiply, "max": np.maximum, "min": np.minimum}.get(reduction):
        combine.at(x, places, updates)
    else:
        x[places] = updates
    return x


def elements(indices, axis):
    places = list(np.indices(indices.shape))
    places[axis] = indices
    return tuple(places)


def gather_nd(x, indices, batch_dims=0):
    if batch_dims:
        return np.stack([gather_nd(*pair, batch_dims - 1) for pair in zip(x, indices, strict=True)])
    return x[tuple(np.moveaxis(indices, -1, 0))]


record(
    "GatherElements",
    lambda x, indices, axis=0: x[elements(indices, axis)],
    sample(normal(3, 4), integers(-4, 4, 2, 5), axis=-1),
    bad("an index in", normal(3), [3]),
    bad("may be larger", normal(3, 1), [[0, 0]]),
)
record(
    "ScatterElements",
    lambda x, indices, updates, axis=0, **how: scattered(x, elements(indices, axis), updates, **how),
    sample(normal(3, 2), [[0, -1], [2, 0]], normal(2, 2)),
    sample(normal(2, 3), [[1, 1]], normal(1, 2), axis=1, add=True),
    sample([2.0, 3.0, 0.5], [2, 0, 2, 2, 0], [1.5, 0.0, -2.0, 0.7, 4.0], reduction="mul"),
    sample([-7, 3, 5], [0, 2, 0], [-1, 2, 4], reduction="mean"),
    bad("one shape", normal(3), [0], normal(2)),
)
record(
    "GatherND",
    gather_nd,
    sample(normal(3, 4, 2), integers(-3, 3, 5, 2)),
    sample(normal(2, 4, 2), integers(0, 4, 2, 3, 1), batch_dims=1),
    bad("does not address", normal(3), [[0, 0]]),
)
record(
    "ScatterND",
    lambda x, indices, updates, **how: scattered(x, tuple(np.moveaxis(indices, -1, 0)), updates, **how),
    sample(normal(3, 4, 2), [[0, 1], [-1, 3]], normal(2, 2)),
    sample(normal(3), [[1], [1]], normal(2), add=True),
    sample([[0.5, 9.0], [1.0, 1.0]], [[0], [0]], [[3.0, 1.0], [2.0, 4.0]], reduction="max"),
    bad("must have the shape", normal(3, 2), [[0]], normal(1, 3)),
)
record(
    "ReduceAlong",
    lambda x, axes, kind="sum", keepdims=True: getattr(np, kind)(x, tuple(axes), keepdims=keepdims),
    *(sample(normal(3, 2, 5), [0, -1], kind=kind) for kind in ("sum", "mean", "max", "min", "prod")),
    sample([[2.0, 0.0, 3.0]], [1], kind="prod", keepdims=False),
    bad("out of range", normal(3), [1]),
)
record(
    "TopKIndices",
    lambda x, k, axis=-1: np.argsort(-x, axis, kind="stable").take(range(k.item()), axis),
    sample(normal(3, 5), [2]),
    sample(integers(0, 3, 2, 6, 2), 6, axis=1),
    bad("has only 3 elements", normal(3), [4]),
    bad("0 or more", normal(3), [-1]),
)


def cumulative(x, axis, kind="sum", exclusive=False, reverse=False):
    rows = np.moveaxis(x, int(axis), 0)[:: -1 if reverse else 1]
    totals = np.stack([getattr(np, kind)(rows[: end + (not exclusive)], 0) for end in range(len(rows))])
    return np.moveaxis(totals[:: -1 if reverse else 1], 0, int(axis))


record(
    "Cumulative",
    cumulative,
    sample(normal(2, 5), -1),
    sample(normal(3, 2), 0, kind="prod", exclusive=True, reverse=True),
    bad("out of range", normal(3), 1),
)


def resample(x, target, axes, mode="nearest"):
    """Along one axis, between the centres of cells."""
    size = x.shape[axes[0]]
    new_size = int(target[0] * size if target.dtype.kind == "f" else target[0])
    places = (np.arange(new_size) + 0.5) * size / new_size - 0.5
    places = np.ceil(places - 0.5) if mode == "nearest" else places
    return np.apply_along_axis(lambda row: np.interp(places, np.arange(size), row), axes[0], x)


record(
    "Resample",
    resample,
    sample(normal(2, 4), [7], axes=[1]),
    sample(normal(2, 4), [3], axes=[-1], mode="linear"),
    bad("a size or scale must be", normal(3), [-1.0]),
    bad("needs floats", [1, 2], [4], mode="linear"),
)
