"""Integers that no float holds, and NaN, on their way in from ONNX and out again. Python gives the answers."""

import numpy as np
import pytest

import opgraph as og
from tests.support.onnx_models import exported, parse, run, written

BIG = 2**62 + 1
TYPES = {"float32": "float", "float64": "double"}


def case(node, wanted, *inputs):
    return pytest.param(node, np.asarray(wanted), [np.asarray(x) for x in inputs], id=node.split()[0])


CASES = [
    case("Pow (a, b)", [3**39, -(7**21), 1, 0, -1], [3, -7, 5, 2, -1], [39, 21, 0, -1, -3]),
    case("Pow (a, b)", [3**39, BIG], [3, BIG], np.int32([39, 1])),
    case("Pow (a, b)", np.int32([3**19, -1]), np.int32([3, -1]), [19, BIG]),
    case("Pow (a, b)", [3**39, 7, 1], [3, 49, 2], np.float32([39, 0.5, 0.5])),
    case("Pow (a, b)", np.float32([-1, 1, -8]), np.float32([-1, -1, -2]), [BIG, BIG + 1, 3]),
    case("MatMul (a, b)", [[BIG + 2]], [[BIG, 1]], [[1], [2]]),
    case("Gemm <transB = 1, alpha = -1.0, beta = 2.0> (a, b, c)", [[4 - BIG]], [[BIG, 1]], [[1, 2]], [3]),
    case('Einsum <equation = "ij,j->i"> (a, b)', [BIG + 2], [[BIG, 1]], [1, 2]),
    case(
        "MatMulInteger (a, b)",
        np.int32([[255 * 255 * 999]]),
        np.full((1, 999), 255, "u1"),
        np.full((999, 1), 255, "u1"),
    ),
    case(
        "MatMulInteger (a, b)",
        np.int32([[255 * 255 * 40_000 - 2**32]]),
        np.full((1, 40_000), 255, "u1"),
        np.full((40_000, 1), 255, "u1"),
    ),
    case("ReduceSum (a)", [[BIG + 6]], [[BIG, 1], [2, 3]]),
    case("ReduceL1 (a)", [BIG + 2], [-BIG, 2]),
    case("ReduceSumSquare (a)", [(2**31 + 1) ** 2], [2**31 + 1, 0]),
    case("ReduceProd (a)", [3**39], [3**20, 3**19]),
    case("ReduceMean (a)", [2**61 + 1], [BIG, 1]),
    case("ReduceMean (a)", np.int32([2**31 - 2]), np.int32([2**31 - 1, 2**31 - 3])),
    case("ReduceL2 (a)", [2 * 30_000**2], [2 * 30_000**2, 2 * 30_000]),  # its square is one below a square
    case("ReduceMax (a)", [BIG], [BIG - 1, BIG]),
    case("ReduceMax (a)", np.uint64([2**63 + 1]), np.uint64([5, 2**63 + 1])),
    case("ReduceMin (a)", np.uint64([5]), np.uint64([5, 2**63 + 1])),
    case("ArgMax (a)", [1], [BIG - 1, BIG]),
    case("CumSum (a, b)", [BIG, BIG + 2], [BIG, 2], 0),
    case("Range (a, b, c)", [BIG, BIG + 2], BIG, BIG + 3, 2),
    case("Mod (a, b)", [5, 5], [BIG, -BIG], [10, 10]),
    case("Mod <fmod = 1> (a, b)", [5, -5], [BIG, -BIG], [10, 10]),
    case("Div (a, b)", [BIG // 3], [BIG], [3]),
    case("Clip (a, b, c)", [BIG, BIG + 1, BIG + 2], [0, BIG + 1, BIG + 9], BIG, BIG + 2),
    case("Pad (a, b, c)", [BIG, 1], [1], [1, 0], BIG),
    case("OneHot (a, b, c)", [[1, BIG]], [1], 2, [1, BIG]),
    case(f"ConstantOfShape <value = int64[1] {{{BIG}}}> (a)", [BIG, BIG], [2]),
    case("ConstantOfShape <value = uint64[1] {18446744073709551615}> (a)", np.uint64([2**64 - 1]), [1]),
    case("Max (a, b)", np.uint64([2**64 - 1]), np.uint64([1]), np.uint64([2**64 - 1])),
    case("ReduceMax (a)", np.float32([np.nan]), np.float32([1, np.nan, 3])),
    case("ReduceMin (a)", np.float32([np.nan]), np.float32([1, np.nan, 3])),
    case("ReduceMax (a)", np.float32([-np.inf]), np.float32([-np.inf, -np.inf])),
]


def loaded(folder, node, feeds, **constants):
    types = {name: TYPES.get(x.dtype.name, x.dtype.name) for name, x in feeds.items()}
    inputs = ", ".join(f"{types[name]}{list(x.shape) or ''} {name}" for name, x in feeds.items())
    return og.load(written(parse(f"g ({inputs}) => (float[] y) {{ y = {node} }}", **constants), folder))


@pytest.mark.parametrize("fed", [0, 1, 3])
@pytest.mark.parametrize(("node", "wanted", "inputs"), CASES)
def test_results_are_exact(tmp_path, node, wanted, inputs, fed):
    named = list(zip("abc", inputs, strict=False))
    feeds = dict(named[:fed])
    net, blobs = loaded(tmp_path, node, feeds, **dict(named[fed:]))
    np.testing.assert_array_equal(run(net, blobs, feeds)[0], wanted, strict=True)
    np.testing.assert_array_equal(exported(net, blobs, tmp_path)(feeds)[0], wanted, strict=True)


def test_conv_integer_is_exact(tmp_path, rng):
    x, w = rng.integers(0, 256, (1, 64, 16, 16), "u1"), rng.integers(0, 256, (64, 64, 3, 3), "u1")
    net, blobs = loaded(tmp_path, "ConvInteger (x, w, z)", {"x": x}, w=w, z=np.uint8(3))
    windows = np.lib.stride_tricks.sliding_window_view(x.astype("i4") - 3, (3, 3), (2, 3))
    wanted = np.einsum("nchwij,mcij->nmhw", windows, w.astype("i4"))
    np.testing.assert_array_equal(run(net, blobs, {"x": x})[0], wanted, strict=True)


@pytest.mark.parametrize("k", [1, 3, 8])
def test_an_exported_ranking_puts_nan_first(tmp_path, k):
    net, x = og.Net(), np.float32([1, 7, np.nan, 3, 9, np.nan, 2, 0])
    net.outputs = net.TopK(net.input("x", [8]), k=k)[1]
    assert exported(net, {}, tmp_path)({"x": x})[0].tolist() == [2, 5, 4, 1, 3, 6, 0, 7][:k]
