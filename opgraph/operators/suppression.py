"""Non-maximum suppression. Here a box is its least corner and then its greatest."""

import itertools

import numpy as np

from opgraph.dims import at_most, differ
from opgraph.dtypes import FLOATS, INDICES, Array
from opgraph.errors import DataError
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, require
from opgraph.schema import Args, Port, TensorSpec


def ranked(scores: Array, count: int = -1) -> Array:
    """The indices of this many of the best, or of all if that is negative. The lower index wins a tie."""
    return np.argsort(-scores, kind="stable")[: count if count >= 0 else None]


@np.errstate(all="ignore")
def overlaps(box: Array, others: Array) -> Array:
    """Intersection over union. It is NaN for two boxes without area."""
    sides = np.maximum(np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]), 0)
    shared = sides[:, 0] * sides[:, 1]
    ratios: Array = shared / (_area(box) + _area(others) - shared)
    return ratios


def _area(boxes: Array) -> Array:
    area: Array = (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])
    return area


def suppress(boxes: Array, candidates: Array, threshold: float, most: int, *, drops_nan: bool = False) -> Array:
    """The first `most` candidates, or all if that is negative, that overlap no earlier survivor past the threshold.

    With `drops_nan`, a box also goes if such an overlap is undefined.
    """
    kept: list[int] = []
    while len(candidates) and len(kept) != most:
        best, candidates = candidates[0], candidates[1:]
        kept.append(best)
        ratios = overlaps(boxes[best], boxes[candidates])
        candidates = candidates[ratios <= threshold if drops_nan else ~(ratios > threshold)]
    return np.array(kept, np.int64)


class SuppressionArgs(Args):
    center_point_box: bool = False
    """A box is its centre and its size, and not any two opposite corners."""


non_max_suppression = builtin(
    "detection",
    "NonMaxSuppression",
    "For each image and class, takes boxes by falling score, and skips those that overlap a taken one too much.",
    inputs={
        "boxes": "Of shape (images, boxes, 4).",
        "scores": "Of shape (images, classes, boxes).",
        "limit": Port("One number: the most boxes that a class of an image keeps.", dtypes=INDICES),
        "iou_threshold": Port(
            "One number: a greater intersection over union is too much. 0 if left out.", optional=True
        ),
        "score_threshold": Port("One number: only higher scores count.", optional=True),
    },
    outputs={"selected": Port("Of shape (found, 3): the indices of image, class and box.", dtypes=("int64",))},
    args=SuppressionArgs,
    dtypes=FLOATS,
    differentiable=False,
)


@non_max_suppression.shape
def non_max_suppression_shape(
    args: SuppressionArgs, boxes: TensorSpec, scores: TensorSpec, *settings: TensorSpec
) -> TensorSpec:
    for x in (boxes, scores):
        shapes.require_rank(x, 3, 3)
    wanted = (scores.shape[0], scores.shape[2], 4)
    require(not any(map(differ, boxes.shape, wanted)), f"input {boxes} must have shape {wanted}, to match {scores}")
    for setting in settings:
        shapes.require_size(setting, 1, "as it is a limit or a threshold")
    sources = ",".join(str(x.blob) for x in (boxes, scores, *settings))
    return TensorSpec((at_most(scores.size, f"selected({sources})"), 3), "int64")


@non_max_suppression.numpy_kernel
def select_boxes(
    boxes: Array,
    scores: Array,
    limit: Array,
    iou_threshold: Array | None,
    score_threshold: Array | None,
    selected: Array,
    center_point_box: bool,
) -> int:
    threshold = 0 if iou_threshold is None else iou_threshold.item()
    if not 0 <= threshold <= 1:
        raise DataError(f"the IoU threshold is {threshold}, but must be from 0 to 1")
    a, b = boxes[..., :2], boxes[..., 2:]
    corners = np.concatenate([a - b / 2, a + b / 2] if center_point_box else [np.minimum(a, b), np.maximum(a, b)], -1)
    rows = []
    for image, label in itertools.product(*map(range, scores.shape[:2])):
        own = scores[image, label]
        candidates = np.arange(len(own)) if score_threshold is None else np.flatnonzero(own > score_threshold.item())
        kept = suppress(corners[image], candidates[ranked(own[candidates])], threshold, max(limit.item(), 0))
        rows += [(image, label, box) for box in kept]
    selected[: len(rows)] = np.reshape(rows, (-1, 3))
    return len(rows)
