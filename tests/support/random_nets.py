"""Random nets that reuse names, for comparing a compiled step with the oracle.

`python -m tests.support.random_nets FIRST LAST` tries a range of seeds.
"""

import random
import sys

import numpy as np
import pytest

import opgraph as og
from tests.support import oracle

SIZES = [1, 2, 3, 5, 8, 17]


class Builder:
    def __init__(self, choices, sizes):
        self.sizes = sizes
        self.choices, self.rng = choices, np.random.default_rng(choices.randrange(2**32))
        self.net, self.values, self.live = og.Net(), {}, []
        self.dtype = choices.choice(["float64", "float64", "float32"])
        self.live.append(self.new([choices.choice(sizes) for _ in range(choices.randint(1, 4))]))

    def new(self, shape, below=None):
        value = (
            self.rng.standard_normal(shape).astype(self.dtype)
            if below is None
            else self.rng.integers(below, size=shape)
        )
        name = self.net.input(f"in{len(self.values)}", value.shape, value.dtype)
        self.values[name] = value
        return name

    def partner(self, shape):
        """Something that broadcasts to `shape`: often a blob that is in use."""
        same = [blob for blob in self.live if self.net.spec(blob).shape == shape]
        if self.choices.random() < 0.6:
            return self.choices.choice(same)
        return self.new([self.choices.choice([1, size]) for size in shape[self.choices.randint(0, len(shape)) :]])

    def options(self, x, shape):
        pick, ndim = self.choices.choice, len(shape)
        axis = pick(range(ndim))
        size = shape[axis]
        yield lambda: (pick(["Sin", "Tanh", "Sigmoid", "Negative", "Copy", "StopGradient", "Softsign", "Elu"]), [x], {})
        yield lambda: (pick(["Add", "Sub", "Mul"]), self.choices.sample([x, self.partner(shape)], 2), {})
        yield lambda: (pick(["Add", "Mul", "Sum"]), [x, self.partner(shape)], {})
        yield lambda: (
            pick(["ReduceSum", "ReduceMean", "ReduceL2"]),
            [x],
            {"axes": [axis], "keepdims": ndim == 1 or pick([0, 1])},
        )
        yield lambda: ("Transpose", [x], {"axes": self.choices.sample(range(ndim), ndim)})
        yield lambda: ("Reshape", [x], {"shape": self.choices.sample(shape, ndim)})
        yield lambda: ("Slice", [x], {"starts": [0] * axis + [pick(range(size))], "ends": [-1] * (axis + 1)})
        yield lambda: ("Concat", [x, pick([b for b in self.live if self.net.spec(b).shape == shape])], {"axis": axis})
        yield lambda: (
            "Pad",
            [x],
            {"pads": [pick([0, 0, 1]) for _ in range(2 * ndim)], "mode": pick(["constant", "edge"])},
        )
        yield lambda: ("Gather", [x, self.new([pick(self.sizes)], size)], {"axis": axis})
        yield lambda: (
            pick(["ScatterAdd", "ScatterAssign"]),
            [x, self.new([3], shape[0]), self.new((3, *shape[1:]))],
            {},
        )
        yield lambda: (pick(["Softmax", "LogSoftmax"]), [x], {"axis": axis})
        yield lambda: ("LayerNorm", [x], {"axis": axis, "epsilon": 0.1})
        yield lambda: ("FC", [x, self.new([units := pick(self.sizes), shape[-1]]), self.new([units])], {"axis": -1})
        yield lambda: ("BatchMatMul", [x, x], {pick(["trans_a", "trans_b"]): True})
        yield lambda: ("Cumulative", [x, self.net.ConstantFill(value=axis)], {"reverse": pick([False, True])})
        if ndim > 1:
            yield lambda: ("Attention", [x, self.new(shape), x], {"causal": pick([False, True])})
            yield lambda: ("Attention", [x, x, self.new(shape), self.new(shape[-2:-1])], {})
            yield lambda: (
                "BatchMatMul",
                [self.net.Softmax(self.net.BatchMatMul([x, x], trans_b=True) * 0.1, axis=-1), x],
                {},
            )
        if ndim == 4:
            window = {"kernel": pick([1, 3, 3, 5]), "stride": pick([1, 1, 2])}
            window["pad"], group = window["kernel"] // 2, pick([1, 1, shape[1]])
            filters = [pick(self.sizes[:3]) * group, shape[1] // group, *[window["kernel"]] * 2]
            yield lambda: ("Conv", [x, self.new(filters), self.new(filters[:1])], {**window, "group": group})
            yield lambda: ("Conv", [x, self.new(filters)], {**window, "group": group})
            yield lambda: (pick(["AveragePool", "MaxPool"]), [self.net.Add([x, self.new(shape)])], window)  # no ties
            yield lambda: ("Reorder", [x], {"layout": pick(["nchw", "nhwc", "nChw8c", "nChw16c"])})

    def grow(self):
        x = self.choices.choice(self.live[-3:])
        spec = self.net.spec(x)
        type, inputs, args = (
            self.choices.choice(list(self.options(x, spec.shape)))()
            if spec.size < 3000
            else ("ReduceMean", [x], {"axes": [0, -1]})
        )
        name = self.choices.choice([None, None, "a", "b", x, self.choices.choice(self.live)])
        y = self.net.add(type, inputs, name, **args)
        self.live = [*(blob for blob in self.live if blob != y), y]


def check(choices, sizes=SIZES, **options):
    builder = Builder(choices, sizes)
    for _ in range(choices.randint(1, 12)):
        builder.grow()
    net, values = builder.net, builder.values
    outputs = [builder.live[-1], *choices.sample(builder.live, min(2, len(builder.live)))]
    if choices.random() < 0.8:
        outputs += net.add_gradient_ops(net.Sin(outputs[0])).values()
    stored = {name: x for name, x in values.items() if choices.random() < 0.5}
    feeds = {name: x for name, x in values.items() if name not in stored}

    plain, tuned = oracle.run(net, values), og.Workspace(**options)
    tuned.update(stored)
    got = dict(zip(outputs, tuned.compile(net, outputs)(feeds), strict=True))
    for blob, value in [*got.items(), *((name, tuned[name]) for name in stored)]:
        _compare(value, plain, blob, builder)


def check_with_free_sizes(choices, **options):
    """One step of a net that was built with some of these sizes, as others take their places."""
    marks = [13, 11, 7]  # sums and halves of them are hardly ever one of them
    builder = Builder(choices, marks)
    for _ in range(choices.randint(1, 8)):
        builder.grow()
    outputs = [builder.live[-1]]
    outputs += builder.net.add_gradient_ops(builder.net.Sin(outputs[0])).values() if choices.random() < 0.7 else []
    net = og.Net.from_definition(builder.net.prune(outputs).definition.model_copy(update={"inputs": {}}))
    step = og.Workspace(**options).compile(net, outputs)
    for _ in range(8):
        sizes = {mark: choices.choice([mark, mark, 0, 1, 2, 3, 8, 15, 16, 17]) for mark in marks}
        shapes = {blob: [sizes.get(size, size) for size in x.shape] for blob, x in builder.values.items()}
        feeds = {blob: _resized(x, shapes[blob], builder.rng) for blob, x in builder.values.items()}
        try:
            net.infer(feeds)
            plain = oracle.run(net, feeds)
        except og.ShapeError:
            with pytest.raises(og.ShapeError):
                step(feeds)
            continue
        except og.DataError:  # perhaps in a value that the step does not need
            continue
        for blob, value in zip(outputs, step(feeds), strict=True):
            _compare(value, plain, blob, builder)


def _resized(x, shape, rng):
    return (rng.standard_normal(shape) if x.dtype.kind == "f" else np.resize(x % 2, shape)).astype(x.dtype)


def _compare(value, plain, blob, builder):
    scale = max([1, *(np.abs(each).max() for each in plain.values() if each.size)])
    slack = np.finfo(builder.dtype).eps * 200 * scale**2
    np.testing.assert_allclose(value, plain[blob], rtol=0, atol=slack, err_msg=f"{blob} of {builder.net}", strict=True)


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            check(random.Random(seed))
            check_with_free_sizes(random.Random(seed), check_memory=seed % 2)
        except Exception as error:
            print(seed, type(error).__name__, " ".join(str(error).split())[:200], flush=True)
