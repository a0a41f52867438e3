import numpy as np

import opgraph as og
from tests.support.records import bad, integers, normal, record, sample

for name in ("Copy", "StopGradient"):
    record(name, lambda x: x, sample(normal(3, 4)), sample(integers(0, 9, 3)))
record("RefuseGradient", lambda x: x, sample(integers(0, 9, 3)))
record("Assert", lambda x, condition: x, sample(normal(2, 3), np.array(True)))
record("SavedOutput", lambda saved, *sources: saved, sample(integers(0, 9, 3), normal(2)))
record(
    "EnforceGradientShape",
    lambda gradient, *others: gradient,
    sample(normal(3, 4), normal(3, 4)),
    sample(normal(2, 4), normal(3, 4), [2, 0]),
    bad(r"must be float32\[3, 4\]", normal(1, 4), normal(3, 4)),
    bad("cannot be sparse", normal(2, 4), normal(3, 4), [[2, 0]]),
)
record(
    "Reorder",
    lambda x, layout: x,
    *(sample(normal(2, 17, 3, 2), layout=layout) for layout in ("nchw", "nhwc", "nChw8c", "nChw16c")),
    bad("must have 4 axes", normal(2, 3), layout="nhwc"),
)
record(
    "FillLike",
    lambda x, value: np.full_like(x, value),
    sample(normal(2, 3), value=2),
    bad("does not fit int32", integers(0, 2, 2), value=0.5),
)


def shape_of(like=None, shape=(), extra_shape=(), input_as_shape=False):
    return (*(shape if like is None else like if input_as_shape else like.shape), *extra_shape)


record(
    "ConstantFill",
    lambda *like, value=0, dtype=None, **args: np.full(shape_of(*like, **args), value),
    sample(shape=[2, 3], value=1.5),
    sample(shape=[2], value=2**40),
    sample(normal(2), extra_shape=[3], value=7, dtype="uint8"),
    sample([4, 1], input_as_shape=True),
    bad("a dimension is a size", shape=[-1]),
    bad("does not fit uint8", value=300, dtype="uint8"),
    bad("past the limit of 64 TiB", shape=[2**40, 2**40]),
)
for name in ("GivenTensorFill", "GivenTensorIntFill", "GivenTensorInt64Fill"):
    record(
        name,
        lambda values, shape: np.reshape(values, shape),
        sample(values=[1, 2, 3, 4, 5, 6], shape=[2, 3]),
        bad("2 values do not fill", values=[1, 2], shape=[3]),
    )


def drawn(name):
    """`test_random.py` checks the distributions. Here every engine must draw the reference engine's numbers."""

    def answer(**args):
        net = og.Net()
        y = net.add(name, **args)
        return og.Workspace(seed=0, bypass="all").compile(net, [y])()[0]

    return answer


record("UniformFill", drawn("UniformFill"), sample(shape=[3, 19], min=-1, max=2), bad("exceeds max", min=2, max=1))
record("GaussianFill", drawn("GaussianFill"), sample(shape=[19], mean=1, std=2, dtype="float64"), bad("'std'", std=-1))
record("XavierFill", drawn("XavierFill"), sample(shape=[3, 19]), bad("it gives floats", dtype="int32"))
record("MSRAFill", drawn("MSRAFill"), sample(shape=[4, 3, 2]))
