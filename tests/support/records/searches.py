"""Records of operators that find places: of elements, of maxima and of boxes."""

import itertools

import numpy as np

from tests.support.records import bad, record, sample
from tests.support.records.detection import overlap

rng = np.random.default_rng(1)

record("NonZero", lambda x: np.array(np.nonzero(x)), sample([[0.0, 2.0, np.nan], [-0.0, 0.0, -1.0]]))


def unique_indices(x, axis=None, sorted=True):
    items = (x.ravel() if axis is None else np.moveaxis(x, axis, 0)).tolist()
    distinct = [item for index, item in enumerate(items) if items.index(item) == index]
    if sorted:
        distinct.sort()
    lists = map(items.index, distinct), map(distinct.index, items), map(items.count, distinct)
    return tuple(np.array(list(each)) for each in lists)


record(
    "UniqueIndices",
    unique_indices,
    sample([[3.0, -1.0, 3.0], [2.0, -1.0, 3.0]], sorted=False),
    sample([[3, 1, 3, 1], [2, 5, 2, 4]], axis=-1),
    bad("out of range", [1, 2], axis=1),
)


def windows_of(x, kernel, stride=1, pad=0):
    """For each window of 2-D images, its index in the result, and the indices of its cells."""
    counts = [(size + 2 * pad - kernel) // stride + 1 for size in x.shape[2:]]
    shape, windows = (*x.shape[:2], *counts), []
    for n, c, *position in np.ndindex(shape):
        spans = [
            range(max(at * stride - pad, 0), min(at * stride - pad + kernel, size))
            for at, size in zip(position, x.shape[2:], strict=True)
        ]
        windows.append([(n, c, *cell) for cell in itertools.product(*spans)])
    return shape, windows


def max_pool_indices(x, column_major=False, **window):
    shape, windows = windows_of(x, **window)
    n, c, row, column = np.transpose([max(cells, key=x.__getitem__) for cells in windows])
    height, width = x.shape[2:]
    within = column * height + row if column_major else row * width + column
    return ((n * x.shape[1] + c) * height * width + within).reshape(shape)


record(
    "MaxPoolIndices",
    max_pool_indices,
    sample(rng.integers(0, 3, (2, 2, 3, 4)).astype("f8"), kernel=2, stride=2, pad=1, column_major=True),
    bad("does not fit", np.zeros((1, 1, 2, 2)), kernel=3),
)


def lp_pool(x, p=2, **window):
    shape, windows = windows_of(x, **window)
    return np.reshape([np.linalg.norm([x[cell] for cell in cells], p) for cells in windows], shape)


record("LpPool", lp_pool, sample(rng.standard_normal((2, 1, 3, 4)), kernel=2, stride=2, pad=1, p=3))


def greedy(boxes, scores, threshold):
    """The indices of the boxes that no better survivor overlaps, best first."""
    kept = []
    for index in sorted(range(len(scores)), key=lambda index: -scores[index]):
        if all(overlap(boxes[index], boxes[rival]) <= threshold for rival in kept):
            kept.append(index)
    return kept


def non_max_suppression(boxes, scores, limit, iou_threshold, score_threshold):
    upright = np.sort(boxes.reshape(len(boxes), -1, 2, 2), 2).reshape(boxes.shape)
    return np.array(
        [
            (image, label, box)
            for image, label in np.ndindex(scores.shape[:2])
            for box in greedy(upright[image], scores[image, label], iou_threshold)[:limit]
            if scores[image, label, box] > score_threshold
        ]
    )


CANDIDATES = rng.random((2, 7, 4)), rng.random((2, 2, 7))
record(
    "NonMaxSuppression",
    non_max_suppression,
    sample(*CANDIDATES, 4, 0.1, 0.3),
    bad("must be from 0 to 1", *CANDIDATES, 4, 1.5),
    bad("must have shape", CANDIDATES[0][:, 1:], CANDIDATES[1], 4),
)
