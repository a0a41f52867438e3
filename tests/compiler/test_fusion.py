import re

import numpy as np
import pytest

import opgraph as og
from tests.support.counting import kernel_counts
from tests.support.plans import steps


def test_forward_backward_and_a_trailing_reduction_are_one_loop(rng):
    net = og.Net()
    x = net.input("x", (10000,))
    loss = net.SumElements(net.Sqr(net.Tanh(net.Sin(x)) * net.Sigmoid(x) + net.Exp(-net.Abs(x))), average=True)
    loop, division = steps(net, [loss, net.add_gradient_ops(loss)[x]], rng)
    assert "map and sum 10000" in loop
    assert "scalar" in division


def test_several_outputs_and_broadcasts_are_one_loop(rng):
    net = og.Net()
    h = net.input("x", (5, 19)) * net.input("row", (19,)) + net.input("column", (5, 1))
    assert len(steps(net, [net.Sin(h), net.Relu(h), h], rng)) == 1


def test_common_subexpressions_are_merged(rng):
    net = og.Net()
    x = net.input("x", (4, 4))
    assert sum("gemm" in row for row in steps(net, [net.Tanh(x @ x) + net.Tanh(x @ x)], rng)) == 1


def test_constants_are_folded(rng):
    net = og.Net()
    table = net.GivenTensorFill(shape=[2, 2], values=[1, 2, 3, 4])
    (row,) = steps(net, [net.input("x", (2, 2)) + net.Sin(table @ table)], rng)
    assert row.split()[2:4] == ["Add", "map"]


@pytest.mark.parametrize(("name", "weights"), [("FC", (7, 50)), ("Conv", (7, 2, 3, 3))])
def test_an_activation_runs_in_the_epilogue(rng, name, weights):
    net = og.Net()
    y = net.Elu(net.add(name, [net.input("x", (3, 2, 5, 5)), net.input("w", weights), net.input("b", (7,))]))
    (row,) = (row for row in steps(net, [y], rng) if "gemm" in row)
    assert f"{name} + Elu" in row
    assert "with epilogue" in row


def test_changing_a_scalar_compiles_nothing(python):
    code = """
        for alpha, beta in [(2, 3), (1, 0), (0, 0), (5, 5)]:
            net = og.Net()
            y = net.Elu(net.Linear("x", alpha=alpha, beta=beta), alpha=alpha) * beta
            og.Workspace().compile(net, [y, net.add_gradient_ops(y)["x"]])({"x": np.ones(9, "f4")})
            count_kernels()
    """
    first, *later = kernel_counts(python, code)
    assert first
    assert later == [0] * 3


def test_in_place_needs_no_memory():
    net, ws = og.Net(), og.Workspace()
    net.Tanh("x", "x")
    ws["x"] = np.ones(2**20, "f4")
    assert "1 steps, with 0.000 MiB" in ws.compile(net, []).explain()


def test_the_forward_pass_keeps_a_slope_rather_than_its_parts(rng):
    net = og.Net()
    x = net.input("x", (60, 8))
    y = net.Gelu(x @ net.input("w", (8, 16)) + 1) @ net.input("v", (16, 8))
    assert any("Gelu + GeluGradient" in row for row in steps(net, [net.add_gradient_ops(net.Sqr(y))[x]], rng))


def test_an_epilogue_stores_each_heads_product_in_its_place(rng):
    net = og.Net()
    heads = net.input("a", (2, 3, 50, 4)) @ net.input("b", (2, 3, 4, 16))
    merged = net.Reshape(net.Transpose(heads, axes=[0, 2, 1, 3]), shape=[100, 48])
    (row,) = steps(net, [net.Concat([merged, merged * 2], axis=1)], rng)[:1]
    assert "gemm 6x50x4x16 with epilogue" in row


def test_an_epilogue_may_overwrite_its_other_input(rng):
    net, ws = og.Net(), og.Workspace()
    net.Add(["total", net.MatMul(["a", "b"])], "total")
    total, a, b = rng.standard_normal((3, 64, 64), "f4")
    ws["total"] = total
    ws.compile(net, [])({"a": a, "b": b})
    np.testing.assert_allclose(ws["total"], total + a @ b, atol=1e-4)


def test_shuffled_channels_go_straight_into_a_padded_image(rng):
    net = og.Net()
    shuffled = net.ChannelShuffle(net.input("x", (1, 5, 5, 12)), group=3, order="NHWC")
    y = net.Conv([shuffled, net.input("w", (12, 3, 3, 4))], group=3, pad=1, order="NHWC")
    assert not any("ChannelShuffle" in row for row in steps(net, [y], rng))


def test_a_bias_gradient_is_summed_where_its_terms_are_computed(rng):
    net = og.Net()
    h = net.input("x", (60, 256))
    for name in ("first", "second", "third"):
        h = net.Tanh(net.FC([h, net.input(f"{name}_w", (256, 256)) / 16, net.input(f"{name}_b", (256,))]))
    grads = net.add_gradient_ops(h, [blob for blob in net.inputs if blob != "x"])
    assert not any(re.search(r"  sum 60x256", row) for row in steps(net, list(grads.values()), rng))
