#!/usr/bin/env python3
"""Times a training step in opgraph and in its peers, each in its own process, in alternating rounds.

The first three losses must agree with PyTorch's. The ratio is the best peer's time over opgraph's.
"""

import argparse
import json
import math
import subprocess
import sys
from pathlib import Path

import workloads

TARGETS = {
    "mlp-small": 2,
    "mlp": 1.2,
    "lenet": 2.5,
    "resnet20": 1.5,
    "lstm": 1.5,
    "transformer": 1.4,
    "dlrm": 2.5,
    "chain": 3,
}
PEERS = ["torch", "torch-channels-last", "torch-compile", "jax", "caffe2"]
NOT_RUN = {("jax", "dlrm"), ("torch-compile", "lstm")}  # no sparse update; fails in PyTorch 2.13


def measure(python, system, name, sizes, seconds):
    command = [python, "-B", Path(__file__).with_name("measure.py"), system, name, json.dumps(sizes), str(seconds)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr[-1500:]}\n{system} failed on {name}")
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(TARGETS))
    parser.add_argument("--peers", default=",".join(PEERS), help="comma-separated; torch always runs")
    parser.add_argument("--caffe2-python", help="a Python 3.9 with torch 1.10.2; without it Caffe2 is left out")
    parser.add_argument("--sizes", type=Path, help="JSON that replaces the standard sizes")
    parser.add_argument("--target", type=float, help="one ratio for every workload, in place of the table's")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0)
    parser.add_argument("--json", type=Path, help="also write the times there, for chart.py")
    args = parser.parse_args()
    sizes = json.loads(args.sizes.read_text()) if args.sizes else workloads.SIZES
    ratios, short, times = [], [], {}
    for name in args.workloads:
        systems = [
            s
            for s in dict.fromkeys(["opgraph", "torch", *args.peers.split(",")])
            if (s, name) not in NOT_RUN
            and (s != "caffe2" or args.caffe2_python)
            and (s != "torch-channels-last" or name in ("lenet", "resnet20"))
        ]
        runs = {s: [] for s in systems}
        for _ in range(args.rounds):
            for s in systems:
                python = args.caffe2_python if s == "caffe2" else sys.executable
                runs[s].append(measure(python, s, name, sizes[name], args.seconds))
        ms = {s: min(run["ms"] for run in runs[s]) for s in systems}
        times[name] = ms
        ours, torch = runs["opgraph"][-1], runs["torch"][-1]
        right = all(math.isclose(a, b, rel_tol=5e-4) for a, b in zip(ours["losses"], torch["losses"]))
        ratio, target = min(t for s, t in ms.items() if s != "opgraph") / ms["opgraph"], args.target or TARGETS[name]
        ratios.append(ratio)
        if ratio < target or not right:
            short.append(name)
        print(
            f"{name:12} {ratio:5.2f}x (target {target}){'' if right else ' WRONG LOSS'} | ms:",
            ", ".join(f"{s} {t:.3g}" for s, t in ms.items()),
            f"| first step {ours['first_s']:.1f} s, {ours['rss_mb']} MB",
            f"(torch {torch['first_s']:.1f} s, {torch['rss_mb']} MB)",
            flush=True,
        )
    print(
        f"geometric mean {math.prod(ratios) ** (1 / len(ratios)):.2f}x the best peer;",
        f"short: {', '.join(short) or 'none'}",
    )
    if args.json:
        args.json.write_text(json.dumps(times))
    return bool(short)


if __name__ == "__main__":
    sys.exit(main())
