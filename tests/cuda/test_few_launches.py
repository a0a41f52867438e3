"""Batches, fused rows, tiles and attention on the GPU, against the oracle."""

import numpy as np
import pytest

import opgraph as og
from opgraph.kernels.cuda import launching
from tests.support import oracle
from tests.support.devices import agree

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("needs_device")]


def launches_of(ws, call, monkeypatch):
    stream, kernels = ws.storage(next(iter(ws))).stream, []
    prepare = stream.prepare
    monkeypatch.setattr(stream, "prepare", lambda kernel, *rest: kernels.append(kernel) or prepare(kernel, *rest))
    call()
    return len(kernels)


def test_one_launch_makes_all_updates(monkeypatch):
    net, ws = og.Net(), og.Workspace("cuda")
    before = {f"w{size}": np.arange(size, dtype="f4") for size in range(1, 30, 4)}
    ws.update(before)
    for name in before:
        net.Sub([name, net.Sqr(name)], name)
    assert launches_of(ws, ws.compile(net, []), monkeypatch) == 1
    for name, x in before.items():
        np.testing.assert_array_equal(ws[name], x - x * x)


def test_a_loops_body_is_batched_too(monkeypatch):
    def launches(carries):
        net, ws = og.Net(), og.Workspace("cuda")
        start = {f"x{size}": np.arange(size, dtype="f4") for size in range(2, 2 + carries)}
        ws.update(start)
        first = tuple(net.input(name, x.shape) for name, x in start.items())
        last, _ = net.scan(lambda xs, _: (tuple(x + x for x in xs), None), first, length=3)
        step = ws.compile(net, last)
        count = launches_of(ws, step, monkeypatch)
        assert [y.tolist() for y in step()] == [(8 * x).tolist() for x in start.values()]
        return count

    assert launches(4) == launches(1)


@pytest.mark.parametrize("name", ["Softmax", "LayerNorm"])
def test_rows_take_one_pass(name, rng):
    assert "maps by rows" in agree(name, [rng.standard_normal((5, 19), "f4")]).explain()


def test_many_float64_sums_in_one_loop(rng):
    net, x = og.Net(), rng.standard_normal(300)
    sums = [net.SumElements(net.Scale("x", scale=factor)) for factor in range(30)]
    np.testing.assert_allclose(og.Workspace("cuda").compile(net, sums)({"x": x}), x.sum() * np.arange(30))


def test_of_several_bad_feeds_one_is_named_rightly():
    net, ws = og.Net(), og.Workspace("cuda")
    ws.update(table=np.ones(3, "f4"), total=np.zeros(2, "f4"))
    net.Sum(["total", net.Gather(["table", "a"]), net.Gather(["table", "b"])], "total")
    step = ws.compile(net, [])
    for feeds, message in [({"a": [0, 1], "b": [0, 7]}, r"'b' is 7 at \[1\]"), ({"a": [5, 1], "b": [0, 7]}, "is [57]")]:
        with pytest.raises(og.DataError, match=message):
            step(feeds)
    assert not ws["total"].any()


@pytest.mark.parametrize("shape", [(16, 32), (2, 6, 9)])
def test_a_transpose_in_tiles(shape, rng):
    agree("Transpose", [rng.standard_normal(shape, "f4")])


def test_the_gradient_of_a_large_pool_needs_no_table(rng):
    x = rng.standard_normal((1, 1, 7, 6), "f4")
    agree("MaxPool", [x], args={"kernels": [6, 2], "strides": [1, 3], "dilations": [1, 2]})
    agree("AveragePool", [x], args={"kernel": 3, "stride": 2})


@pytest.mark.parametrize("args", [{}, {"causal": True, "align": "end"}, {"hidden_score": -1e30}])
def test_attention_stores_no_scores(args, rng):
    q, k, v = (rng.standard_normal(shape, "f4") for shape in [(2, 3, 4), (1, 4, 4), (1, 4, 3)])
    mask = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [1, 1, 1, 0]], bool)
    assert "attend_back_on_warps" in agree("Attention", [q, k, v, mask], None, args, engine="tuned").explain()


@pytest.mark.parametrize("engine", [None, "tuned"])
def test_bfloat16_products(engine, rng):
    net, feeds = og.Net(), {name: rng.standard_normal((5, 6), "f4") for name in "ab"}
    y, rounded = net.FC(["a", "b"]), {name: x.astype("bfloat16").astype("f4") for name, x in feeds.items()}
    got = og.Workspace("cuda", precision="bfloat16", engine=engine).compile(net, [y])(feeds)
    np.testing.assert_allclose(got, oracle.evaluate(net, [y], rounded), atol=1e-5)


def test_reciprocals_divide_exactly():
    for divisor in [*range(1, 70), 641, 2**16 + 1, 2**30 + 1, 2**31 - 1]:
        factor, shift = divmod(launching.reciprocal(divisor), 256)
        last = (2**31 - 1) // divisor * divisor
        assert factor < 2**32
        assert all(n * factor >> shift == n // divisor for n in (0, divisor - 1, divisor, last - 1, last, 2**31 - 1))
