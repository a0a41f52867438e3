"""Prepared weights belong to the workspace, and memory goes as soon as nothing needs it."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opgraph as og
from opgraph.runtime.recent import KEPT
from opgraph.runtime.weights import PreparedWeights
from tests.support.counting import counting_plans


@pytest.fixture
def model():
    net, ws = og.Net(), og.Workspace()
    net.outputs = net.FC([net.FC([net.input("x", ("batch", 64)), "w"]), "v"])
    ws.update(w=np.eye(64, dtype="f4"), v=np.eye(64, dtype="f4"))
    return net, ws


def ones(rows):
    return {"x": np.ones((rows, 64), "f4")}


def test_all_steps_and_sizes_share_one_packing(model):
    net, ws = model
    steps = [ws.compile(net) for _ in range(3)]
    for scale in (1, 2):
        ws["w"] = scale * np.eye(64, dtype="f4")
        assert all((step(ones(rows))[0] == scale).all() for step in steps for rows in (1, 5, 40))
    assert [len(ws._store.blobs[blob].prepared) for blob in "wv"] == [1, 1]


def test_different_work_on_one_weight_is_kept_apart(model):
    _, ws = model
    for scale, transposes in [(2, False), (3, False), (3, True)]:
        net, ws["w"] = og.Net(), np.triu(np.ones((64, 64), "f4"))
        (y,) = ws.compile(net, [net.MatMul(["x", net.Scale("w", scale=scale)], trans_b=transposes)])(ones(2))
        assert y[0, 0] == scale * (64 if transposes else 1)


def test_storage_costs_packing_only_while_a_view_of_it_is_held(model, monkeypatch):
    net, ws = model
    step, packings, prepare = ws.compile(net), [], PreparedWeights.prepare
    monkeypatch.setattr(PreparedWeights, "prepare", lambda *arguments: packings.append(None) or prepare(*arguments))
    corner = ws.storage("w")[:1, :1]
    for value in (2, 3):
        corner[...] = value
        assert step(ones(2))[0][0, 0] == value
    corner[...] = 4
    del corner
    assert [step(ones(2))[0][0, 0] for _ in range(5)] == [4] * 5
    assert len(packings) == 3


@pytest.mark.parametrize("by_run", [False, True])
@pytest.mark.parametrize("bypass", [None, "all"])
def test_memory_is_freed_without_the_collector(model, by_run, bypass):
    net, ws = model[0], og.Workspace(bypass=bypass)
    ws.update(model[1])
    step = ws.compile(net)
    gc.disable()
    try:
        ws.run(net, ones(3)) if by_run else step(ones(3))
        w, v = (weakref.ref(ws._store.blobs[blob].array.base) for blob in "wv")
        del ws["w"]
        assert (w(), v() is None) == (None, False)
        del ws, step
        assert v() is None
    finally:
        gc.enable()


def test_plans_are_evicted_by_last_use():
    net = og.Net()
    step = og.Workspace().compile(net, [net.Filter(["x", "keep"])])
    with counting_plans() as plans:
        for other in range(1, 1 + 3 * KEPT):  # Filter has a plan for each value
            for flags in (0, other):
                step({"x": np.ones(8), "keep": np.unpackbits(np.uint8(flags)) > 0})
    assert len(plans) == 1 + 3 * KEPT


def test_threads_infer_side_by_side_and_each_sees_whole_weights(model):
    net, ws = model
    step = ws.compile(net)

    def infer(rows):
        return {value for _ in range(200) for value in np.unique(step(ones(rows))[0])}

    with ThreadPoolExecutor(3) as executor:
        results = [executor.submit(infer, rows) for rows in (1, 300, 500)]
        while not all(each.done() for each in results):
            for scale in (2, 0.5):
                ws.update(w=scale * np.eye(64, dtype="f4"), v=np.eye(64, dtype="f4") / scale)
    assert [each.result() for each in results] == [{1}] * 3
    assert ws._store.locks.readers
