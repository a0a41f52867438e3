"""One plan for every size."""

import random

import numba
import numpy as np
import pytest

import opgraph as og
from tests.support import oracle, random_nets, records
from tests.support.counting import counting_plans
from tests.support.nets import batch, f32, trainer

EDGES = [7, 2, 3, 8, 9, 15, 16, 17, 31, 33, 64, 65, 127, 129, 255, 256, 257, 600]
TINY = [(0, 5), (1, 1), (1, 9), (4, 1), (1, 30)]


def check(net, outputs, shapes, **options):
    """Runs one step on each set of shapes, against the oracle. Returns how many plans that took."""
    rng, ws = np.random.default_rng(0), og.Workspace(seed=0, **options)
    ws.run(net.init)
    step, stored = ws.compile(net, outputs), dict(ws)
    with counting_plans() as plans:
        for each in shapes:
            feeds = {blob: rng.standard_normal(shape, "f4") for blob, shape in each.items()}
            for got, want in zip(step(feeds), oracle.evaluate(net, outputs, stored | feeds), strict=True):
                np.testing.assert_allclose(got, want, rtol=0, atol=3e-5 * max(1, abs(want).max(initial=0)), strict=True)
    return len(plans)


def with_gradients(net, y):
    return [y, *net.add_gradient_ops(net.SumSqrElements(y, average=True), [*net.params, *net.inputs]).values()]


@pytest.mark.parametrize("options", [{}, {"threads": 5}, {"threads": 3, "check_memory": True}], ids=str)
def test_a_transformer_block_at_any_batch_and_length(options):
    net = og.Net()
    x = net.input("x", ("batch", "length", 24))
    h = x + og.layers.attention(net, og.layers.layer_norm(net, x, "norm"), "attention", heads=3, causal=True)
    outputs = with_gradients(net, og.layers.fc(net, net.Gelu(h), "fc", 40, axis=-1))
    assert check(net, outputs, [{"x": (2 + length % 3, length, 24)} for length in EDGES[:-3]], **options) == 1
    assert check(net, outputs, [{"x": (*each, 24)} for each in TINY], **options) == 4


@pytest.mark.parametrize("options", [{}, {"threads": 3, "check_memory": True}], ids=str)
def test_a_convolutional_net_at_any_height_and_width(options):
    net = og.Net()
    h = net.input("x", ("batch", 24, "height", "width"))
    h = net.Tanh(og.layers.conv(net, h, "winograd", 24, kernel=3, pad=1))
    h = net.MaxPool(og.layers.conv(net, h, "depthwise", 24, kernel=3, pad=1, group=24), kernel=2, stride=2)
    h = net.AveragePool(og.layers.conv(net, h, "pointwise", 9, kernel=1), kernel=3, pad=1)
    outputs = with_gradients(net, net.UpsampleBilinear(net.ResizeNearest(h, height_scale=2.0), width_scale=1.5))
    sides = [(24, 20), (6, 8), (8, 34), (18, 6), (40, 38), (12, 12)]
    assert check(net, outputs, [{"x": (2 + h % 4, 24, h, w)} for h, w in sides], **options) == 1
    assert check(net, outputs, [{"x": (2, 24, h + 1, w - 1)} for h, w in [*sides, (2, 3)]], **options) <= 2


@pytest.mark.parametrize("options", [{"threads": 2}, {"threads": 16, "check_memory": True}], ids=str)
@pytest.mark.parametrize("weight", ["fed", "stored"])
def test_a_product_at_the_edges_of_its_blocks(options, weight):
    net, choices = og.Net(), random.Random(0)
    if weight == "fed":
        y = net.MatMul([net.input("a", ("m", "k")), net.input("b", ("k", "n"))])
        sizes = [[choices.choice(EDGES) for _ in range(3)] for _ in range(30)]
        shapes = [{"a": (m, k), "b": (k, n)} for m, k, n in [(100, 100, 100), *sizes, (3, 6000, 5)]]
    else:
        y, shapes = og.layers.fc(net, net.input("a", ("m", 70)), "fc", 131), [{"a": (m, 70)} for m in EDGES]
    assert check(net, with_gradients(net, y), shapes, **options) == 1


@pytest.mark.parametrize("options", [{}, {"check_memory": True}, {"bypass": "all"}], ids=str)
@pytest.mark.parametrize("seed", range(25))
def test_random_nets(seed, options):
    random_nets.check_with_free_sizes(random.Random(seed), **options)


def samples():
    return [
        pytest.param(name, sample, id=f"{name}-{number}")
        for name, record in records.load_all().items()
        for number, sample in enumerate(record.samples)
        if sample.message is None and any(x.ndim for x in sample.inputs)
    ]


