import tracemalloc

import numpy as np
import pytest

import opgraph as og
from tests.support.counting import kernel_counts
from tests.support.nets import assert_same_blobs, batch, evaluate, f32, mlp, trainer


def test_it_copies_in_and_out():
    ws, x = og.Workspace(), f32(1, 2)
    ws["x"] = x
    x[0] = ws["x"][1] = 9
    assert ws["x"].tolist() == [1, 2]
    assert (len(ws), list(ws), ws.get("y"), ws.pop("x").shape, len(ws)) == (1, ["x"], None, (2,), 0)


def test_storage_stays_the_blobs_own_through_training():
    _, ws, step = trainer()
    storage, before = ws.storage("hidden_w"), ws["hidden_w"]
    step(batch())
    assert not np.array_equal(storage, before)
    np.testing.assert_array_equal(storage, ws["hidden_w"])


def test_results_are_fresh():
    net, ws, x = og.Net(), og.Workspace(), f32(1, 2)
    net.Copy("x", "y")
    net.Add(["w", "x"], "w")
    ws["w"] = x
    step = ws.compile(net, ["x", "y", "y", "w"])
    arrays = [x, ws.storage("w"), *step({"x": x}), *step({"x": x})]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.astype("f8" if x.dtype.kind == "f" else "i8"),
        lambda x: x.astype("f8"),
        lambda x: x.tolist(),
        lambda x: x.T.copy().T,
        lambda x: np.repeat(x, 2, 0)[::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(x.dtype.newbyteorder()),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
        np.ma.array,
        read_only,
    ],
)
def test_arrays_as_people_have_them(form):
    assert trainer()[2]({name: form(x) for name, x in batch().items()}) == trainer()[2](batch())


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("label", [0.5], "cannot hold its value 0.5"),
        ("label", [2**32], "cannot hold its value 4294967296"),
        ("x", [[1e300] * 6], "cannot hold"),
        ("x", [[1], [2, 3]], "not an array"),
        ("x", "text", "real numbers"),
        ("x", None, "real numbers"),
        ("x", np.ones((1, 6), complex), "real numbers"),
        ("x", np.ma.masked_all((1, 6)), "masked"),
        ("x", np.ones(6), r"declared with shape \('batch', 6\)"),
    ],
)
def test_a_feed_that_would_lose_its_meaning_is_refused(name, value, message):
    with pytest.raises(og.Error, match=message):
        trainer()[2]({**batch(1), name: value})


def test_a_float64_array_for_a_float32_parameter():
    def train(dtype):
        net, ws = mlp(), og.Workspace(seed=0)
        og.optim.SGD(lr=0.1, momentum=0.9).minimize(net, "loss")
        ws["hidden_w"] = np.full((8, 6), 0.25, dtype)
        ws.run(net.init)
        step = ws.compile(net, ["loss"])
        return [step(batch()) for _ in range(3)]

    assert train("f8") == train("f4")


@pytest.mark.parametrize("options", [{"device": "tpu"}, {"seed": -1}, {"seed": 0.5}, {"threads": 0}])
def test_bad_options(options):
    with pytest.raises(og.Error):
        og.Workspace(**options)


def test_the_seed_fixes_everything_on_any_thread_count():
    assert_same_blobs(dict(trainer(threads=1)[1]), dict(trainer(threads=3)[1]))
    assert not np.array_equal(trainer(seed=1)[1]["hidden_w"], trainer(seed=2)[1]["hidden_w"])


def test_a_comparison_may_be_an_output():
    net, ws = og.Net(), og.Workspace()
    a, b = net.input("a", (2,)), net.input("b", (2,))
    for outputs in (a == b, [a == b]):
        assert ws.compile(net, outputs)({"a": [1, 2], "b": [1, 3]})[0].tolist() == [True, False]


def test_run_follows_a_growing_net_and_a_step_does_not():
    net, ws = og.Net(), og.Workspace()
    step = ws.compile(net, [net.Scale("x", "y", scale=2)])
    ws.run(net, {"x": f32(1)})
    net.Scale("y", "y", scale=2)
    ws.run(net, {"x": f32(1)})
    assert (ws["y"], step({"x": f32(1)})[0]) == (4, 2)


