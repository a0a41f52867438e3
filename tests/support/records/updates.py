import numpy as np

from tests.support.records import bad, normal, record, sample, uniform
from tests.support.records.lookups import merge_rows, scatter_assign


def sgd(p, g, lr, done, v=None, momentum=0, dampening=0, weight_decay=0, nesterov=False):
    g = g + weight_decay * p
    if v is None:
        return (p - lr * g,)
    v = momentum * v + (1 - dampening * (done > 0)) * g
    return p - lr * (g + momentum * v if nesterov else v), v


def adam(p, g, lr, done, m, v, *peak, weight_decay=0, decoupled_weight_decay=False, amsgrad=False):
    p, g = (p * (1 - lr * weight_decay), g) if decoupled_weight_decay else (p, g + weight_decay * p)
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    squares = [v, *(np.maximum(v, each) for each in peak)]
    return p - lr * m / (1 - 0.9 ** (done + 1)) / (np.sqrt(squares[-1] / (1 - 0.999 ** (done + 1))) + 1e-8), m, *squares


def adagrad(p, g, lr, done, total, lr_decay=0):
    return p - lr / (1 + done * lr_decay) * g / (np.sqrt(total + g * g) + 1e-10), total + g * g


def rms_prop(p, g, lr, done, square, mean=None, velocity=None, centered=False, momentum=0):
    square = 0.99 * square + 0.01 * g * g
    if not centered:
        return p - lr * g / (np.sqrt(square) + 1e-8), square
    mean = 0.99 * mean + 0.01 * g
    velocity = momentum * velocity + g / (np.sqrt(square - mean**2) + 1e-8)
    return p - lr * velocity, square, mean, velocity


INDICES = np.array([3, 0, 3])


def on_rows(dense):
    def answer(p, indices, rows, lr, done, *state, **args):
        new = dense(p[indices], merge_rows(p, indices, rows), lr, done, *(each[indices] for each in state), **args)
        return tuple(scatter_assign(table, indices, each) for table, each in zip([p, *state], new, strict=True))

    return answer


def update(name, answer, *settings):
    """A setting is the steps done, the range of each state, and the arguments."""
    dense, sparse = [], []
    for done, ranges, args in settings:
        state = [uniform(low, high, 5, 9) for low, high in ranges]
        dense.append(sample(normal(5, 9), normal(5, 9), 0.1, done, *state, **args))
        sparse.append(sample(normal(5, 9), INDICES, normal(3, 9), 0.1, done, *state, **args))
    record(
        f"{name}Update",
        answer,
        *dense,
        bad("its state is", *normal(2, 3), 0.1, 0, *normal(4, 3)),
        bad("one shape", normal(3), normal(4), 0.1, 0),
    )
    record(f"Sparse{name}Update", on_rows(answer), *sparse)


ANY, POSITIVE = (-0.5, 0.5), (1, 2)
update(
    "SGD",
    sgd,
    (0, [], {}),
    (0, [], {"weight_decay": 0.1}),
    (1, [ANY], {"momentum": 0.9, "nesterov": True}),
    *((done, [ANY], {"momentum": 0.9, "dampening": 0.5}) for done in (0, 1)),
)
update(
    "Adam",
    adam,
    (0, [ANY, POSITIVE], {"weight_decay": 0.1}),
    (7, [ANY, POSITIVE, POSITIVE], {"amsgrad": True, "weight_decay": 0.1, "decoupled_weight_decay": True}),
)
update("Adagrad", adagrad, (3, [POSITIVE], {"lr_decay": 0.1}))
update("RMSProp", rms_prop, (0, [POSITIVE], {}), (0, [POSITIVE, ANY, ANY], {"centered": True, "momentum": 0.5}))


def clip_by_global_norm(*grads, max_norm):
    norm = np.sqrt(sum((g * g).sum() for g in grads))
    return tuple(g * min(1, max_norm / (norm + 1e-6)) for g in grads)


record(
    "ClipByGlobalNorm",
    clip_by_global_norm,
    *(sample(normal(3, 4), normal(9), max_norm=limit) for limit in (1, 99)),
)


