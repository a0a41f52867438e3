"""A Llama: RMSNorm, rotary embedding, grouped heads, SwiGLU and tied weights. It continues a text."""

import argparse
import json
from pathlib import Path

import opgraph as og


def llama(config: dict) -> og.Net:
    """From tokens to the scores of those that follow. Parameters have Hugging Face's names."""
    net, width, heads = og.Net("llama"), config["hidden_size"], config["num_attention_heads"]
    tokens = net.input("tokens", ("batch", "time"), "int64")

    def linear(x, name, units):
        return x @ net.param(f"{name}.weight", (units, x.shape[-1])).T

    def norm(x, name):
        w = net.param(f"{name}.weight", (width,), "ConstantFill", value=1.0)
        return net.RMSNorm([x, w], epsilon=config["rms_norm_eps"])

    def split_heads(x, name, count):
        return linear(x, name, count * width // heads).reshape(*tokens.shape, count, -1).swapaxes(1, 2)

    table = net.param("model.embed_tokens.weight", (config["vocab_size"], width))
    h = table[tokens]
    for at in (f"model.layers.{i}" for i in range(config["num_hidden_layers"])):
        x, counts = norm(h, f"{at}.input_layernorm"), [heads, *[config["num_key_value_heads"]] * 2]
        q, k, v = (split_heads(x, f"{at}.self_attn.{c}_proj", n) for c, n in zip("qkv", counts, strict=True))
        q, k = (net.RotaryEmbedding(each, base=config["rope_theta"]) for each in (q, k))
        mixed = net.Attention([q, k, v], causal=True).swapaxes(1, 2).reshape(h.shape)
        h += linear(mixed, f"{at}.self_attn.o_proj", width)
        x = norm(h, f"{at}.post_attention_layernorm")
        gate, up = (linear(x, f"{at}.mlp.{part}_proj", config["intermediate_size"]) for part in ("gate", "up"))
        h += linear(net.Swish(gate) * up, f"{at}.mlp.down_proj", width)
    net.outputs = [norm(h, "model.norm") @ table.T]
    return net


def main() -> None:
    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The history of science is")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="on Hugging Face, or a folder")
    parser.add_argument("--tokens", type=int, default=40)
    args = parser.parse_args()
    files = ["config.json", "tokenizer.json", "model.safetensors"]
    folder = Path(args.model if Path(args.model).is_dir() else snapshot_download(args.model, allow_patterns=files))
    config = json.loads((folder / "config.json").read_bytes())
    if config.get("rope_scaling") or "rope_theta" not in config:
        parser.error("this example needs a config with a `rope_theta` and no `rope_scaling`")
    net, ws, tokenizer = llama(config), og.Workspace(), Tokenizer.from_file(str(folder / "tokenizer.json"))
    ws.update(og.load_weights(net, folder / "model.safetensors"))
    step, tokens = ws.compile(net, [net.outputs[0][0, -1].argmax()]), tokenizer.encode(args.prompt).ids or [0]
    for _ in range(args.tokens):  # generate_text.py shows how to keep the keys and values
        tokens.append(int(*step({"tokens": [tokens]})))
    print(tokenizer.decode(tokens))


if __name__ == "__main__":
    main()
