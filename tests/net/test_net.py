import copy

import numpy as np
import pytest

import opgraph as og
from tests.support.nets import batch, evaluate, f32, mlp, trainer


def test_outputs_are_named_counted_or_fresh():
    net = og.Net()
    assert net.Sin("x", "y") == "y"
    assert len({net.Sin("x"), net.Sin("x"), *net.SoftmaxWithLoss(["x", "label"], 2)}) == 4
    assert isinstance(net.Sin(["x"], ["y"]), og.Blob)


def test_blob_arithmetic():
    net = og.Net()
    x, w = net.input("x", (2, 2), "float64"), net.input("w", (2, 2), "float64")
    y = (1 - x) @ w / 3 + np.float32(2) * x**2 - (-w) * "x"
    a, b = np.arange(4.0).reshape(2, 2), np.eye(2) + 1
    np.testing.assert_allclose(evaluate(net, [y], {"x": a, "w": b})[0], (1 - a) @ b / 3 + 2 * a**2 + b * a)


def test_a_blob_is_also_a_string():
    x = og.Net().input("x", (1,))
    assert (x + "_w", "my_" + x, f"{x}", copy.deepcopy(x)) == ("x_w", "my_x", "x", "x")


def test_printing():
    text = str(mlp())
    assert "input x: float32[batch, 6]" in text
    assert "prob, loss = SoftmaxWithLoss(scores, label)" in text


def test_an_error_names_the_operator_the_blobs_and_the_line():
    net = og.Net()
    x, w = net.input("h1", ("batch", 128)), net.param("w2", (10, 256))
    with pytest.raises(
        og.ShapeError, match=r"FC 'fc2' \(operator 0, added at .*test_net.py:\d+\): input 'h1'.* 128 .*'w2'.* 256"
    ):
        net.FC([x, w], name="fc2")
    assert net.ops == []


def test_a_late_error_names_the_line_too():
    net = og.Net()
    net.Add(["a", "b"], "c")
    with pytest.raises(og.ShapeError, match=r"Add \(operator 0, added at .*test_net.py:\d+\).*'a'.*'b'"):
        evaluate(net, ["c"], {"a": f32(1, 2), "b": f32(1, 2, 3)})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda net: net.Tahn("x"), "Did you mean 'Tanh'"),
        (lambda net: net.add("Tahn", "x"), "Did you mean 'Tanh'"),
        (lambda net: net.Sin(["x", "x"]), "wants 1 inputs"),
        (lambda net: net.Sin("x", 2), "wants 1 outputs"),
        (lambda net: net.SoftmaxWithLoss(["x", "label"], ["a", "a"]), "one name"),
        (lambda net: net.Sin([None]), "must hold real numbers"),
        (lambda net: net.Sin("label"), "'label'.* must be float32 or float64"),
        (lambda net: net.Scale("x", scale="big"), "argument 'scale' is 'big'"),
        (lambda net: net.Sin("x", engine="tunde"), "Did you mean 'tuned'"),
        (lambda net: net.input("x", (2,)), "has 'x' already"),
        (lambda net: net.param("p", ("batch",)), "argument 'shape'"),
        (lambda net: net.prune(["porb"]), "Did you mean 'prob'"),
        (lambda net: net.infer({"x": (2, 7)}), "declared with shape"),
        (lambda net: net.infer({"lable": (2,)}), "Did you mean 'label'"),
        (lambda net: net.inputs.popitem()[0] + {}, "must hold real numbers"),
        (lambda net: og.layers.fc(net, "unknown", "fc", 3), "needs the shape of 'unknown'"),
    ],
)
def test_a_mistake_is_refused_and_changes_nothing(mistake, message):
    net = mlp()
    before = net.definition
    with pytest.raises(og.Error, match=message):
        mistake(net)
    assert net.definition == before


def test_prune_keeps_only_what_is_needed():
    net, ws, _ = trainer()
    hidden = net.prune(["hidden"])
    assert [op.type for op in hidden.ops] == ["FC", "Tanh"]
    assert (hidden.params, list(hidden.inputs), hidden.outputs) == (["hidden_w", "hidden_b"], ["x"], ["hidden"])
    assert [op.outputs for op in hidden.init.ops] == [("hidden_w",), ("hidden_b",)]
    assert ws.compile(hidden)(batch())[0].shape == (16, 8)  # the label is accepted, though nothing reads it


def test_inference_needs_no_label_for_probabilities():
    net, ws, _ = trainer()
    (prob,) = ws.compile(net.for_inference(["prob"]))({"x": batch()["x"]})
    np.testing.assert_allclose(prob.sum(1), 1, rtol=1e-6)


def test_prune_keeps_recurrent_state_but_no_update_built_by_hand():
    net = og.Net()
    h = net.state("h", (1,))
    y = net.Add([h, "w"], "y")
    net.Copy(y, h)
    grads = net.add_gradient_ops(y, ["w"])
    net.Sub(["w", grads["w"]], "w")
    ws = og.Workspace()
    ws["w"] = f32(2)
    ws.run(net.init)
    step = ws.compile(net.prune([y]))
    assert [step()[0].item() for _ in range(3)] == [2, 4, 6]


def test_a_net_without_its_weights_infers_what_it_can():
    net = og.Net()
    net.FC([net.Conv(["x", "w", "b"], "features", kernel=3, stride=2), "fc_w"], "scores")
    specs = net.infer({"x": (2, 3, 9, 7)})
    assert (specs["features"].shape, specs["scores"].shape) == ((2, "w_0", 4, 3), (2, "fc_w_0"))
    with pytest.raises(og.UnknownNameError, match="the shape of 'x' is unknown"):
        net.infer()
