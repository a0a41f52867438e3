import operator

import numpy as np
import pytest

import opgraph as og
from tests.support.nets import evaluate, f32

A, B = f32(1, 2, 3, np.nan), f32(3, 2, 1, np.nan)
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def value_of(formula, declared=True, a=A, b=B):
    net = og.Net()
    blobs = [net.input(name, x.shape, x.dtype) if declared else net.Copy(name) for name, x in (("a", a), ("b", b))]
    return evaluate(net, [net.Copy(formula(*blobs))], {"a": a, "b": b})[0]


@pytest.mark.parametrize("compare", COMPARISONS)
@pytest.mark.parametrize("operands", [lambda a, b: (a, b), lambda a, b: (a, 2), lambda a, b: (np.float32(2), b)])
def test_comparisons_are_numpys(compare, operands):
    got = value_of(lambda a, b: compare(*operands(a, b)))
    np.testing.assert_array_equal(got, compare(*operands(A, B)), strict=True)


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: a * (b != 1),
        lambda a, b: (a == b) * a,
        lambda a, b: a - (a == a),
        lambda a, b: (a != b) & ~(a > 2) | (b == 2),
        lambda a, b: ~(a == b) ^ True,
        lambda a, b: (a == b) == (a < 3),
    ],
)
def test_masks_are_numpys(formula, declared):
    np.testing.assert_array_equal(value_of(formula, declared), formula(A, B), strict=True)


@pytest.mark.parametrize("dtype", ["int64", "uint8"])
def test_integers_have_bitwise_operators(dtype):
    a, b = np.array([[12, 0, 7], [10, 5, 7]], dtype)
    np.testing.assert_array_equal(value_of(lambda a, b: ~a & b | 1, a=a, b=b), ~a & b | 1, strict=True)


def test_a_mask_stops_the_gradient_too():
    net = og.Net()
    loss, labels = net.input("loss", (3,)), net.input("labels", (3,), "int64")
    total = net.SumElements(loss * (labels != -100))
    grad = net.add_gradient_ops(total)["loss"]
    got = evaluate(net, [total, grad], {"loss": [1, 50, 2], "labels": [0, -100, 4]})
    assert [x.tolist() for x in got] == [3, [1, 0, 1]]


def test_a_blob_is_a_key_and_equals_its_name():
    net = og.Net()
    a, b = net.input("a", (2,)), net.param("b_w", (3,))
    assert (a == "a", b != "b_w", a == None, "_w" in b) == (True, False, False, True)  # noqa: E711
    assert (b in net.params, a in net.params, {b: 1}[net.params[0]], {"a": 2}[a]) == (True, False, 1, 2)
    assert "loss of %s" % a == "loss of " + a == "loss of a"  # noqa: UP031
    assert sorted([b, a], key=str) == ["a", "b_w"]
    assert net.ops == []


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda a, b: 1 if a < b else 0, "no truth"),
        (lambda a, b: 1 if a == 0 else 0, "no truth"),
        (lambda a, b: 0 < a < 1, "no truth"),
        (lambda a, b: not ~(a == b), "no truth"),
        (max, "no truth"),
        (lambda a, b: list(a), "og.math.split"),
        (lambda a, b: reversed(a), "og.math.split"),
        (lambda a, b: a.__setitem__(0, 1), "og.math.where"),
        (lambda a, b: b / len(a), "shape"),
        (lambda a, b: float(a), "no value"),
        (lambda a, b: 0 in a, "cannot search"),
        (lambda a, b: a * (a == "b"), "Python flag"),
        (lambda a, b: a * (a == og.Net().input("b", (4,))), "different nets"),
        (lambda a, b: [a == b, a.net.Relu(a, a)][0], "overwritten"),
    ],
)
def test_nothing_acts_on_the_name(mistake, message):
    with pytest.raises(og.Error, match=message):
        value_of(mistake)
