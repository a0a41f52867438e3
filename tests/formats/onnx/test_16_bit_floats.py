"""float16 and bfloat16 in and out, beside NumPy and ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import opgraph as og
from tests.support import onnx_models as models

halves = pytest.mark.parametrize("half", [np.dtype("float16"), np.dtype(ml_dtypes.bfloat16)], ids=str)


@halves
@pytest.mark.parametrize("rows", [3, 700], ids=["small", "read apart"])
def test_weights_and_results_keep_their_dtype(half, rows, rng, tmp_path):
    x, w = rng.integers(-4, 5, (2, rows)).astype(half), rng.integers(-4, 5, (rows, 4)).astype(half)
    model = models.parse(f"model ({half}[N, {rows}] x) => ({half}[N, 4] y) {{ y = MatMul(x, w) }}", w=w)
    net, blobs = og.load(models.written(model, tmp_path))
    og.save(tmp_path / "again.onnx", net, blobs)
    for loaded in [(net, blobs), og.load(tmp_path / "again.onnx")]:
        (y,) = models.run(*loaded, {"x": x})
        assert y.dtype == loaded[1]["w"].dtype == half
        np.testing.assert_array_equal(y, (x.astype("f8") @ w.astype("f8")).astype(half))


@pytest.mark.parametrize(
    ("node", "value", "wanted"), [("ReduceLogSumExp", 0, np.log(70_000)), ("ReduceLogSum", 2, np.log(140_000))]
)
def test_the_steps_of_one_node_do_not_overflow(node, value, wanted, tmp_path):
    model = models.parse(f"model (float16[N] x) => (float16[1] y) {{ y = {node}(x) }}")
    (y,) = models.run(*og.load(models.written(model, tmp_path)), {"x": np.full(70_000, value, "f2")})
    np.testing.assert_array_equal(y, np.float16([wanted]), strict=True)


@halves
def test_onnx_runtime_runs_the_export(half, rng, tmp_path):
    net, value = og.Net(), rng.integers(-4, 5, (5, 3)).astype("f4")
    x, w = net.input("x", ("n", 3)).astype(half), np.array([[1, 2], [0.5, -1], [3, 0]])
    y = net.Relu(x @ net.param("w", w.shape, dtype=half) + net.ConstantFill(shape=[2], value=0.5, dtype=half))
    noise = net.UniformFill(shape=[50], min=1, max=2, dtype=half)
    net.outputs = [y.sum(0).astype("float32"), y.astype("int32"), noise.astype("float32")]
    total, whole, drawn = models.exported(net, {"w": w}, tmp_path)({"x": value})
    onnx.checker.check_model(tmp_path / "exported.onnx", full_check=True)
    wanted = np.maximum(value @ w + 0.5, 0)
    np.testing.assert_array_equal(total, wanted.sum(0))
    np.testing.assert_array_equal(whole, wanted.astype("i4"))
    assert 1 <= drawn.min() < drawn.max() <= 2


NORM = "square = Mul(x, x) mean = ReduceMean <axes = [0]> (square) root = Sqrt(mean) y = Div(x, root)"


@pytest.mark.parametrize(
    "nodes",
    [
        f"{NORM} flipped = Transpose(y)",
        f"on = Cast <to = 9> (flag) flipped = If(on) <then_branch = a () => (float16[2] y) {{ {NORM} }}, "
        "else_branch = b () => (float16[2] z) { z = Neg(x) }>",
    ],
    ids=["plain", "in a branch"],
)
def test_a_norm_that_is_spelled_out_does_not_overflow(nodes, tmp_path):
    model = models.parse(f"model (float16[2] x, float flag) => (float16[2] flipped) {{ {nodes} }}", opset=13)
    (y,) = models.run(*og.load(models.written(model, tmp_path)), {"x": np.float16([300, -400]), "flag": 1})
    np.testing.assert_array_equal(y, (np.array([300, -400]) / 125_000**0.5).astype("f2"), strict=True)


def test_an_output_that_other_nodes_read_is_a_float16(tmp_path):
    model = models.parse("model (float16[1] x) => (float16[1] a, float16[1] b) { a = Add(x, x) b = Mul(a, a) }")
    results = models.run(*og.load(models.written(model, tmp_path)), {"x": np.float16([1.5])})
    np.testing.assert_array_equal(results, np.float16([[3], [9]]), strict=True)
