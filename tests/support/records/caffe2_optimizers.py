import numpy as np

from tests.support.records import bad, normal, record, sample, uniform

ROWS, RATE = [3, 0], [-0.1]


def on_rows(dense, tables, indices_at):
    """The sparse form, for indices that do not repeat. The tables are the first inputs and the first outputs."""

    def sparse(*inputs, **args):
        rows, inputs = inputs[indices_at], [*inputs[:indices_at], *inputs[indices_at + 1 :]]
        new = dense(*(table[rows] for table in inputs[:tables]), *inputs[tables:], **args)
        for table, changed in zip(inputs[:tables], new, strict=False):
            table[rows] = changed
        return (*inputs[:tables], *new[tables:])

    return sparse


def adadelta(p, v, d, g, lr):
    v = 0.95 * v + 0.05 * g**2
    step = g * np.sqrt((d + 1e-5) / (v + 1e-5))
    return p + lr * step, v, 0.95 * d + 0.05 * step**2


def wngrad(p, b, g, lr):
    return p + lr * g / (b + 1e-5), b + np.vdot(g, g) / (b + 1e-5)


def storm(p, m, total, g, lr):
    rate = lr / np.cbrt(0.1 + total + np.vdot(g, g))
    m = m + 10 * rate**2 * (g - m)
    return p + rate * m, m, total + np.vdot(g, g)


def ftrl(p, nz, g, alpha, lambda1):
    n = nz[..., 0] + g**2
    z = nz[..., 1] + g - p * (n**0.5 - nz[..., 0] ** 0.5) / alpha
    return -np.sign(z) * np.maximum(abs(z) - lambda1, 0) / ((1 + n**0.5) / alpha + 0.001), np.stack([n, z], -1)


def decay_adagrad(p, m, v, g, lr, done, weight_decay):
    m, v = 0.9 * m + 0.1 * g, v + g**2
    return p * (1 + lr * weight_decay) + lr * m / (1 - 0.9 ** (done + 1)) / (v**0.5 + 1e-5), m, v


def row_wise_adagrad(p, v, g, lr):
    v = v + (g**2).mean(1)
    return p + lr * g / (v[:, None] ** 0.5 + 1e-5), v


def row_wise_adam(p, m, v, g, lr, done):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * (g**2).mean(1)
    rate = lr * (1 - 0.999 ** (done + 1)) ** 0.5 / (1 - 0.9 ** (done + 1))
    return p + rate * m / (v[:, None] ** 0.5 + 1e-5), m, v


P, M, G, V, NZ, SLICES = *normal(3, 4, 3), uniform(1, 2, 4, 3), uniform(1, 2, 4, 3, 2), normal(2, 3)
record("Adadelta", adadelta, sample(P, V, 2 * V, G, RATE))
record("SparseAdadelta", on_rows(adadelta, 3, 3), sample(P, V, 2 * V, ROWS, SLICES, RATE))
record("Wngrad", wngrad, sample(P, [2.0], G, RATE), bad("1 element", P, V, G, RATE))
record("SparseWngrad", on_rows(wngrad, 1, 2), sample(P, [2.0], ROWS, SLICES, RATE))
record("Storm", storm, sample(P, M, [2.0], G, RATE))
record("SparseStorm", on_rows(storm, 2, 4), sample(P, M, [2.0], SLICES, ROWS, RATE))
record("Ftrl", ftrl, sample(P, NZ, G, alpha=0.5, lambda1=1.5), bad("must have the shape", P, V, G))
record("SparseFtrl", on_rows(ftrl, 2, 2), sample(P, NZ, ROWS, SLICES, alpha=0.5, lambda1=1.5))
record("DecayAdagrad", decay_adagrad, sample(P, M, V, G, RATE, [4], weight_decay=0.1))
record("RowWiseSparseAdagrad", on_rows(row_wise_adagrad, 2, 2), sample(P, V[:, 0], ROWS, SLICES, RATE))
record("RowWiseSparseAdam", on_rows(row_wise_adam, 3, 3), sample(P, M, V[:, 0], ROWS, SLICES, RATE, [4]))
record(
    "Lars",
    lambda p, g, wd, trust, most: np.clip(trust / (np.linalg.norm(g) / np.linalg.norm(p) + wd + 0.5), 0.02, most),
    sample(P, G, [0.1], [0.7], [2.0]),
)
