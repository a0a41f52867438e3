"""Nothing sees or leaves half a step, and nothing hangs."""

import copy
import os
import pickle

import numpy as np
import pytest

import opgraph as og
from tests.support.nets import assert_same_blobs, batch, f32, trainer


@pytest.fixture
def play(python, tmp_path):
    if os.name != "posix":
        pytest.skip("needs signals and fork")

    def play(scene, **options):
        code = f"from tests.runtime.whole_steps import play; play({scene!r}, **{options})"
        assert python(code, cwd=tmp_path, NUMBA_ENABLE_CUDASIM=1) == "played\n"

    return play


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"by_run": True},
        {"kernel": True},
        {"stages": True, "stride": 3},
        {"stages": True, "by_run": True, "stride": 3},
        {"bypass": "all", "stride": 7},
        {"check_memory": True, "stride": 7},
        {"device": "cuda", "kernel": True, "stride": 41},
    ],
    ids=str,
)
def test_a_handler_that_saves_and_raises_finds_and_leaves_whole_steps(options, play):
    play("a_signal_at_every_moment", **options)


def test_update_is_all_or_nothing_under_ctrl_c(play):
    play("a_signal_at_every_moment_of_update")


def test_a_handler_may_assign_and_evaluate(play):
    play("a_handler_that_assigns_and_evaluates_at_every_moment")


def test_a_handler_does_not_tear_a_checkpoint(play):
    play("a_handler_at_every_moment_of_a_checkpoint")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("scene", ["ctrl_c_stops_a_python_kernel", "feeds_and_kernels_that_use_the_workspace"])
def test_a_users_code_inside_a_step(scene, device, play):
    play(scene, device=device)


@pytest.mark.parametrize("options", [{}, {"kernel": True, "bypass": "all"}], ids=str)
def test_checkpoints_files_copies_and_forks_beside_a_training_thread(options, play):
    play("beside_a_training_thread", **options)


def test_a_refused_update_assigns_nothing():
    ws = og.Workspace()
    ws["a"] = 1
    with pytest.raises(og.Error, match="real numbers"):
        ws.update(a=2, b=3, c="text")
    assert dict(ws) == {"a": 1}


COPIES = [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_is_independent_and_whole(how):
    net, ws = og.Net(), og.Workspace(threads=3, check_finite="nan", bypass="Sin")
    net.Sin(net.Dropout(net.Add([net.state("total", (8,)), "x"], "total"), "dropped"), "y")
    net.Reorder("image", "blocked", layout="nChw8c")
    feeds = {"x": np.ones(8, "f4"), "image": np.arange(12, dtype="f4").reshape(1, 3, 2, 2)}
    ws.run(net.init)
    ws.run(net, feeds)
    twin, before = how(ws), dict(ws)
    assert (twin.threads, twin.check_finite, twin.spec("blocked").layout) == (3, "nan", "nChw8c")
    assert "bypassed" in twin.compile(net, "y").explain(feeds)
    assert twin.checkpoint().keys() == {"total", "@random key"}
    ws.run(net, feeds)
    assert_same_blobs(dict(twin), before)
    twin.run(net, feeds)
    assert_same_blobs(dict(twin), dict(ws))
    assert_same_blobs(twin.checkpoint(), ws.checkpoint())
    twin.check_finite, twin["total"] = False, f32(0)
    assert (ws.check_finite, ws["total"].tolist()) == ("nan", [2] * 8)


@pytest.mark.parametrize("how", COPIES[1:])
def test_a_step_that_is_copied_with_its_workspace_trains_the_copy(how):
    _, ws, step = trainer()
    before, (twin, twins_step) = dict(ws), how((ws, step))
    loss = twins_step(batch())
    assert_same_blobs(dict(ws), before)
    assert step(batch()) == loss
    assert_same_blobs(dict(twin), dict(ws))
