"""Training over TCP, with a rank on each of two hosts."""

import contextlib

import numpy as np
import pytest

import opgraph as og
from tests.distributed.hosts import HYDRA, IP, Cluster, wait_until
from tests.distributed.sequences import train_alone
from tests.support.nets import assert_same_blobs

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not HYDRA, reason="needs the mpi extra"),
    pytest.mark.skipif(not IP, reason="needs Linux's iproute2"),
]


@pytest.fixture
def cluster():
    with contextlib.ExitStack() as cleanup:
        yield Cluster(cleanup)


def assert_equals_one_process(blobs, steps):
    assert blobs["steps"] == steps
    for param, expected in train_alone(2, steps).items():
        np.testing.assert_allclose(blobs[param], expected, rtol=0, atol=1e-10, err_msg=param)


def train(cluster, folder, steps):
    """Returns the blobs that both ranks end with, and what they printed."""
    cluster.launch("-m", "tests.distributed.sequences", folder, steps)
    status, output = cluster.finish()
    assert status == 0, output
    first, second = (og.load(folder / f"rank{rank}.safetensors")[1] for rank in range(2))
    assert_same_blobs(first, second)
    return first, output


def test_two_hosts_train_as_one_process_does(cluster, tmp_path):
    blobs, _ = train(cluster, tmp_path, steps=30)
    assert_equals_one_process(blobs, 30)
    for host in cluster.hosts:  # the other's gradients came by the link
        assert host.bytes_received() > 30 * blobs["w_hidden"].nbytes


def test_a_cut_link_ends_the_job_and_training_resumes_from_its_checkpoint(cluster, tmp_path):
    checkpoint = tmp_path / "model.safetensors"
    cluster.launch("-m", "tests.distributed.sequences", tmp_path, 10**9, OPGRAPH_RANK_TIMEOUT="10")
    wait_until(lambda: cluster.is_idle() or (checkpoint.exists() and og.load(checkpoint)[1]["steps"] >= 5))
    cluster.cut()
    status, output = cluster.finish()
    assert status
    assert "nothing has come from rank 1 for 10 s" in output

    saved = og.load(checkpoint)[1]
    steps = int(saved["steps"])
    assert_equals_one_process(saved, steps)

    cluster.mend()
    blobs, output = train(cluster, tmp_path, steps + 10)
    assert output.count(f"starts at step {steps}") == 2
    assert_equals_one_process(blobs, steps + 10)
