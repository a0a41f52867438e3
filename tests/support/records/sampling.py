"""Records of operators that read images between their cells, or build them from patches."""

import itertools
import math

import numpy as np

from tests.support.records import bad, record, sample

rng = np.random.default_rng(2)


def tent(distance):
    return np.maximum(1 - np.abs(distance), 0)


def keys_cubic(distance):
    d = np.abs(distance)
    return np.select([d < 1, d < 2], [1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * d**3 + 3.75 * d**2 - 6 * d + 3])


def grid_sample(x, grid, mode="linear", padding_mode="zeros", align_corners=False):
    """Pads the images widely, and weighs every cell of them."""
    padding = {"zeros": "constant", "border": "edge", "reflection": "reflect" if align_corners else "symmetric"}
    padded = np.pad(x, [(0, 0)] * 2 + [(9, 9)] * (x.ndim - 2), padding[padding_mode])
    weigh = {"linear": tent, "cubic": keys_cubic, "nearest": lambda distance: np.abs(distance) < 0.5}[mode]
    y = np.zeros((*grid.shape[:-1], x.shape[1]))
    for place in np.ndindex(grid.shape[:-1]):
        values = padded[place[0]]
        for coordinate, size in zip(grid[place], x.shape[:1:-1], strict=True):
            low, high = (0, size - 1) if align_corners else (-0.5, size - 0.5)
            values = values @ weigh(np.arange(-9, size + 9) - (low + (coordinate + 1) / 2 * (high - low)))
        y[place] = values
    return np.moveaxis(y, -1, 1)


IMAGES = rng.standard_normal((2, 2, 3, 4))
record(
    "GridSample",
    grid_sample,
    sample(IMAGES, rng.uniform(-1.4, 1.4, (2, 1, 5, 2))),
    sample(IMAGES[:, :, 0], rng.uniform(-3, 3, (2, 5, 1)), mode="cubic", padding_mode="reflection", align_corners=True),
    bad("does not hold places", IMAGES, np.zeros((2, 1, 5, 3))),
)


def roi_align(x, rois, pooled_h=1, pooled_w=1, spatial_scale=1, sampling_ratio=0, aligned=False, mode="avg"):
    def weights(low, high, bins, size):
        """For each bin and sample, a weight for every cell."""
        length = high - low if aligned else max(high - low, 1)
        samples = sampling_ratio or math.ceil(length / bins)
        places = low + (np.arange(bins * samples).reshape(bins, samples, 1) + 0.5) * length / (bins * samples)
        return tent(places.clip(0, size - 1) - np.arange(size)) * ((places >= -1) & (places <= size))

    regions = []
    for image, *box in rois:
        left, top, right, bottom = np.array(box) * spatial_scale - aligned / 2
        down, across = weights(top, bottom, pooled_h, x.shape[2]), weights(left, right, pooled_w, x.shape[3])
        terms = np.einsum("ish,jtw,chw->cijsthw", down, across, x[int(image)])
        regions.append(terms.sum((5, 6)).mean((3, 4)) if mode == "avg" else terms.max((3, 4, 5, 6)))
    return np.array(regions)


ROIS = np.array([[0, 0.6, 0.2, 7.1, 4.9], [0, 3.3, 1.4, 3.9, 2.1], [1, -5.2, 2.3, 4.4, 9.7]])
record(
    "RoIAlign",
    roi_align,
    sample(IMAGES, ROIS, pooled_h=2, pooled_w=3, spatial_scale=0.5),
    sample(np.abs(IMAGES), ROIS, pooled_w=2, spatial_scale=0.5, sampling_ratio=2, aligned=True, mode="max"),
    bad("in one of the 2 images", IMAGES, ROIS + 2),
    bad("4 or 5 columns", IMAGES, ROIS[:, :3]),
)


def fold(x, sizes, kernel, strides, pads):
    padded = sizes + pads[:2] + pads[2:]
    corners = list(itertools.product(*map(range, [0, 0], padded - kernel + 1, strides)))
    patches = x.reshape(len(x), -1, *kernel, len(corners))
    y = np.zeros((*patches.shape[:2], *padded))
    for index, (top, left) in enumerate(corners):
        y[..., top : top + kernel[0], left : left + kernel[1]] += patches[..., index]
    return y[..., pads[0] : pads[0] + sizes[0], pads[1] : pads[1] + sizes[1]]


record(
    "Fold",
    fold,
    sample(rng.standard_normal((2, 12, 6)), [3, 5], [2, 3], strides=[1, 2], pads=[1, 0, 0, 1]),
    bad("must have shape", np.zeros((1, 4, 5)), [3, 3], [2, 2]),
)
