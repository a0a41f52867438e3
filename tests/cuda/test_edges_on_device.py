"""Faults that users of other frameworks have met, on a real GPU or from `test_without_gpu.py` under the simulator."""

import math
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numba
import numpy as np
import pytest
from numpy import inf, nan

import opgraph as og
from tests.support import nets
from tests.support.nets import batch, f32, trainer

LENGTH = 67  # packs of 16 bytes, and a tail

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("needs_device")]


@pytest.fixture(params=[None, "all"], ids=["fused", "unfused"])
def bypass(request):
    return request.param


@pytest.fixture
def ws(bypass):
    return og.Workspace("cuda", seed=0, bypass=bypass)


def repeated(values, dtype="f4"):
    return np.resize(np.array(values, dtype), LENGTH)


@pytest.mark.parametrize(
    ("name", "args", "inputs", "y", "gradients"),
    [
        ("Tanh", {}, [[-100, 45, 100, inf]], [-1, 1, 1, 1], [0]),
        ("Softplus", {}, [[-100, 0, 100]], [0, 0.6931472, 100], [[0, 0.5, 1]]),
        ("Sigmoid", {}, [[-inf, inf]], [0, 1], [0]),
        ("Relu", {}, [[nan, -1, 0]], [nan, 0, 0], [0]),
        ("Clip", {"min": 0, "max": 6}, [[nan, 7]], [nan, 6], [0]),
        ("Max", {}, [[nan, 1, 2], [1, nan, 2]], [nan, nan, 2], [[0, 0, 1], [1, 1, 0]]),
        ("Sin", {}, [[39800, 1e10]], [0.7428572, -0.487506], [[math.cos(39800), math.cos(1e10)]]),
        ("LeakyRelu", {"alpha": -2}, [[-1, 1]], [2, 1], [[-2, 1]]),
    ],
)
@pytest.mark.parametrize("output", ["y", "x0"], ids=["apart", "in place"])
def test_values_and_gradients(ws, name, args, inputs, y, gradients, output):
    net, feeds = og.Net(), {f"x{i}": repeated(x) for i, x in enumerate(inputs)}
    net.add(name, list(feeds), output, **args)
    results = ws.compile(net, [output, *net.add_gradient_ops(output).values()])(feeds)
    for got, want in zip(results, [y, *gradients], strict=True):
        np.testing.assert_allclose(got, repeated(want), rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_signbit_and_isnan(ws, dtype):
    net = og.Net()
    step = ws.compile(net, [net.Signbit("x"), net.IsNaN("y")])
    for got in step({"x": repeated([-0.0, 0, -1], dtype), "y": repeated([nan, inf, nan], dtype)}):
        np.testing.assert_array_equal(got, repeated([True, False, True]))


@pytest.mark.parametrize(
    ("name", "inputs", "y", "dx"),
    [
        ("SigmoidCrossEntropyWithLogits", [[[-300]], [[1]]], 300, -1),
        ("ReduceL2", [[0, 0]], 0, 0),
        ("ReduceMax", [[1, 2, 2]], 2, [0, 1, 0]),
    ],
)
def test_reductions_at_kinks_and_extremes(ws, name, inputs, y, dx):
    net, feeds = og.Net(), {f"x{i}": f32(*x) for i, x in enumerate(inputs)}
    net.add(name, list(feeds), "y")
    got, gradient = ws.compile(net, ["y", net.add_gradient_ops("y", ["x0"])["x0"]])(feeds)
    np.testing.assert_array_equal(got, y)
    np.testing.assert_array_equal(gradient, dx)


def test_a_needed_output_is_overwritten(ws):
    net = og.Net()
    net.Scale(net.Sigmoid("x", "y"), "y", scale=2)
    (dx,) = ws.compile(net, [net.add_gradient_ops("y")["x"]])({"x": repeated(0)})
    np.testing.assert_array_equal(dx, 0.5)


def test_layers_in_place_have_the_same_gradients(bypass, rng):
    feeds = {"x": rng.standard_normal((2, 3), "f4"), "w": rng.standard_normal((4, 3), "f4"), "b": f32(1, 0, 1, 2)}

    def gradients(rectified, dropped):
        net = og.Net()
        net.Dropout(net.Relu(net.FC(list(feeds), "h"), rectified), dropped)
        outputs = list(net.add_gradient_ops(dropped).values())
        return nets.evaluate(net, outputs, feeds, device="cuda", seed=0, bypass=bypass)

    np.testing.assert_equal(gradients("h", "h"), gradients("rectified", "dropped"))


def test_a_users_name_never_meets_a_generated_one(ws):
    net = og.Net()
    grads = net.add_gradient_ops(net.Mul(["w", "x_grad"]) + net.Scale("x", scale=3))
    ws.update(w=f32(2), x=f32(1), x_grad=f32(5))
    ws.run(net)
    assert (ws[grads["w"]], ws[grads["x"]], ws["x_grad"]) == (5, 3, 5)


def test_adagrad_on_a_row_that_is_looked_up_twice(ws):
    net, ids = og.Net(), [1, 3, 1]
    sparse, dense = (net.param(name, (4, 2), "ConstantFill", value=1.0) for name in ("sparse", "dense"))
    rows = net.Gather([sparse, "ids"]) + net.MatMul(["one_hot", dense])
    og.optim.Adagrad(lr=0.1).minimize(net, net.SumSqrElements(rows))
    ws.run(net.init)
    for _ in range(2):
        ws.run(net, {"ids": ids, "one_hot": np.eye(4, dtype="f4")[ids]})
    assert ws["sparse"][1, 0] < 1
    np.testing.assert_allclose(ws["sparse"], ws["dense"], rtol=1e-6)


NO_IDS, TABLE = np.zeros(0, "i4"), np.ones((3, 2), "f4")


@pytest.mark.parametrize(
    ("name", "inputs", "args"),
    [
        ("Conv", [np.ones((0, 3, 8, 8), "f4"), np.ones((4, 3, 3, 3), "f4")], {}),
        ("MaxPool", [np.ones((0, 3, 4, 4), "f4")], {"kernel": 2}),
        ("Gather", [TABLE, NO_IDS], {}),
        ("ScatterAssign", [TABLE, NO_IDS, TABLE[:0]], {}),
        ("SparseLengthsSum", [TABLE, NO_IDS, np.zeros(2, "i4")], {}),
        ("SoftmaxWithLoss", [TABLE[:0], NO_IDS], {}),
        ("TopK", [TABLE[:0]], {"k": 1}),
    ],
)
def test_empty_tensors_launch_no_empty_grid(ws, name, inputs, args):
    net, feeds = og.Net(), {f"x{i}": x for i, x in enumerate(inputs)}
    y = np.atleast_1d(net.add(name, list(feeds), **args)).tolist()[0]
    outputs = [y, *net.add_gradient_ops(y, [blob for blob, x in feeds.items() if x.dtype == "f4"]).values()]
    for got, want in zip(ws.compile(net, outputs)(feeds), nets.evaluate(net, outputs, feeds), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.slow
@pytest.mark.skipif(bool(numba.config.ENABLE_CUDASIM), reason="needs a GPU")
def test_more_than_two_to_the_31_elements():
    net, x = og.Net(), np.zeros(2**31 + 8, bool)
    x[-1] = True
    (y,) = nets.evaluate(net, [net.Not("x")], {"x": x}, device="cuda")
    assert (np.count_nonzero(y), y[-1]) == (x.size - 1, False)


@pytest.mark.parametrize("channels", [1, 3, 17, 24])
def test_the_padding_of_a_blocked_layout_stays_zero(ws, rng, channels):
    net, x = og.Net(), rng.standard_normal((1, channels, 1, 2), "f4")
    net.Exp(net.Sigmoid(net.Reorder("x", layout="nChw16c")), "y")
    ws.run(net, {"x": x})
    np.testing.assert_allclose(ws["y"], np.exp(1 / (1 + np.exp(-x))), rtol=1e-6)
    assert np.count_nonzero(np.asarray(ws.storage("y"))) == x.size


@pytest.mark.parametrize("row", [5, -6])
def test_a_row_out_of_range_changes_nothing(ws, row):
    net = og.Net()
    table = net.param("table", (5, 2), "ConstantFill", value=1.0)
    og.optim.SGD(lr=0.1).minimize(net, net.SumElements(net.Gather([table, "ids"])))
    ws.run(net.init)
    with pytest.raises(og.DataError, match=rf"is {row} at \[1\], but must be from -5 to 4"):
        ws.run(net, {"ids": [0, row]})
    np.testing.assert_array_equal(ws[table], 1)


@pytest.mark.parametrize(("mode", "message"), [(True, r"-inf at \[1, 0\].* finite"), ("nan", r"nan at \[1, 1\]")])
def test_check_finite(ws, mode, message):
    net, ws.check_finite = og.Net(), mode
    with pytest.raises(og.DataError, match=message):
        ws.compile(net, [net.Log(net.Transpose("x"))])({"x": f32([1, 0], [2, -1])})


def test_four_threads_with_a_workspace_each():
    def train(_):
        step = trainer(device="cuda")[2]
        return [float(*step(batch(2, seed))) for seed in range(2)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(train, range(4))) == [train(None)] * 4


def test_arrays_as_people_have_them(ws):
    net, x = og.Net(), np.arange(6, dtype="f4").reshape(3, 2)
    step = ws.compile(net, [net.Gather([net.input("x", ("batch", 2)), net.input("ids", ("n",), "int32")])])
    read_only, sliced = np.broadcast_to(x, x.shape), x.repeat(2, 1)[:, ::2]
    for form in (x.astype("f8"), x.tolist(), np.asfortranarray(x), sliced, read_only, x.astype(">f4"), x[:2]):
        np.testing.assert_array_equal(step({"x": form, "ids": np.array([1, 0], "i8")})[0], x[[1, 0]], strict=True)


@pytest.mark.parametrize("half", [np.dtype("float16"), np.dtype(ml_dtypes.bfloat16)], ids=str)
def test_halves_are_widened_and_rounded_as_in_numpy(half):
    net, stride = og.Net(), 251 if numba.config.ENABLE_CUDASIM else 1
    bits = np.append(np.arange(0, 2**16, stride), [0x7BFF, 0x7C00, 0x7F7F, 0x7F80, 0x8000]).astype("u2")
    with np.errstate(all="ignore"):
        x = bits.view(half)
        ties = ((x.astype("f8") + (bits + 1).view(half).astype("f8")) / 2).astype("f4")
        near = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, inf)])
        matrix = np.arange(6).reshape(2, 3).astype(half)
        m = net.input("m", matrix.shape, half)
        ys = [net.Cast("x", to="float32"), net.Cast("near", to=half), net.Cast("exact", to=half), m.T, m @ m.T + 0.5]
        feeds = {
            "x": x,
            "near": near,
            "exact": np.array([1 + float(ml_dtypes.finfo(half).eps) / 2 + 2**-40]),
            "m": matrix,
        }
        wanted = [x, near.astype(half), [1 + float(ml_dtypes.finfo(half).eps)], matrix.T, [[5.5, 14.5], [14.5, 50.5]]]
        got = [np.asarray(y) for y in og.Workspace("cuda").compile(net, ys)(feeds)]
        assert [y.dtype for y in got] == ["f4", half, half, half, half]
        for y, want in zip(got, wanted, strict=True):
            np.testing.assert_array_equal(y.astype("f4"), np.asarray(want).astype("f4"))