@pytest.mark.parametrize(("name", "sample"), samples())
def test_every_operator_with_all_its_sizes_free(name, sample):
    """Its inputs are repeated along the axes that have some one size, for as long as the operator takes that."""
    net = og.Net()
    inputs = {f"x{i}": x.astype("f4") if x.dtype == "f8" else x for i, x in enumerate(sample.inputs)}
    for blob, x in inputs.items():
        net.input(blob, [f"n{size}" if size > 1 else size for size in x.shape], x.dtype)
    try:
        outputs = np.atleast_1d(net.add(name, list(inputs), sample.outputs, **sample.args)).tolist()
    except og.Error:  # it wants some size declared, so they become free by changing
        net = og.Net()
        outputs = np.atleast_1d(net.add(name, list(inputs), sample.outputs, **sample.args)).tolist()
    ws = og.Workspace(seed=0)
    step, start = ws.compile(net, outputs), ws.checkpoint()
    for size in [None, *sorted({size for x in inputs.values() for size in x.shape if size > 1})]:
        feeds = {blob: np.tile(x, [2 if each == size else 1 for each in x.shape]) for blob, x in inputs.items()}
        ws.update(start)
        try:
            wanted = og.Workspace(seed=0).compile(fixed := og.Net.from_definition(undeclared(net)), outputs)(feeds)
        except og.Error:
            with pytest.raises(og.Error):
                step(feeds)
            continue
        for got, want in zip(step(feeds), wanted, strict=True):
            np.testing.assert_allclose(got, want, rtol=2e-5, atol=2e-6, strict=True, err_msg=str(fixed))


def undeclared(net):
    """A step's first plan for this has no free sizes."""
    return net.definition.model_copy(update={"inputs": {}})


def test_sizes_that_were_not_declared_become_free_when_they_change():
    net = og.Net()
    y = net.ReduceMean(net.Sin("x") * net.Exp("w"), axes=[0])
    assert check(net, [y], [{"x": (n, 5), "w": (n, 1)} for n in EDGES]) == 2


def test_plans_grow_with_the_logarithm_of_the_size():
    net = og.Net()
    assert check(net, [net.Sin(net.input("x", ("n",)))], [{"x": (2**power,)} for power in range(1, 21)]) == 3


def test_run_and_eager_calls():
    net, ws = og.Net(), og.Workspace()
    net.ReduceSum(net.Relu("x", "h"), "y", axes=[1])
    with counting_plans() as plans:
        for n in range(2, 40):
            ws.run(net, {"x": np.ones((n, 3), "f4")})
            assert (ws["h"].shape, ws.spec("y").shape, ws["y"].sum()) == ((n, 3), (n, 1), 3 * n)
        assert len(plans) <= 4
        plans.clear()
        assert [og.ops.Scale(np.ones(n), scale=1.25).sum() for n in range(2, 40)] == [1.25 * n for n in range(2, 40)]
        assert len(plans) <= 2


def test_training_matches_steps_that_are_planned_for_each_size():
    (net, ws, step), (_, other, _) = trainer(), trainer()
    fixed = og.Net.from_definition(undeclared(net))
    with counting_plans() as plans:
        losses = [step(batch(size))[0].item() for size in EDGES]
    assert len(plans) == 1
    assert losses == pytest.approx([other.compile(fixed, ["loss"])(batch(size))[0].item() for size in EDGES], rel=1e-5)
    np.testing.assert_allclose(ws["hidden_w"], other["hidden_w"], atol=1e-6)


