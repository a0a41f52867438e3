"""The passes that exist for speed: that they apply, and that they change no answer."""

import re

import numpy as np
import pytest

import opgraph as og
from tests.support.nets import f32
from tests.support.plans import steps


def test_packed_weights_follow_their_source():
    net, update, ws = og.Net(), og.Net(), og.Workspace()
    step, feeds = ws.compile(net, [net.FC(["x", net.Negative("w")])]), {"x": f32([1, 1], [2, 2])}
    update.Scale("w", "w", scale=2)

    def result():
        return step(feeds)[0][0, 0]

    ws["w"] = f32([1, 2], [0, 0])
    assert (result(), result()) == (-3, -3)
    assert "pack" not in re.findall(r"\w+", step.explain())
    assert "Weights are prepared" in step.explain()
    ws["w"] = f32([2, 2], [0, 0])
    assert result() == -4
    ws.compile(update, [])()
    assert result() == -8
    assert step({"x": f32([1, 0])})[0][0, 0] == -4
    assert step({**feeds, "w": f32([5, 5], [0, 0])})[0][0, 0] == -10
    storage = ws.storage("w")
    assert result() == -8
    storage[...] = 7
    assert result() == -14


def test_a_step_does_its_work_even_if_all_its_inputs_are_stored():
    net, ws = og.Net(), og.Workspace()
    ws.update(x=np.ones((4, 4), "f4"), w=np.ones((4, 4), "f4"))
    assert "FC + Tanh" in ws.compile(net, [net.Tanh(net.FC(["x", "w"]))]).explain()


def test_a_shared_weights_gradient_is_one_product(rng):
    net = og.Net()
    h, w = net.input("h", (2, 9)), net.input("w", (9, 9))
    for _ in range(5):
        h = net.Tanh(net.FC([h, w]))
    rows = steps(net, [net.add_gradient_ops(h, [w])[w]], rng)
    assert sum("gemm 9x" in row for row in rows) == sum("gemm 9x10x9" in row for row in rows) == 1
    assert sum(" pack " in row for row in rows) == 2


def test_looked_up_rows_are_summed_where_they_lie():
    net, ws = og.Net(), og.Workspace(seed=0)
    table = net.param("table", (50, 4))
    og.optim.SGD().minimize(net, net.Sqr(net.SparseLengthsSum([table, "ids", "lengths"])))
    ws.run(net.init)
    assert " take " not in ws.compile(net, []).explain({"ids": [1, 2, 3], "lengths": [1, 2]})


@pytest.mark.parametrize("threads", [2, 16, 64])
@pytest.mark.parametrize(("channels", "side", "kernel", "family"), [(64, 56, 3, "winograd"), (256, 28, 1, "gemm")])
def test_one_image_divides_among_many_threads(channels, side, kernel, family, threads):
    net = og.Net()
    y = net.Conv(
        [net.input("x", (1, channels, side, side)), net.input("w", (4 * channels, channels, kernel, kernel))],
        pad=kernel // 2,
    )
    rows = og.Workspace(threads=threads).compile(net, [y]).explain().splitlines()
    (tasks,) = (int(row.split()[-2]) for row in rows if f"{family} {side * side}x" in row)
    assert tasks >= 0.8 * threads
