"""Numerical faults that users of other frameworks have met, on each engine, fused and unfused."""

import math

import numpy as np
import pytest
import scipy.stats
from numpy import inf, nan

import opgraph as og
from opgraph.kernels.cpu import loop_code

LENGTH = 67  # a loop's body and its tail


@pytest.fixture(params=["fused", "unfused", "reference"])
def compute(request):
    """Gives an operator's output and the gradient of its first input, with the inputs repeated to LENGTH."""

    def run(name, *inputs, dtype="f4", in_place=False, **args):
        net, ws = og.Net(), og.Workspace(bypass="all" if request.param == "reference" else None)
        feeds = {f"x{i}": np.resize(np.array(x, dtype), LENGTH) for i, x in enumerate(inputs)}
        y = net.add(name, list(feeds), "x0" if in_place else None, **args)
        outputs = [y, *(net.add_gradient_ops(y).values() if og.registry[name].differentiable else [])]
        if request.param == "fused":
            return ws.compile(net, outputs)(feeds)
        ws.run(net, feeds)
        return [ws[blob] for blob in outputs]

    return run


def assert_repeats(got, want):
    np.testing.assert_allclose(got, np.resize(want, LENGTH), rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize(
    ("name", "args", "x", "y", "dx"),
    [
        ("Tanh", {}, [-100, 45, 100, inf], [-1, 1, 1, 1], [0]),
        ("Softplus", {}, [-100, 0, 100, inf], [0, 0.6931472, 100, inf], [0, 0.5, 1, 1]),
        ("Sigmoid", {}, [-inf, inf, -200], [0, 1, 0], [0]),
        ("Exp", {}, [-inf, inf, 89, -110], [0, inf, inf, 0], [0, inf, inf, 0]),
        ("Log", {}, [0, inf, 1e-40], [-inf, inf, -92.10341], [inf, 0, inf]),
        ("Elu", {}, [-inf, 200, inf], [-1, 200, inf], [0, 1, 1]),
        ("Softsign", {}, [-inf, inf, 1e10], [-1, 1, 1], [0, 0, 1e-20]),
        *((name, {}, [-inf, -1e30, 1e30, inf], [0, 0, 1e30, inf], [0, 0, 1, 1]) for name in ("Swish", "Mish", "Gelu")),
        ("Gelu", {"fast_gelu": True}, [-inf, -1e30, 1e30, inf], [0, 0, 1e30, inf], [0, 0, 1, 1]),
        ("Sin", {}, [39800, 1e10], [0.7428572, -0.487506], [math.cos(39800), math.cos(1e10)]),
        ("Relu", {}, [nan, -1, 0], [nan, 0, 0], [0]),
        ("Clip", {"min": 0, "max": 6}, [nan, 7, 6, 3], [nan, 6, 6, 3], [0, 0, 0, 1]),
        ("Abs", {}, [0, -2], [0, 2], [0, -1]),
        ("Pow", {"exponent": 0}, [0, 2], [1], [0]),
        ("Pow", {"exponent": 2}, [0, -3], [0, 9], [0, -6]),
        ("LeakyRelu", {"alpha": -2}, [-1, 1], [2, 1], [-2, 1]),
        ("LeakyRelu", {"alpha": 0}, [-1, 1], [0, 1], [0, 1]),
    ],
)
@pytest.mark.parametrize("in_place", [False, True])
def test_value_and_gradient(compute, name, args, x, y, dx, in_place):
    got, gradient = compute(name, x, in_place=in_place, **args)
    assert_repeats(got, y)
    assert_repeats(gradient, dx)


UNARY = [
    name
    for name, schema in og.registry.items()
    if schema.family == "elementwise" and schema.differentiable and list(schema.inputs) == ["x"]
]


@pytest.mark.parametrize("name", [*UNARY, "Sign", "Floor", "Ceil"])
def test_no_nan_is_lost(compute, name):
    assert np.isnan(compute(name, [nan])[0]).all()


@pytest.mark.parametrize("name", ["Max", "Min"])
def test_a_nan_on_either_side_and_a_tie(compute, name):
    y, first, second = compute(name, [nan, 1, 2], [1, nan, 2])
    assert_repeats(y, [nan, nan, 2])
    assert_repeats(first + second, [1])
    assert first[2] == 1


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_signbit_and_isnan(compute, dtype):
    assert_repeats(compute("Signbit", [-0.0, 0.0, -1], dtype=dtype)[0], [True, False, True])
    assert_repeats(compute("IsNaN", [nan, inf, 0], dtype=dtype)[0], [True, False, False])


@pytest.mark.parametrize("engine", ["tuned", "reference"])
def test_integer_traps(engine):
    low = np.iinfo("i4").min
    assert og.ops.Div(np.array([7, low, -7], "i4"), [0, -1, 2], engine=engine).tolist() == [0, low, -3]
    assert og.ops.Cast([nan, 1e20, -inf, -1.9], to="int32", engine=engine).tolist() == [0, -low - 1, low, -1]


def test_the_side_not_taken_spoils_no_gradient(compute):
    og.elementwise("SafeRoot")(lambda x: og.math.where(x > 0, og.math.sqrt(x) * og.math.log(x), 0))
    assert_repeats(compute("SafeRoot", [-1, 0, 1])[1], [0, 0, 1])


def test_a_float32_kernel_has_no_float64(monkeypatch):
    seen = []
    monkeypatch.setattr(
        "opgraph.kernels.cpu.tiles.body_address", lambda *key: seen.append(key) or loop_code.body_address(*key)
    )
    og.elementwise("Halve")(lambda x: og.math.where(x > 0, 0.5, 0.25) * x + 1)
    og.ops.Halve(np.ones(3, "f4"))
    assert "float" in loop_code.assembly(*seen[0])
    assert "double" not in loop_code.assembly(*seen[0])


EXACT = {
    "Sin": np.sin,
    "Cos": np.cos,
    "Tanh": np.tanh,
    "Exp": np.exp,
    "Log": np.log,
    "Log1p": np.log1p,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Erf": np.vectorize(math.erf),
    "Elu": lambda x: np.where(x > 0, x, np.expm1(x)),
}


@pytest.mark.parametrize("name", EXACT)
def test_within_four_ulp(name, rng):
    """A sample of what benchmarks/accuracy.py tries in full."""
    any_bits = rng.integers(0, 2**32, 200_000, dtype="u4").view("f4")
    x = np.concatenate(
        [any_bits, rng.uniform(-90, 90, 200_000), rng.normal(size=200_000), np.arange(40_000) * np.pi / 2], dtype="f4"
    )
    with np.errstate(all="ignore"):
        exact = EXACT[name](x.astype("f8"))
    normal = (abs(exact) >= np.finfo("f4").smallest_normal) & (abs(exact) < np.finfo("f4").max)
    errors = abs(og.call(name, x)[normal] - exact[normal]) / np.spacing(abs(exact[normal]).astype("f4"))
    assert errors.max() <= 4


@pytest.mark.slow
def test_more_than_two_to_the_31_elements():
    x = np.zeros(2**31 + 8, bool)
    x[-1] = True
    y = og.ops.Not(x)
    assert y[-2:].tolist() == [True, False]
    assert np.count_nonzero(y) == x.size - 1


def test_gelu_keeps_its_digits_in_the_negative_tail(compute):
    x = np.linspace(-12, 6, LENGTH, dtype="f4")
    gate, density = scipy.stats.norm.cdf(x.astype("f8")), scipy.stats.norm.pdf(x.astype("f8"))
    y, dx = compute("Gelu", x)
    np.testing.assert_allclose(y, x * gate, rtol=1e-5)
    np.testing.assert_allclose(dx, gate + x * density, rtol=1e-5, atol=2e-7)


@pytest.mark.parametrize("engine", ["tuned", "reference"])
def test_a_confidently_wrong_logit(engine):
    x, target = np.full((LENGTH, 1), -300, "f4"), np.ones((LENGTH, 1), "f4")
    assert_repeats(og.ops.SigmoidCrossEntropyWithLogits(x, target, engine=engine), [300])
    assert_repeats(og.ops.SigmoidCrossEntropyWithLogitsGradient(x, target, target[:, 0], engine=engine)[0][:, 0], [-1])


@pytest.mark.parametrize("engine", ["tuned", "reference"])
def test_reductions_at_kinks_and_extremes(engine):
    assert og.ops.ReduceL2Gradient([0.0, 0.0], [1.0], engine=engine).tolist() == [0, 0]
    assert og.ops.ReduceL2([3e30, 4e30], engine=engine) == pytest.approx(5e30)
    assert og.ops.ReduceMaxGradient([1.0, 2.0, 2.0], [1.0], engine=engine).tolist() == [0, 1, 0]
    assert np.isnan(og.ops.ReduceMin(np.r_[np.ones(9000), nan, np.ones(9000)], engine=engine))


def test_variances_and_segment_sums_stay_accurate(rng):
    x = (1000 + rng.standard_normal((2, 2_000_000))).astype("f4")
    np.testing.assert_allclose(og.ops.LayerNorm(x, outputs=3)[2][:, 0], x.astype("f8").std(1), rtol=2e-5)
    tenths = np.full(2_000_000, 0.1, "f4")
    assert og.ops.LengthsSum(tenths, [tenths.size]) == pytest.approx(2e5, rel=5e-5)
    assert og.ops.UnsortedSegmentSum(tenths, np.arange(tenths.size) % 2, num_segments=2) == pytest.approx([1e5, 1e5])
