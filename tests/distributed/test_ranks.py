"""Training on real ranks, each of which runs scenes from `ranks.py`."""

import pytest

import opgraph as og
from tests.distributed.launching import launch, needs_mpi
from tests.support import ROOT
from tests.support.examples import run
from tests.support.nets import assert_same_blobs, batch, trainer


def play(ranks, folder, *scenes, **environment):
    return launch(ranks, "-m", "tests.distributed.ranks", folder, *scenes, **environment)


@needs_mpi
@pytest.mark.parametrize("ranks", [2, 3])
def test_training_operators_shards_and_resuming(ranks, tmp_path):
    scenes = [
        "equals_one_process",
        "on_the_reference_engine",
        "buckets_start_early",
        "operators_and_gradients",
        "shards_and_threads",
        "resumes",
    ]
    done = play(ranks, tmp_path, *scenes)
    assert (done.returncode, done.stdout.count("passed")) == (0, ranks * len(scenes)), done.stderr


@needs_mpi
def test_gpu_tensors_are_staged_through_the_host(tmp_path):
    done = play(2, tmp_path, "on_the_gpu", NUMBA_ENABLE_CUDASIM="1")
    assert (done.returncode, done.stdout.count("passed")) == (0, 2), done.stderr


@needs_mpi
@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raises", "ZeroDivisionError"),
        ("refuses", "must be from 0 to 2"),
        ("exits", "still had steps"),
        ("killed", "Killed"),
    ],
)
def test_a_fault_ends_the_job_and_names_the_rank(fault, message, ranks, tmp_path):
    done = play(ranks, tmp_path, f"faulty:{fault}")
    assert done.returncode
    # A killed process says nothing, so the launcher names it.
    assert ("]1:Return code" if fault == "killed" else "rank 1 ") in done.stderr
    assert message in done.stderr
    assert og.load(tmp_path / "model.safetensors")[1]["hidden_w"].shape == (8, 6)


@needs_mpi
@pytest.mark.parametrize("fault", ["adds", "widens"])
def test_different_nets_are_told_before_the_first_step(fault, tmp_path):
    done = play(2, tmp_path, f"faulty:{fault}")
    assert done.returncode
    assert "rank 1 built a different net" in done.stderr
    assert "stepped" not in done.stdout


@needs_mpi
def test_the_example_resumes_on_another_number_of_ranks(stripes):
    arguments = ["--data", stripes, "--checkpoint", stripes / "lenet.safetensors", "--epochs"]
    assert "epoch 2: " in launch(2, ROOT / "examples/train_distributed.py", *arguments, 2).stdout
    lines = run("train_distributed.py", *arguments, 4).stdout.splitlines()
    assert (lines[0][:7], lines[-1]) == ("epoch 3", "test accuracy 1.000")


def test_one_rank_equals_the_plain_optimizer():
    _, ws, step = trainer(og.distributed.DataParallel(og.optim.Adam()))
    _, plain, plain_step = trainer(og.optim.Adam())
    assert step(batch()) == plain_step(batch())
    assert_same_blobs(dict(ws), dict(plain))
