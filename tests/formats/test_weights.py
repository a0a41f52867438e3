import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import opgraph as og
from tests.support.nets import assert_same_blobs

NAMES = ["fc_w", "fc_b", "bn_w", "bn_b", "bn_mean", "bn_var"]
WEIGHTS = {name: np.full((2, 3) if name == "fc_w" else 2, i + 0.5, "f4") for i, name in enumerate(NAMES)}


@pytest.fixture
def load(tmp_path):
    net = og.Net()
    y = og.layers.batch_norm(net, og.layers.fc(net, net.input("x", ("n", 3)), "fc", 2), "bn")
    net.freeze("fc_b")
    og.optim.Adam().minimize(net, y.sum())

    def load(tensors, **options):
        save_file(tensors, tmp_path / "weights.safetensors")
        return og.load_weights(net, tmp_path / "weights.safetensors", **options)

    return load


@pytest.mark.parametrize("dtype", ["f4", "f2", "f8", ml_dtypes.bfloat16])
def test_weights_take_the_declared_dtype(load, dtype):
    blobs = load({name: x.astype(dtype) for name, x in WEIGHTS.items()})
    assert_same_blobs(blobs, WEIGHTS)
    assert {x.dtype.name for x in blobs.values()} == {"float32"}


def test_renaming_by_a_dict_or_a_function(load):
    tensors = {f"model.{name}": x for name, x in WEIGHTS.items()} | {"steps": np.ones(1)}
    names = {f"model.{name}": name for name in NAMES}
    assert_same_blobs(load(tensors, rename=names | {"steps": None}), WEIGHTS)
    assert_same_blobs(load(tensors, rename=names.get), WEIGHTS)


@pytest.mark.parametrize("name", ["fc_w", "fc_b", "bn_var"])
def test_a_misnamed_weight_is_listed_on_both_sides(load, name):
    tensors = {each.upper() if each == name else each: x for each, x in WEIGHTS.items()}
    with pytest.raises(og.Error, match=f"lacks '{name}'. Nothing takes its '{name.upper()}'"):
        load(tensors)
    assert load(tensors, strict=False).keys() == WEIGHTS.keys() - {name}


@pytest.mark.parametrize(
    ("tensors", "options", "message"),
    [
        (WEIGHTS | {"fc_w": np.ones((3, 2), "f4")}, {"strict": False}, "it is transposed"),
        ({"other": np.ones(1)}, {"strict": False}, "does not fit"),
        (WEIGHTS, {"rename": {"fcw": "fc_w"}}, "Did you mean 'fc_w'"),
        (WEIGHTS, {"rename": {"bn_b": "fc_b"}}, "for both"),
    ],
)
def test_a_mistake_is_named(load, tensors, options, message):
    with pytest.raises(og.Error, match=f"weights.safetensors: .*{message}"):
        load(tensors, **options)
