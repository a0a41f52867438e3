"""Elementwise functions beside PyTorch and NumPy, each writing into memory that it already has."""

import argparse
import functools

import numpy as np
import torch
from timing import race

import opgraph as og


def numpy_sigmoid(x, out):
    np.reciprocal(np.add(np.exp(np.negative(x, out), out), 1, out), out)


PEERS = {
    "Sin": (torch.sin, np.sin),
    "Cos": (torch.cos, np.cos),
    "Tanh": (torch.tanh, np.tanh),
    "Exp": (torch.exp, np.exp),
    "Log": (torch.log, np.log),
    "Sigmoid": (torch.sigmoid, numpy_sigmoid),
    "Softplus": (torch.nn.functional.softplus, functools.partial(np.logaddexp, 0)),
    "Erf": (torch.erf, None),
    "Pow": (torch.pow, np.pow),
}


def step(name, x, output, threads):
    net, ws = og.Net(), og.Workspace(threads=threads)
    net.add(name, ["x"] * len(og.registry[name].inputs), output)
    ws.update(x=x, y=x)
    return ws.compile(net, [])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PEERS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    for size in (2**16, 2**24):
        print(f"{size} elements, ns each: opgraph, PyTorch, NumPy; our time over the faster peer's")
        normal = np.random.default_rng(0).standard_normal(size, args.dtype)
        for name in args.names:
            x = np.abs(normal) + 0.01 if name in ("Log", "Pow") else normal
            (in_torch, in_numpy), tensor, count = PEERS[name], torch.tensor(x), len(og.registry[name].inputs)
            contenders = {
                "opgraph": step(name, x, "y", args.threads),
                "torch": functools.partial(in_torch, *[tensor] * count, out=torch.empty_like(tensor)),
            }
            if in_numpy:
                contenders["numpy"] = functools.partial(in_numpy, *[x] * count, out=np.empty_like(x))
            ours, *peers = times = list(race(contenders).values())
            print(f"  {name:9}{''.join(f'{each / size * 1e9:7.3f}' for each in times):21}{ours / min(peers):7.2f}")
        apart, in_place = race({output: step("Tanh", normal, output, args.threads) for output in "yx"}).values()
        print(f"  Tanh in place takes {in_place / apart:.2f} times as long as out of place")

    x = np.ones(64, np.float32)
    tensor = torch.tensor(x)
    calls = {
        "og": lambda: [og.ops.Sin(x) for _ in range(100)],
        "torch": lambda: [torch.sin(tensor) for _ in range(100)],
    }
    ours, theirs = (seconds / 100 for seconds in race(calls).values())
    times = f"og.ops.Sin {ours * 1e6:.2f} us, torch.sin {theirs * 1e6:.2f} us"
    print(f"one call on 64 elements: {times}; {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
