import numpy as np

from tests.support.records import bad, flags, normal, record, sample


def attention(q, k, v, mask=None, scale=None, causal=False, align="start", hidden_score=-np.inf, kept=1, **_):
    if min(q.ndim, k.ndim) > 3 and 1 < k.shape[-3] < q.shape[-3]:
        k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q.astype(float) @ k.mT * (max(q.shape[-1], 1) ** -0.5 if scale is None else scale)
    if mask is not None and mask.dtype == bool:
        scores = np.where(mask, scores, hidden_score)
    elif mask is not None:
        scores = np.where(mask == -np.inf, hidden_score, scores + mask)
    if causal:
        queries, keys = scores.shape[-2:]
        scores = np.where(np.tri(queries, keys, 0 if align == "start" else keys - queries), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    return (kept * weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300)) @ v


def heads(batch, queries, keys, features=4, values=3):
    return normal(*batch, queries, features), normal(*batch, keys, features), normal(*batch, keys, values)


record(
    "Attention",
    attention,
    sample(*heads((2, 3), 5, 7)),
    sample(*heads((), 5, 5), causal=True, scale=0.7),
    sample(*heads((2,), 3, 6), causal=True, align="end"),
    sample(*heads((2,), 6, 3), causal=True, align="end"),
    sample(*heads((2, 2), 4, 3), flags(2, 1, 4, 3)),
    sample(*heads((2, 2), 4, 5), flags(5), causal=True),
    sample(*heads((2, 2), 4, 5), normal(2, 4, 5)),
    sample(*heads((2,), 6, 2), flags(6, 2), hidden_score=-3.0),
    sample(normal(2, 6, 3, 4), normal(2, 2, 5, 4), normal(2, 2, 5, 3), normal(6, 1, 5)),
    sample(normal(2, 3, 3, 4), normal(1, 5, 4), normal(5, 2)),
    sample(*heads((2,), 3, 4), dropout=0.5, is_test=True),
    sample(*heads((2,), 3, 0)),
    sample(*heads((0,), 3, 4)),
    bad("must have as many features", normal(3, 4), normal(3, 5), normal(3, 5)),
    bad("a row for each key", normal(3, 4), normal(3, 4), normal(2, 4)),
    bad("do not broadcast", normal(3, 1, 4), normal(2, 1, 4), normal(2, 1, 4)),
    bad("does not fit the queries", *heads((), 3, 4), flags(4, 3)),
    bad("2 or more axes", normal(4), normal(3, 4), normal(3, 4)),
)
record(
    "KeyedAttention",
    lambda key, *inputs, **args: attention(*inputs, **args),
    sample(np.uint64(7), *heads((2,), 3, 4), causal=True),
)
