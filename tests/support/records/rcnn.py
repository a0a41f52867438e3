"""Records of Caffe2's operators for Faster R-CNN, whose boxes include their last pixel."""

import numpy as np

from tests.support.records import bad, record, sample
from tests.support.records.detection import overlap
from tests.support.records.searches import greedy

rng = np.random.default_rng(3)

LAST_PIXEL = np.array([0, 0, 1, 1])
IM_INFO = np.array([[40, 50, 1], [60, 44, 2.0]])


def random_boxes(*shape):
    low = rng.uniform(0, 20, (*shape, 2))
    return np.concatenate([low, low + rng.uniform(12, 25, (*shape, 2))], -1)


def moved(box, delta, height, width):
    size = (box + LAST_PIXEL)[2:] - box[:2]
    centre, half = box[:2] + size * (0.5 + delta[:2]), size * np.exp(delta[2:]) / 2
    return np.clip(np.r_[centre - half, centre + half] - LAST_PIXEL, 0, [width - 1, height - 1] * 2)


def bbox_transform(rois, deltas, im_info, weights):
    rows = []
    for (image, *box), row in zip(rois, deltas, strict=True):
        height, width, scale = im_info[int(image)]
        limits = round(height / scale), round(width / scale)
        rows.append([moved(box / scale, delta / weights, *limits) * scale for delta in row.reshape(-1, 4)])
    return np.reshape(rows, deltas.shape), np.bincount(rois[:, 0].astype(int))


REGIONS = np.c_[[0, 0, 1], random_boxes(3)], rng.standard_normal((3, 8)), IM_INFO
record(
    "BBoxTransform",
    bbox_transform,
    sample(*REGIONS, weights=[3, 3, 2, 2], outputs=2),
    bad("an image's index in", *REGIONS[:2], IM_INFO[:1]),
    bad("rotated boxes are not supported", *REGIONS, rotated=True),
)


def generate_proposals(
    scores, deltas, im_info, anchors, spatial_scale, pre_nms_topN, post_nms_topN, nms_thresh, min_size
):
    rows = []
    for image, (height, width, scale) in enumerate(im_info):
        found = []
        for anchor, y, x in sorted(np.ndindex(scores.shape[1:]), key=lambda at: -scores[image][at])[:pre_nms_topN]:
            placed = anchors[anchor] + np.array([x, y, x, y]) / spatial_scale
            box = moved(placed, deltas[image, 4 * anchor : 4 * anchor + 4, y, x], height, width)
            if min(box[2:] - box[:2] + 1) >= min_size * scale:
                found.append([image, *box, scores[image, anchor, y, x]])
        found = np.array(found)
        rows += list(found[greedy(found[:, 1:5] + LAST_PIXEL, found[:, 5], nms_thresh)[:post_nms_topN]])
    return np.array(rows)[:, :5], np.array(rows)[:, 5]


HEADS = rng.random((2, 2, 2, 3)), rng.standard_normal((2, 8, 2, 3)) / 3, IM_INFO
record(
    "GenerateProposals",
    generate_proposals,
    sample(*HEADS, random_boxes(2), spatial_scale=0.25, pre_nms_topN=9, post_nms_topN=4, nms_thresh=0.3, min_size=8),
    bad("an upright box for each channel", *HEADS, np.zeros((2, 5))),
)


def box_with_nms_limit(scores, boxes, splits, score_thresh, detections_per_im, soft_nms_enabled=False):
    boxes, rows = boxes.reshape(*scores.shape, 4), []
    for image, regions in enumerate(np.split(np.arange(len(scores)), np.cumsum(splits)[:-1])):
        found = []
        for label in range(1, scores.shape[1]):
            pending = {region: scores[region, label] for region in regions if scores[region, label] > score_thresh}
            while pending:
                best = max(pending, key=pending.get)
                found.append((pending.pop(best), *boxes[best, label], label, image, best - regions[0]))
                for region in list(pending):
                    ratio = overlap(*(boxes[[best, region], label] + LAST_PIXEL))
                    if ratio > 0.3 and soft_nms_enabled:
                        pending[region] *= 1 - ratio
                    elif ratio > 0.3:
                        del pending[region]
        rows += [row for row in found if row in sorted(found)[-detections_per_im:]]
    table, sizes = np.array(rows), np.zeros((len(splits), scores.shape[1]))
    np.add.at(sizes, (table[:, 6].astype(int), table[:, 5].astype(int)), 1)
    return table[:, 0], table[:, 1:5], table[:, 5], sizes.sum(1), table[:, 7], sizes


PREDICTIONS = rng.random((9, 3)), random_boxes(9, 3).reshape(9, 12)
record(
    "BoxWithNMSLimit",
    box_with_nms_limit,
    sample(*PREDICTIONS, [6, 3], score_thresh=0.2, detections_per_im=5, outputs=6),
    sample(*PREDICTIONS, [9], score_thresh=0.2, detections_per_im=12, soft_nms_enabled=True, outputs=6),
    bad("add up to the 9 regions", *PREDICTIONS, [6, 2]),
)
