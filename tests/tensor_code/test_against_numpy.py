"""Random expressions give the same on blobs as on NumPy's arrays, and their gradients match NumPy's differences."""

import types

import hypothesis
import numpy as np
import onnxruntime
import pytest
import scipy.special
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import opgraph as og
from tests.support.nets import evaluate

NUMPY = types.SimpleNamespace(
    **vars(np), softmax=scipy.special.softmax, logsumexp=scipy.special.logsumexp, sigmoid=scipy.special.expit
)

# Each is code on `x`, the value so far, `w`, a second input that is a float64 scalar, and `m`, the module.
ANY_SHAPE = [
    "x + w", "1 - x", "x * x", "x / 3", "2 / (abs(x) + 1)", "(x + 0) ** 2", "(abs(x) + 1) ** w", "-(x * 1)",
    "x // 2", "x % 3", "7 % (abs(x) + 2)", "m.where(x < 1, x, w)", "m.where((x > 0) & ~(x == 2), 0.25, 3)", "x.T",
    "m.maximum(x, w)", "m.clip(x * 1.0, -0.7, 1.3)", "m.tanh(x * 1.0)", "m.sigmoid(x * w)", "m.atan2(x * 1.0, w)",
    "m.logaddexp(x * 1.0, w)", "x.astype('int32')", "x.astype('float64')", "x >= 0.3", "x.reshape(-1)", "x.sum()",
    "x * m.ones(x.shape)", "x + m.arange(x.size).reshape(x.shape)", "m.stack([x, 2 * x], -1)", "x / x.size",
    "m.zeros_like(x) + w", "x * np.linspace(1, 2, 3)[(..., *[None] * x.ndim)]", "m.tile(x, (2, 1))", "m.flip(x)",
    "m.cumsum(x)", "m.sort(x, None)", "m.outer(x, [1, -2])", "m.roll(x, 3)", "x.argmax()", "x.any()", "x.all()",
    "x * (x > w)",
]  # fmt: skip
ALONG_AN_AXIS = [
    "x.sum({a})", "x.mean({a}, keepdims=True)", "x.max({a})", "x.min(axis=({a},), keepdims=True)", "x.argmax({a})",
    "x.var({a})", "(x * 0.5).prod({a})", "x.swapaxes({a}, 0)", "m.moveaxis(x, {a}, -1)", "m.cumsum(x, {a})",
    "m.concatenate([x, x * w], {a})", "m.sort(x, {a})", "m.softmax(x * 1.0, {a})", "m.logsumexp(x * 1.0, {a})",
    "m.take_along_axis(x, x.argmin({a}, keepdims=True), {a})", "m.repeat(x, 2, {a})", "m.roll(x, -1, {a})",
    "m.take(x, [0, -1], {a})", "m.expand_dims(x, {a})", "m.pad(x, (1, 2))", "m.pad(x, 1, 'edge')",
    "x.sum({a}) / x.shape[{a}] ** 0.5", "x.reshape(x.shape[{a}], -1)", "x[: x.shape[0] // 2 + 1]", "x[x.shape[0] - 1]",
    "m.einsum('...i,...j->...ij', x * 1.0, x * w)", "m.split(x, [1], {a})[0]", "(x * w) @ m.ones(x.shape[-1])",
]  # fmt: skip
MATRICES = ["(x * w) @ x.swapaxes(-1, -2)", "m.tril(x)", "m.einsum('i...j,k...j->ki...', x * 1.0, x * 1.0)"]


@st.composite
def indices(draw, shape):
    if not shape or draw(st.booleans()):
        return draw(arrays.basic_indices(shape, allow_newaxis=True))
    picked = draw(arrays.mutually_broadcastable_shapes(num_shapes=len(shape), max_dims=2, max_side=3)).input_shapes
    entries = []
    for size, picks in zip(shape, picked, strict=True):
        positions = st.integers(-size, size - 1)
        entries.append(draw(st.slices(size) | positions | arrays.arrays("i8", picks, elements=positions)))
        entries += draw(st.sampled_from([[], [], [None]]))
    return tuple(entries)


@st.composite
def programs(draw):
    """Inputs, and lines of code with the index that each may use."""
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    values = 3 * rng.standard_normal(draw(arrays.array_shapes(min_dims=1, max_dims=3, max_side=4)))
    feeds = {"x": values.astype(draw(st.sampled_from(["f8", "f8", "f8", "i8", "i4"]))), "w": np.array(0.37)}
    lines = []
    for _ in range(draw(st.integers(1, 4))):
        x = np.asarray(run(lines, NUMPY, **feeds))
        if not 0 < x.size < 500 or x.ndim > 4:
            break
        choices = ANY_SHAPE + (ALONG_AN_AXIS if x.ndim else []) + (MATRICES if x.ndim > 1 else [])
        code = draw(st.sampled_from(choices) | st.just("x[index]") | st.sampled_from(choices))
        axis = draw(st.integers(-x.ndim, x.ndim - 1)) if "{a}" in code else None
        lines.append((code.format(a=axis), draw(indices(x.shape)) if "index" in code else None))
    return feeds, lines