def test_arithmetic_on_shapes_splits_no_plan():
    net = og.Net()
    x = net.input("x", ("a", "b", 6))
    a, b, channels = net.Split(net.Shape(x), 3, axis=0)
    y = net.Reshape([x, net.Concat([a * b * 2, channels // 2], axis=0)])
    assert net.infer()[y].shape == ("2*a*b", 3)
    outputs = [y * net.Cast(b, to="float32"), net.Range([a, a + b])]
    assert check(net, outputs, [{"x": (n, 70 - n, 6)} for n in EDGES[:12]]) == 1


def test_errors_and_explanations_have_the_numbers_of_the_call():
    net = og.Net()
    step = og.Workspace().compile(net, [net.Gather([net.input("x", ("n", 2)), net.input("ids", (1,), "int64")])])
    step({"x": np.ones((9, 2)), "ids": [8]})
    with pytest.raises(og.DataError, match=r"is 8 at .*, but must be from -5 to 4"):
        step({"x": np.ones((5, 2)), "ids": [8]})
    _, _, step = trainer()
    step(batch(16))
    assert "gemm 23x6x8" in step.explain(batch(23))
    assert any(
        each.kernel.startswith("gemm 23x6x8") and type(each.flops) is int for each in step.profile(batch(23)).steps
    )


def test_a_size_that_is_fed_is_free_too():
    net = og.Net()
    step = og.Workspace().compile(net, [net.ReduceSum(net.Range(["count"]))])
    with counting_plans() as plans:
        assert [step({"count": np.array(n)})[0].item() for n in EDGES] == [sum(range(n)) for n in EDGES]
    assert len(plans) == 2


def fill_positive(x, y):
    found = np.flatnonzero(x > 0)
    y[: found.size] = found
    return found.size


@pytest.mark.parametrize("way", ["value", "count", "compiled count"])
def test_sizes_that_depend_on_data_take_no_plan_for_new_values(way, rng):
    op = og.operator("Positive", inputs={"x": "A vector."}, outputs={"y": "Indices."}, differentiable=False)
    if way == "value":
        op.shape(lambda args, x: og.TensorSpec("k" if x.value is None else (x.value > 0).sum(), "int64"))
        op.kernel()(lambda x, y: np.copyto(y, np.flatnonzero(x > 0)))
    else:
        op.shape(lambda args, x: og.TensorSpec(og.at_most(x.size), "int64"))
        op.kernel()(fill_positive if way == "count" else numba.njit(fill_positive))
    net = og.Net()
    x = net.input("x", ("n",))
    loss = net.SumSqrElements(net.Gather([x, net.Positive(net.Negative(x))]))
    step = og.Workspace().compile(net, [net.add_gradient_ops(loss)[x]])
    with counting_plans() as plans:
        for x in [*(rng.standard_normal(50 + n, "f4") for n in range(40)), f32(1, 2, 3), f32(1, -2)]:
            np.testing.assert_array_equal(step({"x": x})[0], 2 * np.minimum(x, 0))
    assert len(plans) <= 8


@pytest.mark.parametrize("compile", [lambda kernel: kernel, numba.njit])
@pytest.mark.parametrize(("kernel", "message"), [(lambda x, y: 4, "is 4, but must be"), (lambda x, y: None, "a count")])
def test_a_bad_count_is_refused(compile, kernel, message):
    op = og.operator("Miscounts", inputs={"x": "A vector."}, outputs={"y": "Some of it."})
    op.shape(lambda args, x: x.with_shape([og.at_most(x.size)]))
    op.kernel()(compile(kernel))
    with pytest.raises(og.Error, match=f"Miscounts.*{message}"):
        og.call("Miscounts", f32(1, 2, 3))


def test_users_rules_get_plain_integers_and_share_a_plan():
    op = og.operator("Looked", inputs={"x": "A vector."}, outputs={"y": "Ones."})

    @op.shape
    def shape(args, x):
        if isinstance(x.size, int) and x.size == 7:
            raise og.ShapeError("7 is unlucky")
        return x.with_shape([{4: 9, 5: 2}.get(x.size, 3)] if type(x.size) is int else ["some"])

    op.kernel()(lambda x, y: y.fill(1))
    op.kernel(engine="even", declines=lambda args, x: None if x.size in {2, 4, 6} else "odd")(lambda x, y: y.fill(2))
    net = og.Net()
    step = og.Workspace(engine="even").compile(net, [net.Looked(net.input("x", ("n",)))])
    with counting_plans() as plans:
        assert [step({"x": np.ones(n)})[0].sum() for n in (4, 5, 6, 9, 2, 11)] == [18, 2, 6, 3, 6, 3]
    assert len(plans) == 2
    with pytest.raises(og.ShapeError, match="unlucky"):
        step({"x": np.ones(7)})


def test_a_users_rule_is_called_once_for_each_size():
    op, asked = og.operator("Asked", inputs={"x": "A vector."}, outputs={"y": "Ones."}), []
    op.shape(lambda args, x: x)
    op.kernel(declines=lambda args, x: asked.append(x.size))(lambda x, y: y.fill(1))
    net = og.Net()
    step = og.Workspace().compile(net, [net.Asked(net.input("x", ("n",)))])
    for n in (4, 5, 4, 5):
        step({"x": np.ones(n)})
    assert asked == [4, 5]


def test_a_constant_of_a_free_size_is_an_output_beside_a_result_that_the_data_sizes():
    net = og.Net()
    x = net.input("x", ("n", 1, "h", "w"))
    priors = net.PriorBox([x, x], min_sizes=[2.0])
    moves, scores = (net.Flatten(net.Concat([x] * count, axis=1)) for count in (4, 2))
    step = og.Workspace().compile(net, [priors, net.DetectionOutput([moves, scores, priors], num_classes=2)])
    for side in (2, 3):
        corners = [[j - 0.5, i - 0.5, j + 1.5, i + 1.5] for i in range(side) for j in range(side)]
        boxes = step({"x": np.ones((1, 1, side, side), "f4")})[0][0, 0]
        np.testing.assert_allclose(boxes, np.ravel(corners) / side, rtol=1e-6)
