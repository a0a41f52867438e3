"""Exported models, as ONNX Runtime runs them, and as they are read back."""

import contextlib

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph.formats.onnx import writer
from tests.support import nets, onnx_models, records

RECORDS = records.load_all()

RANDOM = {"Dropout", "UniformFill", "GaussianFill", "XavierFill", "MSRAFill"}
TRAINING_FAMILIES = {"optim", "distributed"}
SIZE_PORTS = {"shape", "sizes", "size", "starts", "ends", "pads", "scales", "tiles", "axis", "axes", "steps", "k"}
SIZE_PORTS |= {"kernel"}
SAMPLES = [
    pytest.param(name, sample, id=f"{name}-{number}")
    for name, record in RECORDS.items()
    for number, sample in enumerate(record.samples)
    if sample.message is None and name not in RANDOM and og.registry[name].family not in TRAINING_FAMILIES
]


@pytest.fixture
def export(tmp_path):
    """Saves a net, and returns a function that runs the file."""

    def save(net, blobs=None, shapes=None):
        og.save(tmp_path / "model.onnx", net, {} if blobs is None else blobs, shapes)
        session = onnx_models.session(tmp_path / "model.onnx")
        names = [output.name for output in session.get_outputs()]
        return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))

    return save


def assert_close(got, wanted):
    assert list(got) == list(wanted)
    for name, array in wanted.items():
        np.testing.assert_allclose(got[name], array, rtol=1e-4, atol=1e-5, err_msg=name, strict=True)


def ours(net, feeds, blobs=None, outputs=None):
    ws, outputs = og.Workspace(engine="reference"), outputs or net.outputs
    ws.update(blobs or {})
    return dict(zip(outputs, ws.compile(net.for_inference(outputs))(feeds), strict=True))


def one_operator(name, sample):
    feeds = {f"x{i}": x.astype("f4") if x.dtype == "f8" else x for i, x in enumerate(sample.inputs)}
    net = og.Net()
    in_test_mode = "is_test" in og.registry[name].args.model_fields
    net.outputs = net.add(name, list(feeds), None if in_test_mode else sample.outputs, **sample.args)
    return net, feeds


def split_off_sizes(name, sample, arrays):
    """The inputs that are data, and those that say what shape the result has."""
    ports = list(og.registry[name].inputs)
    sizes = {"target"} if name == "Resample" else {"like"} if sample.args.get("input_as_shape") else SIZE_PORTS
    fixed = {blob: x for i, (blob, x) in enumerate(arrays.items()) if ports[min(i, len(ports) - 1)] in sizes}
    return {blob: x for blob, x in arrays.items() if blob not in fixed}, fixed


def has_rows(name, sample):
    """Whether a sample has an axis that could be free."""
    data, _ = split_off_sizes(name, sample, dict(enumerate(sample.inputs)))
    return any(x.ndim for x in data.values())


def with_rows(x, count):
    if len(x):
        return x[np.arange(count) % len(x)]
    return np.random.default_rng(0).random((count, *x.shape[1:])).astype(x.dtype)


def batchings(net, feeds, weights):
    """The first input gets a free batch, and then one more at a time. Gives the specs, and feeds that the net takes."""
    rows = next(len(x) for x in feeds.values() if x.ndim)
    first, *others = [blob for blob, x in feeds.items() if x.shape[:1] == (rows,)]
    for count in range(len(others) + 1):
        batched, batches = [first, *others[:count]], []
        for size in dict.fromkeys([rows, 0, 1, 7, 2 * rows]):
            batch = feeds | {blob: with_rows(feeds[blob], size) for blob in batched}
            with contextlib.suppress(og.Error):  # such as an index past the last of these rows
                ours(net, batch, weights)
                batches.append(batch)
        free = {blob: og.TensorSpec(("n", *feeds[blob].shape[1:]), feeds[blob].dtype) for blob in batched}
        yield feeds | free, batches


def check_sample(name, sample, export, net, weights, shapes, batches, folder=None):
    """Given the folder of the file, it also reads the model back."""
    if reason := refusal(name, sample, weights, shapes):
        with pytest.raises(og.FormatError, match=reason):
            export(net, weights, shapes)
        return
    run = export(net, weights, shapes)
    for batch in batches:
        assert_close(run(batch), ours(net, batch, weights))
    if folder:
        read_back, blobs = og.load(folder / "model.onnx")
        assert_close(ours(read_back, batches[0], blobs), ours(net, batches[0], weights))


