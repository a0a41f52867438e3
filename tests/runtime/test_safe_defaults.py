"""The rules of docs/workspace.md."""

import numpy as np
import pytest

import opgraph as og
from tests.support.nets import assert_same_blobs, batch, f32, mlp, trainer


def test_init_fills_only_what_is_lacking():
    net, ws, step = trainer()
    step(batch())
    trained = dict(ws)
    ws.run(net.init)
    assert_same_blobs(dict(ws), trained)
    del ws["hidden_b"]
    ws.run(net.init)
    assert not ws["hidden_b"].any()
    np.testing.assert_array_equal(ws["hidden_w"], trained["hidden_w"])


def test_init_refuses_a_blob_of_another_shape():
    ws = og.Workspace()
    ws["hidden_w"] = np.ones((2, 2), "f4")
    with pytest.raises(og.Error, match=r"'hidden_w' with shape \(2, 2\).*\(8, 6\)"):
        ws.run(mlp().init)
    assert list(ws) == ["hidden_w"]


def test_a_forgotten_init_is_named():
    with pytest.raises(og.Error, match=r"no 'hidden_w' yet: run `ws.run\(net.init\)`"):
        og.Workspace().run(mlp(), batch())


def test_a_feed_lasts_one_call_and_is_not_changed():
    net, ws, x = og.Net(), og.Workspace(), f32(-1, 2)
    net.Relu(net.input("x", (2,)), "x")
    ws.run(net, {"x": x})
    assert (x.tolist(), ws["x"].tolist()) == ([-1, 2], [0, 2])
    with pytest.raises(og.Error, match=r"input 'x'.* was not fed"):
        ws.run(net)
    ws["x"] = x
    ws.run(net)


def test_a_feed_is_not_stored_and_hides_a_blob_for_one_call():
    net, ws = og.Net(), og.Workspace()
    step = ws.compile(net, [net.Add(["x", "w"])])
    ws["w"] = f32(1)
    assert step({"x": f32(1), "w": f32(10)})[0] == 11
    assert step({"x": f32(1)})[0] == 2
    assert list(ws) == ["w"]


@pytest.mark.parametrize(("name", "message"), [("lable", "Did you mean 'label'"), ("hidden", "computes it")])
def test_an_unknown_feed_is_refused(name, message):
    with pytest.raises(og.Error, match=message):
        trainer()[2]({**batch(), name: f32(1)})


def test_a_free_dimension_has_one_size():
    with pytest.raises(og.Error, match="'batch' is 4 in 'x', but 5 in 'label'"):
        trainer()[2]({"x": batch(4)["x"], "label": batch(5)["label"]})


def test_no_stale_blob():
    net, ws, step = trainer()
    ws["prob"] = f32(0)
    ws.run(net, batch(4))
    assert "hidden" in ws
    step(batch(5))
    assert ws["prob"].shape == (5, 3)
    with pytest.raises(og.Error, match="add it to `outputs`"):
        ws["hidden"]
    ws.run(net, batch(4))
    step(batch(5))
    assert "hidden" not in ws


def test_updates_run_whatever_is_asked_for():
    (net, ws, _), (_, expected, step) = trainer(), trainer()
    assert ws.compile(net, [])(batch()) == ()
    step(batch())
    for name in expected:
        np.testing.assert_allclose(ws[name], expected[name], rtol=1e-5, atol=1e-7)


def test_inference_in_the_same_workspace_trains_nothing():
    net, ws, step = trainer()
    before, measure = dict(ws), ws.compile(net.for_inference(["loss"]))
    (loss,) = measure(batch())
    assert_same_blobs(dict(ws), before)
    assert step(batch())[0] == pytest.approx(loss)
    assert measure(batch())[0] < loss


@pytest.mark.parametrize("bypass", [None, "all"])
@pytest.mark.parametrize("label", [3, -1])
def test_a_refused_step_changes_nothing(bypass, label):
    net, ws = og.Net(), og.Workspace(bypass=bypass)
    net.Iter(net.state("count", (1,), dtype="int64"))
    net.Add([net.state("total", (2, 3)), "x"], "total")
    net.SoftmaxWithLoss(["total", "y"], ["p", "loss"])  # the check comes after both writes, and reads neither
    ws.run(net.init)
    before, x = dict(ws), np.ones((2, 3), "f4")
    for run in (ws.compile(net, ["loss"]), lambda feeds: ws.run(net, feeds)):
        with pytest.raises(og.DataError, match=rf"a label in 'y' is {label} at \[1\], but must be from 0 to 2"):
            run({"x": x, "y": [0, label]})
        assert_same_blobs(dict(ws), before)


def test_state_that_a_check_depends_on_is_staged():
    net, ws = og.Net(), og.Workspace()
    net.SoftmaxWithLoss(["x", net.Iter("label")], ["p", "loss"])
    ws.update(x=np.ones((1, 3), "f4"), label=[0])
    step = ws.compile(net, ["loss"])
    step()
    step()
    with pytest.raises(og.DataError):
        step()
    assert ws["label"] == 2


def test_soft_labels_and_weights_have_gradients():
    net = og.Net()
    net.SoftmaxWithLoss(["x", "label", "weight"], ["p", "loss"], label_prob=True)
    grads = net.add_gradient_ops("loss")
    feeds = {"x": f32([1, 2], [4, 3]), "label": f32([1, 0], [1, 0]), "weight": f32(1, 2)}
    assert all(each.any() for each in og.Workspace().compile(net, [grads["label"], grads["weight"]])(feeds))


def test_a_step_sees_each_way_of_changing_a_blob():
    net, ws = og.Net(), og.Workspace()
    step = ws.compile(net, [net.FC(["x", "w"])])
    feeds = {"x": f32([1, 1])}
    ws["w"] = f32([1, 2])
    assert step(feeds)[0] == 3
    ws["w"] = f32([3, 4])
    assert step(feeds)[0] == 7
    ws.storage("w")[...] = 5
    assert step(feeds)[0] == 10
    ws["w"] = f32([1, 1], [2, 2])
    assert step(feeds)[0].tolist() == [[2, 4]]


def test_state_can_swap():
    net, ws = og.Net(), og.Workspace()
    net.Copy("a", "t")
    net.Copy("b", "a")
    net.Copy("t", "b")
    ws.update(a=f32(1, 2), b=f32(3, 4))
    ws.compile(net, [])()
    assert (ws["a"].tolist(), ws["b"].tolist()) == ([3, 4], [1, 2])


def test_a_feed_may_be_a_blobs_own_storage():
    net, ws = og.Net(), og.Workspace()
    net.Scale("w", "w", scale=2)
    y = net.MatMul(["x", "w"])
    ws["w"] = f32([1])
    assert ws.compile(net, [y])({"x": ws.storage("w")})[0] == 2
