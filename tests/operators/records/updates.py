import numpy as np

from tests.operators.records import bad, normal, record, sample


def sgd(p, g, lr, v=None, count=1, momentum=0, dampening=0, weight_decay=0, nesterov=False):
    g = g + weight_decay * p
    if v is None:
        return p - lr * g
    v = momentum * v + (1 - dampening * (count > 0)) * g
    return p - lr * (g + momentum * v if nesterov else v), v


record(
    "SGDUpdate",
    sgd,
    sample(normal(19), normal(19), 0.1, weight_decay=0.1),
    sample(normal(19), normal(19), 0.1, normal(19), outputs=2, momentum=0.9, nesterov=True),
    *(
        sample(normal(3), normal(3), 0.1, normal(3), np.int64(count), outputs=2, momentum=0.9, dampening=0.5)
        for count in (0, 1)
    ),
    bad("need 4 inputs", normal(3), normal(3), 0.1, momentum=0.9),
    bad("one shape", normal(3), normal(4), 0.1),
)
record("Iter", lambda count: count + 1, sample([41]))
