"""What newcomers type: it works, or the message says what to write."""

import numpy as np
import pytest

import opgraph as og
from tests.support.nets import f32, mlp


def two_inputs():
    net = og.Net()
    return net, net.input("a", ("batch", 3)), net.input("b", ("batch", 3))


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda net, a, b: net.Sum(a, b), r"net.Sum\(\[a, b\]\)"),
        (lambda net, a, b: net.Add(a, b), "Inputs go in one list"),
        (lambda net, a, b: og.layers.dropout(net, a, 0.1), "third argument is its name"),
        (lambda net, a, b: a[a > 0], "og.math.where"),
        (lambda net, a, b: net.Relu("undeclared").shape, "net.input"),
        (lambda net, a, b: net.BatchNorm2d(a), "'SpatialBN'"),
        (lambda net, a, b: net.eval(), "for_inference"),
        (lambda net, a, b: a.view(-1), r"x.reshape"),
        (lambda net, a, b: a.exp(), "functions are in og.math"),
        (lambda net, a, b: og.math.cat([a, b]), "og.math.concatenate"),
        (lambda net, a, b: og.math.softmx(a), "'softmax'"),
        (lambda net, a, b: bool(a.sum() > 0), "net.while_loop"),
        (
            lambda net, a, b: og.function("Loops")(lambda x: net.scan(lambda y, _: (y, y), x, length=2)[0])(a),
            "hold a loop",
        ),
        (lambda net, a, b: og.testing.check_gradient(two_inputs, 1.0), "Give its name"),
        (lambda net, a, b: og.Workspace().run(net, {"a": [[1, 2, 3], [4]]}), "pad them"),
        (lambda net, a, b: net.blob("aa"), "Did you mean 'a'"),
        (lambda net, a, b: net.input("a", ("batch", 4)), "has 'a' already.*net.blob"),
        (lambda net, a, b: net.infer({"a": (10**30, 3)}), "past the limit"),
        (lambda net, a, b: og.optim.Adam(schedule=0.9), "cosine_decay"),
        (lambda net, a, b: og.Workspace({"a": f32(1)}), "by `update`"),
        (lambda net, a, b: og.Workspace().update((net, {})), "gives a pair"),
        (lambda net, a, b: og.Workspace(check_finite="yes"), "False, True or 'nan'"),
    ],
)
def test_a_mistake_gets_advice(mistake, advice):
    with pytest.raises(og.Error, match=advice):
        mistake(*two_inputs())


def test_overwriting_can_be_asked_for():
    net, a, b = two_inputs()
    assert net.Sum([a], b) == b
    assert (b.shape, str(b)) == (("batch", 3), "b")


def test_a_step_that_lacks_something_says_what_to_do():
    net, ws = og.Net(), og.Workspace()
    y = og.layers.fc(net, net.input("x", (2, 3)), "fc", 1)
    og.optim.SGD().minimize(net, y * net.input("weight", ()))
    loaded = og.Net.from_definition(net.prune(y).definition.model_copy(update={"init": None}))
    with pytest.raises(og.Error, match=r"no 'fc_w' yet.*`ws\.update`"):
        ws.run(loaded, {"x": np.ones((2, 3))})
    ws.run(net.init)
    with pytest.raises(og.Error, match=r"'weight'.*not fed.*for_inference"):
        ws.compile(net, [y])({"x": np.ones((2, 3))})
    with pytest.raises(og.Error, match="To let a size change"):
        ws.run(loaded, {"x": np.ones((5, 3))})


def test_a_blob_is_found_by_its_name():
    net = og.Net.from_definition(two_inputs()[0].definition)
    assert net.blob("a")[:, None].shape == ("batch", 1, 3)


def test_pytorchs_tensors_and_dtypes_are_taken_as_they_are():
    torch = pytest.importorskip("torch")
    net, ws = og.Net(), og.Workspace()
    y = net.input("x", (2,), torch.bfloat16) * net.input("w", (2,), torch.float) + net.input("i", (), torch.long)
    ws["w"] = torch.nn.Parameter(torch.tensor([2.0, 3.0]))
    feeds = {"x": torch.tensor([1.5, -1], dtype=torch.bfloat16, requires_grad=True), "i": 1}
    np.testing.assert_array_equal(ws.compile(net, [y])(feeds)[0], f32(4, -2), strict=True)


def test_a_setting_is_never_ignored():
    with pytest.raises(AttributeError):
        og.Workspace().bypass = "all"


