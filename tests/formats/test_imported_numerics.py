"""Norms and masks that a file's reader composes from several operators."""

import numpy as np
import onnx.parser
import pytest

import opgraph as og
from tests.support.nets import evaluate

CONSTANT = np.full((1, 2, 7, 9), 1234.567, "f4")


def load_onnx(folder, graph):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 23]> model {graph}'), folder / "m.onnx")
    return og.load(folder / "m.onnx")[0]


def test_caffes_mvn_of_a_constant(tmp_path):
    text = 'input: "x" input_shape { dim: [1, 2, 7, 9] } layer { type: "MVN" bottom: "x" top: "y" }'
    (tmp_path / "net.prototxt").write_text(text)
    assert not evaluate(og.load(tmp_path / "net.prototxt")[0], ["y"], {"x": CONSTANT})[0].any()


def test_onnxs_mvn_of_a_constant(tmp_path):
    net = load_onnx(tmp_path, "(float[1,2,7,9] x) => (float[1,2,7,9] y) { y = MeanVarianceNormalization(x) }")
    assert not evaluate(net, ["y"], {"x": CONSTANT})[0].any()


@pytest.mark.parametrize(("dtype", "mask"), [("bool", [False, True]), ("float", [-np.inf, 0])])
def test_onnxs_attention_with_a_hidden_row(tmp_path, rng, dtype, mask):
    graph = f"(float[1,1,2,3] x, {dtype}[2,2] m) => (float[1,1,2,3] y) {{ y = Attention<is_causal=1>(x, x, x, m) }}"
    net, x = load_onnx(tmp_path, graph), rng.standard_normal((1, 1, 2, 3), "f4")
    y, dx = evaluate(net, ["y", net.add_gradient_ops("y", ["x"])["x"]], {"x": x, "m": [mask, mask]})
    np.testing.assert_allclose(y[0, 0], [[0, 0, 0], x[0, 0, 1]], rtol=1e-6)
    np.testing.assert_allclose(dx[0, 0], [[0, 0, 0], [1, 1, 1]], atol=1e-6)
