"""Caffe files as wholes: their three formats, phases, weights, converters and faults."""

import codecs
import os
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import opgraph as og
from opgraph.formats import caffe
from opgraph.formats.caffe.layer import CONVERTERS
from opgraph.formats.caffe.messages import NetMessage
from tests.conftest import ROOT

INPUT = 'input: "data" input_dim: 8 input_dim: 1 input_dim: 4 input_dim: 4\n'
BODY = """
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" param { lr_mult: 0 }
        convolution_param { num_output: 2 kernel_size: 3 pad: 1 weight_filler { type: "xavier" } } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "fc" type: "InnerProduct" bottom: "conv" top: "fc"
        inner_product_param { num_output: 3 bias_filler { value: 0.5 } } }
"""
TODAY = INPUT + BODY + 'layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }\n'
V1 = f"""{INPUT}
layers {{ name: "conv" type: CONVOLUTION bottom: "data" top: "conv" blobs_lr: 0
         convolution_param {{ num_output: 2 kernel_size: 3 pad: 1 }} }}
layers {{ name: "relu" type: RELU bottom: "conv" top: "conv" }}
layers {{ name: "fc" type: INNER_PRODUCT bottom: "conv" top: "fc" inner_product_param {{ num_output: 3 }} }}
layers {{ name: "prob" type: SOFTMAX bottom: "fc" top: "prob" }}
"""
V0 = f"""{INPUT}
layers {{ layer {{ name: "pad" type: "padding" pad: 1 }} bottom: "data" top: "padded" }}
layers {{ layer {{ name: "conv" type: "conv" num_output: 2 kernelsize: 3 blobs_lr: 0. }} bottom: "padded" top: "conv" }}
layers {{ layer {{ name: "relu" type: "relu" }} bottom: "conv" top: "conv" }}
layers {{ layer {{ name: "fc" type: "innerproduct" num_output: 3 }} bottom: "conv" top: "fc" }}
layers {{ layer {{ name: "prob" type: "softmax" }} bottom: "fc" top: "prob" }}
"""
TRAINING = f"""
layer {{ name: "data" type: "Data" top: "data" top: "label" include {{ phase: TRAIN }} data_param {{ source: "a" }} }}
layer {{ name: "data" type: "Data" top: "data" top: "label" include {{ phase: TEST }} data_param {{ source: "b" }} }}
{BODY}
layer {{ name: "accuracy" type: "Accuracy" bottom: "fc" bottom: "label" top: "accuracy" exclude {{ phase: TRAIN }} }}
layer {{ name: "staged" type: "TanH" bottom: "fc" top: "staged" include {{ stage: "other" }} }}
layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }}
"""

_rng = np.random.default_rng(0)
IMAGES, LABELS = _rng.standard_normal((6, 1, 4, 4), "f4"), np.arange(6) % 3
WEIGHTS = {
    "conv": [_rng.standard_normal(shape, "f4") for shape in [(2, 1, 3, 3), 2]],
    "fc": [_rng.standard_normal(shape, "f4") / 4 for shape in [(3, 32), 3]],
}


def probabilities():
    (w, b), (fc_w, fc_b) = WEIGHTS.values()
    patches = np.lib.stride_tricks.sliding_window_view(np.pad(IMAGES, [(0, 0)] * 2 + [(1, 1)] * 2), (3, 3), (2, 3))
    hidden = np.maximum(np.einsum("nchwij,mcij->nmhw", patches, w) + b[:, None, None], 0)
    odds = np.exp(hidden.reshape(6, -1) @ fc_w.T + fc_b)
    return odds / odds.sum(1, keepdims=True)


def caffemodel(weights=WEIGHTS, version=2):
    def blob(array):
        legacy = zip(("num", "channels", "height", "width"), np.array(array, ndmin=4).shape, strict=True)
        return {"data": array.ravel().tolist(), **({"shape": {"dim": array.shape}} if version == 2 else dict(legacy))}

    layers = [{"name": name, "blobs": list(map(blob, arrays))} for name, arrays in weights.items()]
    fields = [{"layers": [{"layer": layer} for layer in layers]}, {"layers": layers}, {"layer": layers}][version]
    return NetMessage(**fields).SerializeToString()


