"""A random net, with the settings and the calls that one step of it is checked on."""

import random

import numpy as np
import pytest

import opgraph as og
from opgraph.schema import subnets
from opgraph.schema.assignment import needed_ops
from tests.support import oracle
from tests.support.random_nets import control_flow, moves, rounding
from tests.support.random_nets.builder import Builder, is_fixed
from tests.support.random_nets.features import features_of

SIZES = [1, 2, 3, 5, 8, 17]
_LARGE_SIZES = [1, 4, 16, 31, 64, 131]  # which cross the edges of kernels' blocks, and are shared among threads
_PRECISIONS = {"float32": 4, "float64": 3, "float16": 2, "bfloat16": 2, "bfloat16 products": 2, "int8": 2}
_MOST_MOVES = 6


def trial_of(seed):
    choices = random.Random(seed)
    is_guarded, is_large = choices.random() < 0.25, choices.random() < 0.12
    trial = Trial(choices, _LARGE_SIZES if is_large else SIZES, choices.choice([1, 3, 3, 3]), check_memory=is_guarded)
    if is_guarded:
        trial.features.add("memory guards")
    if is_large:
        trial.features.add("large sizes")
    return trial


def check(choices, sizes=SIZES, **options):
    """`options` are the workspace's."""
    Trial(choices, sizes, calls=choices.choice([1, 3]), **options).run()


def check_with_free_sizes(choices, **options):
    Trial(choices, SIZES, calls=5, **options).run()