def test_declaring_an_input_again_fixes_its_sizes():
    net = og.Net()
    pooled = net.MaxPool(net.input("image", ("batch", 2, "height", "width")), kernel=2, stride=2)
    with pytest.raises(og.ShapeError, match="declare the net's input again"):
        og.layers.fc(net, pooled, "head", 3)
    with pytest.raises(og.ShapeError, match="MaxPool"):
        net.input("image", ("batch", 2, 1, 1))
    net.input("image", ("batch", 2, 8, 6))
    og.layers.fc(net, pooled, "head", 3)
    assert net.spec("head_w").shape == (3, 24)


def test_an_export_does_not_drop_a_new_last_layer(tmp_path):
    net, ws = mlp().prune(["hidden"]), og.Workspace()
    head = og.layers.fc(net, net.Relu("hidden"), "head", 2)
    ws.run(net.init)
    with pytest.raises(og.DefinitionError, match="leave out the layer after them with 'head_w'"):
        og.save(tmp_path / "tuned.onnx", net, ws)
    net.outputs = [head]
    og.save(tmp_path / "tuned.onnx", net, ws)
    assert og.load(tmp_path / "tuned.onnx")[0].outputs == ["head"]


def test_evaluating_leaves_trainings_random_numbers_alone():
    net = og.Net()
    y, feeds = og.layers.dropout(net, net.input("x", (64,))), {"x": np.ones(64)}
    plain, evaluated = og.Workspace(seed=0), og.Workspace(seed=0)
    evaluated.compile(net.for_inference([y]))(feeds)
    np.testing.assert_array_equal(plain.compile(net, [y])(feeds), evaluated.compile(net, [y])(feeds))


def test_freezing_on_resuming_changes_no_other_parameters_step():
    def last_step(frozen):
        ws = og.Workspace(seed=0)
        for steps, params in ((5, ["a", "b"]), (1, ["b"] if frozen else ["a", "b"])):
            net = og.Net()
            loss = net.SumElements(net.Sqr(net.param("a", (3,))) + net.Sqr(net.param("b", (3,))))
            og.optim.Adam(lr=0.1, schedule=og.optim.exponential_decay(0.5)).minimize(net, loss, params)
            ws.run(net.init)
            for _ in range(steps):
                ws.run(net)
        return ws["b"]

    np.testing.assert_array_equal(last_step(frozen=True), last_step(frozen=False))


def test_a_nan_is_traced_to_the_data_by_a_step_compiled_earlier():
    net, ws = og.Net(), og.Workspace()
    step = ws.compile(net, [net.Softmax(net.Add(["scores", "mask"]), axis=0)])
    feeds = {"scores": f32(1, np.nan), "mask": f32(0, -np.inf)}
    assert np.isnan(step(feeds)[0]).all()
    ws.check_finite = "nan"
    with pytest.raises(og.DataError, match=r"input 'scores' is nan at \[1\], but must be a number"):
        step(feeds)
    assert step({**feeds, "scores": f32(1, 2)})[0].tolist() == [1, 0]
    ws.check_finite = True
    with pytest.raises(og.DataError, match="input 'mask' is -inf"):
        step({**feeds, "scores": f32(1, 2)})


class ScaleArgs(og.schema.Args):
    factor: float = 2.0


@pytest.fixture
def scaled_product():
    op = og.operator("ScaledProduct", doc="a b factor.", args=ScaleArgs, inputs={"a": "", "b": ""}, outputs={"y": ""})
    op.shape(lambda args, a, b: a)
    op.kernel()(lambda a, b, y, factor: np.multiply(a, b * factor, out=y, casting="same_kind"))
    return op


def with_arithmetic(g):
    scaled = g.output_grad(0) * g.args.factor
    return [scaled * g.input(1), -(-scaled / 2 - scaled / 2) * g.input(0)]


def test_a_gradient_maker_has_arithmetic(scaled_product, rng):
    scaled_product.gradient(with_arithmetic)
    inputs = rng.standard_normal((2, 5))
    og.testing.check_operator("ScaledProduct", *inputs, expected=lambda a, b, factor: a * b * factor, orders=2)


def test_the_checkers_name_what_an_operator_lacks(scaled_product, rng):
    inputs = rng.standard_normal((2, 5))
    with pytest.raises(og.GradientError, match="no gradient maker"):
        og.testing.check_operator("ScaledProduct", *inputs)
    with pytest.raises(og.DefinitionError, match=r"must take \(args, a, b\)"):
        scaled_product.shape(lambda a, b: a)
    scaled_product.gradient(with_arithmetic)
    scaled_product.shape(lambda args, a, b: og.TensorSpec(a.shape))
    with pytest.raises(og.Error, match="float32"):
        og.testing.check_gradient("ScaledProduct", *inputs)
