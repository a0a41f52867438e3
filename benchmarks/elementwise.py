"""Elementwise functions beside PyTorch and NumPy, each writing into memory that it already has."""

import argparse
import functools
import itertools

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


def our_step(name, x):
    net, ws = og.Net(), og.Workspace()
    net.add(name, ["x"] * len(og.registry[name].inputs), "y")
    ws.update(x=x, y=x)
    return ws.compile(net, [])


def ratio(name, x):
    (in_torch, in_numpy), tensor, count = PEERS[name], torch.tensor(x), len(og.registry[name].inputs)
    contenders = {
        "opgraph": our_step(name, x),
        "torch": functools.partial(in_torch, *[tensor] * count, out=torch.empty_like(tensor)),
    }
    if in_numpy:
        contenders["numpy"] = functools.partial(in_numpy, *[x] * count, out=np.empty_like(x))
    ours, *peers = race(contenders, rounds=2, seconds=0.1).values()
    return min(peers) / ours


def eager_call():
    x = np.ones(64, np.float32)
    tensor = torch.tensor(x)
    calls = {
        "opgraph": lambda: [og.ops.Sin(x) for _ in range(100)],
        "torch": lambda: [torch.sin(tensor) for _ in range(100)],
    }
    ours, theirs = (seconds / 100 * 1e6 for seconds in race(calls).values())
    print(
        f"\nOne eager call on 64 elements takes {ours:.1f} µs with `og.ops.Sin`, and {theirs:.1f} µs with `torch.sin`."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PEERS))
    names = parser.parse_args().names
    torch.set_num_threads(og.Workspace().threads)
    print(f"| Elements | {' | '.join(names)} |\n|---|{'---|' * len(names)}")
    for dtype, size in itertools.product(["float32", "float64"], [2**16, 2**24]):
        normal = np.random.default_rng(0).standard_normal(size, dtype)
        ratios = (ratio(name, np.abs(normal) + 0.01 if name in ("Log", "Pow") else normal) for name in names)
        print(f"| {size:,} of {dtype} | {' | '.join(f'{each:.1f}' for each in ratios)} |", flush=True)
    eager_call()


if __name__ == "__main__":
    main()