@pytest.fixture
def load(tmp_path):
    def write_and_load(text, weights=None, **options):
        (tmp_path / "net.prototxt").write_bytes(text if isinstance(text, bytes) else text.encode())
        if weights is not None:
            (tmp_path / "net.caffemodel").write_bytes(weights)
        return caffe.load(
            tmp_path / "net.prototxt", None if weights is None else tmp_path / "net.caffemodel", **options
        )

    return write_and_load


def workspace(net, blobs):
    ws = og.Workspace(seed=0)
    ws.update(blobs)
    ws.run(net.init)
    return ws


@pytest.mark.parametrize("version", [0, 1, 2])
@pytest.mark.parametrize("text", [V0, V1, TODAY], ids=["v0", "v1", "today"])
def test_any_format_of_net_goes_with_any_format_of_weights(load, text, version):
    net, blobs = load(text, caffemodel(version=version))
    assert (net.params, net.states, net.outputs) == (["conv_b", "fc_w", "fc_b"], ["conv_w"], ["prob"])
    assert net.inputs["data"].shape == ("batch", 1, 4, 4)
    (prob,) = workspace(net, blobs).compile(net)({"data": IMAGES})
    np.testing.assert_allclose(prob, probabilities(), atol=1e-5)


def test_a_convolutional_net_takes_any_size(load, tmp_path):
    net, _ = load(INPUT + BODY.partition('layer { name: "fc"')[0])
    assert net.inputs["data"].shape == ("batch", 1, "height", "width")
    assert caffe.declared_shapes(tmp_path / "net.prototxt") == {"data": (8, 1, 4, 4)}


def test_the_phase_picks_layers_and_data_layers_become_inputs(load):
    net, blobs = load(TRAINING, caffemodel())
    assert (list(net.inputs), net.outputs) == (["data", "label"], ["accuracy", "loss"])
    _, loss = workspace(net, blobs).compile(net)({"data": IMAGES, "label": LABELS})
    assert loss == pytest.approx(-np.log(probabilities()[range(6), LABELS]).mean(), rel=1e-5)
    assert load(TRAINING, caffemodel(), phase="train")[0].outputs == ["loss"]


def test_a_training_file_without_weights_infers_and_with_shapes_trains(load):
    assert load(TRAINING)[0].infer({"data": (6, 1, 4, 4), "label": (6,)})["fc"].shape == (6, 3)
    net, _ = load(TRAINING, phase="train", shapes={"data": (6, 1, 4, 4)})
    og.optim.SGD(lr=0.1).minimize(net, "loss")
    ws = workspace(net, {})
    frozen, step = ws["conv_w"], ws.compile(net, ["loss"])
    losses = [step({"data": IMAGES, "label": LABELS})[0] for _ in range(20)]
    assert losses[0] == pytest.approx(np.log(3))
    assert losses[-1] < losses[0] / 2
    np.testing.assert_array_equal(ws["conv_w"], frozen)


def test_batch_norm_keeps_its_statistics_as_state_and_updates_them_in_training(load):
    text = INPUT + 'layer { name: "bn" type: "BatchNorm" bottom: "data" top: "y" }'
    net, _ = load(text, phase="train")
    assert (net.params, net.states) == ([], ["bn_mean", "bn_var"])
    ws = workspace(net, {})
    (y,) = ws.compile(net)({"data": IMAGES + 5})
    assert abs(y.mean()) < 1e-5
    assert ws["bn_mean"] == pytest.approx(0.001 * (IMAGES.mean() + 5), rel=1e-3)


