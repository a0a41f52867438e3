"""The GPU back end beside PyTorch on the same card: the bandwidth of large kernels, then training steps."""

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


def bandwidths():
    x = torch.randn(SHAPE)
    y = torch.empty_like(x)
    contenders, moved = {"copy": lambda: (y.copy_(x), torch.cuda.synchronize())}, {"copy": 2 * x.nbytes}
    for name, args in KERNELS.items():
        net, ws = og.Net(), og.Workspace("cuda")
        net.add(name, "x", "y", **args)
        ws.update(x=x, y=torch.empty(net.infer({"x": SHAPE})["y"].shape))
        contenders[name], moved[name] = ws.compile(net, []), x.nbytes + ws.storage("y").nbytes
    rates = {name: moved[name] / seconds / 1e9 for name, seconds in race(contenders).items()}
    for name, rate in rates.items():
        print(f"{name:12} {rate:6.0f} GB/s, {rate / rates['copy']:.0%} of a device-to-device copy")


def step_of(graph, **options):
    """Its data stays on the device, as PyTorch's does."""
    net, ws = og.Net(), og.Workspace("cuda", **options)
    graph.add_to(net)
    ws.update({**graph.params, **graph.state, **graph.feeds})
    if graph.wrt:
        ws.update((grad, graph.feeds[name]) for name, grad in net.add_gradient_ops("loss", graph.wrt).items())
    else:
        og.optim.SGD(lr=workloads.LR).minimize(net, "loss", list(graph.params))
    ws.run(net.init)
    return ws.compile(net, ["loss"])


def steps():
    for name, sizes in workloads.SIZES.items():
        graph = workloads.build(name, sizes)
        contenders = {
            "torch": peers.torch_step(name, graph, sizes, ""),
            "launches": step_of(graph),
            "graph": step_of(graph, cuda_graph=True),
        }
        theirs, *ours = (np.ravel([step() for _ in range(3)]) for step in contenders.values())
        right = graph.wrt or np.allclose(ours, theirs, rtol=5e-4)
        seconds = race(contenders)
        times = ", ".join(
            f"{who} {each * 1e3:.3f} ms ({seconds['torch'] / each:.2f}x)" for who, each in seconds.items()
        )
        print(f"{name:12} {times}{'' if right else ' WRONG LOSS'}", flush=True)


if __name__ == "__main__":
    torch.set_default_device("cuda")
    torch.backends.cudnn.allow_tf32 = False
    print(torch.cuda.get_device_name())
    bandwidths()
    steps()
