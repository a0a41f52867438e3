import numpy as np

from tests.support.records import bad, flags, integers, normal, record, sample

record(
    "Gather",
    lambda x, indices, axis=0, dense_gradient=False: x.take(indices, axis),
    sample(normal(5, 19), [[4, -1], [0, 4]]),
    sample(normal(5), 2, dense_gradient=True),
    sample(normal(2, 3, 4), integers(0, 4, 9, dtype="u1"), axis=-1),
    sample(flags(4, 2), integers(0, 4, 0)),
    bad(r"an index in 'indices' is 5 at \[1\], but must be from -5 to 4", normal(5, 2), [0, 5]),
    bad("from 0 to 4", normal(5, 2), [-1], wrap_negative=False),
    bad("range is empty", normal(0, 2), [0]),
)
record(
    "BatchGather", lambda x, indices: x[:, indices], sample(normal(2, 4, 3), [3, 3, 0]), bad("is 4", normal(2, 4), [4])
)
record(
    "OneHot",
    lambda indices, given=None, size=None: np.eye(size or int(given))[indices],
    sample([2, 0], 3),
    sample(integers(0, 19, 2, 3), size=19),
    bad("is 3", [3], size=3),
)


def segments(rows, lengths, mean=False):
    parts = np.split(rows, np.cumsum(lengths)[:-1])
    return np.array([part.sum(0) / (max(len(part), 1) if mean else 1) for part in parts])


for kind in ("Sum", "Mean"):
    record(
        f"Lengths{kind}",
        lambda x, lengths, kind=kind: segments(x, lengths, kind == "Mean"),
        sample(normal(6, 2, 5), [2, 0, 4]),
        bad("the sum of 'lengths' is 5, but must be 6", normal(6, 2), [2, 3]),
        bad("a length in 'lengths' is -1", normal(2, 2), [-1, 3]),
    )
    record(
        f"SparseLengths{kind}",
        lambda table, indices, lengths, kind=kind: segments(table[indices], lengths, kind == "Mean"),
        sample(normal(4, 19), [1, 1, 3, 0, 1], [0, 3, 2]),
        bad("is -1", normal(4, 2), [-1], [1]),
    )
record(
    "SparseLengthsWeightedSum",
    lambda table, weights, indices, lengths: segments(table[indices] * weights[:, None], lengths),
    sample(normal(4, 3), normal(5), [1, 1, 3, 0, 1], [3, 2]),
    bad("one shape", normal(4, 3), normal(2), [1], [1]),
)


def scatter_add(x, indices, rows):
    np.add.at(x, indices, rows)
    return x


def scatter_assign(x, indices, rows):
    for index, row in zip(indices, rows, strict=True):
        x[index] = row
    return x


def scatter_weighted_sum(x, w0, indices, *pairs):
    for index in indices:
        x[index] *= w0
    return scatter_add(x, indices, sum(rows * weight for rows, weight in zip(pairs[::2], pairs[1::2], strict=True)))


def merge_rows(x, indices, rows):
    last = {index: position for position, index in enumerate(indices)}
    return scatter_add(np.zeros_like(rows), [last[index] for index in indices], rows)


record(
    "UnsortedSegmentSum",
    lambda x, ids, num_segments=None: scatter_add(np.zeros((num_segments or ids.max() + 1, *x.shape[1:])), ids, x),
    sample(normal(4, 3), [3, 0, 3, 1]),
    sample(normal(2), [1, 1], num_segments=3),
    bad("is 3", normal(1), [3], num_segments=3),
)
for name, answer in {"ScatterAdd": scatter_add, "ScatterAssign": scatter_assign, "MergeRows": merge_rows}.items():
    record(
        name,
        answer,
        sample(normal(5, 9), [4, 1, 1, 4], normal(4, 9)),
        bad("is 5", normal(5), [5], normal(1)),
        bad("must have shape", normal(5, 2), [1], normal(1, 3)),
    )
record(
    "ScatterWeightedSum",
    scatter_weighted_sum,
    sample(normal(5, 3), 0.5, [4, 1, 4], normal(3, 3), normal(1), normal(3, 3), 2.0),
)
