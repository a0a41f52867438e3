"""Sizes that cross every edge of the tuned kernels' blocks."""

import numpy as np

import opgraph as og
from tests.support import oracle

CASES = [
    ("FC", [(1, 1), (1, 1), (1,)], {}),
    ("FC", [(300, 401), (203, 401), (203,)], {}),
    ("FC", [(3, 70_001), (5, 70_001)], {}),
    ("FC", [(601, 40), (104, 40), (104,)], {}),
    ("FC", [(131, 260), (256, 260)], {}),
    ("FC", [(530, 150), (585, 150)], {}),
    ("BatchMatMul", [(2, 3, 67, 32), (2, 3, 32, 56)], {}),
    ("MatMul", [(300, 37), (37, 771)], {}),
    ("MatMul", [(257, 9), (257, 1031)], {"trans_a": True}),
    ("BatchMatMul", [(5, 3, 33, 17), (5, 3, 17, 65)], {}),
    ("Conv", [(9, 1, 28, 28), (20, 1, 5, 5), (20,)], {}),
    ("Conv", [(3, 35, 15, 13), (67, 35, 3, 3), (67,)], {"pad": 1}),
    ("Conv", [(1, 70, 23, 23), (18, 35, 3, 3)], {"stride": 2, "group": 2, "pad": 1}),
    ("Conv", [(2, 37, 17, 17), (37, 1, 3, 3), (37,)], {"stride": 2, "group": 37, "pad": 1}),
    ("Conv", [(5, 16, 32, 32), (16, 16, 3, 3)], {"pad": 1}),
    ("Conv", [(1, 270, 16, 19), (150, 270, 3, 3)], {"pads": [0, 2, 1, 0]}),
    ("Conv", [(3, 20, 12, 12), (50, 20, 5, 5), (50,)], {}),
    ("Conv", [(2, 17, 14, 11), (141, 17, 5, 5)], {"pads": [1, 0, 0, 1]}),
    ("Conv", [(2, 33, 9, 13), (19, 33, 5, 5)], {"pad": 2}),
    ("Conv", [(2, 67, 9, 10), (45, 67, 3, 3)], {}),
    ("Conv", [(2, 24, 9, 9), (36, 6, 1, 1), (36,)], {"group": 4}),
    ("ChannelShuffle", [(2, 5, 5, 36)], {"group": 4, "order": "NHWC"}),
    ("MaxPool", [(1, 131, 31, 29)], {"kernel": 3, "stride": 2, "pad": 1}),
    ("AveragePool", [(7, 19, 30, 30)], {"kernel": 3, "pad": 1}),
    ("Softmax", [(3, 20_001)], {}),
    ("Softmax", [(9001, 3)], {}),
    ("Mul", [(301, 3, 700), (3, 1)], {}),
    ("Add", [(700, 1031), (1031,)], {}),
]


def check(name, shapes, args, dtype, threads):
    rng, net = np.random.default_rng(0), og.Net()
    feeds = {f"x{i}": rng.standard_normal(shape).astype(dtype) for i, shape in enumerate(shapes)}
    y = net.add(name, list(feeds), **args)
    feeds["dy"] = rng.standard_normal(net.infer(feeds)[y].shape).astype(dtype)
    outputs = [y, *net.add_gradient_ops({y: "dy"}).values()]
    step = og.Workspace(threads=threads).compile(net, outputs)
    for got, want in zip(step(feeds), oracle.evaluate(net, outputs, feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=20 * np.finfo(dtype).eps * np.abs(want).max())
