"""The two ends of an SSD detector: its prior boxes, and the choice among the boxes that it predicts.

A box is (left, top, right, bottom), as fractions of the image.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pydantic

from opgraph import ir
from opgraph.dims import at_most, differ, known
from opgraph.dtypes import FLOATS, Array
from opgraph.ir import Tensor
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, require
from opgraph.operators.suppression import overlaps, ranked
from opgraph.schema import Args, TensorSpec

declare = functools.partial(builtin, "detection", dtypes=FLOATS, differentiable=False)

_SAME_RATIO = 1e-6


class PriorBoxArgs(Args):
    min_sizes: list[pydantic.PositiveFloat] = pydantic.Field(min_length=1)
    """In pixels. Each gives a square box, and one of the same area for each aspect ratio."""
    max_sizes: list[pydantic.PositiveFloat] = []
    """None, or one for each min size. Each adds a square box of side `sqrt(min * max)`."""
    aspect_ratios: list[pydantic.PositiveFloat] = []
    """Width over height."""
    flip: bool = True
    """Follow each ratio with its reciprocal."""
    clip: bool = False
    """Hold the boxes within the image."""
    variances: list[pydantic.PositiveFloat] = [0.1]
    """One, or one for each of a box's four numbers."""
    image_h: pydantic.NonNegativeInt = 0
    """0 takes it from the image."""
    image_w: pydantic.NonNegativeInt = 0
    step_h: pydantic.NonNegativeFloat = 0
    """Pixels from one cell to the next. 0 spreads the cells over the image."""
    step_w: pydantic.NonNegativeFloat = 0
    offset: float = 0.5
    """Where a box's centre lies within its cell."""

    def box_sizes(self) -> list[tuple[float, float]]:
        """The width and height in pixels of each box of a cell."""
        ratios = [1.0]
        for ratio in self.aspect_ratios:
            if all(abs(ratio - earlier) >= _SAME_RATIO for earlier in ratios):
                ratios += [ratio, 1 / ratio] if self.flip else [ratio]
        sizes = []
        for index, side in enumerate(self.min_sizes):
            squares = [side, *(math.sqrt(side * larger) for larger in self.max_sizes[index : index + 1])]
            sizes += [(square, square) for square in squares]
            sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
        return sizes

    def result_shape(self, features: Sequence[Any]) -> tuple[Any, ...]:
        _, _, height, width = features
        return 1, 2, height * width * 4 * len(self.box_sizes())


prior_box = declare(
    "PriorBox",
    "SSD's default boxes for each cell of a feature map, as (left, top, right, bottom) in fractions of the image.",
    inputs={"features": "A feature map, (N, C, H, W). Only its size is read.", "image": "The image, likewise."},
    outputs={"priors": "Of shape (1, 2, 4 * boxes): the boxes, then their variances."},
    args=PriorBoxArgs,
)


@prior_box.shape
def prior_box_shape(args: PriorBoxArgs, features: TensorSpec, image: TensorSpec) -> TensorSpec:
    for x in (features, image):
        shapes.require_rank(x, 4, 4)
        require(0 not in x.shape[2:], f"input {x} has no pixels")
    require(len(args.max_sizes) in (0, len(args.min_sizes)), "`max_sizes` must be empty or as long as `min_sizes`")
    require(len(args.variances) in (1, 4), f"`variances` must have 1 or 4 values, but {args.variances} came")
    return features.with_shape(args.result_shape(features.shape))


@prior_box.lowering
def prior_box_lowering(args: PriorBoxArgs, features: Tensor, image: Tensor) -> Tensor:
    shape = args.result_shape(features.shape)
    return ir.table(shape, features.dtype, functools.partial(_priors, args), features.shape[2:], image.shape[2:])


def _priors(args: PriorBoxArgs, map_size: tuple[int, int], image_size: tuple[int, int]) -> Array:
    cells = np.array(map_size[::-1])  # these pairs are all (x, y)
    extent = np.array([args.image_w, args.image_h] if args.image_w and args.image_h else image_size[::-1])
    step = np.array([args.step_w, args.step_h]) if args.step_w and args.step_h else extent / cells
    centres = (np.stack(np.meshgrid(*map(np.arange, cells)), -1).reshape(-1, 1, 2) + args.offset) * step
    half = np.array(args.box_sizes()) / 2
    boxes = np.concatenate([(centres - half) / extent, (centres + half) / extent], -1)
    boxes = boxes.clip(0, 1) if args.clip else boxes
    return np.stack(np.broadcast_arrays(boxes, args.variances))


