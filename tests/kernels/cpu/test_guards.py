"""Kernels stay inside their buffers. `test_records.py` also runs every operator between guards."""

import random

import numba
import numpy as np
import pytest

import opgraph as og
from tests.support import random_nets
from tests.support.nets import assert_same_blobs, batch, evaluate, trainer


def test_a_write_outside_a_buffer_names_the_operator():
    stray = og.operator("Stray", doc="Misses.", inputs={"x": "A vector."}, outputs={"y": "Its copy."})
    stray.shape(lambda args, x: x)

    @stray.kernel(device="cpu")
    @numba.njit(boundscheck=False)
    def copy_askew(x, y):
        for i in range(len(x)):
            y[i + 1] = x[i]

    net = og.Net()
    with pytest.raises(og.Error, match=r"Stray.*outside a buffer of 5 float32"):
        evaluate(net, [net.Stray("x")], {"x": np.ones(5, "f4")}, check_memory=True)


def test_training_gives_the_same_bits():
    (_, guarded, guarded_step), (_, plain, plain_step) = trainer(check_memory=True), trainer()
    for size in (1, 7, 33):
        assert guarded_step(batch(size)) == plain_step(batch(size))
    assert_same_blobs(dict(guarded), dict(plain))


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    ("type", "shapes", "args"),
    [
        ("FC", [(67, 301), (129, 301), (129,)], {}),
        ("FC", [(1, 1031), (257, 1031), (257,)], {}),
        ("BatchMatMul", [(5, 33, 17), (5, 17, 65)], {}),
        ("Conv", [(3, 19, 23, 21), (35, 19, 3, 3), (35,)], {"pad": 1}),
        ("Conv", [(5, 33, 30, 29), (17, 33, 3, 3)], {}),
        ("Conv", [(3, 3, 37, 31), (21, 3, 7, 7), (21,)], {"pad": 3, "stride": 2}),
        ("Conv", [(3, 19, 23, 21), (19, 1, 3, 3)], {"pad": 1, "group": 19}),
        ("Conv", [(2, 21, 13, 11), (15, 7, 1, 1)], {"group": 3}),
        ("MaxPool", [(3, 19, 23, 21)], {"kernel": 3, "stride": 2, "pad": 1}),
        ("Softmax", [(131, 1031)], {}),
        ("Transpose", [(259, 517)], {}),
    ],
)
def test_large_awkward_sizes_on_three_threads(type, shapes, args, trains, rng):
    net, blobs = og.Net(), {f"x{i}": rng.standard_normal(shape, "f4") for i, shape in enumerate(shapes)}
    outputs = [net.Tanh(net.add(type, list(blobs), **args))]
    outputs += net.add_gradient_ops(outputs[0], list(blobs)).values() if trains else []
    results = []
    for check_memory in (True, False):
        ws = og.Workspace(threads=3, check_memory=check_memory)
        ws.update(list(blobs.items())[1:])
        results.append(dict(zip(outputs, ws.compile(net, outputs)({"x0": blobs["x0"]}), strict=True)))
    assert all(np.isfinite(each).all() for each in results[0].values())
    assert_same_blobs(*results)


@pytest.mark.parametrize("seed", range(20))
def test_random_nets(seed):
    random_nets.check(random.Random(seed), [1, 3, 7, 9, 15, 17], check_memory=True)


def test_it_is_for_the_cpu():
    with pytest.raises(og.Error, match="compute-sanitizer"):
        og.Workspace("cuda", check_memory=True)
