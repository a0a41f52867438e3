"""float16 and bfloat16, beside NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import opgraph as og
from tests.support import records

pytestmark = pytest.mark.parametrize("half", [np.dtype("float16"), np.dtype(ml_dtypes.bfloat16)], ids=str)

RECORDS = records.load_all()


def run(net, outputs, feeds, **options):
    return og.Workspace(seed=0, **options).compile(net, outputs)(feeds)


def cast(x, to):
    net = og.Net()
    return run(net, [net.Cast("x", to=to)], {"x": x})[0]


def assert_same(got, wanted):
    """With the signs of zeros. Any NaN will do for another."""
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    with np.errstate(invalid="ignore"):
        got, wanted = got.astype("f8"), wanted.astype("f8")
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(np.signbit(got) | np.isnan(got), np.signbit(wanted) | np.isnan(wanted))


def test_every_bit_pattern_widens_exactly(half):
    x = np.arange(2**16, dtype="u2").view(half)
    with np.errstate(invalid="ignore"):
        for wide in ("float32", "float64"):
            assert_same(cast(x, wide), x.astype(wide))
        assert_same(cast(x, "int16"), np.nan_to_num(x.astype("f8")).clip(-(2**15), 2**15 - 1).astype("i2"))
        assert_same(cast(x, "bool"), x.astype("f8") != 0)


@pytest.mark.parametrize("wide", ["f4", "f8"])
def test_rounding_on_and_beside_every_tie(half, wide):
    with np.errstate(all="ignore"):
        values = np.arange(2**15, dtype="u2").view(half).astype("f8")
        ends = np.append(values[np.isfinite(values)], 2.0 ** ml_dtypes.finfo(half).maxexp)  # the last tie overflows
        ties = ((ends[:-1] + ends[1:]) / 2).astype(wide)
        plain = np.concatenate([values, ties, [1e-45, 3.4e38]]).astype(wide)
        x = np.concatenate([plain, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        wanted = np.concatenate([plain, ends[:-1], ends[1:]]).astype(half)
        assert_same(cast(np.concatenate([x, -x]), half), np.concatenate([wanted, -wanted]))


@pytest.mark.parametrize("name", [name for name in RECORDS if not og.registry[name].refuses_halves])
def test_an_operator_and_its_gradient_round_their_float32_results_once(name, half):
    sample = next(each for each in RECORDS[name].samples if each.message is None)
    narrow = {f"x{i}": x.astype(half) if x.dtype == "f8" else x for i, x in enumerate(sample.inputs)}
    wide = {blob: x.astype("f4") if x.dtype == half else x for blob, x in narrow.items()}
    results = []
    for feeds in (narrow, wide):
        net = og.Net()
        ys = np.atleast_1d(net.add(name, list(feeds), sample.outputs, **sample.args)).tolist()
        specs = net.infer(feeds)
        floats, wrt = ([x for x in blobs if specs[x].dtype.kind in "fV"] for blobs in (ys, feeds))
        grads = list(net.add_gradient_ops(floats, wrt).values()) if floats and wrt else []
        results.append(run(net, ys + grads, feeds, bypass="all"))
    for position, (got, wanted) in enumerate(zip(*results, strict=True)):
        assert got.dtype in (wanted.dtype, half)
        if position < len(ys):
            assert_same(got, wanted.astype(got.dtype))
        else:  # which may be several operators, or read a rounded output
            scale = 4 * float(ml_dtypes.finfo(half).eps) * max(1, np.abs(wanted).max(initial=0))
            np.testing.assert_allclose(got.astype("f4"), wanted, rtol=0, atol=scale)


def test_the_checker_allows_one_rounding(half):
    x = np.array([0.5, 1, 2], half)
    og.testing.check_operator("Sin", x, expected=np.sin([0.5, 1, 2]))
    with pytest.raises(og.Error, match="is expected"):
        og.testing.check_operator("Sin", x, expected=np.sin([0.5, 1, 2]) * 1.03)


def test_tuned_kernels_move_halves(half, rng):
    net, value = og.Net(), rng.standard_normal((2, 20, 18, 3)).astype(half)
    x = net.input("x", value.shape, half)
    blocked = net.Reorder(net.Relu(net.Reorder(x, layout="nChw8c")))
    ys = [x.transpose(0, 3, 1, 2), x.transpose(0, 2, 3, 1), og.math.concatenate([x, x[:, ::-2]], 1), x[[1, 0]], blocked]
    wanted = [value.transpose(0, 3, 1, 2), value.transpose(0, 2, 3, 1), np.concatenate([value, value[:, ::-2]], 1)]
    for pair in zip(run(net, ys, {"x": value}), [*wanted, value[::-1], np.maximum(value, half.type(0))], strict=True):
        assert_same(*pair)


def test_tensor_code_keeps_the_half_and_sums_in_float32(half):
    net, other = og.Net(), "float16" if half.name == "bfloat16" else "bfloat16"
    x, value = net.input("x", ("n",), half.name), np.full(4096, 32, half)
    ys = [x.mean(), (x * 0.5 + 1)[:2], x + x.astype("float32"), x + x.astype(other), og.math.full(2, 1.5, half) * x[0]]
    wanted = [np.array(32, half), np.full(2, 17, half), *[np.full(4096, 64, "f4")] * 2, np.full(2, 48, half)]
    for pair in zip(run(net, ys, {"x": value}, check_finite=True), wanted, strict=True):
        assert_same(*pair)
    assert_same(og.ops.Add(value, 1.0), np.full(4096, 33, half))


def test_feeds_are_converted_to_the_declared_dtype_or_keep_their_own(half):
    net, value = og.Net(), np.array([1.5, -2], half)
    ys = [net.Copy(net.input("wide", (2,))), net.Copy(net.input("narrow", (2,), half)), net.Copy("free")]
    got = run(net, ys, {"wide": value, "narrow": [1.5, -2], "free": value})
    for pair in zip(got, [value.astype("f4"), value, value], strict=True):
        assert_same(*pair)
    with pytest.raises(og.DataError, match="cannot hold"):
        run(net, ys, {"wide": value, "narrow": [1e39, 0], "free": value})
    with pytest.raises(og.DataError, match="'free' is inf"):
        run(net, ys, {"wide": value, "narrow": value, "free": np.array([np.inf], half)}, check_finite=True)
    with pytest.raises(og.ShapeError, match="one dtype"):
        og.ops.Add(value, value.astype("f4"))


@pytest.mark.parametrize("bypass", [(), "all"])
def test_loops_and_branches_carry_halves(half, bypass):
    net = og.Net()
    xs, w = net.input("xs", (3, 2), half), net.input("w", (2,), half)
    last, rows = net.scan(lambda h, x: (h * w + x, h), og.math.zeros_like(w), xs)
    chosen = net.cond(last.sum() > 0, lambda: last * 2, lambda: -last)
    doubled = net.while_loop(lambda h: h.sum() < 20, lambda h: h * 2, w, max_steps=8)
    grads = net.add_gradient_ops([chosen.sum() + doubled.sum()], [xs, w])
    feeds = {"xs": np.array([[1, 2], [3, 4], [5, 6]], half), "w": np.array([2, 1], half)}
    wanted = [[[0, 0], [1, 2], [5, 6]], [30, 24], [16, 8], [[8, 2], [4, 2], [2, 2]], [22, 24]]
    got = run(net, [rows, chosen, doubled, grads[xs], grads[w]], feeds, bypass=bypass)
    for y, want in zip(got, wanted, strict=True):
        assert_same(y, np.array(want, half))


def test_a_function_may_cast_inside(half):
    @og.function("RoundedSquare")
    def rounded_square(x):
        narrow = x.astype(half)
        return narrow * narrow

    net = og.Net()
    y = rounded_square(x := net.input("x", (2,)))
    got = run(net, [y, net.add_gradient_ops(y.sum(), [x])[x]], {"x": [3.0001, 0.5]})
    assert_same(got[0], np.array([9, 0.25], half))
    assert_same(got[1], np.array([6, 1], "f4"))
    og.registry.remove("RoundedSquare")


def test_a_users_kernel_gets_float32(half):
    twice = og.operator("TwiceAHalf", inputs={"x": ""}, outputs={"y": ""}, dtypes=["float32"], differentiable=False)
    twice.shape(lambda args, x: x)

    @twice.kernel()
    def kernel(x, y):
        assert x.dtype == y.dtype == "f4"
        y[...] = 2 * x

    assert_same(og.call("TwiceAHalf", np.array([1.5, -3], half)), np.array([3, -6], half))
    og.registry.remove("TwiceAHalf")


def test_optimizers_train_a_float32_parameter_through_a_cast_and_refuse_a_half(half):
    net, ws = og.Net(), og.Workspace()
    og.optim.SGD(lr=2**-14).minimize(net, net.param("w", (2,), fill="ConstantFill", value=1.0).astype(half).sum())
    ws.run(net.init)
    ws.run(net)
    assert_same(ws["w"], np.full(2, 1 - 2**-14, "f4"))
    net = og.Net()
    with pytest.raises(og.Error, match="Keep the parameter in float32"):
        og.optim.Adam().minimize(net, net.param("w", (2,), dtype=half).sum())


def test_parameters_state_and_constants_come_back_from_a_checkpoint(half, tmp_path):
    net, ws = og.Net(), og.Workspace(seed=0)
    w, total = net.param("w", (4, 3), dtype=half), net.state("total", (2, 4), dtype=half, value=1.5)
    net.Add([total, net.input("x", (2, 3), half) @ (w * np.array([1, 2, 4], half)).T], "total")
    ws.run(net.init)
    og.save(tmp_path / "net.safetensors", net, ws)
    loaded, blobs = og.load(tmp_path / "net.safetensors")
    resumed, x = og.Workspace(), np.eye(2, 3, dtype=half)
    resumed.update(blobs)
    resumed.compile(loaded, [])({"x": x})
    assert ws["w"].any()
    assert_same(resumed["total"], (1.5 + (ws["w"].astype("f4") * [1, 2, 4]).T[:2]).astype(half))


def test_a_lookup_widens_only_its_rows(half):
    net, table = og.Net(), np.arange(2000).astype(half).reshape(500, 4)
    step = og.Workspace().compile(net, [net.Gather(["table", "rows"])])
    np.testing.assert_array_equal(step({"table": table, "rows": [7, 2]})[0], table[[7, 2]], strict=True)
    assert "float32" not in step.explain()
