import numpy as np

from tests.support.records import bad, integers, normal, record, sample

FUNCTIONS = {
    "ReduceSum": np.sum,
    "ReduceMean": np.mean,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceL1": lambda x, **how: abs(x).sum(**how),
    "ReduceL2": lambda x, **how: np.sqrt((x * x).sum(**how)),
}
for name, function in FUNCTIONS.items():
    record(
        name,
        lambda x, axes=None, keepdims=True, function=function: function(
            x, axis=axes and tuple(axes), keepdims=keepdims
        ),
        sample(normal(3, 4, 19)),
        sample(normal(3, 4, 19), axes=[-1, 0], keepdims=False),
        sample(normal(3, 4, 19), axes=[1]),
        *[sample(integers(-9, 9, 3, 19, dtype="i8"), axes=[1])] * (name not in ("ReduceMean", "ReduceL2")),
        bad("axis 2 is out of range .* from -2 to 1", normal(2, 2), axes=[2]),
        *[bad("empty along a reduced axis", normal(2, 0), axes=[1])] * (name in ("ReduceMax", "ReduceMin")),
    )


def at_an_end(front, function):
    def answer(x, lengths=None, num_reduce_dim=1):
        x = np.moveaxis(x, range(num_reduce_dim), range(-num_reduce_dim, 0)) if front else x
        kept = x.shape[: x.ndim - num_reduce_dim]
        rows = x.reshape(np.prod(kept, dtype=int), -1)
        lengths = [None] * len(rows) if lengths is None else lengths
        return np.reshape([function(row[:n]) if n != 0 else 0 for row, n in zip(rows, lengths, strict=True)], kept)

    return answer


for end in ("Front", "Back"):
    for kind, function in (("Sum", np.sum), ("Mean", np.mean)):
        record(
            f"Reduce{end}{kind}",
            at_an_end(end == "Front", function),
            sample(normal(3, 4, 5), num_reduce_dim=2),
            sample(normal(3, 3), [0, 3, 2]),
            bad("is 4 at .* from 0 to 3", normal(3, 3), [0, 4, 2]),
        )
for name, power in (("SumElements", 1), ("SumSqrElements", 2)):
    record(
        name,
        lambda x, average=False, power=power: (x**power).sum() / (x.size if average else 1),
        sample(normal(3, 19)),
        sample(normal(19), average=True),
    )
for name, function in (("ArgMax", np.argmax), ("ArgMin", np.argmin)):
    record(
        name,
        lambda x, axis=-1, keepdims=True, function=function: function(x, axis, keepdims=keepdims),
        sample(normal(3, 19)),
        sample(integers(0, 3, 9, 2, 5), axis=0, keepdims=False),
        sample([1.0, np.nan, np.nan]),
        bad("empty", normal(0)),
    )


def top_k(x, k, axis=-1):
    order = np.argsort(-x, axis, kind="stable").take(range(min(k, x.shape[axis])), axis)
    widths = [(0, (k - order.shape[axis]) * (each == axis % x.ndim)) for each in range(x.ndim)]
    flat = np.take_along_axis(np.arange(x.size).reshape(x.shape), order, axis)
    return (
        np.pad(x.ravel()[flat], widths),
        np.pad(order, widths, constant_values=-1),
        np.pad(flat, widths, constant_values=-1).ravel(),
    )


record(
    "TopK",
    top_k,
    sample(normal(3, 70), k=9, outputs=3),
    sample(integers(0, 4, 2, 19, 3), k=19, axis=1, outputs=3),
    sample(normal(2, 3), k=4, axis=0, outputs=3),
    bad("'k' is required", normal(3)),
)

for name, function in {
    "DotProduct": lambda a, b: a @ b,
    "SquaredL2Distance": lambda a, b: (a - b) @ (a - b) / 2,
    "L1Distance": lambda a, b: abs(a - b).sum(),
    "CosineSimilarity": lambda a, b: a @ b / np.sqrt(a @ a * (b @ b)),
}.items():
    record(
        name,
        lambda a, b, function=function: np.array([function(x.ravel(), y.ravel()) for x, y in zip(a, b, strict=True)]),
        sample(normal(3, 2, 9), normal(3, 2, 9)),
        bad("one shape", normal(2, 3), normal(2, 4)),
    )
record(
    "Normalize",
    lambda x, axis=-1: x / np.linalg.norm(x, axis=axis, keepdims=True),
    sample(normal(3, 19)),
    sample(normal(3, 2), axis=0),
)
record(
    "ElementwiseLinear",
    lambda x, w, b: (x.reshape(len(x), -1) * w + b).reshape(x.shape),
    sample(normal(2, 3, 4), normal(12), normal(12)),
    bad("cannot take the shape", normal(2, 3), normal(2), normal(3)),
)
