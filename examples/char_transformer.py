"""Trains a small transformer to continue a text, character by character, and plots its loss."""

import argparse
from pathlib import Path

import numpy as np
import plotting
from progress import progress

import opgraph as og

CONTEXT, WIDTH, HEADS, BLOCKS, BATCH = 64, 96, 4, 2, 16


def transformer(alphabet: int) -> og.Net:
    net = og.Net("transformer")
    text, following = (net.input(name, ("batch", CONTEXT), "int32") for name in ("text", "following"))
    positions = net.param("positions", (CONTEXT, WIDTH), "GaussianFill")
    h = og.layers.embedding(net, text, "characters", alphabet, WIDTH) + positions
    for block in range(BLOCKS):
        with net.scope(f"block{block}"):
            h += og.layers.attention(net, og.layers.layer_norm(net, h, "norm1"), "attention", HEADS, causal=True)
            wide = net.Gelu(og.layers.fc(net, og.layers.layer_norm(net, h, "norm2"), "up", 4 * WIDTH, axis=-1))
            h += og.layers.fc(net, wide, "down", WIDTH, axis=-1)
    scores = og.layers.fc(net, og.layers.layer_norm(net, h, "norm"), "scores", alphabet, axis=-1)
    net.SoftmaxWithLoss([scores, following], ["prob", "loss"], axis=-1)
    return net


def excerpts(codes: np.ndarray, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    windows = codes[rng.integers(len(codes) - CONTEXT, size=(count, 1)) + np.arange(CONTEXT + 1)]
    return {"text": windows[:, :-1], "following": windows[:, 1:]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, default=Path(argparse.__file__), help="by default, argparse.py")
    parser.add_argument("--encoding", default="utf-8-sig")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--plot", type=Path, default=Path("transformer.png"))
    args = parser.parse_args()

    try:
        text = args.text.read_text(args.encoding)
    except (OSError, UnicodeError, LookupError) as error:
        parser.error(f"cannot read {args.text} as {args.encoding} (see --encoding): {error}")
    if len(text) < 20 * CONTEXT:
        parser.error(f"{args.text} has {len(text)} characters, and at least {20 * CONTEXT} are needed")
    alphabet, codes = np.unique(list(text), return_inverse=True)
    train, held_out = np.split(codes, [len(codes) * 9 // 10])

    net = transformer(len(alphabet))
    schedule = [og.optim.linear_warmup(50), og.optim.cosine_decay(args.steps, floor=0.1)]
    og.optim.AdamW(lr=4e-3, weight_decay=0.1, clip_norm=1.0, schedule=schedule).minimize(net, "loss")
    ws, rng = og.Workspace(seed=0), np.random.default_rng(0)
    ws.run(net.init)
    step = ws.compile(net, ["loss"])
    losses = [float(*step(excerpts(train, BATCH, rng))) for _ in progress(range(args.steps), "training")]
    plotting.save_losses(losses, "Character-level transformer", args.plot)

    predict, written = ws.compile(net.for_inference(["prob"])), list(held_out[:CONTEXT])
    for _ in range(300):
        (prob,) = predict({"text": [written[-CONTEXT:]]})
        written.append(np.argmax(prob[0, -1] / rng.exponential(size=len(alphabet))))  # a draw from prob
    print("".join(c if c.isprintable() or c in "\n\t" else "?" for c in alphabet[written]))
    (loss,) = ws.compile(net.for_inference(["loss"]))(excerpts(held_out, 256, rng))
    print(f"held-out loss {loss:.3f} nats a character, from {losses[0]:.3f}")


if __name__ == "__main__":
    main()
