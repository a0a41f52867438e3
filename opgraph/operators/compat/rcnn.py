"""The steps around the heads of Caffe2's Faster and Mask R-CNN: proposing boxes, moving them, and keeping the best.

A box is (x1, y1, x2, y2), in pixels.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pydantic

from opgraph import ir
from opgraph.dims import Dim, Shape, at_most, differ, known, shapes_differ
from opgraph.dtypes import FLOATS, INDICES, Array
from opgraph.errors import DataError
from opgraph.ir import Tensor, math as m
from opgraph.operators import shapes
from opgraph.operators.declare import builtin, require
from opgraph.operators.suppression import overlaps, ranked, suppress
from opgraph.operators.tensors import equal_parts
from opgraph.schema import Args, Port, TensorSpec

declare = functools.partial(builtin, "detection", dtypes=FLOATS)

IMAGE_INFO = Port("A row for each image: its height, its width, and the scale it was resized by.", differentiable=False)

_MOST_GROWTH = math.log(1000 / 16)


class BoxArgs(Args):
    legacy_plus_one: bool = True
    """A box includes its last pixel, so that its width is `x2 - x1 + 1`."""
    rotated: bool = False
    """Rotated boxes are refused."""

    @pydantic.field_validator("rotated")
    @classmethod
    def _is_upright(cls, rotated: bool) -> bool:
        if rotated:
            raise ValueError("rotated boxes are not supported")
        return rotated

    def outlines(self, boxes: Array) -> Array:
        """With the outer edges of their last pixels."""
        return boxes + np.array([0, 0, 1, 1], boxes.dtype) if self.legacy_plus_one else boxes


class MovingArgs(BoxArgs):
    angle_bound_on: bool = True
    """This and the next three concern only rotated boxes."""
    angle_bound_lo: int = -90
    angle_bound_hi: int = 90
    clip_angle_thresh: float = 1.0
    correct_transform_coords: bool = True
    """Detectron's files have it, but Caffe2 no longer reads it."""

    def moved(self, boxes: Tensor, deltas: Tensor, image_sizes: Tensor) -> Tensor:
        """Shifted and stretched by (dx, dy, dw, dh), and then held within images of these widths and heights."""
        (low, high), (shift, growth) = equal_parts(boxes, 2), equal_parts(deltas, 2)
        last = 1 if self.legacy_plus_one else 0
        size = high - low + last
        centre, half = shift * size + (low + size / 2), m.exp(m.minimum(growth, _MOST_GROWTH)) * size / 2
        corners = [m.maximum(m.minimum(each, image_sizes - last), 0) for each in (centre - half, centre + half - last)]
        return ir.concatenate(corners, boxes.ndim - 1)


def _require_shape(x: TensorSpec, shape: Shape, reason: str) -> None:
    require(not shapes_differ(x.shape, shape), f"input {x} must have shape {shape}, {reason}")


class BBoxTransformArgs(MovingArgs):
    weights: list[pydantic.PositiveFloat] = pydantic.Field([1.0] * 4, min_length=4, max_length=4)
    """They divide dx, dy, dw and dh."""
    apply_scale: bool = True
    """Give the boxes in the resized image, as the regions are. Otherwise they are in the original one."""


bbox_transform = declare(
    "BBoxTransform",
    "Moves each region by the deltas of each class, and holds the boxes within the image.",
    inputs={
        "rois": Port(
            "A row for each: its image's index, which one image may leave out, and a box.", differentiable=False
        ),
        "deltas": "For each region, (dx, dy, dw, dh) for each class.",
        "im_info": IMAGE_INFO,
    },
    outputs={
        "boxes": "In the shape of the deltas.",
        "batch_splits": Port("How many regions each image has.", optional=True, differentiable=False),
    },
    args=BBoxTransformArgs,
)