class Trial:
    def __init__(self, choices, sizes, calls, **options):
        """With one call, every size is fixed."""
        self._rng, self._options = np.random.default_rng(choices.randrange(2**32)), options
        (precision,) = choices.choices(list(_PRECISIONS), list(_PRECISIONS.values()))
        if precision == "bfloat16 products" and "bypass" not in options:  # the reference engine keeps float32
            options["precision"] = "bfloat16"
        dtype = "float32" if precision in ("bfloat16 products", "int8") else precision
        offered = moves.ANY_PRECISION | control_flow.MOVES | (moves.INT8 if precision == "int8" else {})
        self._calls = _free_sizes(choices, sizes, calls)
        b = Builder(choices, offered, dtype, sizes, self._calls)
        for _ in range(choices.randint(1, _MOST_MOVES)):
            b.grow()
        self.outputs = list(dict.fromkeys(map(str, [b.live[-1], *choices.sample(b.live, choices.choice([0, 1]))])))
        self.net, self.features = b.net, {f"precision: {precision}", *features_of(b.net.ops, self.outputs)}
        self._gradients = self._add_gradients(b) if b.chance(0.7) else {}

        read = {blob for op in self.net.ops for blob in op.inputs}.union(self.outputs)
        self._recipes = {blob: recipe for blob, recipe in b.recipes.items() if blob in read}
        self._stored = [blob for blob, each in self._recipes.items() if b.chance(0.6 if is_fixed(*each.shape) else 0.1)]
        if calls > 1:
            self.features.add("changing sizes")
        if calls > 1 and b.chance(0.3):
            self.net = og.Net.from_definition(self.net.definition.model_copy(update={"inputs": {}}))
            self.features.add("changing sizes, undeclared")

    def _add_gradients(self, b):
        """Of the sum of the first output's sines."""
        gradients = self.net.add_gradient_ops(self.net.Sin(self.outputs[0]))
        self.features.add("gradients")
        if gradients and b.chance(0.08):
            second = self.net.add_gradient_ops(self.net.Sin(b.pick(list(gradients.values()))))
            self.outputs += map(str, second.values())
            self.features.add("gradients, second order")
            return {}
        self.outputs += map(str, gradients.values())
        return {str(blob): str(gradient) for blob, gradient in gradients.items()}

    def run(self):
        ws, values = og.Workspace(**self._options), {}
        step, expecting = ws.compile(self.net, self.outputs), rounding.RoundingOracle(self._options.get("precision"))
        for sizes in self._calls:
            fresh = {blob: self._recipes[blob].draw(self._rng, sizes) for blob in self._due(values)}
            ws.update({blob: x for blob, x in fresh.items() if blob in self._stored})
            values |= fresh
            feeds = {blob: x for blob, x in values.items() if blob not in self._stored}
            if feeds and self._rng.random() < 0.1:
                self._check_a_misfit(step, feeds, values)
            got = dict(zip(self.outputs, step(feeds), strict=True))
            for blob in self._stored:  # one that was fetched too must be the same both ways
                np.testing.assert_equal(ws[blob].tobytes(), got.setdefault(blob, ws[blob]).tobytes())
            rounding.assert_close(got, expecting, self.net, values)
        if self._gradients and "precision: float64" in self.features and _is_smooth(self.net):
            self._check_the_slope(oracle.run(self.net, values), values)

    def _due(self, values):
        """The inputs that get new values. Most stored ones stay from call to call, as weights do."""
        written = {blob for op in self.net.ops for blob in op.outputs}
        weights = [blob for blob in self._stored if blob not in written and is_fixed(*self._recipes[blob].shape)]
        return [blob for blob in self._recipes if not (blob in values and blob in weights and self._rng.random() < 0.8)]

    def _check_a_misfit(self, step, feeds, values):
        """A step refuses the shapes that inference refuses, whatever plans it has."""
        blob = self._rng.choice(list(feeds)).item()
        longer = {blob: np.resize(feeds[blob], [size + 1 for size in feeds[blob].shape])}
        needed = og.Net.from_definition(
            og.NetDef(name="needed", ops=tuple(needed_ops(self.net.ops, self.outputs).values()))
        )
        read = {blob for op in needed.ops for blob in op.inputs}
        try:
            needed.infer({blob: x for blob, x in (values | longer).items() if blob in read})
        except og.ShapeError:
            with pytest.raises(og.ShapeError):
                step(feeds | longer)
            self.features.add("a refused shape")

    def _check_the_slope(self, expected, values):
        """The oracle runs the same gradient operators, so only differences show that they are the right ones."""
        direction = {blob: self._rng.standard_normal(values[blob].shape) for blob in self._gradients}
        terms = np.concatenate([(expected[self._gradients[blob]] * each).ravel() for blob, each in direction.items()])
        forward = self.net.prune(self.outputs[0])

        def output(distance):
            moved = {blob: values[blob] + distance * each for blob, each in direction.items()}
            return oracle.run(forward, values | moved)[self.outputs[0]]

        if np.isfinite(terms).all():
            cosines = np.cos(output(0))  # a large output would move by whole periods of its sine
            slopes = (
                (cosines * (output(h) - output(-h))).sum() / (2 * h) for h in (1e-6, 1e-8)
            )  # the first may span a kink
            slack = 1e-5 * (1 + np.linalg.norm(terms))
            assert any(abs(slope - terms.sum()) < slack for slope in slopes), "the gradients are not the net's slope"
            self.features.add("gradients, against differences")


def _is_smooth(net):
    """Whether its gradients are its derivatives."""
    ops = subnets.all_ops(net.ops)
    return not any(op.type == "StopGradient" or op.args.get("to") in ("float16", "bfloat16", "float32") for op in ops)


def _free_sizes(choices, sizes, calls):
    """For each call. `t` is the length of scans. A size of 0 or 1 takes a plan of its own, so those are rare."""
    if calls == 1:
        return [{}]
    largest = max(sizes)
    usual = [size for size in (*sizes, largest - 2, largest - 1, 2 * largest - 1) if size > 1]
    drawn = [{"n": choices.choice(usual), "m": choices.choice(usual), "t": choices.randint(2, 5)} for _ in range(calls)]
    if choices.random() < 0.3:
        choices.choice(drawn)[choices.choice("nmt")] = choices.choice([0, 1])
    return drawn
