"""Where the windows of convolutions and pools lie, read and exported, beside ONNX Runtime."""

import itertools

import numpy as np
import pytest

import opgraph as og
from tests.support.onnx_models import exported, parse, run, session, written

WINDOWS = [(1, 1, 1), (1, 4, 1), (2, 2, 1), (2, 4, 1), (3, 1, 2), (3, 2, 1), (3, 2, 2), (2, 3, 3), (4, 3, 1)]
"""Kernel, stride and dilation."""


def images(height, width):
    return np.random.default_rng(0).standard_normal((2, 2, height, width), "f4") - 1


def reference(net, blobs):
    ws = og.Workspace(engine="reference")
    ws.update(blobs)
    return ws.compile(net, net.outputs)


def placements(kind, reach):
    pads = [reach // 2, 0, reach - 1, reach // 2]
    yield from ({"legacy_pad": 2}, {"legacy_pad": 3}, {"legacy_pad": 3, "pad": reach - 1}, {"pads": pads})
    if kind == "Conv":
        yield {"legacy_pad": 3, "pad": reach + 1}
        return
    for keep, given in itertools.product([False, True], [[0] * 4, pads]):
        yield {"ceil_mode": True, "keep_empty_window": keep, "pads": given}


@pytest.mark.parametrize(("kernel", "stride", "dilation"), WINDOWS)
@pytest.mark.parametrize(
    ("kind", "args"), [("Conv", {}), ("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": True})]
)
def test_exports_place_windows_as_the_net_does(tmp_path, kind, args, kernel, stride, dilation):
    weights = {"w": images(kernel, kernel)} if kind == "Conv" else {}
    cases = itertools.product(placements(kind, dilation * (kernel - 1) + 1), [("h", "w"), (9, "w"), (7, 10)])
    for placement, space in cases:
        net = og.Net()
        inputs = [net.input("x", ("n", 2, *space)), *weights]
        net.outputs = net.add(kind, inputs, "y", kernel=kernel, stride=stride, dilation=dilation, **args, **placement)
        ours, theirs = reference(net, weights), exported(net, weights, tmp_path)
        for size in [(7, 10)] if space == (7, 10) else [(9, 8), (9, 11)]:
            feeds, case = {"x": images(*size)}, f"{placement} on {space}"
            np.testing.assert_allclose(theirs(feeds)[0], ours(feeds)[0], 1e-5, 1e-5, err_msg=case, strict=True)


def test_zeros_padded_before_a_max_pool_stay_zeros(tmp_path):
    net = og.Net()
    net.outputs = net.MaxPool(net.PadImage(net.input("x", (1, 1, 2, 2)), pad=1), "y", kernel=2, stride=2)
    assert not exported(net, {}, tmp_path)({"x": np.full((1, 1, 2, 2), -1, "f4")})[0].any()


@pytest.mark.parametrize("space", ["h, w", "7, 10"])
@pytest.mark.parametrize(
    ("pool", "kernel", "stride", "dilation"),
    [
        *((pool, *window) for pool in ("MaxPool <", "AveragePool <") for window in WINDOWS),
        *(("AveragePool <count_include_pad = 1, ", *window) for window in WINDOWS if 1 in window[1:]),
    ],
)
def test_imported_pools_round_up_as_onnx_runtime_does(tmp_path, pool, kernel, stride, dilation, space):
    window = f"kernel_shape = {[kernel] * 2}, strides = {[stride] * 2}, dilations = {[dilation] * 2}, ceil_mode = 1"
    for padding in f"pads = {[kernel // 2] * 4}", f"pads = {[0, kernel - 1, kernel - 1, 0]}", 'auto_pad = "VALID"':
        text = f"g (float[2, 2, {space}] x) => (float[] y) {{ y = {pool}{window}, {padding}> (x) }}"
        path, feeds = written(parse(text, 22), tmp_path), {"x": images(7, 10)}
        (wanted,) = session(path).run(None, feeds)
        np.testing.assert_allclose(
            reference(*og.load(path))(feeds)[0], wanted, 1e-5, 1e-5, err_msg=padding, strict=True
        )


@pytest.mark.parametrize("opset", [10, 11, 19, 22])
def test_the_overhang_of_ceil_mode_is_not_padding(tmp_path, opset):
    node = "AveragePool <kernel_shape = [3], strides = [2], pads = [1, 0], ceil_mode = 1, count_include_pad = 1>"
    path = written(parse(f"g (float[1, 1, n] x) => (float[] y) {{ y = {node} (x) }}", opset), tmp_path)
    np.testing.assert_allclose(run(*og.load(path), {"x": [[[1, 2, 3, 4, 5]]]})[0], [[[1, 3, 4.5]]], rtol=1e-6)


def test_a_dilated_overhang_has_no_agreed_count(tmp_path):
    def load(size):
        window = "kernel_shape = [2], strides = [2], dilations = [2], ceil_mode = 1, count_include_pad = 1"
        text = f"g (float[1, 1, {size}] x) => (float[] y) {{ y = AveragePool <{window}> (x) }}"
        return og.load(written(parse(text, 19), tmp_path))

    assert run(*load(5), {"x": [[[1, 2, 3, 4, 5]]]})[0].tolist() == [[[2, 4]]]
    for size in 4, "n":
        with pytest.raises(og.Error, match="different counts"):
            load(size)