@bbox_transform.shape
def bbox_transform_shape(
    args: BBoxTransformArgs, rois: TensorSpec, deltas: TensorSpec, im_info: TensorSpec
) -> list[TensorSpec]:
    for x in (rois, deltas, im_info):
        shapes.require_rank(x, 2, 2)
    _require_shape(im_info, (im_info.shape[0], 3), "a row for each image")
    is_single = not (differ(rois.shape[1], 4) or differ(im_info.shape[0], 1))
    require(is_single or not differ(rois.shape[1], 5), f"input {rois} must have 5 columns, or for a single image 4")
    fits = not (differ(deltas.shape[0], rois.shape[0]) or (known(deltas.shape[1]) and deltas.shape[1] % 4))
    require(fits, f"input {deltas} must have a row for each of {rois}, with 4 numbers for each class")
    return [deltas, im_info.with_shape(im_info.shape[:1])]


@bbox_transform.lowering
def bbox_transform_lowering(args: BBoxTransformArgs, rois: Tensor, deltas: Tensor, im_info: Tensor) -> list[Tensor]:
    count, images = rois.shape[0], im_info.shape[0]
    owners = ir.full([count], 0, "int64")
    if rois.shape[1] == 5:
        owners = ir.checked(rois[:, :1], 0, images - 1, "an image's index in {rois}").reshape(count).astype("int64")
    height, width, scale = equal_parts(ir.take(im_info, owners).reshape(count, 1, 3), 3)
    original_sizes = m.floor(ir.concatenate([width, height], 2) / scale + 0.5)
    steps = deltas.reshape(count, deltas.shape[1] // 4, 4) / ir.constant(args.weights, deltas.dtype)
    boxes = args.moved(rois[:, -4:].reshape(count, 1, 4) / scale, steps, original_sizes)
    splits = ir.sum_by_segment(ir.full([count], 1, rois.dtype), owners, images)
    return [(boxes * scale if args.apply_scale else boxes).reshape(*deltas.shape), splits]


class GenerateProposalsArgs(MovingArgs):
    spatial_scale: pydantic.PositiveFloat = 1 / 16
    """Cells of the scores for each pixel."""
    pre_nms_topN: int = 6000
    """How many of an image's best boxes enter suppression. 0 or less is all."""
    post_nms_topN: int = 300
    """How many it keeps. 0 or less is all."""
    nms_thresh: float = 0.7
    """A box is dropped if its intersection over union with a kept one exceeds this."""
    min_size: float = 16
    """A box with a shorter side, in pixels of the original image, is dropped."""


generate_proposals = declare(
    "GenerateProposals",
    "Moves the anchors of each cell by their deltas, and keeps the best boxes by non-maximum suppression.",
    inputs={
        "scores": "Of shape (N, anchors, H, W).",
        "deltas": "Of shape (N, 4 * anchors, H, W).",
        "im_info": IMAGE_INFO,
        "anchors": "The boxes of the first cell, of shape (anchors, 4).",
    },
    outputs={"rois": "Of shape (found, 5): image and box, by image and falling score.", "probs": "Their scores."},
    args=GenerateProposalsArgs,
    differentiable=False,
)


@generate_proposals.shape
def generate_proposals_shape(
    args: GenerateProposalsArgs, scores: TensorSpec, deltas: TensorSpec, im_info: TensorSpec, anchors: TensorSpec
) -> list[TensorSpec]:
    shapes.require_rank(scores, 4, 4)
    images, count, height, width = scores.shape
    _require_shape(anchors, (count, 4), f"an upright box for each channel of {scores}")
    _require_shape(deltas, (images, 4 * count, height, width), f"to match {scores}")
    _require_shape(im_info, (images, 3), f"a row for each image of {scores}")
    most = images * args.post_nms_topN if args.post_nms_topN > 0 else scores.size
    found = at_most(most, f"proposals({scores.blob})")
    return [scores.with_shape((found, 5)), scores.with_shape([found])]


@generate_proposals.numpy_kernel
def propose(
    scores: Array, deltas: Array, im_info: Array, anchors: Array, rois: Array, probs: Array, **arguments: Any
) -> int:
    args, found = GenerateProposalsArgs.model_construct(**arguments), 0
    for image, info in enumerate(im_info):
        boxes, their_scores = _proposals(args, scores[image], deltas[image], info, anchors)
        rows = slice(found, found + len(boxes))
        found = rows.stop
        rois[rows, 0], rois[rows, 1:], probs[rows] = image, boxes, their_scores
    return found


def _proposals(
    args: GenerateProposalsArgs, scores: Array, deltas: Array, info: Array, anchors: Array
) -> tuple[Array, Array]:
    """The boxes of one image, and their scores."""
    by_cell = np.moveaxis(scores, 0, -1)
    y, x, anchor = np.unravel_index(ranked(by_cell.ravel(), args.pre_nms_topN or -1), by_cell.shape)
    placed = anchors[anchor] + np.stack([x, y, x, y], 1).astype(anchors.dtype) * (1 / args.spatial_scale)
    moves, image_size = deltas.reshape(len(anchors), 4, *scores.shape[1:])[anchor, :, y, x], info[1::-1]
    boxes = ir.value_of(args.moved(*map(ir.constant, (placed, moves, np.trunc(image_size)))))
    outlines = args.outlines(boxes)
    sides = outlines[:, 2:] - outlines[:, :2]
    is_fit = (sides >= args.min_size * info[2]) & (boxes[:, :2] + sides / 2 < image_size)
    kept = suppress(outlines, np.flatnonzero(is_fit.all(1)), args.nms_thresh, args.post_nms_topN or -1, drops_nan=True)
    return boxes[kept], by_cell[y, x, anchor][kept]


class BoxWithNMSLimitArgs(BoxArgs):
    score_thresh: float = 0.05
    """Only higher scores count."""
    nms: float = 0.3
    """A box is dropped if its intersection over union with a kept one of its class exceeds this."""
    detections_per_im: int = 100
    """How many boxes an image keeps in the end. 0 or less is all."""
    soft_nms_enabled: bool = False
    """Lower the score of a box that overlaps a kept one, in place of dropping it."""
    soft_nms_method: Literal["linear", "gaussian"] = "linear"
    """By the factor `1 - IoU` past the threshold, or by `exp(-IoU ** 2 / sigma)`."""
    soft_nms_sigma: pydantic.PositiveFloat = 0.5
    soft_nms_min_score_thres: float = 0.001
    """A box is dropped once its score falls below this."""
    cls_agnostic_bbox_reg: bool = False
    """All classes use one box for each region."""
    input_boxes_include_bg_cls: bool = True
    """The background comes first in the scores and the boxes. Otherwise it is the last score, and has no box."""
    output_classes_include_bg_cls: bool = True
    """Count the classes from 1, and not from 0."""

    def boxes_per_region(self, classes: Dim) -> Dim:
        if self.cls_agnostic_bbox_reg:
            return 1
        return classes if self.input_boxes_include_bg_cls else classes - 1

    def survivors(self, boxes: Array, scores: Array) -> tuple[Array, Array]:
        """The regions that one class keeps, best first, and their final scores."""
        outlines, pending = self.outlines(boxes), np.flatnonzero(scores > self.score_thresh)
        if not self.soft_nms_enabled:
            by_score = pending[ranked(scores[pending])]
            kept = suppress(outlines, by_score, self.nms, self.detections_per_im or -1, drops_nan=True)
            return kept, scores[kept]
        scores, taken = scores.copy(), []
        while len(pending):
            best = pending[scores[pending].argmax()]
            taken.append(best)
            pending = pending[pending != best]
            scores[pending] *= self._decay(overlaps(outlines[best], outlines[pending]))
            pending = pending[scores[pending] >= self.soft_nms_min_score_thres]
        return np.array(taken, np.int64), scores[taken]

    def _decay(self, ratios: Array) -> Any:
        if self.soft_nms_method == "gaussian":
            return np.exp(-ratios * ratios / self.soft_nms_sigma)
        return np.where(ratios > self.nms, 1 - ratios, 1)


box_with_nms_limit = declare(
    "BoxWithNMSLimit",
    "Suppresses the boxes of each class but the background, and keeps the best of each image.",
    inputs={
        "scores": "For each region, a score for each class.",
        "boxes": "For each region, a box for each class.",
        "batch_splits": Port("How many regions each image has.", dtypes=(*FLOATS, *INDICES), optional=True),
    },
    outputs={
        "kept_scores": "By image, class and falling score.",
        "kept_boxes": "Of shape (found, 4).",
        "classes": "The class of each, as a float.",
        "kept_splits": Port("How many each image keeps, as floats.", optional=True),
        "keeps": Port("The index of each among the regions of its image.", dtypes=("int32",), optional=True),
        "keeps_size": Port("How many each image keeps of each class.", dtypes=("int32",), optional=True),
    },
    args=BoxWithNMSLimitArgs,
    differentiable=False,
)


@box_with_nms_limit.shape
def box_with_nms_limit_shape(
    args: BoxWithNMSLimitArgs, scores: TensorSpec, boxes: TensorSpec, splits: TensorSpec | None = None
) -> list[TensorSpec]:
    for x in (scores, boxes):
        shapes.require_rank(x, 2)
    regions, classes = shapes.as_matrix(scores, 1)
    require(classes != 0, f"input {scores} must have a class for the background")
    wanted = (regions, 4 * args.boxes_per_region(classes))
    require(not shapes_differ(shapes.as_matrix(boxes, 1), wanted), f"input {boxes} must have shape {wanted}")
    images = 1 if splits is None else splits.size
    most = images * args.detections_per_im if args.detections_per_im > 0 else scores.size
    found = at_most(most, f"detections({scores.blob})")
    floats: Sequence[Shape] = [(found,), (found, 4), (found,), (images,)]
    return [*map(scores.with_shape, floats), TensorSpec([found], "int32"), TensorSpec((images, classes), "int32")]


@box_with_nms_limit.numpy_kernel
def keep_best(scores: Array, boxes: Array, splits: Array | None, /, *outputs: Array, **arguments: Any) -> int:
    args = BoxWithNMSLimitArgs.model_construct(**arguments)
    kept_scores, kept_boxes, kept_classes, kept_splits, keeps, keeps_size = outputs
    regions, classes, found = len(scores), keeps_size.shape[1], 0
    # From here on, only the classes of the foreground.
    foreground = slice(1, None) if args.input_boxes_include_bg_cls else slice(classes - 1)
    scores = scores.reshape(regions, classes)[:, foreground]
    boxes = boxes.reshape(regions, math.prod(boxes.shape[1:]) // 4, 4)
    boxes = np.broadcast_to(boxes, (*scores.shape, 4)) if args.cls_agnostic_bbox_reg else boxes[:, foreground]
    for image, (start, stop) in enumerate(itertools.pairwise(_bounds(splits, regions))):
        labels, indices, final_scores = _detections(args, boxes[start:stop], scores[start:stop])
        rows = slice(found, found + len(labels))
        found = rows.stop
        kept_scores[rows], kept_boxes[rows], keeps[rows] = final_scores, boxes[start + indices, labels], indices
        kept_classes[rows] = labels + 1 if args.output_classes_include_bg_cls else labels
        kept_splits[image], keeps_size[image] = len(labels), np.bincount(labels + 1, minlength=classes)
    return found


def _bounds(splits: Array | None, regions: int) -> list[int]:
    """Where each image's regions start, and then where the last end."""
    counts = [regions] if splits is None else splits.ravel().tolist()
    if sum(counts) != regions or any(count < 0 or count % 1 for count in counts):
        raise DataError(f"the batch splits are {counts}, but must be counts that add up to the {regions} regions")
    return [0, *itertools.accumulate(map(int, counts))]


def _detections(args: BoxWithNMSLimitArgs, boxes: Array, scores: Array) -> tuple[Array, Array, Array]:
    """The class, the region and the score of each box that one image keeps."""
    labels, indices, final_scores = [], [], []
    for label in range(scores.shape[1]):
        kept, kept_scores = args.survivors(boxes[:, label], scores[:, label])
        labels += [label] * len(kept)
        indices += kept.tolist()
        final_scores += kept_scores.tolist()
    best = np.sort(ranked(np.array(final_scores), args.detections_per_im or -1))
    return np.array(labels, np.int64)[best], np.array(indices, np.int64)[best], np.array(final_scores)[best]
