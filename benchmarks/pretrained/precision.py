"""Times pretrained models in int8 and bfloat16 beside the peers in the same precision, and prints the docs' table.

An error is the distance from float32 PyTorch's result, as a share of its norm.
"""

import argparse
import statistics

import numpy as np
from compare import NAMES, best_of, measure
from workloads import WORKLOADS

USUAL = {
    "int8": ["resnet50", "mobilenet", "vit", "distilbert", "sentences", "generate"],
    "bfloat16": ["resnet50", "vit", "distilbert", "generate", "tune-resnet50", "tune-distilbert"],
}
PEERS = {"int8": ["onnxruntime", "openvino"], "bfloat16": ["torch", "openvino"]}
HEADER = "| Workload | opgraph, ms | Best peer, ms | Ratio | Error, and that peer's |\n|---|---|---|---|---|"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("precision", choices=USUAL)
parser.add_argument("workloads", nargs="*")
parser.add_argument("--rounds", type=int, default=2, help="the best counts; the first may fill the kernel cache")
args, ratios = parser.parse_args(), []
print(HEADER)
for name in args.workloads or USUAL[args.precision]:
    w = WORKLOADS[name]._replace(precision=args.precision)
    peers = ["torch"] if w.optimizer else PEERS[args.precision]
    measure("files", w)
    rounds = [{system: measure(system, w) for system in ("opgraph", *peers)} for _ in range(args.rounds)]
    best = {system: best_of([each[system] for each in rounds]) for system in rounds[0]}
    peer, exact = min(peers, key=lambda system: best[system]["ms"]), measure("torch", WORKLOADS[name])["result"]
    ratios.append(best[peer]["ms"] / best["opgraph"]["ms"])
    errors = (np.linalg.norm(best[system]["result"] - exact) / np.linalg.norm(exact) for system in ("opgraph", peer))
    times = f"{best['opgraph']['ms']:.4g} | {best[peer]['ms']:.4g} ({NAMES[peer]})"
    print(f"| {name} | {times} | **{ratios[-1]:.2f}** | {', '.join(map('{:.1%}'.format, errors))} |", flush=True)
print(f"\nThe ratios' geometric mean is {statistics.geometric_mean(ratios):.2f}.")
