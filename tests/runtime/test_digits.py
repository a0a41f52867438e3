"""No number loses digits between the user and the dtype that a net declares."""

import copy
import pickle

import numpy as np
import pytest

import opgraph as og


def copier(dtype, shape=("n",)):
    net = og.Net()
    net.outputs = net.Copy(net.input("x", shape, dtype), "y")
    return net


def restored(blobs):
    ws = og.Workspace()
    ws.update(blobs)
    return ws


ROUTES = [
    lambda ws: ws,
    copy.copy,
    restored,
    lambda ws: restored(ws.checkpoint()),
    lambda ws: restored(pickle.loads(pickle.dumps(ws.checkpoint()))),
    lambda ws: restored(copy.deepcopy(ws.checkpoint())),
]
VALUES = [
    ("float64", [0.1, 1e-60, 3]),
    ("float64", (1 / 3,)),
    ("float64", [2**24 + 1]),
    ("int32", [2.0**24 + 1]),
    ("int64", [2**53 + 1, -(2**63)]),
    ("int64", [2**53 + 1, 1.0]),
    ("uint64", [2**64 - 1, 1]),
]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("earlier", [{}, {"x": np.zeros(1, "f4")}])
@pytest.mark.parametrize(("dtype", "values"), VALUES)
def test_assigned_before_the_workspace_has_seen_the_net(dtype, values, earlier, route):
    ws = restored(earlier)
    ws["x"] = values
    assert route(ws).compile(copier(dtype))()[0].tolist() == list(values)


@pytest.mark.parametrize(("dtype", "values"), VALUES)
def test_fed_assigned_later_or_saved(dtype, values, tmp_path):
    net, ws, path = copier(dtype), og.Workspace(), tmp_path / "model.safetensors"
    step = ws.compile(net)
    assert step({"x": values})[0].tolist() == list(values)
    ws.update(x=values)
    assert step()[0].tolist() == ws["x"].tolist() == list(values)
    for blobs in ({"x": values}, restored({"x": values})):
        og.save(path, net, blobs)
        assert og.load(path)[1]["x"].tolist() == list(values)


def test_a_float64_parameter_is_float64_once_init_has_run():
    net, ws = og.Net(), restored({"w": [0.1], "undeclared": 0.1})
    net.param("w", (1,), dtype="float64")
    ws.run(net.init)
    ws["w"] += 1e-12
    assert (ws["w"].tolist(), ws["undeclared"].dtype) == ([0.1 + 1e-12], np.float32)


def test_digits_do_not_outlive_a_write():
    doubler, ws = og.Net(), restored({"x": [0.1, 0.1]})
    doubler.Mul(["x", "factors"], "x")
    ws.run(doubler, {"factors": [2.0, 0.0]})
    assert ws.compile(copier("float64"))()[0].tolist() == [2 * float(np.float32(0.1)), 0]


def test_a_number_takes_the_precision_that_was_there():
    ws = restored({"single": np.float32(0), "double": np.float64(0)})
    for value in (1, 0.1):
        ws.update(single=value, double=value)
        assert (ws["single"].dtype, ws["double"].item()) == (np.float32, value)


@pytest.mark.parametrize(("dtype", "values"), [("int64", [2**63, 1]), ("uint64", [2**64]), ("int64", [2**60, 0.5])])
def test_an_integer_that_does_not_fit_is_refused(dtype, values):
    with pytest.raises(og.DataError, match="cannot hold"):
        og.Workspace().compile(copier(dtype))({"x": values})