def test_named_parameters_are_shared_and_weighted_losses_are_totalled(load):
    layer = """
        layer {{ name: "{0}" type: "Scale" bottom: "data" top: "{0}" param {{ name: "shared" }} }}
        layer {{ type: "EuclideanLoss" bottom: "{0}" bottom: "data" top: "{0}_loss" loss_weight: {1} }}"""
    net, blobs = load(INPUT + layer.format("a", 1) + layer.format("b", 0.5), caffemodel({"b": [np.float32([3])]}))
    assert net.params == ["a_w"]
    (total,) = workspace(net, blobs).compile(net, ["total_loss"])({"data": IMAGES})
    assert total == pytest.approx(1.5 * ((2 * IMAGES) ** 2).sum() / 12, rel=1e-5)


@pytest.mark.parametrize(
    ("filler", "measure", "expected"),
    [
        ("value: 2", np.mean, 2),
        ('type: "uniform" min: 1 max: 3', np.mean, 2),
        ('type: "gaussian" std: 3', np.std, 3),
        ('type: "gaussian" sparse: 100', lambda w: (w != 0).mean(), 0.25),
        ('type: "xavier"', np.var, 1 / 64),
        ('type: "msra" variance_norm: FAN_OUT', np.var, 2 / 6400),
        ('type: "positive_unitball"', lambda w: w[7].sum(), 1),
        ('type: "bilinear"', lambda w: w[7, 1, 1], np.multiply(0.75, [0.25, 0.75, 0.75, 0.25])),
    ],
)
def test_fillers_become_the_init_net(load, filler, measure, expected):
    net, blobs = load(
        f"""input: "data" input_shape {{ dim: [1, 4, 4, 4] }}
        layer {{ name: "c" type: "Convolution" bottom: "data" top: "y"
                 convolution_param {{ num_output: 400 kernel_size: 4 weight_filler {{ {filler} }} }} }}"""
    )
    assert measure(workspace(net, blobs)["c_w"]) == pytest.approx(expected, rel=0.05)


def test_a_layer_that_the_weights_lack_is_filled(load):
    with pytest.warns(UserWarning, match=r"no weights for the layers \['fc'\]"):
        net, blobs = load(TODAY, caffemodel({"conv": WEIGHTS["conv"]}))
    np.testing.assert_array_equal(workspace(net, blobs)["fc_b"], [0.5] * 3)


def test_a_detector_finds_its_best_box(load):
    net, _ = load(
        """layer { type: "Input" top: ["data", "moves", "scores"]
                   input_param { shape { dim: [1, 1, 1, 2] } shape { dim: [1, 8] } shape { dim: [1, 4] } } }
        layer { type: "PriorBox" bottom: ["data", "data"] top: "priors" prior_box_param { min_size: 1 } }
        layer { type: "DetectionOutput" bottom: ["moves", "scores", "priors"] top: "found"
                detection_output_param { num_classes: 2 code_type: CENTER_SIZE confidence_threshold: 0.5 } }"""
    )
    step, feeds = og.Workspace().compile(net), {"data": np.zeros((1, 1, 1, 2)), "moves": np.zeros((1, 8))}
    np.testing.assert_allclose(step({**feeds, "scores": [[1, 0, 0, 0.9]]})[0], [[[[0, 1, 0.9, 0.5, 0, 1, 1]]]])
    np.testing.assert_allclose(step({**feeds, "scores": [[0, 0.8, 1, 0]]})[0], [[[[0, 1, 0.8, 0, 0, 0.5, 1]]]])
    assert step({**feeds, "scores": [[1, 0, 1, 0]]})[0].shape == (1, 1, 0, 7)


def test_a_user_converts_a_layer_with_fields_and_weights_of_its_own(load, request):
    request.addfinalizer(lambda: CONVERTERS.pop("Gain"))

    @caffe.converter("Gain")
    def gain(layer):
        assert layer.settings("gain_param.mode") == ["FAST", "a b"]
        scaled = layer.net.Mul([layer.bottom, layer.param("gain", [1])])
        layer.emit("Linear", scaled, beta=layer.setting("gain_param.shift"), alpha=layer.setting("gain_param.by", 1))

    text = 'layer { name: "g" type: "Gain" bottom: "data" top: "y" gain_param { shift: -1.5 mode: [FAST, "a b"] } }'
    net, blobs = load(INPUT + text, caffemodel({"g": [np.float32([2])]}))
    np.testing.assert_allclose(workspace(net, blobs).compile(net)({"data": IMAGES})[0], 2 * IMAGES - 1.5, atol=1e-6)


