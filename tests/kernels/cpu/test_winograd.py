"""A convolution's result depends only on its own window, however it is computed."""

import numpy as np
import pytest

import opgraph as og
from tests.support import oracle

pytestmark = pytest.mark.parametrize(("kernel", "pad"), [(3, 1), (3, 0), (5, 2)])
CHANNELS, FILTERS, SIZE = 19, 35, (2, 22, 27)


@pytest.fixture
def feeds(rng, kernel, pad):
    images, height, width = SIZE
    lost = kernel - 1 - 2 * pad
    return {
        "x": rng.standard_normal((images, CHANNELS, height, width), "f4"),
        "w": rng.standard_normal((FILTERS, CHANNELS, kernel, kernel), "f4"),
        "dy": rng.standard_normal((images, FILTERS, height - lost, width - lost), "f4"),
    }


@pytest.fixture
def net(pad):
    net = og.Net()
    net.outputs = [net.Conv(["x", "w"], "y", pad=pad), *net.add_gradient_ops({"y": "dy"}).values()]
    return net


def convolve(net, feeds):
    """The result and both gradients, beside the oracle's."""
    step = og.Workspace(threads=2, check_memory=True).compile(net)
    assert "winograd" in step.explain(feeds)
    return zip(step(feeds), oracle.evaluate(net, net.outputs, feeds), strict=True)


def test_ordinary_data_keeps_winograd_and_direct_leaves_it(net, feeds):
    quick, direct = (og.Workspace(engine=engine).compile(net) for engine in (None, "direct"))
    assert "winograd" not in direct.explain(feeds)
    assert "in Python" not in direct.explain(feeds)
    for a, b in zip(quick(feeds), direct(feeds), strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=20 * np.finfo("f4").eps * abs(b).max())
    # Only direct sums give a window the same bits wherever it lies.
    shifted = {**feeds, "x": np.roll(feeds["x"], 1, 3)}
    for step, low, high in (direct, 1, 1), (quick, 0, 0.5):
        assert low <= np.mean(step(feeds)[0][..., 2:-3] == step(shifted)[0][..., 3:-2]) <= high


@pytest.mark.parametrize("sparse", ["pixels", "elements", "filters"])
def test_exact_zeros_stay_exact(net, feeds, rng, sparse):
    for blob in ("x", "dy"):
        images, channels, *space = feeds[blob].shape
        density = 0.5 if sparse == "filters" else 0.02
        feeds[blob] *= rng.random((images, 1 if sparse == "pixels" else channels, *space)) < density
    if sparse == "filters":
        feeds["w"] *= rng.random(feeds["w"].shape) < 0.01
    zeros = 0
    for got, want in convolve(net, feeds):
        np.testing.assert_array_equal(got == 0, want == 0)
        np.testing.assert_allclose(got, want, rtol=0, atol=20 * np.finfo("f4").eps * abs(want).max())
        zeros += np.count_nonzero(want == 0)
    assert zeros > 100


@pytest.mark.parametrize("period", [(1, 1), (1, 99), (99, 1), (2, 2)])
def test_equal_windows_tie(net, feeds, pad, period):
    rows, columns = (np.arange(size) % each for size, each in zip(SIZE[1:], period, strict=True))
    feeds["x"] = feeds["x"][:, :, rows][..., columns]
    (y, _), *_ = convolve(net, feeds)
    axis = 2 + np.argmin(period)
    inner = np.moveaxis(y, axis, 0)[pad : y.shape[axis] - pad]
    np.testing.assert_array_equal(inner[min(period) :], inner[: -min(period)])


def test_small_integers_are_exact(net, feeds, rng):
    feeds |= {blob: rng.integers(-100, 100, feeds[blob].shape).astype("f4") for blob in ("x", "w")}
    np.testing.assert_array_equal(*next(convolve(net, feeds)))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e6, 3e38])
@pytest.mark.parametrize("place", [(0, 0), (9, 14), (-1, -1)])
def test_an_outlier_stays_in_its_windows(net, feeds, value, place):
    clean = oracle.evaluate(net, net.outputs, feeds)
    feeds["x"][1, 3, *place] = value
    for (got, want), before in zip(convolve(net, feeds), clean, strict=True):
        untouched = want == before
        assert untouched.mean() > 0.9
        tolerance = 20 * np.finfo("f4").eps * abs(before).max()
        np.testing.assert_allclose(got[untouched], want[untouched], rtol=0, atol=tolerance)
        np.testing.assert_array_equal(np.isnan(got), np.isnan(want))


def test_an_outlier_in_the_outputs_gradient(net, feeds):
    clean = oracle.evaluate(net, net.outputs, feeds)[1]
    feeds["dy"][0, 5, 8, 8], feeds["dy"][1, 5, 3, 3] = 1e6, np.nan
    _, (got, want), _ = convolve(net, feeds)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
    untouched = want == clean
    np.testing.assert_allclose(
        got[untouched], clean[untouched], rtol=0, atol=20 * np.finfo("f4").eps * abs(clean).max()
    )
