import itertools

import numpy as np

from tests.support.records import bad, integers, normal, record, sample, uniform


def crop(x, like, axis=2, offsets=0):
    starts = np.broadcast_to(offsets, x.ndim - axis)
    return x[(..., *(slice(start, start + size) for start, size in zip(starts, like.shape[axis:], strict=True)))]


record(
    "Crop",
    crop,
    sample(normal(2, 3, 6, 7), normal(1, 1, 4, 4)),
    sample(normal(2, 3, 6, 7), normal(1, 2, 4, 4), axis=1, offsets=[1, 2, 3]),
    sample(normal(2, 6, 7), normal(2, 3, 3), axis=1, offsets=2),
    bad("is not within", normal(1, 1, 4, 4), normal(1, 1, 4, 4), offsets=1),
)
record(
    "Filter",
    lambda x, selector: x[selector],
    sample(normal(4, 3), [True, False, True, True]),
    sample(normal(2, 3), [False, False]),
    bad("one for each row", normal(4, 3), [True]),
)


def batch_norm(x, mean, var, factor, is_test=False, momentum=0.999):
    rows = np.moveaxis(x, 1, -1).reshape(-1, x.shape[1])
    centre, spread = (mean, var) if is_test else (rows.mean(0), rows.var(0))
    y = np.moveaxis((np.moveaxis(x, 1, -1) - centre) / np.sqrt(spread + 1e-5), -1, 1)
    kept, total = momentum * factor, momentum * factor + 1
    return y if is_test else (y, (kept * mean + centre) / total, (kept * var + rows.var(0, ddof=1)) / total, total)


STATISTICS = normal(3), uniform(1, 2, 3)
record(
    "CaffeBatchNorm",
    batch_norm,
    sample(normal(4, 3, 2, 2), *STATISTICS, [0.0], outputs=4),
    sample(normal(5, 3), *STATISTICS, [2.5], outputs=4, momentum=0.5),
    sample(normal(2, 3, 4), *STATISTICS, [2.5], is_test=True),
    bad("the weight of the batches", normal(5, 3), *STATISTICS, normal(3)),
)


def max_pool_index(x, kernel=99, stride=99, pad=0, keep_empty_window=False, **_):
    height, width = x.shape[2:]
    starts = [
        range(-pad, max(size + pad - kernel, 0) + (stride if keep_empty_window else 1), stride) for size in x.shape[2:]
    ]
    found = []
    for image, top, left in itertools.product(x.reshape(-1, height * width), *starts):
        rows, columns = range(max(top, 0), min(top + kernel, height)), range(max(left, 0), min(left + kernel, width))
        cells = [row * width + column for row in rows for column in columns]
        found.append(max(cells, key=image.__getitem__, default=-1))
    return np.reshape(found, (*x.shape[:2], *map(len, starts)))


TIED = integers(0, 3, 2, 3, 4, 5, dtype="int64").astype(float)
record(
    "MaxPoolIndex",
    max_pool_index,
    sample(TIED, kernel=3, stride=2, pad=1),
    sample(np.full((1, 1, 2, 2), -np.inf), kernel=2, stride=1, pad=1),
    sample(TIED, kernel=1, stride=2, ceil_mode=True, keep_empty_window=True),
    sample(TIED, global_pooling=True),
    bad("does not fit", TIED, kernel=5),
)


def pyramid_pool(x, levels, mode="max"):
    def spans(size, bins):
        kernel = -(-size // bins)
        pad = (kernel * bins - size + 1) // 2
        return kernel, [slice(max(start, 0), start + kernel) for start in range(-pad, kernel * bins - pad, kernel)]

    pooled = []
    for level in range(levels):
        (height, rows), (width, columns) = (spans(size, 2**level) for size in x.shape[2:])
        bins = [x[:, :, row, column] for row in rows for column in columns]
        values = [each.max((2, 3)) if mode == "max" else each.sum((2, 3)) / (height * width) for each in bins]
        pooled.append(np.stack(values, -1).reshape(len(x), -1))
    return np.hstack(pooled)


record(
    "PyramidPool",
    pyramid_pool,
    sample(normal(2, 2, 7, 10), levels=3),
    sample(normal(2, 2, 5, 6), levels=2, mode="average"),
    bad("leaves one of 4 bins empty", normal(1, 1, 5, 8), levels=3),
)
record(
    "InTopK",
    lambda scores, label, k=1: np.array([sum(row >= row[at]) <= k for row, at in zip(scores, label, strict=True)]),
    sample(TIED.reshape(-1, 5), integers(0, 5, 24)),
    sample(TIED.reshape(-1, 5), integers(0, 5, 24), k=3),
    bad("one for each row", normal(2, 3), [0]),
    bad("a label in", normal(2, 3), [0, 3]),
)