def run(lines, m, x, w):
    for code, index in lines:
        # NumPy does arithmetic on masks in 8 and 16 bits.
        x = x.astype("int64") if x.dtype == bool and code not in ("x[index]", "x.T", "x.sum()") else x
        x = eval(code, {"np": np, "m": m, "x": x, "w": w, "index": index})
    return x


def declared(feeds, is_free):
    net, x = og.Net(), feeds["x"]
    shape = [f"n{axis}" if is_free and axis != 1 else size for axis, size in enumerate(x.shape)]
    return net, net.input("x", shape, x.dtype), net.input("w", (), "float64")


def assert_matches(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    np.testing.assert_allclose(got, want, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("is_free", [False, True], ids=["fixed", "free"])
@hypothesis.settings(max_examples=120)
@hypothesis.given(programs())
def test_values_and_gradients(is_free, program):
    feeds, lines = program
    net, *inputs = declared(feeds, is_free)
    y, want = +run(lines, og.math, *inputs), np.asarray(run(lines, NUMPY, **feeds))
    assert (y.ndim, y.dtype) == (want.ndim, want.dtype)
    assert all(isinstance(size, str) or size == wanted for size, wanted in zip(y.shape, want.shape, strict=True))
    assert_matches(evaluate(net, [y], feeds)[0], want)
    if want.dtype.kind != "f":
        return

    rng = np.random.default_rng(0)
    weights, floats = rng.standard_normal(want.shape), [name for name, x in feeds.items() if x.dtype.kind == "f"]
    directions = {name: rng.standard_normal(feeds[name].shape) for name in floats}
    before, after = (
        run(lines, NUMPY, **feeds | {name: feeds[name] + step * each for name, each in directions.items()})
        for step in (-1e-6, 1e-6)
    )
    slopes = (after - before) / 2e-6
    hypothesis.assume(np.allclose(after - want, want - before, rtol=1e-3, atol=1e-9))  # no kink
    tangent, grads = net.jvp(y, directions), net.add_gradient_ops((y * weights).sum(), floats)
    forward, *backward = evaluate(net, [tangent, *grads.values()], feeds)
    scale = 1e-6 * max(np.abs(want).max(initial=1), np.abs(slopes).max(initial=1))
    np.testing.assert_allclose(forward, slopes, atol=scale)
    total = sum((grad * directions[name]).sum() for name, grad in zip(floats, backward, strict=True))
    np.testing.assert_allclose(total, (slopes * weights).sum(), atol=scale * max(want.size, 1))


@hypothesis.given(programs())
def test_as_a_function_at_two_sizes(program):
    feeds, lines = program
    hypothesis.assume(all(index is None for _, index in lines[:-1]))  # it could leave nothing of the second size
    function = og.function("test.Random")(lambda x, w: run(lines, og.math, x, w))
    net, *inputs = declared(feeds, is_free=True)
    step = og.Workspace().compile(net, [function(*inputs)])
    for x in (feeds["x"], np.concatenate([feeds["x"], feeds["x"][::-1] + 1])):
        assert_matches(step(feeds | {"x": x})[0], np.asarray(run(lines, NUMPY, x, feeds["w"])))


@hypothesis.settings(max_examples=100)
@hypothesis.given(st.data(), arrays.array_shapes(min_dims=1, max_dims=3, max_side=4))
def test_indexing_exports_with_free_sizes(tmp_path_factory, data, shape):
    x, index = np.random.default_rng(0).standard_normal(shape), data.draw(indices(shape))
    net, blob, _ = declared({"x": x}, is_free=True)
    net.outputs = [blob[index]]
    og.save(path := tmp_path_factory.mktemp("onnx") / "index.onnx", net, {})
    assert_matches(onnxruntime.InferenceSession(path).run(None, {"x": x})[0], np.asarray(x[index]))


def test_on_arrays_it_gives_arrays():
    x = np.arange(6.0).reshape(2, 3)
    assert_matches(og.math.softmax(og.math.sin(x), 0), scipy.special.softmax(np.sin(x), 0))
    assert [piece.tolist() for piece in og.math.split(og.math.arange(4), 2)] == [[0, 1], [2, 3]]


@pytest.mark.parametrize("size", [3, "n"])
def test_a_variance_is_never_negative(size):
    net = og.Net()
    x = net.input("x", (size,))
    variances = evaluate(net, [x.var(ddof=ddof) for ddof in (1, 3, 5)], {"x": [1, 3, 5]})
    assert [(y.item(), y.dtype) for y in variances] == [(4, "float32"), (np.inf, "float32"), (np.inf, "float32")]


def test_a_function_takes_a_sample_variance_at_any_size():
    net = og.Net()
    y = og.function("test.Variance")(lambda x: x.var(ddof=2))(net.input("x", ("n",)))
    step = og.Workspace().compile(net, [y])
    assert [step({"x": x})[0] for x in ([1, 3, 5], [1, 1, 3, 3], [1, 3])] == [8, 2, np.inf]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: og.math.split(x, 0), "1 or more"),
        (lambda x: og.math.roll(x, (1, 2), (0, 1)), "one axis at a time"),
        (lambda x: og.math.diff(x, -1), "0 or more"),
    ],
)
def test_a_bad_argument_is_refused(mistake, message):
    with pytest.raises(og.ShapeError, match=message):
        mistake(np.ones((2, 3)))
