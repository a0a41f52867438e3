import numpy as np
import pytest

import opgraph as og
from tests.support.nets import evaluate, f32


@pytest.fixture
def net():
    net = og.Net()
    h = net.Scale(net.input("x", ("n",)), "h", scale=2, name="double")
    net.Relu(h, h, name="gate")
    net.outputs = [net.Linear(h, "y", beta=1)]
    return net


def y_of(net):
    return evaluate(net, net.outputs, {"x": f32(-1, 3)})[0].tolist()


def test_replacing_by_name_blob_or_definition(net):
    net.replace("gate", abs)
    assert y_of(net) == [3, 7]
    net.replace("y", lambda h: h - 1)
    net.replace(net.ops[0], lambda x: x)
    assert y_of(net) == [0, 2]


def test_a_wrapper_sees_the_input_that_the_operator_overwrote(net):
    net.wrap("gate", lambda y, h: y + 10 * h)
    assert y_of(net) == [-19, 67]


def test_a_wrapped_norm_still_updates_its_statistics():
    net, ws = og.Net(), og.Workspace()
    y = og.layers.batch_norm(net, net.input("x", ("n", 1)), "bn", momentum=0, epsilon=0)
    net.wrap("bn", lambda y, *inputs: y * net.param("gain", (), "ConstantFill", value=3))
    ws.run(net.init)
    np.testing.assert_allclose(ws.compile(net, [y])({"x": f32([1], [3])})[0], [[-3], [3]])
    assert (ws["bn_mean"], "gain" in net.params) == (2, True)


@pytest.mark.parametrize(
    ("target", "build", "message"),
    [
        ("gat", abs, "Did you mean 'gate'"),
        ("h", abs, "may mean"),
        ("gate", lambda h: (h, h), "must return 1"),
        ("gate", lambda h: h > 0, "the code for it bool"),
        ("gate", lambda h: h * "y", "computed later"),
        ("gate", lambda h: h.net.param("w", (2, 2)), "the operator gives"),
        ("gate", lambda h: None, "must hold real numbers"),
    ],
)
def test_a_mistake_leaves_the_net_as_it_was(net, target, build, message):
    before = net.definition
    with pytest.raises(og.Error, match=message):
        net.replace(target, build)
    assert (net.definition, net.spec("y")) == (before, og.TensorSpec(["n"]))


def test_a_backward_pass_would_go_stale(net):
    net.add_gradient_ops("y")
    with pytest.raises(og.Error, match="before `minimize`"):
        net.replace("gate", abs)
