"""Where tensor code goes beyond NumPy: weak dtypes, constants among inputs, and free sizes."""

import numpy as np
import pytest

import opgraph as og
from tests.support.nets import evaluate, f32

m = og.math
FEEDS = {"x": f32(*range(24)).reshape(2, 3, 4), "i": np.array([[1, -100, 0], [2, 2, -100]], "i4")}


@pytest.fixture
def scope():
    net = og.Net()
    x, i = net.input("x", ("b", "t", 4)), net.input("i", ("b", "t"), "int32")
    return {"net": net, "x": x, "i": i, "b": x.shape[0], "t": x.shape[1], "m": m, "np": np, "og": og}


@pytest.mark.parametrize(
    ("code", "dtype"),
    [
        ("x * np.ones(4)", "f4"),
        ("x * np.float64(2)", "f4"),
        ("x[..., 0] * i", "f4"),
        ("x[..., 0] * m.sin(i / 7)", "f4"),
        ("x.sum() / ((i > 0).sum() + 1e-9)", "f4"),
        ("x * m.where(x > 0, 0.1, 0.2)", "f4"),
        ("x / t**0.5 + m.zeros((b, 1, 4))", "f4"),
        ("net.FC([m.ones((b, 4)), x[0]])", "f4"),
        ("x * x.astype('float64')", "f8"),
        ("x[..., 0] * (i / 7).astype('float64')", "f8"),
        ("net.Relu(i / 7)", "f4"),
        ("x[0, 0, 0] * m.asarray([i[0, 0] / 2, 1.0])", "f4"),
        ("i / 7", "f8"),
        ("i * np.int64(2)", "i8"),
        ("i + t", "i4"),
        ("i.sum()", "i8"),
        ("net.Where([x > 0, 1.0, 0.0])", "f4"),
    ],
)
def test_a_float32_net_stays_in_float32(scope, code, dtype):
    y = eval(code, scope)
    assert y.dtype == evaluate(scope["net"], [y], FEEDS)[0].dtype == dtype


@pytest.mark.parametrize(
    ("code", "answer"),
    [
        ("net.NE([i, -100])", "i != -100"),
        ("i.astype('uint8') != -100", "i == i"),
        ("net.Where([x > 5, x, 0.0])", "x * (x > 5)"),
        ("net.Gather([x, 0], axis=1)", "x[:, 0]"),
        ("net.Add([x, [1, 2, 3, 4]])", "x + np.float32([1, 2, 3, 4])"),
        ("og.ops.Relu(x - 3)", "np.maximum(x - 3, 0)"),
        ("(x[..., 0] == i).astype('float32').mean()", "np.float32(0)"),
        ("net.Reshape(x, shape=(b, t, 2, 2))", "x.reshape(2, 3, 2, 2)"),
        ("net.Reshape([x, (b * t, -1)])", "x.reshape(6, 4)"),
        ("net.ConstantFill(shape=(t + 1, 2), value=7)", "np.full((4, 2), 7)"),
        ("net.Range(stop=t)", "np.arange(3)"),
        ("net.Tile(x, tiles=b, axis=1)", "np.tile(x, (1, 2, 1))"),
        ("net.Slice(x, starts=[0, 1], ends=[1, t])", "x[:1, 1:]"),
        ("net.OneHot(i % 3, size=t)", "np.eye(3, dtype='f4')[i % 3]"),
        ("net.constant(np.arange(9))[:t]", "np.arange(3)"),
        ("m.tril(m.ones((t, t), bool))", "np.tri(3, dtype=bool)"),
        ("t - 1 == m.arange(t)", "2 == np.arange(3)"),
        ("i == [1, 2, 0]", "i == [1, 2, 0]"),
        ("m.concatenate([x, x], None)", "np.concatenate([x, x], None)"),
        ("net.add_gradient_ops((x * 0).std(), x)[x]", "x * 0"),
        ("x[:, -b:]", "x[:, -2:]"),
        ("t > m.arange(5)", "3 > np.arange(5)"),
        ("x[m.arange(b), i[:, 0]]", "x[[0, 1], [1, 2]]"),
        ("x[:, i[0, 0] :]", "x[:, 1:]"),
        ("x.var(1, ddof=1)", "x.var(1, ddof=1)"),
    ],
)
def test_constants_and_free_sizes_stand_anywhere(scope, code, answer, tmp_path):
    scope["net"].outputs = [eval(code, scope)]
    og.save(tmp_path / "net.safetensors", scope["net"], {})
    net, _ = og.load(tmp_path / "net.safetensors")
    np.testing.assert_array_equal(evaluate(net, net.outputs, FEEDS)[0], eval(answer, {"np": np, **FEEDS}), strict=True)


