"""What each rank does in `test_ranks.py`: `python -m tests.distributed.ranks FOLDER SCENE...`."""

import os
import signal
import sys
from pathlib import Path

import numpy as np

import opgraph as og
from opgraph import mpi
from tests.support.nets import batch, mlp

RANK, SIZE = og.distributed.rank(), og.distributed.size()


def everyones(value):
    return mpi.job().comm.allgather(value)


def recommender():
    net = og.Net()
    bag = net.SparseLengthsSum(
        [net.param("table", (30, 4)), net.input("ids", ("n",), "int64"), net.input("lengths", ("batch",), "int32")]
    )
    h = net.Tanh(og.layers.fc(net, net.Concat([bag, net.input("x", ("batch", 6))]), "hidden", 8))
    net.SoftmaxWithLoss([og.layers.fc(net, h, "scores", 3), net.input("label", ("batch",), "int32")], ["prob", "loss"])
    return net


def shard_of(rank, step):
    """Bags of uneven lengths, and once no look-ups at all."""
    rng = np.random.default_rng([rank, step])
    lengths = rng.integers(0, 4, 4)
    if (rank, step) == (1, 2):
        lengths[:] = 0
    return {**batch(4, 10 * step + rank), "ids": rng.integers(1, 30, lengths.sum()), "lengths": lengths}


def compare_with_one_process(make_optimizer, **options):
    """Each rank has a seed of its own, so only the broadcast can make them agree."""
    net, ws = recommender(), og.Workspace(seed=RANK, **options)
    alone, expected = recommender(), og.Workspace(seed=0)
    og.distributed.DataParallel(make_optimizer(), bucket_bytes=100).minimize(net, "loss")
    make_optimizer().minimize(alone, "loss")
    ws.run(net.init)
    expected.run(alone.init)
    if RANK == 0:
        assert all(np.array_equal(ws[param], expected[param]) for param in net.params)
    expected.update((param, ws[param]) for param in net.params)
    step = ws.compile(net, ["loss"])
    for number in range(3):
        shards = [shard_of(rank, number) for rank in range(SIZE)]
        step(shards[RANK])
        expected.run(alone, {name: np.concatenate([each[name] for each in shards]) for name in shards[0]})
    for param in net.params:
        np.testing.assert_allclose(ws[param], expected[param], atol=2e-6)
        assert len(set(everyones(ws[param].tobytes()))) == 1


def equals_one_process(folder):
    compare_with_one_process(lambda: og.optim.SGD(lr=0.1))
    compare_with_one_process(lambda: og.optim.Adam(lr=0.01, eps=1e-3, clip_norm=0.5))
    compare_with_one_process(lambda: og.optim.RMSProp(eps=1e-3, weight_decay=0.1, lazy=True))


def on_the_reference_engine(folder):
    compare_with_one_process(lambda: og.optim.SGD(lr=0.1), bypass="all")


def on_the_gpu(folder):
    compare_with_one_process(lambda: og.optim.SGD(lr=0.1), device="cuda")


def buckets_start_early(folder):
    net, ws = mlp(), og.Workspace()
    og.distributed.DataParallel(og.optim.SGD(), bucket_bytes=100).minimize(net, "loss")
    ws.run(net.init)
    text = ws.compile(net, []).explain(batch())
    kernels = [word for word in text.split() if word in ("allreduce", "await", "gemm")]
    assert "gemm" in kernels[kernels.index("allreduce") : kernels.index("await")], text
    assert "in Python" not in text


def operators_and_gradients(folder):
    x, weight, total = np.full((1, 2), RANK + 1.0), RANK + 1.0, SIZE * (SIZE + 1) / 2
    for name, args, y, dx in [
        ("Allreduce", {}, total, total),
        ("Allreduce", {"average": True}, total / SIZE, total / SIZE),
        ("Broadcast", {"root": 1}, 2, total if RANK == 1 else 0),
        ("Allgather", {}, np.arange(1.0, SIZE + 1)[:, None], total),
    ]:
        net = og.Net()
        result = net.add(name, "x", **args)
        grads = net.add_gradient_ops(net.Mul([result, "weight"]), ["x"])
        got_y, got_dx = og.Workspace().compile(net, [result, grads["x"]])({"x": x, "weight": np.array(weight)})
        assert (got_y == y).all()
        assert (got_dx == dx).all()
    assert og.ops.Broadcast(np.array([RANK == 0])).all()


def shards_and_threads(folder):
    shards = everyones(og.distributed.shard(11, seed=3).tolist())
    assert {len(each) for each in shards} == {11 // SIZE}
    assert len({index for each in shards for index in each}) == 11 // SIZE * SIZE
    assert og.Workspace().threads <= max(1, os.cpu_count() // SIZE)


def dropout_trainer():
    net, ws = og.Net(), og.Workspace(seed=0)
    net.SumSqrElements(net.Dropout(net.param("w", (64,)), ["y", "mask"])[0], "loss")
    og.distributed.DataParallel(og.optim.Adam()).minimize(net, "loss")
    return net, ws, ws.compile(net, ["mask"])


def resumes(folder):
    net, ws, step = dropout_trainer()
    ws.run(net.init)
    step()
    og.distributed.save(folder / "model.safetensors", net, ws)
    (mask,) = step()
    net, resumed, step = dropout_trainer()
    resumed.update(og.load(folder / "model.safetensors")[1])
    resumed.run(net.init)
    assert np.array_equal(step()[0], mask)
    assert np.array_equal(resumed["w"], ws["w"])
    assert len(set(everyones(mask.tobytes()))) == SIZE


def commit(fault, feeds):
    match fault:
        case "refuses":
            feeds["label"][0] = 3
        case "raises":
            raise ZeroDivisionError
        case "exits":
            sys.exit()
        case "killed":
            os.kill(os.getpid(), signal.SIGKILL)


def faulty(folder, fault):
    net, ws = mlp(), og.Workspace()
    if RANK == 1 and fault == "adds":
        net.Sin("prob")
    if RANK == 1 and fault == "widens":
        net.param("extra", (2,))
    og.distributed.DataParallel(og.optim.SGD()).minimize(net, "loss")
    ws.run(net.init)
    step = ws.compile(net, [])
    for number in range(5):
        feeds = batch()
        if RANK == 1 and number == 2:
            commit(fault, feeds)
        try:
            step(feeds)
        except og.DataError:
            continue  # which must not leave the others waiting
        print("stepped", flush=True)
        og.distributed.save(folder / "model.safetensors", net, ws)


if __name__ == "__main__":
    for scene in sys.argv[2:]:
        name, *arguments = scene.split(":")
        globals()[name](Path(sys.argv[1]), *arguments)
        print(f"{name} passed", flush=True)
