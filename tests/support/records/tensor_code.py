"""The operators that tensor code adds, and those that are written in it."""

import numpy as np
import scipy.special

from tests.support.records import bad, integers, normal, record, sample

record(
    "Index",
    lambda x, *tensors, index: eval(f"x[{index.replace('?', 'next(given)')}]", {"x": x, "given": iter(tensors)}),
    sample(normal(3, 4, 5), index="1, None, ..., ::-2"),
    sample(normal(3, 4, 5), integers(-3, 3, 2, 1), integers(0, 5, 3), index="?, 1:, ?"),
    sample(normal(3, 4, 5), 2, integers(0, 4, 6), index=":?, ?, -1"),
    bad("an index in", normal(3), [3], index="?"),
    bad("index -4 is out of range", normal(3), index="-4"),
    bad("an input for each", normal(3), index="?"),
    bad("its entries must be", normal(3), index="x"),
)
record(
    "Sizes",
    lambda *x, sizes: np.array(eval(sizes, {f"x{i}": each.shape for i, each in enumerate(x)})),
    sample(normal(3, 4), normal(5), sizes="x0[0] * x1[0] // 2, -1"),
    sample(normal(3, 4), sizes="x0[1] - 1"),
    bad("cannot be computed", normal(3), sizes="x0[1]"),
    bad("cannot be computed", normal(3), sizes="len(x0)"),
)
record(
    "CastLike",
    lambda x, like: x.astype(like.dtype),
    sample(integers(0, 9, 3), normal(2)),
    bad("does not fit", normal(3), integers(0, 9, 3)),
)
record(
    "Einsum",
    lambda *x, equation: np.einsum(equation, *x),
    sample(normal(2, 3, 4), normal(2, 5, 4), equation="btd,bsd->bts"),
    sample(normal(3, 4), normal(4, 5), normal(5), normal(2), equation="ij,jk,k,z->zi"),
    sample(normal(2, 1, 3, 3), normal(4, 3), equation="...ii,...i"),
    sample(normal(3, 1), normal(3, 4), equation="ij, ij -> "),
    sample(integers(-9, 9, 3, 4), integers(-9, 9, 4), equation="ij,j"),
    bad("do not broadcast", normal(2, 3), normal(4), equation="ij,j"),
    bad("does not describe 2 axes", normal(2, 3), equation="i"),
    bad("no input has", normal(2), equation="i->j"),
)


def sort(x, axis=-1, descending=False):
    order = np.argsort(-x if descending else x, axis, kind="stable")
    return np.take_along_axis(x, order, axis), order


record(
    "Sort",
    sort,
    sample(normal(3, 37), outputs=2),
    sample(integers(0, 3, 9, 2), axis=0, outputs=2),
    sample(integers(0, 3, 2, 9), descending=True, outputs=2),
    sample(normal(2, 0), outputs=2),
    bad("axis 1 is out of range", normal(3), axis=1),
)
record(
    "LogSumExp",
    lambda x, axes=None, keepdims=True: scipy.special.logsumexp(x, axes and tuple(axes), keepdims=keepdims),
    sample(normal(3, 4, 5) + 500, axes=[0, -1], keepdims=False),
    sample(normal(7)),
)
record("Erfc", scipy.special.erfc, sample(normal(19)))
record("Atan2", np.arctan2, sample(normal(5, 7), normal(7)), sample([0.0, 1, -1], [1.0, 0, 0]))
record(
    "FloorDiv",
    np.floor_divide,
    sample([7.5, -7.5, 7.5, 0], [2.0, 2, -2, 3]),
    sample(integers(-9, 9, 20), np.int32([[4], [-3]])),
)
record("GlobalNorm", lambda *x: np.sqrt(sum((each**2).sum() for each in x)), sample(normal(3, 4), normal(5)))


def mse(x, target, reduction="mean"):
    return {"mean": np.mean, "sum": np.sum, "none": np.asarray}[reduction]((x - target) ** 2)


record(
    "MSELoss",
    mse,
    sample(normal(3, 4), normal(3, 4)),
    sample(normal(5), normal(5), reduction="sum"),
    sample(normal(5), normal(5), reduction="none"),
    bad(r"the target has \(5,\)", normal(5, 1), normal(5)),
)


def rms_norm(x, w=1, axis=-1, epsilon=1e-6):
    return x * w / np.sqrt((x**2).mean(tuple(range(x.ndim))[axis:], keepdims=True) + epsilon)


record(
    "RMSNorm",
    rms_norm,
    sample(normal(2, 3, 19), normal(19)),
    sample(normal(2, 3, 4), axis=1, epsilon=0.1),
    bad("cannot take the shape", normal(2, 3), normal(4)),
)


def rotary(x, positions=None, base=10000, interleaved=False):
    """Pairs as complex numbers."""
    half, y = x.shape[-1] // 2, x.copy()
    first, second = (np.s_[..., ::2], np.s_[..., 1::2]) if interleaved else (np.s_[..., :half], np.s_[..., half:])
    steps = np.arange(x.shape[-2]) if positions is None else positions
    turned = (x[first] + 1j * x[second]) * np.exp(1j * steps[..., None] / base ** (np.arange(half) / half))
    y[first], y[second] = turned.real, turned.imag
    return y


record(
    "RotaryEmbedding",
    rotary,
    sample(normal(2, 3, 5, 8)),
    sample(normal(2, 3, 5, 6), integers(0, 100_000, 2, 1, 5), base=500, interleaved=True),
    bad("do not form pairs", normal(2, 3)),
)

record("Invert", np.invert, sample(integers(-9, 9, 5)), sample([True, False]))
record(
    "Chunk",
    lambda x: (x[:6].reshape(3, 2, *x.shape[1:]), x[6:]),
    sample(normal(7, 2)),
)
record("Unchunk", np.concatenate, sample(normal(2, 3, 4)))
