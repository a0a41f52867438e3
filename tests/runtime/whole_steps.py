"""Scenes with signals, threads and forks. `test_whole_steps.py` plays each in a process of its own."""

import contextlib
import copy
import faulthandler
import inspect
import os
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import opgraph as og
from tests.support.nets import assert_same_blobs


class Stop(Exception):
    """What a handler may raise instead of KeyboardInterrupt."""


hooks = []
hooked = og.operator("Hooked", inputs={"x": "A tensor."}, outputs={"y": "A copy, made in Python."})
hooked.shape(lambda args, x: x)


@hooked.kernel()
def run_hooks(x, y):
    while hooks:
        hooks.pop()()
    y[...] = x


class Counters:
    """A net whose blobs `a` and `b` count its steps, and which draws random numbers."""

    def __init__(self, *, kernel=False, stages=False, by_run=False, size=3, **options):
        self.net, self.ws, self.by_run = og.Net(), og.Workspace(seed=0, threads=1, **options), by_run
        net = self.net
        one = net.input("one", (1,))
        net.Add([net.state("a", (size,)), one], "a")
        if stages:
            count = net.Cast(net.ReduceMax("a"), to="int64")
            net.Copy(net.ConstantFill(count, input_as_shape=True), "grows")
        net.Add([net.state("b", (size,)), net.Hooked(one) if kernel else one], "b")
        net.Add([net.state("noise", (3,)), net.UniformFill(shape=[3])], "noise")
        self.ws["grows"] = np.zeros(0, "f4")
        self.ws.run(net.init)
        self.compiled = self.ws.compile(net, [])

    def step(self):
        return self.ws.run(self.net, {"one": [1]}) if self.by_run else self.compiled({"one": [1]})


def history(steps, **options):
    """The checkpoint after each number of undisturbed steps."""
    counters = Counters(**options)
    return [counters.ws.checkpoint()] + [(counters.step(), counters.ws.checkpoint())[1] for _ in range(steps)]


def signalled(action, moment):
    """Runs `action`, and raises SIGUSR1 at its call or return of that number. Returns whether it got so far."""
    events = iter(range(moment, -1, -1))

    def count(frame, event, function):
        # Python runs handlers at these events, but not as it closes a generator, which also counts as a call.
        is_call = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        is_return = event == "c_return" and function.__name__ != "__enter__"  # nor between that and its `with` block
        if (is_call or is_return) and next(events) == 0:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGUSR1)

    with contextlib.suppress(KeyboardInterrupt, Stop):
        sys.setprofile(count)
        action()
        sys.setprofile(None)
    return next(events, None) is None


def a_signal_at_every_moment(stride=1, **options):
    wanted, seen, counters = history(3, **options), [], Counters(**options)
    ws = counters.ws

    def save_and_raise(*_):
        seen.append(ws.checkpoint())
        assert_same_blobs(ThreadPoolExecutor().submit(ws.checkpoint).result(), seen[0])  # as a handler may wait
        raise Stop

    signal.signal(signal.SIGUSR1, save_and_raise)
    counts = set()
    for moment in range(0, 10**6, stride):
        ws.update(wanted[0])
        counters.step()
        if not signalled(counters.step, moment):
            break
        (inside,), after = seen, ws.checkpoint()
        seen.clear()
        count = int(after["a"][0])
        counts.add(count)
        assert_same_blobs(after, wanted[count])
        assert_same_blobs(inside, wanted[count])
        counters.step()
        assert_same_blobs(ws.checkpoint(), wanted[count + 1])
    assert counts == {1, 2}
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert ThreadPoolExecutor().submit(counters.step).exception() is None  # no lock is left held


def a_signal_at_every_moment_of_update():
    old, new = history(1)
    ws, counts = og.Workspace(), set()
    signal.signal(signal.SIGUSR1, signal.default_int_handler)
    for moment in range(10**6):
        ws.update(old)
        if not signalled(lambda: ws.update(new), moment):
            break
        counts.add(ws["a"][0])
        assert_same_blobs(ws.checkpoint(), new if ws["a"][0] else old)
    assert counts == {0, 1}


