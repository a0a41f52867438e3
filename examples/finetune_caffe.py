"""Fine-tunes a Caffe classifier on your own images, and exports it to ONNX."""

import argparse
from pathlib import Path

import numpy as np
from progress import progress

import opgraph as og


def scores_of(net: og.Net) -> str:
    """The blob that goes into the last softmax, or else the net's last output."""
    softmaxes = [op for op in net.ops if op.type in ("Softmax", "SoftmaxWithLoss")]
    return softmaxes[-1].inputs[0] if softmaxes else net.outputs[-1]


def read_data(path: Path) -> tuple[np.ndarray, np.ndarray]:
    try:
        with np.load(path) as data:
            images, labels = data["images"], data["labels"].ravel()
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SystemExit(f"{path} must be an .npz file of `images` and `labels`: {error}") from None
    if not 0 < len(images) == len(labels):
        raise SystemExit(f"{path} has {len(images)} images, but {len(labels)} labels")
    return images, labels


def finetune(args: argparse.Namespace) -> None:
    images, labels = read_data(args.data)
    loaded, blobs = og.load(args.net, weights=args.weights, phase="train")  # so that Dropout and BatchNorm train
    scores = args.scores or scores_of(loaded)
    net = loaded.prune([scores])
    image = next(iter(net.inputs))
    label = net.input(net.unused("class"), shape=("batch",), dtype="int32")
    prob, loss = net.SoftmaxWithLoss([scores, label], [net.unused("prob"), net.unused("loss")])
    og.optim.SGD(lr=args.lr, momentum=0.9).minimize(net, loss)

    ws = og.Workspace(seed=args.seed)
    ws.update(blobs)
    ws.run(net.init)  # the optimizer's state, and any layer that the weights lack
    step, rng = ws.compile(net, outputs=[loss]), np.random.default_rng(args.seed)
    for epoch in range(1, args.epochs + 1):
        batches = np.split(rng.permutation(len(labels)), range(args.batch, len(labels), args.batch))
        losses = [step({image: images[rows], label: labels[rows]})[0] for rows in progress(batches, f"epoch {epoch}")]
        print(f"epoch {epoch}: loss {np.mean(losses):.4f}")

    og.save(args.output, net.for_inference([prob]), ws, shapes={image: ("batch", *images.shape[1:])})
    print(f"wrote {args.output}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("net", type=Path, help="a .prototxt")
    parser.add_argument("weights", type=Path, help="its .caffemodel")
    parser.add_argument("data", type=Path, help="an .npz of `images` (N, C, H, W), ready for the net, and `labels`")
    parser.add_argument("--output", type=Path, default=Path("finetuned.onnx"))
    parser.add_argument("--scores", metavar="BLOB", help="the class scores; by default the last softmax's input")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--seed", type=int, default=0)
    try:
        finetune(parser.parse_args())
    except og.Error as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
