import numpy as np

from tests.support.records import bad, normal, record, sample


def matrix(x, axis):
    return x.reshape(np.prod(x.shape[:axis], dtype=int), np.prod(x.shape[axis:], dtype=int))


def fc(x, w, b=0, axis=1, axis_w=1):
    y = matrix(x, axis) @ matrix(w, axis_w).T + b
    return y.reshape(*x.shape[:axis], y.shape[1])


record(
    "FC",
    fc,
    sample(normal(5, 3, 7), normal(19, 21), normal(19)),
    sample(normal(2, 3, 7), normal(2, 2, 7), axis=-1, axis_w=2),
    sample(normal(0, 4), normal(3, 4), normal(3)),
    sample(normal(2, 0), normal(3, 0), normal(3)),
    bad(r"has 128 features, but weight 'w' \(float32\[10, 256\]\) needs 256", normal(2, 128), normal(10, 256)),
    bad("3 elements", normal(2, 4), normal(3, 4), normal(4)),
    bad("axis 3 is out of range", normal(2, 4), normal(3, 4), axis=3),
)


def matmul(a, b, trans_a=False, trans_b=False, axis_a=1, axis_b=1):
    a, b = matrix(a, axis_a), matrix(b, axis_b)
    return (a.T if trans_a else a) @ (b.T if trans_b else b)


record(
    "MatMul",
    matmul,
    sample(normal(9, 17), normal(17, 11)),
    sample(normal(17, 9), normal(11, 17), trans_a=True, trans_b=True),
    sample(normal(2, 3, 4), normal(2, 2, 5), axis_a=2, axis_b=2),
    bad("gives 3 columns", normal(2, 3), normal(4, 2)),
)


def batch_matmul(a, b, trans_a=False, trans_b=False):
    return np.atleast_1d((a.mT if trans_a else a) @ (b.mT if trans_b else b))


record(
    "BatchMatMul",
    batch_matmul,
    sample(normal(2, 3, 4, 5), normal(2, 3, 9, 5), trans_b=True),
    sample(normal(2, 1, 5, 4), normal(3, 5, 9), trans_a=True),
    sample(normal(5), normal(2, 5, 3)),
    sample(normal(5), normal(5)),
    bad("do not broadcast", normal(2, 3, 4), normal(3, 4, 5)),
)
