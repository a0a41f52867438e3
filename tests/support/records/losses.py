import numpy as np

from tests.support.records import bad, integers, normal, record, sample, uniform


def log_softmax(x, axis=1):
    axes = tuple(range(axis % x.ndim, x.ndim))
    return x - np.log(np.exp(x).sum(axes, keepdims=True))


record("LogSoftmax", log_softmax, sample(normal(3, 19)), sample(normal(2, 3, 4), axis=-1))
record(
    "Softmax",
    lambda x, axis=1: np.exp(log_softmax(x, axis)),
    sample(normal(3, 2, 11)),
    sample(normal(5), axis=0),
    sample(normal(0, 4)),
    bad("axis 1 is out of range", normal(5)),
)


def softmax_with_loss(x, label, weight=None, scale=1, label_prob=False, ignore_index=None, label_smoothing=0):
    log_p, weight = log_softmax(x), np.ones(len(x)) if weight is None else weight
    target = label if label_prob else label[:, None] == np.arange(x.shape[1])
    losses = -((target * (1 - label_smoothing) + label_smoothing / x.shape[1]) * log_p).sum(1)
    weight = weight if ignore_index is None else weight * (label != ignore_index)
    return np.exp(log_p), scale * (weight * losses).sum() / (weight.sum() or 1)


record(
    "SoftmaxWithLoss",
    softmax_with_loss,
    sample(normal(5, 11), integers(0, 11, 5)),
    sample(normal(5, 3), integers(0, 3, 5, dtype="i8"), uniform(0.5, 2, 5), scale=2),
    sample(normal(4, 3), uniform(0, 1, 4, 3), label_prob=True),
    sample(normal(0, 3), integers(0, 3, 0)),
    sample(normal(4, 5), [1, -100, 4, -100], ignore_index=-100, label_smoothing=0.1),
    sample(normal(4, 5), [1, 0, 4, 0], uniform(0.5, 2, 4), ignore_index=0),
    sample(normal(2, 5), [7, 7], ignore_index=7),
    sample(normal(4, 3), uniform(0, 1, 4, 3), label_prob=True, label_smoothing=0.3),
    bad("is -1", normal(2, 3), [-100, -1], ignore_index=-100),
    bad(r"a label in 'label' is 3 at \[1\], but must be from 0 to 2", normal(2, 3), [0, 3]),
    bad("is -1", normal(2, 3), [-1, 0]),
    bad("2 elements, a class for each row", normal(2, 3), [0, 1, 2]),
    bad("must hold integers", normal(2, 3), normal(2)),
)
record(
    "LabelCrossEntropy",
    lambda p, label: -np.log(np.take_along_axis(np.atleast_2d(p), label.reshape(-1, 1), 1)[:, 0]),
    sample(uniform(0.1, 1, 5, 4), integers(0, 4, 5, 1)),
    sample(uniform(0.1, 1, 4), integers(0, 4, 1)),
    bad("is 4", uniform(0, 1, 1, 4), [4]),
)
record("AveragedLoss", lambda x: x.sum() / max(x.size, 1), sample(normal(3, 19)), sample(normal(0)))
record(
    "Accuracy",
    lambda x, label, top_k=1: (np.argsort(-x, 1, kind="stable")[:, :top_k] == label[:, None]).any(1).mean(),
    sample(normal(19, 4), integers(0, 4, 19)),
    sample(integers(0, 2, 19, 4).astype("f8"), integers(0, 4, 19), top_k=2),
    bad("is 9", normal(1, 4), [9]),
)
record(
    "CrossEntropy",
    lambda p, t: -(t * np.log(p)).sum(1),
    sample(uniform(0.1, 1, 3, 9), uniform(0, 1, 3, 9)),
    bad("one shape", normal(2, 2), normal(2)),
)
record(
    "SigmoidCrossEntropyWithLogits",
    lambda x, t: (np.logaddexp(x, 0) - x * t).mean(-1),
    sample(normal(2, 3, 9), uniform(0, 1, 2, 3, 9)),
    sample([[-300.0], [0.0]], [[1.0], [0.25]]),
)
record(
    "MarginRankingCriterion",
    lambda a, b, y, margin: np.maximum(0, margin - y * (a - b)),
    sample(normal(19), normal(19), 2 * integers(0, 2, 19) - 1, margin=0.5),
    bad("is 0 at .* must be 1", normal(1), normal(1), [0]),
)