def a_handler_that_assigns_and_evaluates_at_every_moment():
    net, ws, x = og.Net(), og.Workspace(threads=1), {"x": np.ones((4, 32), "f4")}
    net.FC(["x", "w"], "y")
    net.Linear("w", "w", alpha=1, beta=1)
    ws["w"] = np.zeros((32, 32), "f4")
    train, evaluator = ws.compile(net, ["y"]), og.Net()
    evaluate, sums = ws.compile(evaluator, [evaluator.FC(["x", "w"])]), []

    def handler(*_):
        ws["epoch"] = 3
        sums.append((evaluate(x)[0][0, 0], ws["w"][0].sum()))

    signal.signal(signal.SIGUSR1, handler)
    train(x)
    for moment in range(10**6):
        if not signalled(lambda: train(x), moment):
            break
        sums.append((evaluate(x)[0][0, 0], 32 * (moment + 2)))  # no stale packed weights are left
    assert sums
    assert all(got == wanted for got, wanted in sums)


def a_handler_at_every_moment_of_a_checkpoint():
    """It waits for a thread that trains, which a lock left held would stop."""
    counters = Counters()
    counters.step()
    signal.signal(signal.SIGUSR1, lambda *_: ThreadPoolExecutor().submit(counters.step).result())
    for moment in range(10**6):
        saved = []
        if not signalled(lambda: saved.append(counters.ws.checkpoint()), moment):  # noqa: B023
            break
        assert_whole(*saved)
    assert counters.ws["a"][0] == moment + 1 > 1


def ctrl_c_stops_a_python_kernel(**options):
    counters, reached = Counters(kernel=True, **options), []
    before = counters.ws.checkpoint()
    hooks.append(lambda: (signal.raise_signal(signal.SIGINT), reached.append("the next line")))
    with contextlib.suppress(KeyboardInterrupt):
        counters.step()
    assert not reached
    assert_same_blobs(counters.ws.checkpoint(), before)


def in_a_child(check):
    if not (child := os.fork()):
        signal.alarm(120)
        try:
            check()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def assert_whole(blobs):
    assert blobs["a"].min() == blobs["a"].max() == blobs["b"].min() == blobs["b"].max()


def beside_a_training_thread(**options):
    counters, stop = Counters(size=200_000, **options), threading.Event()
    ws, reader = counters.ws, og.Net()
    reader.outputs = reader.Sub([reader.state("a", (200_000,)), reader.state("b", (200_000,))])
    counters.step()

    def train():
        while not stop.is_set():
            counters.step()

    threading.Thread(target=train, daemon=True).start()
    for _ in range(10):
        for blobs in (ws.checkpoint(), copy.copy(ws), pickle.loads(pickle.dumps(ws))):
            assert_whole(blobs)
        for name in ("model.safetensors", "model.onnx"):
            og.save(name, reader, ws)
            assert_whole(og.load(name)[1])
        in_a_child(lambda: (assert_whole(ws), counters.step(), assert_whole(ws)))
    stop.set()
    assert ws["a"][0] > 1


def feeds_and_kernels_that_use_the_workspace(**options):
    wanted, counters, seen = history(1, kernel=True, **options), Counters(kernel=True, **options), []
    ws, other = counters.ws, og.Net()
    negate = ws.compile(other, [other.Negative(other.Hooked(other.Exp("a")))])

    def use():
        seen.append(ws.checkpoint())
        seen.append(ThreadPoolExecutor().submit(ws.checkpoint).result())
        assert negate()[0].tolist() == [-1] * 3
        if ws.device == "cpu":
            ThreadPoolExecutor().submit(in_a_child, lambda: (counters.step(), assert_whole(ws))).result()

    class One:
        def __array__(self, dtype=None, copy=None):
            seen.append(ws.checkpoint())
            return np.ones(1)

    class Feeds:
        def items(self):
            use()
            hooks.append(use)
            return [("one", One())]

    counters.compiled(Feeds())
    assert len(seen) == 5
    for blobs in seen:
        assert_same_blobs(blobs, wanted[0])
    assert_same_blobs(ws.checkpoint(), wanted[1])


def play(scene, **options):
    faulthandler.dump_traceback_later(600, exit=True)  # a hang
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has its background jobs ignore it
    globals()[scene](**options)
    print("played")
