"""measure.py SYSTEM WORKLOAD SIZES_JSON SECONDS: one line of JSON with the step time and the first losses."""

import json
import os
import resource
import statistics
import sys
import time


def measure(system, name, sizes, seconds):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])  # two cores for every system
    started = time.perf_counter()
    import peers  # here, as importing is part of the time to the first step
    import workloads

    graph = workloads.build(name, sizes)
    if system.startswith("torch"):
        step = peers.torch_step(name, graph, sizes, system[len("torch-") :])
    else:
        step = getattr(peers, system + "_step")(graph)
    losses = [step()]
    first = time.perf_counter() - started
    losses += [step() for _ in range(2)]
    times, until = [], time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < until:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return {"ms": statistics.median(times) * 1e3, "first_s": first, "losses": losses, "rss_mb": peak}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), float(sys.argv[4]))))