def test_a_new_batch_size_compiles_nothing(python):
    code = """
        net, ws = og.Net(), og.Workspace()
        h = og.layers.conv(net, net.input("x", ("batch", 2, 12, 12)), "conv", channels=5, kernel=3)
        h = net.Relu(og.layers.fc(net, net.MaxPool(h, kernel=2, stride=2), "fc1", units=40))
        scores = og.layers.fc(net, h, "fc2", units=3)
        net.SoftmaxWithLoss([scores, net.input("label", ("batch",), "int32")], ["p", "loss"])
        og.optim.SGD(momentum=0.9).minimize(net, "loss")
        ws.run(net.init)
        step = ws.compile(net, ["loss"])
        for size in (64, 7, 3, 40, 2000, 1):
            step({"x": np.ones((size, 2, 12, 12), "f4"), "label": np.zeros(size, "i4")})
            count_kernels()
    """
    first, *later = kernel_counts(python, code)
    assert first
    assert later == [0] * 5


def test_a_steady_step_allocates_only_its_results():
    _, _, step = trainer()
    feeds = batch(20_000)
    step(feeds)
    tracemalloc.start()
    step(feeds)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4096


def test_memory_is_reused_by_lifetime():
    net = og.Net()
    for _ in range(50):
        net.MaxPool("x", "x", kernel=3, pad=1)
    x = np.ones((4, 64, 64, 16), "f4")
    step = og.Workspace().compile(net, ["x"])
    megabytes = float(step.explain({"x": x}).split(" MiB")[0].split()[-1])
    assert megabytes * 2**20 < 4 * x.nbytes


def test_a_tensor_too_large_for_memory():
    net = og.Net()
    with pytest.raises(og.Error, match="do not fit in memory"):
        evaluate(net, [net.ConstantFill(shape=[2**21, 2**22])])


def test_any_request_too_large_for_memory(python, tmp_path):
    code = """
        import resource
        import numpy as np
        import opgraph as og

        image, endless = np.ones((1, 1, 4, 4), "f4"), np.broadcast_to(np.float32(1), (2**36,))
        net, ws = og.Net(), og.Workspace(threads=1)
        step = ws.compile(net, [net.Relu(net.input("x", ("n",), "float64"))])
        step({"x": [1.0]})
        resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for request in [
            lambda: og.ops.Pad(np.ones((64, 4), "f4"), pads=[0, 0, 0, 2**28], mode="edge"),  # its table would fit
            lambda: og.ops.ResizeNearest(image, height_scale=1e9),
            lambda: og.ops.MaxPool(image, kernel=2**17, pad=2**16),
            lambda: og.ops.AveragePool(image, kernel=2**33, pad=2**32),
            lambda: og.distributed.shard(2**36),
            lambda: og.ops.Relu(endless),
            lambda: step({"x": endless}),
            lambda: step({"x": np.broadcast_to(np.int8(1), (2**62,))}),
            lambda: step.explain({"x": range(2**40)}),
            lambda: ws.update(x=endless),
            lambda: og.save("large.safetensors", net, {"w": endless}),
        ]:
            try:
                request()
            except og.ShapeError as error:
                print("do not fit in memory" in str(error))
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 2 * before, step({"x": [2.0]})[0])
    """
    assert python(code, cwd=tmp_path) == "True\n" * 11 + "True [2.]\n"


def test_a_shape_that_depends_on_computed_data():
    net, ws = og.Net(), og.Workspace()
    size = net.Iter(net.state("size", (1,), dtype="int64"))
    y = net.Add([net.ConstantFill(size, input_as_shape=True, value=1.0), net.Sin("x")])
    ws.run(net.init)
    step = ws.compile(net, [y])
    assert [step({"x": f32(0)})[0].tolist() for _ in range(3)] == [[1], [1, 1], [1, 1, 1]]
    assert ws["size"] == 3
