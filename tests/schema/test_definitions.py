import math

import numpy as np
import pydantic
import pytest

import opgraph as og
from opgraph.dims import FreeDim
from tests.support.nets import batch, evaluate, trainer


def test_json_loses_nothing():
    net, _, _ = trainer()
    net.Clip("hidden", "clipped", min=-math.inf, max=0.1 + 0.2, name="né\n", engine="reference")
    net.ConstantFill([], "big", value=2**62 + 1)
    net.outputs = ["loss"]
    loaded = og.NetDef.model_validate_json(net.definition.model_dump_json())
    assert loaded == net.definition
    assert loaded.ops[-1].args["value"] == 2**62 + 1
    assert str(og.Net.from_definition(loaded)) == str(net)


def test_a_loaded_definition_trains_the_same():
    net, _, step = trainer()
    loaded = og.NetDef.model_validate_json(net.definition.model_dump_json())
    again, ws = og.Net.from_definition(loaded), og.Workspace(seed=0)
    ws.run(again.init)
    assert ws.compile(again, ["loss"])(batch()) == step(batch())


def test_definitions_are_frozen():
    with pytest.raises(pydantic.ValidationError):
        og.OperatorDef(type="Sin").type = "Cos"


def test_arguments_as_people_type_them():
    net = og.Net()
    net.Scale("x", "y", scale=np.float32(2))
    net.MaxPool("y", "z", kernels=(np.int64(1), 2), strides=np.array([1, 2]), global_pooling=0)
    assert [op.args for op in net.ops] == [
        {"scale": 2.0},
        {"kernels": [1, 2], "strides": [1, 2], "global_pooling": False},
    ]
    assert evaluate(net, ["z"], {"x": np.ones((1, 1, 1, 2), "f4")})[0].item() == 2


def test_free_dimensions_carry_through():
    net = og.Net()
    x = net.input("x", ("batch", 3, "h", 8))
    same = og.layers.conv(net, x, "same", channels=4, kernel=3, pad=1)
    net.MaxPool(same, "half", kernel=2, stride=2)
    specs = net.infer()
    assert specs["same"] == og.TensorSpec(("batch", 4, "h", 8), "float32")
    assert isinstance(specs["half"].shape[2], str)
    assert net.infer({"x": (5, 3, 6, 8)})["half"].shape == (5, 4, 3, 4)


def test_arithmetic_on_free_dimensions():
    n, h = FreeDim("n"), FreeDim("h")
    assert (n * 6 * h) // (2 * n) == "3*h"
    assert (h + 2 - 3) // 1 + 1 == "h"
    assert n - n == 0
    for _ in range(100):
        h = h + n * h
    assert len(h) < 200


@pytest.mark.parametrize("arguments", [((-1,),), ((2.5,),), ((2,), "complex64"), ((2,), "float32", "nchw16")])
def test_a_bad_spec_is_refused(arguments):
    with pytest.raises(og.Error):
        og.TensorSpec(*arguments)


def test_the_registry_is_a_mapping():
    assert og.registry["Sin"].inputs["x"].doc
    assert {"Sin", "SinGradient"} <= set(og.registry)
    assert "SinGradientGradient" in og.registry
    assert og.registry.get("SignGradient") is None
    with pytest.raises(og.Error, match="Did you mean 'Tanh'"):
        og.registry["Tahn"]
