"""Trains LeNet on several ranks: mpiexec -n 4 python train_distributed.py. With no launcher it runs as one."""

import argparse
from pathlib import Path

import digits
import numpy as np
from train_mnist import lenet

import opgraph as og

BATCH = 32  # on each rank


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help="MNIST or Fashion-MNIST as IDX files")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument(
        "--checkpoint", type=Path, help="a .safetensors file to resume from and to save after each epoch"
    )
    args = parser.parse_args()

    train, test = digits.load(args.data)
    net, ws = lenet(*train.images.shape[2:]), og.Workspace(seed=0)
    epoch = net.state("epoch", (), dtype="int64")
    og.distributed.DataParallel(og.optim.SGD(lr=0.02, momentum=0.9)).minimize(net, "loss")
    if args.checkpoint and args.checkpoint.exists():
        ws.update(og.load(args.checkpoint)[1])
    ws.run(net.init)

    step = ws.compile(net, ["loss"])
    while ws[epoch] < args.epochs:
        mine = og.distributed.shard(len(train.labels), seed=int(ws[epoch]))
        losses = [step(train.feeds(mine[start : start + BATCH])) for start in range(0, len(mine), BATCH)]
        ws[epoch] += 1
        if args.checkpoint:
            og.distributed.save(args.checkpoint, net, ws)
        if og.distributed.rank() == 0:
            print(f"epoch {ws[epoch]}: loss {np.mean(losses):.4f} on rank 0 of {og.distributed.size()}", flush=True)
    if og.distributed.rank() == 0:
        digits.report_accuracy(net, ws, test)


if __name__ == "__main__":
    main()
