"""Times pretrained models in opgraph and its peers, each in its own process, and prints the table of the docs.

It downloads and exports the models on first use (3 GB). Each result must be within 0.1% of PyTorch's.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import peak
from workloads import WORKLOADS

NAMES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "torch": "PyTorch", "torch-compile": "torch.compile"}
HEADER = (
    "| Workload | opgraph, ms | Best peer, ms | Ratio | Share of the peak "
    "| Peak MB, and OpenVINO's or PyTorch's | First result, s, and PyTorch's |\n|---|---|---|---|---|---|---|"
)


def measure(system, w):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run.npz")
        command = [sys.executable, Path(__file__).with_name("measure.py"), system, json.dumps(w._asdict()), out]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"{system} failed: {done.stderr}")
        return dict(np.load(out)) if out.exists() else None


def best_of(runs):
    return {key: value if key == "result" else min(run[key] for run in runs) for key, value in runs[-1].items()}


def compare(w, peers, rounds):
    measure("files", w)
    measure("opgraph", w)  # fills the kernel cache
    runs = [{system: measure(system, w) for system in ("opgraph", *peers)} for _ in range(rounds)]
    best = {system: best_of([each[system] for each in runs]) for system in runs[0]}
    check_agreement(best, w)
    return best


def check_agreement(best, w):
    exact = best["torch"]["result"]
    for system, run in best.items():
        if not np.linalg.norm(run["result"] - exact) <= 1e-3 * np.linalg.norm(exact):
            sys.exit(f"{system} disagrees with PyTorch on {w}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--compiled", action="store_true", help="also train with torch.compile, which takes minutes")
    parser.add_argument("--sizes", type=Path, help="JSON of changes to the workloads' fields")
    parser.add_argument("--rounds", type=int, default=2, help="the best of each figure counts")
    args = parser.parse_args()
    sizes, ratios = json.loads(args.sizes.read_text()) if args.sizes else {}, {"inference": [], "fine-tuning": []}
    rate = peak.gigaflops()
    print(f"The peak is {rate:.0f} GFLOP/s.\n\n{HEADER}")
    for name in args.workloads:
        w = WORKLOADS[name]._replace(**sizes.get(name, {}))
        others = ["onnxruntime", "openvino"] if not w.optimizer else ["torch-compile"] if args.compiled else []
        best = compare(w, ["torch", *others], args.rounds)
        ours, peer = best["opgraph"], min(["torch", *others], key=lambda system: best[system]["ms"])
        ratio = best[peer]["ms"] / ours["ms"]
        ratios["fine-tuning" if w.optimizer else "inference"].append(ratio)
        cells = (
            name,
            f"{ours['ms']:.4g}",
            f"{best[peer]['ms']:.4g} ({NAMES[peer]})",
            f"**{ratio:.2f}**",
            f"{ours['flops'] / ours['ms'] / 1e6 / rate:.0%}",
            f"{ours['mb']}, {best['torch' if w.optimizer else 'openvino']['mb']}",
            f"{ours['first_s']:.1f}, {best['torch']['first_s']:.1f}",
        )
        print(f"| {' | '.join(cells)} |", flush=True)
    means = (f"{statistics.geometric_mean(each):.2f} for {kind}" for kind, each in ratios.items() if each)
    print(f"\nThe ratios' geometric mean is {', and '.join(means)}.")


if __name__ == "__main__":
    main()
