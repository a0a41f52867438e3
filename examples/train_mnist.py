"""Trains LeNet on handwritten digits."""

import argparse
from pathlib import Path

import digits
import numpy as np
from progress import progress

import opgraph as og


def lenet(height: int, width: int) -> og.Net:
    net = og.Net("lenet")
    image = net.input("image", shape=("batch", 1, height, width))
    label = net.input("label", shape=("batch",), dtype="int32")
    h = net.MaxPool(og.layers.conv(net, image, "conv1", channels=20, kernel=5), "pool1", kernel=2, stride=2)
    h = net.MaxPool(og.layers.conv(net, h, "conv2", channels=50, kernel=5), "pool2", kernel=2, stride=2)
    h = og.layers.fc(net, h, "fc1", units=500)
    scores = og.layers.fc(net, net.Relu(h, h), "scores", units=digits.CLASSES)
    net.SoftmaxWithLoss([scores, label], ["prob", "loss"])
    return net


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help="MNIST or Fashion-MNIST as IDX files")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--quantize", action="store_true", help="test it in int8")
    args = parser.parse_args()

    train, test = digits.load(args.data)
    net = lenet(*train.images.shape[2:])
    optimizer = og.optim.SGD(lr=0.02, momentum=0.9, weight_decay=5e-4)
    optimizer.minimize(net, "loss")

    ws = og.Workspace(seed=args.seed, precision=args.precision)
    step = ws.compile(net, outputs=["loss"])
    for init in progress([net.init], "initialising"):
        ws.run(init)

    rng = np.random.default_rng(args.seed)
    batches = [batch for _ in range(args.epochs) for batch in train.batches(64, rng)]
    for done, batch in enumerate(progress(batches, "training")):
        ws[optimizer.lr] = 0.02 * (1 - done / len(batches))
        step(train.feeds(batch))
    digits.report_accuracy(net, ws, test, train if args.quantize else None)


if __name__ == "__main__":
    main()
