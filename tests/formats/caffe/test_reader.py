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
from tests.support import ROOT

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
        return og.load(tmp_path / "net.prototxt", None if weights is None else tmp_path / "net.caffemodel", **options)

    return write_and_load


def workspace(net, blobs):
    ws = og.Workspace(seed=0)
    ws.update(blobs)
    ws.run(net.init)
    return ws


def run(net, blobs, **feeds):
    return workspace(net, blobs).compile(net)(feeds)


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


@pytest.mark.parametrize("factor", [None, 0, 2.5])
def test_batch_norm_gathers_statistics_as_caffe_does_and_exports_them(load, tmp_path, factor):
    text = """layer { name: "bn" type: "BatchNorm" bottom: "data" top: "y"
                      batch_norm_param { moving_average_fraction: 0.75 } }"""
    sums = np.float32([3, 8, 1]) * (factor or 0)  # of means, of variances, and of weights
    weights = None if factor is None else caffemodel({"bn": list(sums[:, None])})
    net, blobs = load(INPUT + text, weights, phase="train")
    assert (net.params, net.states) == ([], ["bn_mean", "bn_var", "bn_factor"])
    ws = workspace(net, blobs)
    for batch in (IMAGES + 5, 3 * IMAGES[:2], IMAGES[3:] - 1):
        (y,) = ws.compile(net)({"data": batch})
        np.testing.assert_allclose(y, (batch - batch.mean()) / np.sqrt(batch.var() + 1e-5), atol=1e-5)
        sums = 0.75 * sums + [batch.mean(), batch.var(ddof=1), 1]
    expected = (IMAGES - sums[0] / sums[2]) / np.sqrt(sums[1] / sums[2] + 1e-5)
    np.testing.assert_allclose(ws.compile(net.for_inference(["y"]))({"data": IMAGES})[0], expected, atol=1e-5)
    og.save(tmp_path / "net.onnx", net, ws)
    (exported,) = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, {"data": IMAGES})
    np.testing.assert_allclose(exported, expected, atol=1e-5)


@pytest.mark.parametrize(
    "layer",
    [
        """layer { name: "fc" type: "InnerProduct" bottom: "x" top: "y" inner_product_param { num_output: 1 }
                   param { lr_mult: 10 decay_mult: 2 } param { lr_mult: 2 decay_mult: 0 } }""",
        """layers { name: "fc" type: INNER_PRODUCT bottom: "x" top: "y" inner_product_param { num_output: 1 }
                    blobs_lr: [10, 2] weight_decay: [2, 0] }""",
        """layers { bottom: "x" top: "y"
                    layer { name: "fc" type: "innerproduct" num_output: 1 blobs_lr: [10, 2] weight_decay: [2, 0] } }""",
    ],
    ids=["today", "v1", "v0"],
)
def test_multipliers_scale_each_parameters_rate_and_decay(load, layer):
    net, _ = load('input: "x" input_shape { dim: [1, 1] }' + layer, phase="train")
    og.optim.SGD(lr=0.01, weight_decay=0.5).minimize(net, net.SumElements("y"))
    ws = workspace(net, {"fc_w": np.float32([[4]]), "fc_b": np.float32([4])})
    ws.run(net, {"x": [[3.0]]})
    assert (ws["fc_w"].item(), ws["fc_b"].item()) == pytest.approx((4 - 0.1 * (3 + 4), 4 - 0.02))


def test_any_layer_that_shares_a_parameter_may_give_its_multipliers(load):
    def sharing(*options):
        layer = 'layer {{ name: "s" type: "Scale" bottom: "data" top: "data" param {{ name: "p" {} }} }}'
        return load(INPUT + "".join(map(layer.format, options)))[0]

    assert sharing("", "lr_mult: 0").states == ["s_w"]
    assert sharing("decay_mult: 3", "lr_mult: 2").definition.multipliers["s_w"].model_dump() == {"lr": 2, "decay": 3}
    with pytest.raises(og.Error, match="`lr_mult` is 2, but it shares 's_w', which has 1"):
        sharing("lr_mult: 1", "lr_mult: 2")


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
    assert step({**feeds, "scores": [[1, 0, 1, 0]]})[0].tolist() == [[[[0, -1, -1, -1, -1, -1, -1]]]]


