"""Non-maximum suppression, and SSD's last step around it."""

from typing import Any

import numpy as np

from opgraph.formats.onnx.exporters.builder import LAST, Builder, Inexpressible, Value
from opgraph.formats.onnx.exporters.table import exports

_NEVER = np.array(-np.inf, np.float32)


@exports("NonMaxSuppression")
def non_max_suppression(g: Builder, args: Any, boxes: Value, scores: Value, limit: Value, *thresholds: Value) -> str:
    floats = [g.cast(each, np.float32) for each in (boxes, scores)]
    settings = [g.integers(limit), *(g.cast(g.vector(each), np.float32) for each in thresholds)]
    return g.NonMaxSuppression(*floats, *settings, center_point_box=int(args.center_point_box))


@exports("DetectionOutput")
def detection_output(g: Builder, args: Any, locations: Value, scores: Value, priors: Value) -> str:
    """Builds a row for every candidate, in the order of the result, and then drops those that are not kept."""
    if args.eta < 1 and args.nms_threshold > 0.5:
        raise Inexpressible("ONNX's suppression has no `eta`")
    images, classes = locations.shape[0], args.num_classes
    by_class = g.Transpose(g.Reshape(g.cast(scores, np.float32), [images, -1, classes]), perm=[0, 2, 1])
    by_class = g.Where(np.arange(classes)[:, None] == args.background_label_id, _NEVER, by_class)

    # These have the axes (image, class, rank), and boxes one more.
    ranked, order = _best(g, by_class, args.top_k)
    shape, box_shape = g.Shape(ranked), g.Concat(g.Shape(ranked), [4], axis=0)
    all_boxes = g.Expand(_decoded(g, args, locations, priors), [1, classes, 1, 1])
    boxes = g.GatherElements(all_boxes, g.Expand(g.Unsqueeze(order, [3]), box_shape), axis=2)

    kept = g.Reshape(_unsuppressed(g, args, boxes, ranked, images * classes), shape)
    if args.keep_top_k >= 0:
        contest = g.Flatten(g.Where(kept, ranked, _NEVER), axis=1)
        winners = _best(g, contest, args.keep_top_k)[1]
        won = g.ScatterElements(_flags(g, False, contest), winners, _flags(g, True, winners), axis=1)
        kept = g.And(kept, g.Reshape(won, shape))

    image = g.Reshape(g.cast(g.counting(images), np.float32), [-1, 1, 1])
    label = np.arange(classes, dtype=np.float32)[:, None]
    columns = [g.Unsqueeze(g.Expand(each, shape), [3]) for each in (image, label, ranked)]
    rows = g.Compress(g.Reshape(g.Concat(*columns, boxes, axis=3), [-1, 7]), g.Reshape(kept, [-1]), axis=0)
    if args.fill_empty:
        blanks = g.Pad(g.Reshape(image, [-1, 1]), [0, 0, 0, 6], np.array(-1, np.float32))
        none_found = g.Expand(g.Equal(g.Shape(rows, end=1), [0]), g.Shape(blanks, end=1))
        rows = g.Concat(rows, g.Compress(blanks, none_found, axis=0), axis=0)
    return g.cast(g.Unsqueeze(rows, [0, 1]), locations.dtype)


def _best(g: Builder, scores: str, count: int) -> tuple[str, ...]:
    return g.add_many(2, "TopK", scores, g.Min(g.Shape(scores, start=-1), [count if count >= 0 else LAST]))


def _flags(g: Builder, value: bool, like: str) -> str:
    return g.Expand(np.array(value), g.Shape(like))


def _split_in_two(g: Builder, x: str, axis: int = -1) -> tuple[str, ...]:
    return g.add_many(2, "Split", x, axis=axis, num_outputs=2)


def _decoded(g: Builder, args: Any, locations: Value, priors: Value) -> str:
    """The boxes, of shape (image, 1 or class, prior, 4)."""
    anchors, variances = _split_in_two(g, g.Reshape(g.Gather(g.cast(priors, np.float32), np.array(0)), [2, -1, 4]), 0)
    moves = g.Reshape(g.cast(locations, np.float32), [locations.shape[0], -1, args.boxes_per_prior, 4])
    moves = g.Transpose(moves, perm=[0, 2, 1, 3])
    moves = moves if args.variance_encoded_in_target else g.Mul(moves, variances)
    low, high = _split_in_two(g, anchors)
    size, half = g.Sub(high, low), np.array(0.5, np.float32)
    if args.code_type == "CENTER_SIZE":
        shift, stretch = _split_in_two(g, moves)
        centre = g.Add(g.Mul(g.Add(low, high), half), g.Mul(shift, size))
        reach = g.Mul(g.Exp(stretch), g.Mul(size, half))
        boxes = g.Concat(g.Sub(centre, reach), g.Add(centre, reach), axis=-1)
    else:
        shift = g.Mul(moves, g.Concat(size, size, axis=-1)) if args.code_type == "CORNER_SIZE" else moves
        boxes = g.Add(anchors, shift)
    return g.Clip(boxes, np.array(0, np.float32), np.array(1, np.float32)) if args.clip else boxes


def _unsuppressed(g: Builder, args: Any, boxes: str, scores: str, groups: Any) -> str:
    """A flag for each box. Each class of each image is a batch of its own, as it has boxes of its own."""
    low, high = _split_in_two(g, g.Reshape(boxes, [groups, -1, 4]))
    upright = g.Concat(low, g.Max(low, high), axis=-1)  # an inverted box has no area, but ONNX would turn it over
    grouped = g.Reshape(scores, [groups, 1, -1])
    least = _NEVER if args.confidence_threshold is None else args.confidence_threshold
    limits = np.array([args.nms_threshold], np.float32), np.array([least], np.float32)
    chosen = g.NonMaxSuppression(upright, grouped, g.Shape(grouped, start=-1), *limits)
    return g.ScatterND(_flags(g, False, grouped), chosen, g.Expand(np.array(True), g.Shape(chosen, end=1)))
