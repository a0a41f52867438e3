"""Work and memory that must grow only as the job does, at sizes where the kernels change their method."""

import math
import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import opgraph as og


def megabytes(step):
    return float(re.search(r"with ([\d.]+) MiB", step.explain())[1])


@pytest.mark.parametrize(
    "cuts",
    [
        [(slice(t, t + 1), slice(0, 60)) for t in range(60)],
        [(slice(t, t + 3), slice(5, 50)) for t in range(0, 55, 2)] * 2,
        [(slice(i, i + 9), slice(j, j + 9)) for i in range(0, 50, 8) for j in range(0, 50, 10)],
    ],
)
def test_the_gradients_of_many_slices(cuts, rng):
    net, x = og.Net(), rng.standard_normal((60, 60, 64))
    pieces = [net.Slice("x", starts=[cut.start for cut in each], ends=[cut.stop for cut in each]) for each in cuts]
    step = og.Workspace().compile(net, [net.add_gradient_ops(list(map(net.Sin, pieces)))["x"]])
    wanted = np.zeros_like(x)
    for each in cuts:
        wanted[each] += np.cos(x[each])
    np.testing.assert_allclose(step({"x": x})[0], wanted, atol=1e-14)
    assert megabytes(step) < 5 * x.nbytes / 2**20


@pytest.mark.parametrize("channels", [1, 2, 5])
@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
def test_large_pools_and_few_channels(kind, channels, rng):
    net, x = og.Net(), rng.integers(0, 30, (2, channels, 40, 37)).astype(float)  # with ties
    y = getattr(net, kind)("x", kernels=[19, 17])
    step = og.Workspace().compile(net, [y, net.add_gradient_ops(y)["x"]])
    got, gradient = step({"x": x})
    windows, cells = (
        sliding_window_view(each, (19, 17), (2, 3)).reshape(*got.shape, -1)
        for each in (x, np.arange(x.size).reshape(x.shape))
    )
    if kind == "MaxPool":
        wanted, cells = windows.max(-1), np.take_along_axis(cells, windows.argmax(-1, keepdims=True), -1)
    else:
        wanted = windows.mean(-1)
    np.testing.assert_allclose(got, wanted)
    np.testing.assert_allclose(gradient.ravel(), np.bincount(cells.ravel(), minlength=x.size) / cells.shape[-1])
    assert megabytes(step) < 5 * x.nbytes / 2**20


@pytest.mark.parametrize("shape", [(1, 5000, 1), (3, 21, 300)])
def test_running_totals_are_one_pass(shape, rng):
    net, x = og.Net(), rng.uniform(0.9, 1.1, shape).astype("float32")
    axis = net.ConstantFill(value=1)
    step = og.Workspace().compile(net, [net.Cumulative(["x", axis], kind=kind) for kind in ("sum", "prod")])
    for got, function in zip(step({"x": x}), (np.cumsum, np.cumprod), strict=True):
        np.testing.assert_allclose(got, function(x.astype(float), 1), rtol=2**-23)
    assert "in 2 steps" in step.explain()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("k", [70, 333])
def test_top_k_of_much_of_a_row(k, device, rng, request):
    if device == "cuda":
        request.getfixturevalue("needs_device")
    net, x = og.Net(), rng.choice([-np.inf, -1, -0.0, 0, 2, 3, np.inf, np.nan], (3, 333))
    (indices,) = og.Workspace(device).compile(net, [net.TopK("x", k=k)[1]])({"x": x})
    np.testing.assert_array_equal(indices, np.argsort(-np.nan_to_num(x, nan=9, posinf=8), kind="stable")[:, :k])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_powers_that_are_exact_come_out_so(dtype):
    bases, exponents = np.meshgrid(np.arange(-7, 8), np.arange(9))
    np.testing.assert_array_equal(og.ops.Pow(bases.astype(dtype), exponents.astype(dtype)), bases**exponents)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_powers_are_within_two_units_in_the_last_place(dtype, rng):
    special = [0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 2, -2, 0.5, -3, 1e-42, 1e38, 2**53]
    pairs = [np.reshape(np.meshgrid(special, special), (2, -1)), [rng.uniform(0.6, 1.4, 999), rng.normal(0, 900, 999)]]
    x, y = np.concatenate(pairs, 1).astype(dtype)
    with np.errstate(all="ignore"):
        wanted = (x.astype(float) ** y).astype(dtype)
    got, info = og.ops.Pow(x, y), np.finfo(dtype)
    np.testing.assert_allclose(got, wanted, rtol=2 * info.eps, atol=info.smallest_subnormal)
    np.testing.assert_array_equal(np.signbit(got)[got == 0], np.signbit(wanted)[got == 0])


@pytest.mark.parametrize("name", ["Exp", "Log", "Log1p", "Tanh", "Sin", "Cos", "Erf"])
def test_float64_functions_are_within_a_few_units_in_the_last_place(name, rng):
    x = rng.standard_normal(20_000) * 10 ** rng.uniform(-3, 3, 20_000)
    x = np.concatenate([x, np.arange(999) * np.pi / 2, [np.inf, -np.inf, np.nan, 5e-324, 1e300, 709.7, -744]])
    with np.errstate(all="ignore"):
        wanted = (np.vectorize(math.erf) if name == "Erf" else getattr(np, name.lower()))(x)
    np.testing.assert_allclose(og.call(name, x), wanted, rtol=3 * 2.0**-52, atol=5e-324)