@pytest.mark.parametrize(
    ("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (b"", "cp1252"), (codecs.BOM_UTF16_LE, "utf-16-le")]
)
def test_a_file_saved_on_windows_loads(load, mark, encoding):
    saved = mark + f"# Größe – café\n{TODAY}".replace("\n", "\r\n").encode(encoding)  # noqa: RUF001
    assert load(saved)[0].definition == load(TODAY)[0].definition


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("# only a comment", "no Caffe layers"),
        ('net: "a.prototxt" base_lr: 0.1', "solver"),
        (b"\x89PNG\r\n\x1a\n\0\0", "Caffe"),
        ("<html></html>", "syntax error on line 1"),
        (TODAY.replace("num_output: 2", "num_output: two"), "syntax error on line 4"),
        (TODAY[:-5], "syntax error on line 8"),
        (TODAY.replace("pad:", "pda:"), "'convolution_param.pda' of layer 'conv'"),
        (TODAY.replace("ReLU", "Python").replace("Softmax", "LSTM"), "not supported: 'LSTM', 'Python'"),
        (TODAY.replace('bottom: "fc"', 'bottom: "nowhere"'), "layer 'prob': no earlier layer or input gives 'nowhere'"),
        (TODAY.replace('bottom: "fc"', ""), "0 bottoms"),
        (TODAY.replace("num_output: 3", "num_output: 4000000000"), "absurd"),
        (TODAY.replace("input_dim: 4", "input_dim: 2000000000"), "absurd"),
        (TODAY.replace("xavier", "xaver"), "no filler 'xaver'"),
        ("a {" * 5000, "damaged"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_net_is_refused(load, text, message):
    with pytest.raises(og.Error, match=f"net.prototxt.*{message}"):
        load(text)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (b"", "empty"),
        (caffemodel()[:-9], "truncated"),
        (caffemodel({"other": WEIGHTS["fc"]}), "none of the net's layers"),
        (caffemodel({**WEIGHTS, "fc": WEIGHTS["fc"][:1]}), "needs more"),
        (caffemodel({**WEIGHTS, "fc": WEIGHTS["fc"] * 2}), "4 blobs, not 2"),
        (caffemodel({"fc": [WEIGHTS["fc"][0].T]}), r"shape \(32, 3\), but needs \(3, 32\)"),
        (NetMessage(layer=[{"blobs": [{"shape": {"dim": [2**40, 9]}}]}]).SerializeToString(), "absurd"),
        (NetMessage(layer=[{"blobs": [{"shape": {"dim": [9]}, "data": [1]}]}]).SerializeToString(), "has 1 values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_weights_are_refused(load, weights, message):
    with pytest.raises(og.Error, match=f"net.caffemodel.*{message}"):
        load(TODAY, weights)


@pytest.mark.parametrize("text", [TODAY, TRAINING], ids=["deploy", "training"])
def test_the_example_fine_tunes_and_exports(load, tmp_path, text):
    load(text, caffemodel())
    np.savez(tmp_path / "data.npz", images=IMAGES, labels=LABELS)
    arguments = ["net.prototxt", "net.caffemodel", "data.npz", "--epochs", "30", "--lr", "0.02"]
    command = [sys.executable, ROOT / "examples/finetune_caffe.py", *arguments]
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(ROOT)}, check=True)
    (prob,) = onnxruntime.InferenceSession(tmp_path / "finetuned.onnx").run(None, {"data": IMAGES})
    assert list(probabilities().argmax(1)) != list(LABELS) == list(prob.argmax(1))