def refusal(name, sample, weights, shapes):
    """Why ONNX cannot express a sample, if it cannot."""
    is_free = any("n" in spec.shape for spec in shapes.values())
    if name in ("GenerateProposals", "BoxWithNMSLimit"):
        return "its kernel is code"
    if name == "DetectionOutput" and sample.args.get("eta", 1) < 1:
        return "no `eta`"
    if name == "Cumulative" and sample.args.get("kind") == "prod" and not weights:
        return "depends on data"
    if (
        name == "Cumulative"
        and sample.args.get("kind") == "prod"
        and sample.inputs[1].item() % sample.inputs[0].ndim == 0
    ):
        return "needs a fixed size"
    if name == "Chunk" and is_free:
        return "needs a fixed size"
    if name == "Pad" and is_free and sample.args.get("mode", "constant") != "constant":
        pads = sample.args["pads"]
        goes_round = any(not 0 <= pad < size for pad, size in zip(pads, sample.inputs[0].shape * 2, strict=True))
        return "needs a fixed size" if goes_round and any(pads[:: len(pads) // 2]) else None
    if name == "TopK" and is_free and sample.outputs == 3 and sample.args.get("axis", -1) % sample.inputs[0].ndim == 0:
        return "needs a fixed size"
    return None


@pytest.mark.parametrize(("name", "sample"), SAMPLES)
def test_every_operator_with_all_inputs_fed_and_read_back(name, sample, export, tmp_path):
    net, feeds = one_operator(name, sample)
    check_sample(name, sample, export, net, {}, feeds, [feeds], tmp_path)


@pytest.mark.parametrize(("name", "sample"), [each for each in SAMPLES if has_rows(*each.values)])
def test_every_operator_with_a_free_batch(name, sample, export):
    net, arrays = one_operator(name, sample)
    feeds, weights = split_off_sizes(name, sample, arrays)
    shapes, batches = max(batchings(net, feeds, weights), key=lambda batching: len(batching[1]))
    if name == "Pad" and sample.args.get("mode") == "reflect":  # a runtime reflects by less than an axis's size
        batches = [batch for batch in batches if len(batch["x0"]) > max(sample.args["pads"])]
    if name == "DetectionOutput":  # the runtime refuses to reshape an empty batch
        batches = [batch for batch in batches if len(batch["x0"])]
    assert batches
    check_sample(name, sample, export, net, weights, shapes, batches)


def convnet(space=(9, 9)):
    net = og.Net("convnet")
    x, label = net.input("x", ("batch", 3, *space)), net.input("label", ("batch",), "int32")
    h = og.layers.conv(net, x, "conv", channels=4, kernel=3)
    statistics = [net.state(name, [4], value=1.0) for name in ("mean", "var")]
    h = net.SpatialBN(
        [h, net.param("scale", [4], "UniformFill"), net.param("bias", [4], "UniformFill"), *statistics], h
    )
    h = net.Dropout(net.MaxPool(net.Relu(h, h), h, kernel=3, stride=2, legacy_pad=3), h)
    h = net.Softmax(net.Swish(h, h), h, axis=2)
    h = net.MaxPool(h, h, global_pooling=True)
    net.SoftmaxWithLoss([og.layers.fc(net, h, "scores", units=3), label], ["prob", "loss"])
    og.optim.Adam().minimize(net, "loss")
    ws = og.Workspace(seed=0)
    ws.run(net.init)
    return net, ws


def test_a_training_net_exports_its_predictions(export, rng, tmp_path):
    net, ws = convnet()
    run = export(net, ws)
    for size in (1, 5):
        feeds = {"x": rng.standard_normal((size, 3, 9, 9), "f4")}
        assert_close(run(feeds), ours(net, feeds, ws, ["prob"]))
    graph = onnx.load(tmp_path / "model.onnx").graph
    assert [each.name for each in graph.input] == ["x"]
    assert graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert [node.op_type for node in graph.node][:4] == ["Conv", "BatchNormalization", "Relu", "MaxPool"]
    assert not any("adam" in each.name for each in graph.initializer)


def test_the_image_size_may_be_free(export, rng):
    net, ws = convnet(("h", "w"))
    run = export(net, ws)
    for shape in [(1, 3, 8, 11), (2, 3, 13, 6)]:
        feeds = {"x": rng.standard_normal(shape, "f4")}
        assert_close(run(feeds), ours(net, feeds, ws, ["prob"]))


def test_a_loss_built_by_hand_is_left_out(export):
    net, ws = og.Net(), og.Workspace(seed=0)
    y = og.layers.fc(net, net.input("x", ("batch", 6)), "y", units=2)
    penalty = net.SumSqrElements(net.params[0])
    og.optim.SGD(lr=0.1).minimize(net, net.SumSqrElements(y - net.input("target", ("batch", 2))) + penalty)
    ws.run(net.init)
    assert list(export(net, ws)({"x": nets.batch()["x"]})) == ["y"]


def test_outputs_keep_their_names_whatever_is_reused(export):
    net = og.Net()
    x = net.input("x", ("n",))
    net.Copy(x, "same")
    net.Sin(net.Sin(x, "y"), "y")
    net.Copy("y", "Sin@1")
    net.Cos(x, x)
    net.outputs = ["same", "y", "Sin@1", "x"]
    feeds = {"x": nets.f32(1, 2)}
    wanted = ours(net, feeds)
    wanted["x@1"] = wanted.pop("x")  # the input has that name
    assert_close(export(net)(feeds), wanted)


def test_carried_state_is_an_optional_input_and_an_output(export):
    net = og.Net()
    total = net.state("total", [2])
    net.outputs = net.Sqr(net.Add([total, net.input("x", [2])], total), "y")
    run = export(net, {"total": [1, 2]})
    assert_close(run({"x": nets.f32(1, 1)}), {"y": nets.f32(4, 9), "total@1": nets.f32(2, 3)})
    assert_close(run({"x": nets.f32(1, 1), "total": nets.f32(2, 3)}), {"y": nets.f32(9, 16), "total@1": nets.f32(3, 4)})


def test_shapes_that_the_net_computes(export, rng):
    net = og.Net()
    x = net.input("x", ("batch", "length", 6))
    leading = net.Slice(net.Shape(x), starts=[0], ends=[2])
    heads = net.Reshape([x, net.Concat([leading, "heads"], axis=0)])
    net.outputs = net.Gelu(net.Softmax(net.Transpose(heads, axes=[0, 2, 1, 3]), axis=-1), "y")
    weights = {"heads": np.array([2, 3])}
    run = export(net, weights)
    for shape in [(1, 4, 6), (3, 2, 6)]:
        feeds = {"x": rng.standard_normal(shape, "f4")}
        assert_close(run(feeds), ours(net, feeds, weights))


def test_a_users_formula(export):
    @og.elementwise("ExportedSoftClip")
    def soft_clip(x, limit, *, beta: float = 1.0):
        return og.math.where(x > limit, og.math.log1p(x), og.math.tanh(beta * x) / beta)

    net = og.Net()
    net.outputs = net.ExportedSoftClip([net.input("x", ("a", 1)), net.input("limit", ("b",))], "y", beta=2.0)
    feeds = {"x": nets.f32([-1], [0.5], [3]), "limit": nets.f32(0, 1)}
    assert_close(export(net)(feeds), ours(net, feeds))


@pytest.mark.parametrize("name", ["Log1p", "Expm1"])
def test_accuracy_near_zero_is_kept(name, export):
    net = og.Net()
    net.add(name, net.input("x", ("n",)), "y")
    x = nets.f32(1e-30, -1e-8, 1e-5, 0.01, -1, 50, np.inf)
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(export(net)({"x": x})["y"], getattr(np, name.lower())(x), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64"])
def test_a_cast_to_integers_saturates(dtype, export):
    net = og.Net()
    net.outputs = net.Cast(net.input("x", ("n",)), "y", to=dtype)
    feeds = {"x": nets.f32(-np.inf, -1e30, -1.7, 2.9, 300, 2**31, 1e30, np.inf, np.nan)}
    np.testing.assert_array_equal(export(net)(feeds)["y"], ours(net, feeds)["y"], strict=True)


def test_random_fills_keep_their_distribution(export):
    net = og.Net()
    x = net.input("x", ("n",))
    net.UniformFill(x, "uniform", min=2.0, max=4.0)
    net.GaussianFill(x, "normal", mean=1.0, std=3.0)
    drawn = export(net)({"x": np.zeros(100_000, "f4")})
    moments = [moment(each) for each in drawn.values() for moment in (np.mean, np.std)]
    np.testing.assert_allclose(moments, [3, 3**-0.5, 1, 3], atol=0.06)


def test_all_inexpressible_operators_are_in_one_error(tmp_path):
    schema = og.operator("ExportedKernel", inputs={"x": "A tensor."}, outputs={"y": "The same."})
    schema.shape(lambda args, x: x)
    schema.kernel()(lambda x, y: np.copyto(y, x))
    net = og.Net()
    image = net.ExportedKernel(net.input("x", (1, 1, "h", "w")))
    net.PriorBox([image, image], min_sizes=[2.0])
    net.XavierFill(image)
    with pytest.raises(og.FormatError, match=r"(?s)model.onnx.*ExportedKernel.*PriorBox.*fixed size.*XavierFill"):
        og.save(tmp_path / "model.onnx", net, {})
    assert not list(tmp_path.iterdir())


def test_missing_weights_and_shapes_are_named(tmp_path):
    with pytest.raises(og.Error, match="not given: 'hidden_w', 'hidden_b', 'scores_w'"):
        og.save(tmp_path / "model.onnx", nets.mlp(), {})
    net = og.Net()
    net.Sin("angle")
    with pytest.raises(og.Error, match="'angle' must be given, in `shapes`"):
        og.save(tmp_path / "model.onnx", net, {})


def test_weights_too_large_for_one_file_go_beside_it(export, monkeypatch, rng, tmp_path):
    monkeypatch.setattr(writer, "MOST_INLINE_BYTES", 0)
    net = og.Net()
    net.outputs = net.MatMul([net.FC([net.input("x", ("n", 30)), "w", "b"]), "w"], "y")
    weights = {"w": rng.random((20, 30), "f4"), "b": rng.random(20, "f4")}
    feeds = {"x": rng.random((2, 30), "f4")}
    assert_close(export(net, weights)(feeds), ours(net, feeds, weights))
    assert [file.stat().st_size for file in tmp_path.glob("model.onnx.*.data")] == [weights["w"].nbytes]
