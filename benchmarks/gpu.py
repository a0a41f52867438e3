"""The GPU back end beside PyTorch on the same card: the bandwidth of large kernels, then training steps."""

import itertools
import sys
from pathlib import Path

import numpy as np
import torch
from timing import race

import opgraph as og

sys.path.append(str(Path(__file__).with_name("steps")))
import peers
import workloads

SHAPE = (2**15, 2**12)
KERNELS = {"Copy": {}, "Tanh": {}, "ReduceSum": {"axes": [1]}, "ReduceMax": {"axes": [0]}, "Softmax": {}}
KERNELS |= {"LayerNorm": {}, "Transpose": {}}
STEPS = {name: (name, sizes) for name, sizes in workloads.SIZES.items()}
STEPS["bert-sized"] = "transformer", {"batch": 32, "seq": 512, "dim": 768, "heads": 12}


def bandwidths():
    x = torch.randn(SHAPE)
    y = torch.empty_like(x)
    contenders, moved = {"copy": lambda: (y.copy_(x), torch.cuda.synchronize())}, {"copy": 2 * x.nbytes}
    for name, args in KERNELS.items():
        net, ws = og.Net(), og.Workspace("cuda")
        net.add(
            name, "x", "x" if name in ("Softmax", "LayerNorm") else "y", **args
        )  # a stored input's statistics would be kept
        result = net.ops[-1].outputs[0]
        ws.update({result: torch.empty(net.infer({"x": SHAPE})[result].shape), "x": x})
        contenders[name], moved[name] = ws.compile(net, []), x.nbytes + ws.storage(result).nbytes
    rates = {name: moved[name] / seconds / 1e9 for name, seconds in race(contenders).items()}
    for name, rate in rates.items():
        print(f"{name:12} {rate:6.0f} GB/s, {rate / rates['copy']:.0%} of a device-to-device copy")


def step_of(graph, **options):
    """Its inputs are fed, from tensors on the device whose addresses change."""
    net, ws = og.Net(), og.Workspace("cuda", **options)
    graph.add_to(net)
    ws.update({**graph.params, **graph.state})
    if graph.wrt:
        ws.update((grad, graph.feeds[name]) for name, grad in net.add_gradient_ops("loss", graph.wrt).items())
    else:
        og.optim.SGD(lr=workloads.LR).minimize(net, "loss", list(graph.params))
    ws.run(net.init)
    step = ws.compile(net, ["loss"])
    feeds = itertools.cycle([{name: torch.tensor(x) for name, x in graph.feeds.items()} for _ in range(4)])
    return lambda: step(next(feeds))


def steps(label):
    name, sizes = STEPS[label]
    graph = workloads.build(name, sizes)
    modes = {"eager": "", "compiled": "compile", "reduce-overhead": "reduce-overhead"}
    peers_steps = {who: peers.torch_step(name, graph, sizes, mode) for who, mode in modes.items()}
    contenders = peers_steps | {"launches": step_of(graph), "graph": step_of(graph, cuda_graph=True)}
    theirs, *others = (np.ravel([step() for _ in range(3)]) for step in contenders.values())
    right = graph.wrt or np.allclose(others, theirs, rtol=5e-4)
    seconds = race(contenders)
    best = min(seconds[who] for who in modes)
    times = ", ".join(f"{who} {each * 1e3:.3f} ms ({best / each:.2f}x)" for who, each in seconds.items())
    print(f"{label:12} {times}{'' if right else ' WRONG LOSS'}", flush=True)


if __name__ == "__main__":
    torch.set_default_device("cuda")
    torch.backends.cudnn.allow_tf32 = False
    print(torch.cuda.get_device_name())
    for label in sys.argv[1:] or ["bandwidths", *STEPS]:
        bandwidths() if label == "bandwidths" else steps(label)
