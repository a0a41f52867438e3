"""Continues a text with GPT-2, whose cache of keys and values grows by one token each call.

The net is written here, and takes the weights of a model on Hugging Face.
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

import opgraph as og


def gpt2(config: dict[str, Any]) -> og.Net:
    """From new tokens and the cache to the next token's scores and the longer cache. Blobs have the file's names."""
    net, heads, width = og.Net("gpt2"), config["n_head"], config["n_embd"]

    def norm(x: og.Blob, name: str) -> og.Blob:
        return net.LayerNorm([x, f"{name}.weight", f"{name}.bias"], epsilon=config["layer_norm_epsilon"])

    def dense(x: og.Blob, name: str) -> og.Blob:
        return net.Add([net.MatMul([x, f"{name}.weight"]), f"{name}.bias"])

    tokens, positions = (net.input(name, ("new",), "int64") for name in ("tokens", "positions"))
    h, cache = net.Gather(["wte.weight", tokens]) + net.Gather(["wpe.weight", positions]), []
    column = net.ExpandDims(positions, dims=[1])
    for layer in range(config["n_layer"]):
        name = f"h.{layer}"
        parts = net.Split(dense(norm(h, f"{name}.ln_1"), f"{name}.attn.c_attn"), 3, axis=1)
        query, *new = (net.Transpose(net.Reshape(x, shape=[0, heads, -1]), axes=[1, 0, 2]) for x in parts)
        past = [net.input(f"{kind}{layer}", (heads, "past", width // heads)) for kind in ("keys", "values")]
        keys, values = (net.Concat(pair, axis=1) for pair in zip(past, new, strict=True))
        scores = net.BatchMatMul([query, keys], trans_b=True) / (width // heads) ** 0.5
        is_earlier = net.Range([net.Shape(keys, axes=[1])]) <= column
        weights = net.Softmax(net.Where([is_earlier, scores, net.FillLike(scores, value=-np.inf, scalar=True)]), axis=2)
        h += dense(net.Flatten(net.Transpose(weights @ values, axes=[1, 0, 2])), f"{name}.attn.c_proj")
        wide = net.Gelu(dense(norm(h, f"{name}.ln_2"), f"{name}.mlp.c_fc"), fast_gelu=True)
        h += dense(wide, f"{name}.mlp.c_proj")
        cache += [keys, values]
    last = net.Slice(h, starts=[-2], ends=[-1])
    net.outputs = [net.FC([norm(last, "ln_f"), "wte.weight"]), *cache]
    return net


def generate(folder: Path, prompt: list[int], temperature: float, seed: int) -> Iterator[int]:
    """Tokens, until the model's context is full."""
    config, rng = json.loads((folder / "config.json").read_text()), np.random.default_rng(seed)
    net, ws = gpt2(config), og.Workspace()
    ws.update({name.removeprefix("transformer."): x for name, x in load_file(folder / "model.safetensors").items()})
    step, names = ws.compile(net), [name for name in net.inputs if name not in ("tokens", "positions")]
    cache = [np.zeros((config["n_head"], 0, config["n_embd"] // config["n_head"]), "f4")] * len(names)
    tokens, seen = prompt, 0
    while seen + len(tokens) <= config["n_positions"]:
        feeds = {"tokens": tokens, "positions": np.arange(seen, seen + len(tokens))}
        scores, *cache = step(feeds | dict(zip(names, cache, strict=True)))
        seen += len(tokens)
        tokens = [int(np.argmax(scores[0] + temperature * rng.gumbel(size=scores.size)))]  # a draw from the softmax
        yield tokens[0]


def main() -> None:
    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer
    from tokenizers.decoders import DecodeStream

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The history of science is")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2 on Hugging Face, or its folder")
    parser.add_argument("--tokens", type=int, default=100)
    parser.add_argument("--temperature", type=float, default=0.7, help="0 takes the likeliest token")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    files = ["config.json", "tokenizer.json", "model.safetensors"]
    folder = Path(args.model if Path(args.model).is_dir() else snapshot_download(args.model, allow_patterns=files))
    tokenizer, stream, times = Tokenizer.from_file(str(folder / "tokenizer.json")), DecodeStream(), []
    prompt = tokenizer.encode(args.prompt or "<|endoftext|>").ids
    print(args.prompt, end="", flush=True)
    for _, token in zip(range(args.tokens), generate(folder, prompt, args.temperature, args.seed), strict=False):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
        times.append(time.perf_counter())
    print(f"\n\n{1 / np.median(np.diff(times)):.0f} tokens a second" if len(times) > 1 else "")


if __name__ == "__main__":
    main()
