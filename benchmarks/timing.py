"""Timing for the benchmarks that run their contenders in one process."""

import statistics
import time


def median_seconds(function, seconds):
    function()
    times, until = [], time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < until:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def race(contenders, rounds=3, seconds=0.15):
    """The best median of each, in alternating rounds."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, function in contenders.items():
            time.sleep(0.1)  # the last contender's threads stop spinning
            best[name] = min(best[name], median_seconds(function, seconds))
    return best