def test_an_exported_detector_that_finds_nothing_gives_a_blank_row_for_each_image(load, tmp_path):
    net, _ = load(
        """layer { type: "Input" top: ["moves", "scores", "priors"]
                   input_param { shape { dim: [2, 4] } shape { dim: [2, 2] } shape { dim: [1, 2, 4] } } }
        layer { type: "DetectionOutput" bottom: ["moves", "scores", "priors"] top: "found"
                detection_output_param { num_classes: 2 confidence_threshold: 0.25 } }"""
    )
    feeds = {"moves": np.zeros((2, 4), "f4"), "priors": np.float32([[[0, 0, 1, 1], [1, 1, 1, 1]]])}
    og.save(tmp_path / "net.onnx", net, {}, shapes={"priors": (1, 2, 4)})
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    for score, rows in [(0, [[0, *[-1] * 6], [1, *[-1] * 6]]), (0.5, [[1, 1, 0.5, 0, 0, 1, 1]])]:
        assert session.run(None, {**feeds, "scores": np.float32([[1, 0], [0, score]])})[0].tolist() == [[rows]]


def test_prior_boxes_have_whole_sizes(load):
    settings = "min_size: 2.9 max_size: 8.5 aspect_ratio: 4 flip: false img_size: 16"
    layer = f'layer {{ type: "PriorBox" bottom: ["data", "data"] top: "p" prior_box_param {{ {settings} }} }}'
    (priors,) = og.Workspace().compile(load(INPUT + layer)[0])({"data": np.zeros((1, 1, 1, 1))})
    assert (16 * priors[0, 0]).tolist() == [7, 7, 9, 9, 6, 6, 10, 10, 6, 7.5, 10, 8.5]


def test_accuracy_may_overwrite_its_scores(load):
    net, _ = load(
        """layer { type: "Input" top: ["scores", "label"] input_param { shape { dim: [1, 2] } shape { dim: 1 } } }
        layer { type: "Accuracy" bottom: ["scores", "label"] top: ["scores", "by_class"] }"""
    )
    results = run(net, {}, scores=[[1, 0], [1, 0]], label=[0, 1])
    assert [each.tolist() for each in results] == [0.5, [1, 0]]


def test_the_second_bottom_gets_the_gradient_of_a_tied_maximum(load):
    net, _ = load(
        """layer { type: "Input" top: ["a", "b", "c"] input_param { shape { dim: 2 } } }
        layer { type: "Eltwise" bottom: ["a", "b", "c"] top: "y" eltwise_param { operation: MAX } }"""
    )
    grads = net.add_gradient_ops("y")
    results = og.Workspace().compile(net, [grads[name] for name in "abc"])({"a": [1, 1], "b": [1, 0], "c": [1, 1]})
    assert [each.tolist() for each in results] == [[0, 1], [1, 0], [0, 0]]


@pytest.mark.parametrize(("kind", "dtype"), [("FLOAT16", "<f2"), ("FLOAT", "<f4"), ("DOUBLE", "<f8")])
def test_weights_may_be_raw_bytes(load, kind, dtype):
    blob = {"shape": {"dim": [1]}, "raw_data_type": kind, "raw_data": np.array([-1.5], dtype).tobytes()}
    weights = NetMessage(layer=[{"name": "s", "blobs": [blob]}]).SerializeToString()
    _, blobs = load(INPUT + 'layer { name: "s" type: "Scale" bottom: "data" top: "y" }', weights)
    np.testing.assert_array_equal(blobs["s_w"], np.float32([-1.5]), strict=True)