class DetectionOutputArgs(Args):
    num_classes: pydantic.PositiveInt
    share_location: bool = True
    """All classes use one predicted box for each prior."""
    background_label_id: int = 0
    """The class that is never reported, or -1."""
    code_type: Literal["CORNER", "CENTER_SIZE", "CORNER_SIZE"] = "CORNER"
    """How a prediction moves its prior."""
    variance_encoded_in_target: bool = False
    """Do not scale the predictions by the priors' variances."""
    confidence_threshold: float | None = None
    """Only higher scores count."""
    top_k: int = -1
    """How many of a class's best boxes enter suppression. -1 is all."""
    nms_threshold: float = 0.3
    """A box is dropped if its intersection over union with a kept one exceeds this."""
    eta: float = pydantic.Field(1.0, gt=0, le=1)
    """Multiplies that threshold after each kept box, while it exceeds 0.5."""
    keep_top_k: int = -1
    """How many boxes an image keeps in the end. -1 is all."""
    clip: bool = False
    """Hold the boxes within the image, before suppression."""
    fill_empty: bool = False
    """If no image has a box, give each a row of its number and six -1s, as SSD does."""

    @property
    def boxes_per_prior(self) -> int:
        return 1 if self.share_location else self.num_classes


detection_output = declare(
    "DetectionOutput",
    "Decodes SSD's boxes, and keeps the best of each class by non-maximum suppression.",
    inputs={
        "locations": "For each image, 4 numbers for each prior, or for each prior and class.",
        "scores": "For each image, a score for each prior and class.",
        "priors": "As PriorBox gives them.",
    },
    outputs={
        "detections": "Of shape (1, 1, found, 7): image, class, score and box, by image, class and falling score."
    },
    args=DetectionOutputArgs,
)


@detection_output.shape
def detection_output_shape(
    args: DetectionOutputArgs, locations: TensorSpec, scores: TensorSpec, priors: TensorSpec
) -> TensorSpec:
    shapes.require_rank(priors, 3)
    numbers = shapes.as_matrix(priors, 2)[1]
    whole = not differ(priors.shape[1], 2) and priors.shape[0] != 0 and not (known(numbers) and numbers % 4)
    require(whole, f"input {priors} must have shape (1, 2, 4 * boxes)")
    images, count = shapes.as_matrix(locations, 1)[0], numbers // 4
    shapes.require_size(locations, images * count * args.boxes_per_prior * 4, f"to match the priors {priors}")
    shapes.require_size(scores, images * count * args.num_classes, f"one for each image, prior of {priors} and class")
    most = max(args.keep_top_k, 1) if args.keep_top_k >= 0 else count * args.num_classes + 1
    return locations.with_shape((1, 1, at_most(images * most), 7))


@detection_output.numpy_kernel
def detect(locations: Array, scores: Array, priors: Array, detections: Array, **arguments: Any) -> int:
    rows = _detect(DetectionOutputArgs.model_construct(**arguments), locations, scores, priors)
    detections[0, 0, : len(rows)] = rows
    return len(rows)


@np.errstate(all="ignore")  # a box without area has no overlap, and one that overflows is reported as it is
def _detect(args: DetectionOutputArgs, locations: Array, scores: Array, priors: Array) -> Array:
    anchors, variances = priors[0].reshape(2, -1, 1, 4)
    moves = locations.reshape(len(locations), len(anchors), args.boxes_per_prior, 4)
    boxes = _decode(args, moves if args.variance_encoded_in_target else moves * variances, anchors)
    boxes = np.broadcast_to(boxes, (*boxes.shape[:2], args.num_classes, 4))
    rows: list[list[float]] = []
    for image, confidence in enumerate(scores.reshape(boxes.shape[:3])):
        found = [
            [image, label, confidence[prior, label], *boxes[image, prior, label]]
            for label in range(args.num_classes)
            if label != args.background_label_id
            for prior in _suppress(args, boxes[image, :, label], confidence[:, label])
        ]
        best = ranked(np.array([row[2] for row in found]), args.keep_top_k)
        rows += [found[index] for index in np.sort(best)]
    if args.fill_empty and not rows:
        rows = [[image, *[-1] * 6] for image in range(len(locations))]
    return np.array(rows, locations.dtype).reshape(-1, 7)


def _decode(args: DetectionOutputArgs, moves: Array, anchors: Array) -> Array:
    size = anchors[..., 2:] - anchors[..., :2]
    if args.code_type == "CENTER_SIZE":
        centre = (anchors[..., :2] + anchors[..., 2:]) / 2 + moves[..., :2] * size
        half = np.exp(moves[..., 2:]) * size / 2
        boxes = np.concatenate([centre - half, centre + half], -1)
    else:
        boxes = anchors + (moves * np.tile(size, 2) if args.code_type == "CORNER_SIZE" else moves)
    return boxes.clip(0, 1) if args.clip else boxes


def _suppress(args: DetectionOutputArgs, boxes: Array, scores: Array) -> list[int]:
    """The indices of the boxes that stay, best first."""
    candidates = np.flatnonzero(scores > (-np.inf if args.confidence_threshold is None else args.confidence_threshold))
    candidates = candidates[ranked(scores[candidates], args.top_k)]
    kept, threshold, worst_overlap = [], args.nms_threshold, np.zeros(len(candidates))
    while len(candidates):
        best, candidates = candidates[0], candidates[1:]
        kept.append(int(best))
        if threshold > 0.5:
            threshold *= args.eta
        worst_overlap = np.fmax(worst_overlap[1:], overlaps(boxes[best], boxes[candidates]))
        apart = worst_overlap <= threshold
        candidates, worst_overlap = candidates[apart], worst_overlap[apart]
    return kept
