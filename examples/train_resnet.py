"""Trains a small ResNet on handwritten digits, and plots its loss."""

import argparse
from pathlib import Path

import digits
import numpy as np
import plotting
from progress import progress

import opgraph as og


def conv_bn(net: og.Net, x: str, name: str, channels: int, kernel: int = 3, stride: int = 1) -> og.Blob:
    h = og.layers.conv(net, x, name, channels, kernel, stride=stride, pad=kernel // 2, bias=False)
    return og.layers.batch_norm(net, h, f"{name}_bn")


def resnet(height: int, width: int) -> og.Net:
    net = og.Net("resnet")
    h = net.Relu(conv_bn(net, net.input("image", ("batch", 1, height, width)), "stem", 16))
    for channels in (32, 64):
        with net.scope(f"block{channels}"):
            inner = net.Relu(conv_bn(net, h, "first", channels, stride=2))
            h = net.Relu(conv_bn(net, inner, "second", channels) + conv_bn(net, h, "shortcut", channels, 1, stride=2))
    scores = og.layers.fc(net, net.AveragePool(h, global_pooling=True), "scores", digits.CLASSES)
    label = net.input("label", ("batch",), "int32")
    net.SoftmaxWithLoss([scores, label], ["prob", "loss"])
    return net


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help="MNIST or Fashion-MNIST as IDX files")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--plot", type=Path, default=Path("resnet.png"))
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--quantize", action="store_true", help="test it in int8")
    args = parser.parse_args()

    train, test = digits.load(args.data)
    rng = np.random.default_rng(0)
    batches = [batch for _ in range(args.epochs) for batch in train.batches(32, rng)]
    net = resnet(*train.images.shape[2:])
    schedule = [og.optim.linear_warmup(20), og.optim.cosine_decay(len(batches))]
    og.optim.SGD(lr=0.1, momentum=0.9, weight_decay=5e-4, schedule=schedule).minimize(net, "loss")

    ws = og.Workspace(seed=0, precision=args.precision)
    ws.run(net.init)
    step = ws.compile(net, ["loss"])
    losses = [float(*step(train.feeds(batch))) for batch in progress(batches, "training")]
    plotting.save_losses(losses, "ResNet on digits", args.plot)
    digits.report_accuracy(net, ws, test, train if args.quantize else None)


if __name__ == "__main__":
    main()
