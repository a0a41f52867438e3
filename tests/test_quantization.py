import numpy as np
import pytest

import opgraph as og
from tests.support import onnx_models


@pytest.fixture
def trained(rng):
    net = og.Net()
    h = og.layers.conv(net, net.input("x", ("batch", 3, 8, 8)), "conv", 8, 3, pad=1)
    h = net.Relu(og.layers.batch_norm(net, h, "norm"), h)
    h = og.layers.conv(net, h, "depthwise", 8, 3, group=8) @ net.param("mix", (6, 5))
    scores = og.layers.fc(net, og.layers.dropout(net, h), "scores", 4)
    og.optim.SGD(0.01).minimize(net, net.SoftmaxWithLoss([scores, net.input("label", ("batch",), "int64")])[1])
    net.outputs, ws, feeds = [scores], og.Workspace(seed=0), {"x": rng.standard_normal((16, 3, 8, 8), "f4")}
    ws.run(net.init)
    ws.run(net, feeds | {"label": np.arange(16) % 4})
    return net, ws, feeds


def compiled(net, blobs):
    ws = og.Workspace()
    ws.update(blobs)
    return ws.compile(net)


@pytest.mark.parametrize("calibrated", [False, True])
def test_a_quantised_net_runs_on_bytes_saves_and_exports(trained, calibrated, tmp_path):
    net, ws, feeds = trained
    (wanted,) = ws.compile(net.for_inference(net.outputs))(feeds)
    small, blobs = og.quantize(net, ws, iter([feeds]) if calibrated else None)
    assert sorted(x.shape for x in blobs.values() if x.dtype == np.int8) == [(4, 240), (6, 5), (8, 3, 3, 3)]
    assert not {"conv_w", "mix", "scores_w"} & blobs.keys()
    step = compiled(small, blobs)
    (got,) = step(feeds)
    assert np.linalg.norm(got - wanted) < 0.03 * np.linalg.norm(wanted)
    assert step.explain().count("narrow_gemm") == 3

    for name in ("model.safetensors", "model.onnx"):
        og.save(tmp_path / name, small, blobs)
        again = compiled(*og.load(tmp_path / name))
        np.testing.assert_allclose(again(feeds)[0], got, atol=1e-5)
        assert again.explain().count("narrow_gemm") == 3
    (theirs,) = onnx_models.session(tmp_path / "model.onnx").run(None, feeds)
    assert np.linalg.norm(theirs - wanted) < 0.03 * np.linalg.norm(wanted)


def test_zeros_stay_finite():
    net = og.Net()
    net.outputs = [og.layers.fc(net, net.input("x", ("batch", 3)), "fc", 2)]
    step = compiled(*og.quantize(net, {"fc_w": np.zeros((2, 3), "f4"), "fc_b": np.ones(2, "f4")}))
    assert step({"x": np.zeros((1, 3))})[0].tolist() == [[1, 1]]
    assert step({"x": np.zeros((0, 3))})[0].shape == (0, 2)


def test_refusals(trained):
    net, ws, feeds = trained
    for blobs, samples, message in [
        ({}, None, "the blobs lack 'conv_w'"),
        (ws, [], "there are no samples"),
        (ws, [{"x": feeds["x"] * np.nan}], "a NaN or an infinity to Conv"),
        ({**ws, "mix": np.full((6, 5), np.inf, "f4")}, None, "'mix' holds a NaN"),
    ]:
        with pytest.raises(og.Error, match=message):
            og.quantize(net, blobs, samples)
    with pytest.raises(og.Error, match="'float32' or 'bfloat16'"):
        og.Workspace(precision="float16")