def test_weights_load_from_a_fork_that_numbers_its_fields_otherwise(load):
    layer = b"\x0a\x01z" + b"\x9a\x09\x02\xff\xff"  # field 147 is no SwishParameter here
    _, blobs = load(TODAY, caffemodel() + b"\xa2\x06" + bytes([len(layer)]) + layer)
    np.testing.assert_array_equal(blobs["fc_b"], WEIGHTS["fc"][1])


@pytest.mark.parametrize(
    "fields",
    [
        'transform_param { mean_value: 104 resize_param { height: 300 } } data_param { source: "a" }',
        'python_param { module: "left_over" }',
        'engine: "MKLDNN" forward_type: FLOAT16 relu_param { engine: LIBDNN } eltwise_param { engine: MKL2017 }',
    ],
)
def test_fields_that_cannot_change_the_result_are_passed_over(load, fields):
    text = "default_forward_math: FLOAT " + TODAY.replace('type: "ReLU"', f'type: "ReLU" {fields}')
    np.testing.assert_allclose(run(*load(text, caffemodel()), data=IMAGES)[0], probabilities(), atol=1e-5)


RULED = """
layer { name: "a" type: "ReLU" bottom: "data" top: "a" include { stage: "x" stage: "y" } }
layer { name: "b" type: "ReLU" bottom: "data" top: "b" include { not_stage: "x" } include { min_level: 2 } }
layer { name: "c" type: "ReLU" bottom: "data" top: "c" exclude { phase: TEST max_level: 0 } }
"""


@pytest.mark.parametrize(
    ("own", "options", "outputs"),
    [
        ("", {}, "b"),
        ("", {"stages": ["x", "y"]}, "a"),
        ("", {"stages": ["x"], "level": 1}, "c"),
        ("", {"stages": ["x"], "level": 2}, "bc"),
        ("", {"phase": "train"}, "bc"),
        ('state { stage: "x" level: 1 }', {"stages": ["y"]}, "ac"),
    ],
)
def test_stages_and_the_level_pick_layers(load, own, options, outputs):
    assert load(INPUT + own + RULED, **options)[0].outputs == list(outputs)


def test_a_missing_stage_is_named(load):
    with pytest.raises(og.Error, match=r"""stages=\[\].*'a' has `include { stage: "x" stage: "y" }`"""):
        load(INPUT + RULED + 'layer { type: "ReLU" bottom: "a" top: "d" }')


@pytest.mark.parametrize("name", ["date", "conv", "fc_w"])
def test_a_shape_for_what_is_no_input_is_refused(load, name):
    with pytest.raises(og.Error, match=rf"`shapes` names '{name}', but the net's inputs are \['data'\]"):
        load(TODAY, shapes={name: IMAGES})


def test_a_given_shape_is_declared_as_it_is_and_other_inputs_follow_its_batch(load):
    text = """layer { type: "Input" top: ["a", "b"] input_param { shape { dim: [1, 2] } } }
              layer { type: "Eltwise" bottom: ["a", "b"] top: "y" }"""
    net, _ = load(text, shapes={"a": (3, 2)})
    assert net.inputs["a"].shape == (3, 2)
    assert run(net, {}, a=np.ones((3, 2)), b=np.ones((3, 2)))[0].tolist() == [[2, 2]] * 3


def test_a_sinks_bottom_is_an_output_only_of_a_net_without_others(load):
    sink = 'layer { type: "Silence" bottom: ["fc", "data"] }'
    assert load(INPUT + BODY + sink)[0].outputs == ["fc"]
    assert load(INPUT + BODY + sink + 'layer { type: "TanH" bottom: "conv" top: "y" }')[0].outputs == ["y"]


