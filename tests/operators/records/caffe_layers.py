import numpy as np

from tests.operators.records import bad, normal, record, sample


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
