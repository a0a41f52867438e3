"""Sizes in ONNX models: given ones, empty axes and axes that are too short."""

import numpy as np
import pytest

import opgraph as og
from opgraph.formats.onnx import reader
from tests.formats.onnx_models import parse, run, written


@pytest.mark.parametrize("declared", ["n, m, 3", ""])
@pytest.mark.parametrize("given", [(2, 1, 3), og.TensorSpec((2, 1, 3), "int32"), np.zeros((2, 1, 3))])
def test_nodes_are_converted_for_the_given_shapes(tmp_path, declared, given):
    path = written(parse(f"g (int32[{declared}] x) => (int32[2, 3] y) {{ y = Squeeze (x) }}"), tmp_path)
    net, blobs = reader.load(path, shapes={"x": given})
    assert net.inputs == {"x": og.TensorSpec((2, 1, 3), "int32")}
    assert run(net, blobs, {"x": [[[1, 2, 3]], [[4, 5, 6]]]})[0].tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"imag": (2, 3)}, "no input 'imag'.*image"),
        ({"w": (3,)}, "no input 'w'"),
        ({"y": (2, 3)}, "no input 'y'"),
        ({"image": (2, 4)}, "declared with shape"),
        ({"image": (2**50, 3)}, "past the limit"),
    ],
)
def test_shapes_that_do_not_fit_the_model_are_refused(tmp_path, shapes, message):
    model = parse("g (float[n, 3] image, float[3] w) => (float[n, 3] y) { y = Mul (image, w) }", w=np.ones(3, "f4"))
    with pytest.raises(og.Error, match=message):
        reader.load(written(model, tmp_path), shapes=shapes)
