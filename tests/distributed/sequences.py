"""A recurrent net on sequences of varying length. As a script: `python -m tests.distributed.sequences FOLDER STEPS`."""

import sys
from pathlib import Path

import numpy as np

import opgraph as og

FEATURES, UNITS, BATCH = 3, 64, 4


def recurrent_net(sources):
    """Its loss is the mean over the sources, each of which feeds sequences of its own length."""
    net = og.Net()
    shapes = {"w_in": (FEATURES, UNITS), "w_hidden": (UNITS, UNITS), "w_out": (UNITS, FEATURES)}
    w_in, w_hidden, w_out = (net.param(name, shape, dtype="float64") for name, shape in shapes.items())
    net.state("steps", (), dtype="int64")

    def loss(source):
        xs = net.input(f"xs{source}", (f"time{source}", BATCH, FEATURES), "float64")
        last, _ = net.scan(lambda h, x: (og.math.tanh(x @ w_in + h @ w_hidden), None), np.zeros((BATCH, UNITS)), xs)
        return ((last @ w_out - xs.mean(0)) ** 2).mean()

    return net, sum(map(loss, range(sources))) / sources


def sequences(rank, step):
    rng = np.random.default_rng([rank, step])
    return rng.standard_normal((rng.integers(2, 20), BATCH, FEATURES))


def optimizer():
    return og.optim.SGD(lr=0.01, momentum=0.9)


def train_alone(ranks, steps):
    """The parameters that one process reaches, without MPI, on the data of all ranks."""
    (net, loss), ws = recurrent_net(ranks), og.Workspace(seed=0, threads=1)
    optimizer().minimize(net, loss)
    ws.run(net.init)
    step = ws.compile(net, [])
    for number in range(steps):
        step({f"xs{rank}": sequences(rank, number) for rank in range(ranks)})
    return {param: ws[param] for param in net.params}


def train_as_a_rank(folder, steps):
    """Resumes from the checkpoint, if there is one, and saves it after every step."""
    rank, checkpoint = og.distributed.rank(), folder / "model.safetensors"
    (net, loss), ws = recurrent_net(1), og.Workspace(seed=0, threads=1)
    og.distributed.DataParallel(optimizer()).minimize(net, loss)
    if checkpoint.exists():
        ws.update(og.load(checkpoint)[1])
    ws.run(net.init)
    print(f"rank {rank} starts at step {ws['steps']}", flush=True)
    step = ws.compile(net, [])
    while ws["steps"] < steps:
        step({"xs0": sequences(rank, int(ws["steps"]))})
        ws["steps"] += 1
        og.distributed.save(checkpoint, net, ws)
    og.save(folder / f"rank{rank}.safetensors", net, ws)


if __name__ == "__main__":
    train_as_a_rank(Path(sys.argv[1]), int(sys.argv[2]))
