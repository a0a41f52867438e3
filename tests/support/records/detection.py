import itertools

import numpy as np

from tests.support.records import bad, normal, record, sample, uniform


def prior_box(features, image, min_sizes, max_sizes=(), aspect_ratios=(), clip=False, variances=(0.1,)):
    (rows, columns), (height, width), (side,) = features.shape[2:], image.shape[2:], min_sizes
    sizes = [(side, side), *(((side * larger) ** 0.5,) * 2 for larger in max_sizes)]
    sizes += [(side * r**0.5, side / r**0.5) for ratio in aspect_ratios for r in (ratio, 1 / ratio)]
    boxes = []
    for row, column, (w, h) in itertools.product(range(rows), range(columns), sizes):
        x, y = (column + 0.5) / columns, (row + 0.5) / rows
        boxes += [x - w / width / 2, y - h / height / 2, x + w / width / 2, y + h / height / 2]
    return np.array([[np.clip(boxes, 0, 1) if clip else boxes, np.resize(variances, len(boxes))]])


FEATURES, IMAGE = normal(2, 1, 2, 3), normal(2, 1, 8, 9)
record(
    "PriorBox",
    prior_box,
    sample(FEATURES, IMAGE, min_sizes=[3]),
    sample(FEATURES, IMAGE, min_sizes=[3], max_sizes=[6], aspect_ratios=[2], clip=True, variances=[1, 2, 3, 4]),
    bad("1 or 4 values", FEATURES, IMAGE, min_sizes=[3], variances=[1, 2]),
)


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def decoded(move, prior, code_type):
    if code_type == "CORNER":
        return prior + move
    size = prior[2:] - prior[:2]
    centre, half = prior[:2] + size * (0.5 + move[:2]), size * np.exp(move[2:]) / 2
    return np.r_[centre - half, centre + half]


def detection_output(
    locations, scores, priors, num_classes, code_type="CORNER", confidence_threshold=0, keep_top_k=99, fill_empty=False
):
    anchors, variances = priors.reshape(2, -1, 4)
    rows = []
    for image, moves in enumerate(locations.reshape(len(locations), -1, 4)):
        boxes = [decoded(move, prior, code_type) for move, prior in zip(moves * variances, anchors, strict=True)]
        found = []
        for label in range(1, num_classes):
            for score, box in sorted(zip(scores[image, label::num_classes], boxes, strict=True), reverse=True):
                rivals = [np.array(row[3:]) for row in found if row[1] == label]
                if score > confidence_threshold and all(overlap(box, rival) <= 0.3 for rival in rivals):
                    found.append([image, label, score, *box])
        best = sorted(found, key=lambda row: -row[2])[:keep_top_k]
        rows += [row for row in found if row in best]
    if fill_empty and not rows:
        rows = np.c_[np.arange(len(locations)), -np.ones((len(locations), 6))]
    return np.reshape(rows, (1, 1, -1, 7))


PREDICTIONS = normal(2, 24) / 2, uniform(0, 1, 2, 18), prior_box(FEATURES, IMAGE, [7])
record(
    "DetectionOutput",
    detection_output,
    sample(*PREDICTIONS, num_classes=3, confidence_threshold=0.2),
    sample(*PREDICTIONS, num_classes=3, code_type="CENTER_SIZE", keep_top_k=3),
    sample(*PREDICTIONS, num_classes=3, confidence_threshold=1),
    sample(*PREDICTIONS, num_classes=3, confidence_threshold=1, fill_empty=True),
    bad("one for each image, prior", *PREDICTIONS, num_classes=4),
)
