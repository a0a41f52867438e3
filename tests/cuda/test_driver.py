"""What only a driver shows: memory, contexts and graphs. The simulator has none."""

import gc
import multiprocessing
import threading
import types

import numba
import numpy as np
import pytest

import opgraph as og
from tests.support.nets import batch, trainer

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.usefixtures("needs_device"),
    pytest.mark.skipif(bool(numba.config.ENABLE_CUDASIM), reason="needs a driver"),
]


@pytest.fixture
def driver():
    return pytest.importorskip("cuda.bindings.driver")


def doubling(**options):
    net, ws = og.Net(), og.Workspace("cuda", **options)
    ws["w"] = 2 * np.eye(4, dtype="f4")
    return ws, ws.compile(net, [net.Relu(net.FC(["x", "w"]))])


def test_a_dropped_workspace_gives_its_memory_back_at_once(driver):
    def free_after_training():
        ws = og.Workspace("cuda", cuda_graph=True)
        net, *_ = trainer()
        ws["large"] = np.zeros(2**24, "f4")
        ws.run(net.init)
        step, context = ws.compile(net, ["loss"]), ws.storage("large").stream.current
        for _ in range(3):
            step(batch())
        del ws, step
        with context:
            return driver.cuMemGetInfo()[1]

    gc.disable()
    try:
        assert free_after_training() == free_after_training()
    finally:
        gc.enable()


def test_the_callers_context_stays(driver):
    (_, step), after = doubling(), []

    def in_a_thread_without_one():
        step({"x": np.ones((1, 4), "f4")})
        after.append(int(driver.cuCtxGetCurrent()[1]))

    thread = threading.Thread(target=in_a_thread_without_one)
    thread.start()
    thread.join()
    assert after == [0]


def test_a_gpu_by_its_number(driver, monkeypatch):
    count = driver.cuDeviceGetCount()[1]
    last = og.Workspace(f"cuda:{count - 1}")
    last["x"] = np.ones((1, 4), "f4")
    assert doubling()[1]({"x": last.storage("x")})[0].tolist() == [[2] * 4]
    with pytest.raises(og.DeviceError, match=f"there is no 'cuda:{count}'"):
        og.Workspace(f"cuda:{count}")
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_RANK", str(2 * count - 1))
    assert doubling()[0].storage("w").stream.gpu == count - 1


def test_feeds_at_new_addresses_replay_one_graph(monkeypatch):
    (ws, step), feeds, graphs = doubling(cuda_graph=True), og.Workspace("cuda"), []
    stream = ws.storage("w").stream
    capture = stream.capture
    monkeypatch.setattr(stream, "capture", lambda launches: graphs.append(capture(launches)) or graphs[-1])
    for number in range(5):
        feeds[f"x{number}"] = np.full((1, 4), number, "f4")
        feed = types.SimpleNamespace(__cuda_array_interface__=feeds.storage(f"x{number}").__cuda_array_interface__)
        assert step({"x": feed})[0].tolist() == [[2 * number] * 4]
    assert len(graphs) == 1
    assert graphs[0]


@pytest.mark.parametrize("spoils", [False, True])
def test_others_may_use_the_gpu_during_a_capture(driver, spoils, monkeypatch):
    (ws, step), graphs = doubling(cuda_graph=True), []
    stream = ws.storage("w").stream
    capture, disturb = stream.capture, driver.cuCtxSynchronize if spoils else lambda: driver.cuStreamSynchronize(0)
    monkeypatch.setattr(stream, "capture", lambda launches: graphs.append(capture([disturb, *launches])) or graphs[-1])
    for number in range(4):
        assert step({"x": np.full((1, 4), number, "f4")})[0].tolist() == [[2 * number] * 4]
    assert (graphs[0] is None) == spoils


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_is_named():
    with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(og.DeviceError, match="spawn"):
        pool.apply(og.Workspace, ["cuda"])


def test_a_shared_weights_gradient_stays_on_cublas():
    net, h = og.Net(), "x"
    for _ in range(4):
        h = net.Tanh(net.FC([h, "w"]))
    step = og.Workspace("cuda").compile(net, net.add_gradient_ops(h, "w").values())
    lines = step.explain({"x": np.ones((2, 16), "f4"), "w": np.ones((16, 16), "f4")}).splitlines()
    assert {line.split()[1] for line in lines if " gemm " in line} == {"cublas"}
