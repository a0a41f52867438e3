"""LoRA on a model from an ONNX file: it learns which of three topics a sentence has, with its own weights frozen."""

import argparse
from pathlib import Path

import numpy as np

import opgraph as og

TOPICS = [
    ["bread", "soup", "cheese", "rice", "an apple", "pasta", "a cake", "salad"],
    ["a horse", "a sparrow", "a cat", "a wolf", "a whale", "a frog", "a rabbit", "a lion"],
    ["a hammer", "a drill", "a saw", "a wrench", "pliers", "a shovel", "a chisel", "a screwdriver"],
]
FRAMES = ["She was looking for {}.", "There is {} in the picture.", "Nobody mentioned {} at all.", "Is that {}?"]


def add_lora(net: og.Net, rank: int) -> None:
    """Freezes the net, and gives each product by a square weight a trainable update of low rank."""
    weights = set(net.params)
    net.freeze(weights)

    def adapted(y, x, w):
        down = net.param(f"{w}/down", (rank, w.shape[0]))
        up = net.param(f"{w}/up", (rank, w.shape[1]), "ConstantFill")  # zeros, so that training starts from the model
        return y + x @ down.T @ up

    for op in net.ops:
        if op.type == "BatchMatMul" and op.inputs[1] in weights and len(set(net.spec(op.inputs[1]).shape)) == 1:
            net.wrap(op, adapted)


def fine_tune(model: Path, feeds: dict[str, np.ndarray], labels: np.ndarray, is_seen: np.ndarray, steps: int) -> float:
    """Trains on the rows that are seen, and gives the accuracy on the others."""
    net, blobs = og.load(model)
    add_lora(net, rank=4)
    scores = og.layers.fc(net, net.outputs[0][:, 0], "head", labels.max() + 1)
    label = net.input("label", (scores.shape[0],), "int64")
    _, loss = net.SoftmaxWithLoss([scores, label], label_smoothing=0.1)
    accuracy = (scores.argmax(1) == label).mean()
    head = {"params": ["head_w", "head_b"], "lr": 1e-2, "weight_decay": 0.0}
    adam = og.optim.AdamW(2e-3, groups=[head], clip_norm=1.0, schedule=lambda step: 1 - step / steps)
    adam.minimize(net, loss)
    print(f"training {sum(param.size for param in net.params):,} of {sum(x.size for x in blobs.values()):,} numbers")

    ws, rng, data = og.Workspace(seed=0), np.random.default_rng(0), feeds | {"label": labels}
    ws.update(blobs)
    ws.run(net.init)
    step = ws.compile(net, [loss, adam.grad_norm, adam.scheduled_lr])
    for number in range(steps):
        rows = rng.choice(np.flatnonzero(is_seen), 16)
        logged = step({name: x[rows] for name, x in data.items()})
        if number % 10 == 0:
            print("loss {:.3f}, gradient norm {:.3f}, rate {:.5f}".format(*logged))
    return float(*ws.compile(net.for_inference([accuracy]))({name: x[~is_seen] for name, x in data.items()}))


def main() -> None:
    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2", help="a BERT on Hugging Face, or its folder")
    parser.add_argument("--steps", type=int, default=60)
    args = parser.parse_args()
    files = ["tokenizer.json", "onnx/model.onnx"]
    folder = Path(args.model if Path(args.model).is_dir() else snapshot_download(args.model, allow_patterns=files))
    tokenizer = Tokenizer.from_file(str(folder / files[0]))
    tokenizer.enable_padding()
    texts = tokenizer.encode_batch([frame.format(word) for words in TOPICS for word in words for frame in FRAMES])
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    feeds = {name: np.array([getattr(text, field) for text in texts]) for name, field in fields.items()}
    labels, words, _ = np.indices((*np.shape(TOPICS), len(FRAMES))).reshape(3, -1)
    print(f"accuracy on unseen words {fine_tune(folder / files[1], feeds, labels, words < 5, args.steps):.3f}")


if __name__ == "__main__":
    main()