def caffe2_momentum(g, m, lr, p, momentum, nesterov=False):
    new = momentum * m + lr * g
    step = (1 + momentum) * new - momentum * m if nesterov else new
    return step, new, p - step


def caffe2_adam(p, m, v, g, lr, done):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    step = np.sqrt(1 - 0.999 ** (done + 1)) / (1 - 0.9 ** (done + 1)) * m / (np.sqrt(v) + 1e-5)
    return p + lr * step, m, v, step


def caffe2_adagrad(p, h, g, lr, decay=1, weight_decay=0):
    g = g + weight_decay * p
    h = decay * h + g * g
    rate = lr / (np.sqrt(h) + 1e-5)
    return p + rate * g, h, rate, rate * g


def caffe2_rms_prop(g, square, m, lr, momentum):
    square = 0.9 * square + 0.1 * g * g
    step = momentum * m + lr * g / np.sqrt(square + 1e-5)
    return step, square, step


def sparse_momentum(g, m, lr, p, indices, momentum):
    step, new_m, new_p = caffe2_momentum(merge_rows(p, indices, g), m[indices], lr, p[indices], momentum)
    return step, scatter_assign(m, indices, new_m), scatter_assign(p, indices, new_p)


def sparse_adam(p, m, v, indices, g, lr, done):
    new = caffe2_adam(p[indices], m[indices], v[indices], merge_rows(p, indices, g), lr, done)
    return tuple(scatter_assign(table, indices, rows) for table, rows in zip((p, m, v), new, strict=False))


def sparse_adagrad(p, h, indices, g, lr):
    new = caffe2_adagrad(p[indices], h[indices], merge_rows(p, indices, g), lr)
    return tuple(scatter_assign(table, indices, rows) for table, rows in zip((p, h), new, strict=False))


record("MomentumSGDUpdate", caffe2_momentum, sample(*normal(2, 9), [0.1], normal(9), momentum=0.9, nesterov=True))
record("Adam", caffe2_adam, sample(*normal(2, 9), uniform(1, 2, 9), normal(9), [-0.1], [4], outputs=4))
record(
    "Adagrad",
    caffe2_adagrad,
    sample(normal(9), uniform(1, 2, 9), normal(9), [-0.1], decay=0.9, weight_decay=0.1, outputs=4),
)
record(
    "RmsProp",
    caffe2_rms_prop,
    sample(normal(9), uniform(1, 2, 9), normal(9), [0.1], momentum=0.5),
    bad("1 element", *normal(4, 2)),
)
record(
    "SparseMomentumSGDUpdate",
    sparse_momentum,
    sample(normal(3, 2), normal(5, 2), [0.1], normal(5, 2), INDICES, momentum=0.9),
)
record("SparseAdam", sparse_adam, sample(*normal(2, 5, 2), uniform(1, 2, 5, 2), INDICES, normal(3, 2), [-0.1], [4]))
record(
    "SparseAdagrad",
    sparse_adagrad,
    sample(normal(5), uniform(1, 2, 5), INDICES, normal(3), [-0.1]),
    bad("is 3", *normal(2, 3), INDICES, normal(3), [0.1]),
)
record("Iter", lambda count: count + 1, sample([41]))

FACTORS = [  # at step 25
    ({"policy": "fixed"}, 1),
    ({"policy": "step", "gamma": 0.5, "stepsize": 10}, 0.25),
    ({"policy": "exp", "gamma": 0.9}, 0.9**25),
    ({"policy": "inv", "gamma": 0.04, "power": 2}, 0.25),
    ({"policy": "poly", "max_iter": 50, "power": 2}, 0.25),
    ({"policy": "poly", "max_iter": 20, "power": 0.5}, 0),
    ({"policy": "linearWarmup", "num_iter": 50, "start_multiplier": 0.5}, 0.75),
    ({"policy": "cosine", "period": 10}, 0.99**2 * 0.3),
    ({"policy": "cosine", "period": 5, "t_mult": 2}, 0.99**2 * 0.3),
]
record(
    "LearningRate",
    lambda count, base_lr, **args: base_lr * next(factor for each, factor in FACTORS if each == args),
    *(sample([25], base_lr=-2, **args) for args, _ in FACTORS),
    bad("needs gamma and stepsize", [0], base_lr=1, policy="step"),
)
