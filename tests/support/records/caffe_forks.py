import math

import numpy as np

from tests.support.records import bad, normal, record, sample


def max_unpool(x, indices, trims=(0, 0)):
    y = np.zeros((*x.shape[:2], 2 * x.shape[2] - trims[0], 2 * x.shape[3] - trims[1]))
    for place in np.ndindex(x.shape):
        y[place[:2]].flat[indices[place]] = x[place]
    return y


record(
    "MaxUnpool",
    max_unpool,
    sample(normal(2, 3, 1, 2), np.arange(12).reshape(2, 3, 1, 2) ** 2 % 5, trims=[0, 1]),
    bad("an index in", normal(1, 1, 1, 1), [[[[4]]]]),
)


def roi_pool(x, rois, pooled_h, pooled_w, spatial_scale):
    def cells(first, last, i, count, size):
        length = max(last - first + 1, 1)
        return range(max(first + i * length // count, 0), min(first + math.ceil((i + 1) * length / count), size))

    y = np.zeros((len(rois), x.shape[1], pooled_h, pooled_w))
    for region, channel, i, j in np.ndindex(y.shape):
        left, top, right, bottom = (int(at + math.copysign(0.5, at)) for at in rois[region, 1:] * spatial_scale)
        rows, columns = cells(top, bottom, i, pooled_h, x.shape[2]), cells(left, right, j, pooled_w, x.shape[3])
        image = x[int(rois[region, 0]), channel]
        y[region, channel, i, j] = max((image[row, column] for row in rows for column in columns), default=0)
    return y


REGIONS = np.array([[0, 1, 0, 7, 5], [1, -3, 5, 20, 20], [0, 6, 6, 2, 2.0]])
record(
    "RoIPool",
    roi_pool,
    sample(normal(2, 2, 4, 6), REGIONS, pooled_h=2, pooled_w=3, spatial_scale=0.5),
    bad("in one of 1 images", normal(1, 1, 4, 6), REGIONS),
    bad("regions, 5", normal(1, 1, 4, 6), normal(1, 4)),
)
