"""resnet20 with a fixed batch for each rank of one thread: 2 ranks against 1, in alternating rounds."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import opgraph as og

sys.path.append(str(Path(__file__).with_name("steps")))
import workloads

SIZES, STEPS, ROUNDS = workloads.SIZES["resnet20"], 30, 5


def one_rank():
    graph, net, ws = workloads.build("resnet20", SIZES), og.Net(), og.Workspace(threads=1)
    graph.add_to(net)
    og.distributed.DataParallel(og.optim.SGD(lr=workloads.LR)).minimize(net, "loss", list(graph.params))
    ws.update({**graph.params, **graph.state})
    ws.run(net.init)
    step, times = ws.compile(net, ["loss"]), []
    for _ in range(STEPS):
        start = time.perf_counter()
        step(graph.feeds)
        times.append(time.perf_counter() - start)
    if og.distributed.rank() == 0:
        print(statistics.median(times), sum(each.nbytes for each in graph.params.values()))


def main():
    seconds = {1: [], 2: []}
    for _ in range(ROUNDS):
        for ranks, times in seconds.items():
            command = ["mpiexec.gforker", "-n", str(ranks), sys.executable, __file__, "rank"]
            median, nbytes = subprocess.check_output(command, env=os.environ | {"UCX_TLS": "self,sm"}).split()
            times.append(float(median))
    rates = {ranks: ranks * SIZES["batch"] / min(times) for ranks, times in seconds.items()}
    print("| Ranks | A step, ms | Images a second | Times one rank's |\n|---|---|---|---|")
    for ranks, rate in rates.items():
        print(f"| {ranks} | {min(seconds[ranks]) * 1e3:.1f} | {rate:.0f} | {rate / rates[1]:.2f} |")
    print(f"\nA step exchanges {int(nbytes) / 1e6:.2f} MB of gradients.")


if __name__ == "__main__":
    one_rank() if sys.argv[1:] == ["rank"] else main()