@pytest.mark.parametrize("dims", [[1, 1, 1, 1], [0, 1, 0, 0], [-1, 1, -1, -1]])
@pytest.mark.parametrize(("pad", "size"), [(0, 2), (1, 4)])
def test_a_stand_in_size_is_free_whether_or_not_the_net_takes_it(load, dims, pad, size):
    net, _ = load(
        f"""input: "data" input_dim: {dims}
        layer {{ name: "c" type: "Convolution" bottom: "data" top: "y"
                 convolution_param {{ num_output: 1 kernel_size: 3 pad: {pad} weight_filler {{ value: 1 }} }} }}"""
    )
    (y,) = run(net, {}, data=np.ones((5, 1, 4, 4)))
    assert (y.shape, y[4, 0, 1, 1]) == ((5, 1, size, size), 9)


def test_inputs_share_a_batch_and_keep_a_size_only_where_the_net_needs_it(load):
    net, _ = load(
        """layer { type: "Input" top: ["data", "label", "a", "b"] input_param { shape { dim: [1, 1, 1, 1] } } }
        layer { type: "Pooling" bottom: "data" top: "mean" pooling_param { pool: AVE global_pooling: true } }
        layer { type: "EuclideanLoss" bottom: ["mean", "label"] top: "loss" }
        layer { type: "Eltwise" bottom: ["a", "b"] top: "sum" }"""
    )
    assert net.inputs["label"].shape == ("batch", 1, 1, 1)
    other = np.ones((2, 1, 3, 5))
    loss, total = run(net, {}, data=IMAGES, label=np.zeros((6, 1, 1, 1)), a=other, b=other)
    assert loss == pytest.approx((IMAGES.mean((1, 2, 3)) ** 2).mean() / 2)
    np.testing.assert_array_equal(total, 2 * other)


@pytest.mark.parametrize("source", ['input: "data"', 'layer { type: "Input" top: "data" }'])
def test_an_input_needs_no_shape(load, source):
    loaded = load(TODAY.replace(INPUT, source), caffemodel())
    np.testing.assert_allclose(run(*loaded, data=IMAGES)[0], probabilities(), atol=1e-5)
    net, _ = load(source + 'layer { type: "AbsVal" bottom: "data" top: "y" }')
    for x in (IMAGES, IMAGES.ravel()):
        np.testing.assert_array_equal(run(net, {}, data=x)[0], abs(x))


def test_dummy_data_is_zeros_unless_it_holds_the_place_of_an_input(load):
    dummy = """layer { type: "DummyData" top: "z" dummy_data_param { shape { dim: [6, 1, 4, 4] } } }
               layer { type: "Exp" bottom: "z" top: "y" }"""
    np.testing.assert_array_equal(run(*load(INPUT + dummy))[0], np.ones_like(IMAGES))
    for loaded in (load(dummy), load(INPUT + dummy, shapes={"z": IMAGES})):
        np.testing.assert_allclose(run(*loaded, z=IMAGES)[0], np.exp(IMAGES), rtol=1e-6)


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
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_file_loads_in_any_encoding_and_with_any_line_ends(load, mark, encoding, line_end):
    saved = mark + f"# Größe – café\n{TODAY}".replace("\n", line_end).encode(encoding)  # noqa: RUF001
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
        (TODAY[:-5].replace("\n", "\r"), "syntax error on line 8"),
        (TODAY.replace("lr_mult: 0", "lr_mult: -1"), "`lr_mult` must be finite and not negative"),
        (TODAY.replace('"Softmax"', '"ArgMax" argmax_param { top_k: 4 }'), "`top_k` must be from 1 to 3"),
        (TODAY.replace("pad:", "pda:"), "'convolution_param.pda' of layer 'conv'"),
        (TODAY.replace("ReLU", "Python").replace("Softmax", "CTC"), "not supported: 'CTC', 'Python'"),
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
        (NetMessage(layer=[{"blobs": [{"raw_data": b"1234", "raw_data_type": "INT"}]}]).SerializeToString(), "one of"),
        (NetMessage(layer=[{"blobs": [{"raw_data": b"1", "raw_data_type": "FLOAT"}]}]).SerializeToString(), "1 bytes"),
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
