import numpy as np

from tests.support.records import bad, integers, normal, record, sample, uniform
from tests.support.records.elementwise import sigmoid
from tests.support.records.fills import drawn


def by_channel(function):
    """From a function of a channels-last x, whose first result is like x."""

    def answer(x, *others, order="NCHW", **args):
        axis = 1 if order == "NCHW" else -1
        results = function(np.moveaxis(x, axis, -1), *others, **args)
        y, *rest = results if isinstance(results, tuple) else [results]
        return (np.moveaxis(y, -1, axis), *rest)

    return answer


def spatial_bn(x, scale, bias, mean, var, is_test=False, momentum=0.9):
    if is_test:
        return (x - mean) / np.sqrt(var + 1e-5) * scale + bias
    rows = x.reshape(-1, x.shape[-1])
    rstd = 1 / np.sqrt(rows.var(0) + 1e-5)
    running = [momentum * old + (1 - momentum) * new for old, new in ((mean, rows.mean(0)), (var, rows.var(0, ddof=1)))]
    return (x - rows.mean(0)) * rstd * scale + bias, *running, rows.mean(0), rstd


record(
    "SpatialBN",
    by_channel(spatial_bn),
    sample(normal(3, 4, 2, 3), *uniform(0.5, 2, 4, 4), momentum=0.7, outputs=5),
    sample(normal(5, 9), *uniform(0.5, 2, 4, 9), order="NHWC", outputs=5),
    sample(normal(3, 4, 2), *uniform(0.5, 2, 4, 4), is_test=True),
    bad("4 elements, one for each channel", normal(3, 4, 2), *normal(4, 3)),
)


def layer_norm(x, gamma=1, beta=0, axis=1):
    rows = x.reshape(*x.shape[:axis], -1)
    mean, std = rows.mean(-1, keepdims=True), np.sqrt(rows.var(-1, keepdims=True) + 1e-5)
    return ((rows - mean) / std).reshape(x.shape) * gamma + beta, mean, std


record(
    "LayerNorm",
    layer_norm,
    sample(normal(2, 3, 5), normal(3, 5), normal(3, 5), outputs=3),
    sample(normal(2, 3, 19), axis=-1, outputs=3),
    bad("3 elements", normal(2, 3), normal(2), normal(3)),
)


def group_norm(x, scale, bias, group=None):
    groups = x.reshape(len(x), -1, group or len(scale), len(scale) // (group or len(scale)))
    mean, rstd = groups.mean((1, 3), keepdims=True), 1 / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    return ((groups - mean) * rstd).reshape(x.shape) * scale + bias, mean[:, 0, :, 0], rstd[:, 0, :, 0]


record(
    "GroupNorm",
    by_channel(group_norm),
    sample(normal(2, 6, 2, 3), *normal(2, 6), group=2, outputs=3),
    sample(normal(2, 5, 6), *normal(2, 6), group=3, order="NHWC", outputs=3),
    bad("do not form 32 groups", normal(2, 6, 2), *normal(2, 6)),
)
record("InstanceNorm", by_channel(group_norm), sample(normal(2, 3, 4, 5), *normal(2, 3), outputs=3))
record("AffineChannel", by_channel(lambda x, scale, bias: x * scale + bias), sample(normal(2, 3, 4), *normal(2, 3)))


def lrn(x, size, alpha, beta, bias=1):
    windows = [x[..., max(c - (size - 1) // 2, 0) : c + size // 2 + 1] for c in range(x.shape[-1])]
    sums = np.stack([(window**2).sum(-1) for window in windows], -1)
    return x * (bias + alpha / size * sums) ** -beta


record(
    "LRN",
    by_channel(lrn),
    sample(normal(2, 7, 2, 3), size=3, alpha=0.5, beta=0.75),
    sample(normal(1, 2, 2, 9), size=4, alpha=1, beta=1, bias=2, order="NHWC"),
)
record(
    "PRelu",
    by_channel(lambda x, slope: np.where(x > 0, x, slope * x)),
    sample(normal(2, 3, 5), normal(3)),
    sample(normal(2, 5), normal(1)),
    bad("3 elements", normal(2, 3), normal(2)),
)
record(
    "Glu",
    lambda x, dim: np.split(x, 2, dim)[0] * sigmoid(np.split(x, 2, dim)[1]),
    sample(normal(4, 9), dim=0),
    bad("do not split into 2", normal(3)),
)


def dropout(x, ratio=0.5, is_test=False):
    kept = np.ones(x.shape, bool) if is_test else drawn("UniformFill")(shape=x.shape) >= ratio
    return x if is_test else x * kept / (1 - ratio), kept


record(
    "Dropout",
    dropout,
    sample(normal(3, 19), ratio=0.25, outputs=2),
    sample(normal(5), is_test=True, outputs=2),
    bad("less than 1", normal(2), ratio=1),
)


def going(timing):
    return (timing[1] < timing[0])[:, None] if len(timing) == 2 else True


def lstm_unit(h, c, gates, *timing, forget_bias=0, drop_states=False):
    i, f, o, g = np.split(gates, 4, -1)
    new_c = sigmoid(f + forget_bias) * c + sigmoid(i) * np.tanh(g)
    return tuple(
        np.where(going(timing), new, old * (not drop_states))
        for new, old in ((sigmoid(o) * np.tanh(new_c), h), (new_c, c))
    )


def gru_unit(h, gates, *timing):
    _, z, candidate = np.split(gates, 3, -1)
    return np.where(going(timing), sigmoid(z) * h + (1 - sigmoid(z)) * np.tanh(candidate), h)


record(
    "LSTMUnit",
    lstm_unit,
    sample(*normal(2, 1, 3, 5), normal(1, 3, 20), [2, 1, 0], 1, forget_bias=1),
    sample(*normal(2, 3, 2), normal(3, 8), [2, 1, 0], [1], drop_states=True),
    sample(*normal(2, 3, 2), normal(3, 8)),
    bad(r"must have shape \(3, 8\)", *normal(2, 3, 2), normal(3, 6)),
    bad("length is -1", *normal(2, 1, 2), normal(1, 8), [-1], 0),
)
record(
    "GRUUnit",
    gru_unit,
    sample(normal(1, 3, 5), normal(1, 3, 15), integers(0, 3, 3), 1),
    sample(normal(3, 2), normal(3, 6), 0),
)