def test_free_sizes_keep_their_names(scope):
    x, b, t = scope["x"], scope["b"], scope["t"]
    assert x.reshape(b * t, -1).shape == ("b*t", 4)
    assert x[:, 1:].shape == x[:, :-1].shape == ("b", "t-1", 4)
    assert isinstance(x[:, :2].shape[1], str)  # as t may be 1
    assert [op.type for op in scope["net"].ops] == ["Sizes", "Reshape", "Index", "Index", "Index"]


@pytest.mark.parametrize(
    "formula", [lambda a: a / 2, lambda a: a * np.array([1, 2]), lambda a: a[::-1, None].sum(0), lambda a: a % 2]
)
@pytest.mark.parametrize("a", [f32(3, -7), np.array([3, -7])])
def test_an_undeclared_blob_gives_the_same_values(formula, a):
    net = og.Net()
    np.testing.assert_array_equal(evaluate(net, [formula(net.Copy("a"))], {"a": a})[0], formula(a))


def test_a_layer_on_scaled_pixels_is_float32():
    net = og.Net()
    assert og.layers.fc(net, net.input("pixels", ("n", 4), "uint8") / 255, "fc", 2).dtype == "f4"


def test_rows_of_a_table_keep_their_sparse_gradient(scope):
    net, table = scope["net"], scope["net"].param("table", (5, 2))
    assert len(net.add_gradient_ops(table[abs(scope["i"])].sum(), table, sparse=True)[table]) == 2


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x[x > 0]", "og.math.where"),
        ("x[0.5]", "an index is"),
        ("x[0, 0, 4]", "index 4 is out of range"),
        ("x[0, 0, 0, 0]", "more indices"),
        ("x[::0]", "must not be 0"),
        ("x[:, 1:] * np.ones(3)", "do not broadcast"),
        ("net.Add([i, 0.5])", "cannot hold"),
        ("net.Softmax(x, axis=t)", "must be fixed"),
        ("x / net.spec(x).shape[0]", "from a blob's `.shape`"),
        ("range(t)", "fixed size"),
        ("x.squeeze()", "say which axes"),
        ("x.swapaxes(0, 3)", "out of range"),
        ("np.where(x > 0, 1, 2)", "og.math"),
        ("1 if x.any() else 0", "og.math.where"),
        ("1 if net.GT([x, 0]) else 0", "og.math.where"),
        ("m.broadcast_to(x, (b, t, 1))", "does not broadcast"),
        ("[net.Flatten(x, x), m.arange(t)]", "overwritten"),
    ],
)
def test_a_mistake_is_named(scope, code, message):
    with pytest.raises(og.Error, match=message):
        eval(code, scope)


def test_a_failed_expression_leaves_no_cast_or_constant_behind():
    net = og.Net()
    with pytest.raises(og.ShapeError):
        net.input("i", (3,), "int32") * np.ones(5)
    assert net.ops == []


def test_rolling_along_a_free_size_that_may_be_0():
    net = og.Net()
    step = og.Workspace().compile(net, [m.roll(net.input("x", ("n",)), 2, 0)])
    for size in (5, 0, 1, 3):
        x = np.arange(size, dtype="float32")
        np.testing.assert_array_equal(step({"x": x})[0], np.roll(x, 2))
