"""Times a training step in opgraph and in its peers, each in its own process, in alternating rounds.

The first three losses must agree with PyTorch's. The ratio is the best peer's time over opgraph's.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import workloads

PEERS = {
    "torch": "PyTorch",
    "torch-channels-last": "PyTorch, channels last",
    "torch-compile": "torch.compile",
    "jax": "JAX",
    "caffe2": "Caffe2",
}
NOT_RUN = {("jax", "dlrm"), ("torch-compile", "lstm")}  # no sparse update; fails in PyTorch 2.13
HEADER = (
    "| Workload | opgraph, ms | PyTorch, ms | Best peer, ms | Ratio | Peak MB, and PyTorch's |\n"
    "|---|---|---|---|---|---|"
)


def measure(system, name, sizes, seconds, python=sys.executable):
    command = [python, "-B", Path(__file__).with_name("measure.py"), system, name, json.dumps(sizes), str(seconds)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr[-1500:]}\n{system} failed on {name}")
    return json.loads(done.stdout.splitlines()[-1])


def peers_for(name, args):
    return [
        peer
        for peer in dict.fromkeys(["torch", *args.peers.split(",")])
        if (peer, name) not in NOT_RUN
        and (peer != "caffe2" or args.caffe2_python)
        and (peer != "torch-channels-last" or name in ("lenet", "resnet20"))
    ]


def row(name, sizes, args):
    peers = peers_for(name, args)
    runs = {system: [] for system in ("opgraph", *peers)}
    for _ in range(args.rounds):
        for system, own in runs.items():
            python = args.caffe2_python if system == "caffe2" else sys.executable
            own.append(measure(system, name, sizes, args.seconds, python))
    ours, torch = runs["opgraph"][-1], runs["torch"][-1]
    np.testing.assert_allclose(ours["losses"], torch["losses"], rtol=5e-4, err_msg=f"the losses of {name}")
    ms = {system: min(run["ms"] for run in own) for system, own in runs.items()}
    best = min(peers, key=ms.get)
    times = f"{ms['opgraph']:.3g} | {ms['torch']:.3g} | {ms[best]:.3g} ({PEERS[best]})"
    return f"| {name} | {times} | **{ms[best] / ms['opgraph']:.2f}** | {ours['rss_mb']}, {torch['rss_mb']} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(workloads.SIZES))
    parser.add_argument("--peers", default=",".join(PEERS), help="comma-separated; torch always runs")
    parser.add_argument("--caffe2-python", help="a Python 3.9 with torch 1.10.2; without it Caffe2 is left out")
    parser.add_argument("--sizes", type=Path, help="JSON that replaces the standard sizes")
    parser.add_argument("--rounds", type=int, default=2, help="the best counts; the first may fill the kernel cache")
    parser.add_argument("--seconds", type=float, default=1.0)
    args = parser.parse_args()
    sizes = json.loads(args.sizes.read_text()) if args.sizes else workloads.SIZES
    print(HEADER)
    for name in args.workloads:
        print(row(name, sizes[name], args), flush=True)


if __name__ == "__main__":
    main()
