"""The speed workloads, as plain operator lists that opgraph and Caffe2 both run."""

import numpy as np

SIZES = {
    "mlp-small": {"batch": 32, "widths": [64, 64, 64, 10], "act": "Tanh"},
    "mlp": {"batch": 128, "widths": [784, 512, 512, 10], "act": "Relu"},
    "lenet": {"batch": 64, "side": 28, "c": [1, 20, 50], "hidden": 500},
    "resnet20": {"batch": 32, "side": 32, "c": [16, 32, 64], "blocks": 3},
    "lstm": {"batch": 16, "steps": 32, "dim": 128},
    "transformer": {"batch": 16, "seq": 64, "dim": 128, "heads": 4},
    "dlrm": {"batch": 256, "tables": 8, "rows": 100000, "dim": 32, "hot": 20},
    "chain": {"n": 4194304},
}
LR = 0.01


class Graph:
    def __init__(self):
        self.ops, self.params, self.state, self.feeds = [], {}, {}, {}
        self.rng = np.random.RandomState(0)
        self.wrt = None  # set where the workload returns gradients instead of training

    def op(self, type, inputs, outputs=1, **args):
        if isinstance(outputs, int):
            outputs = [f"t{len(self.ops)}_{i}" for i in range(outputs)]
        self.ops.append((type, list(inputs), outputs, args))
        return outputs[0] if len(outputs) == 1 else outputs

    def add_to(self, net):
        for type, inputs, outputs, args in self.ops:
            net.add(type, inputs, outputs, **args)

    def param(self, *shape, fill=None):
        name = f"p{len(self.params)}"
        fan = np.prod(shape[1:]) if len(shape) > 1 else shape[0]
        value = self.rng.randn(*shape) / np.sqrt(fan) if fill is None else np.full(shape, fill)
        self.params[name] = value.astype("f4")
        return name

    def feed(self, name, value):
        self.feeds[name] = value
        return name

    def randn(self, name, *shape):
        return self.feed(name, self.rng.randn(*shape).astype("f4"))

    def fc(self, x, n_in, n_out, **args):
        return self.op("FC", [x, self.param(n_out, n_in), self.param(n_out, fill=0)], **args)

    def classify(self, logits, batch, classes):
        label = self.feed("label", self.rng.randint(classes, size=batch).astype("i4"))
        self.op("SoftmaxWithLoss", [logits, label], ["prob", "loss"])


def mlp(g, batch, widths, act):
    h = g.randn("x", batch, widths[0])
    for a, b in zip(widths[:-2], widths[1:-1]):
        h = g.op(act, [g.fc(h, a, b)])
    g.classify(g.fc(h, *widths[-2:]), batch, widths[-1])


def lenet(g, batch, side, c, hidden):
    h = g.randn("x", batch, c[0], side, side)
    for a, b in zip(c, c[1:]):
        h = g.op("Conv", [h, g.param(b, a, 5, 5), g.param(b, fill=0)], kernel=5)
        h, side = g.op("MaxPool", [h], kernel=2, stride=2), (side - 4) // 2
    h = g.op("Relu", [g.fc(h, c[-1] * side * side, hidden)])
    g.classify(g.fc(h, hidden, 10), batch, 10)


def resnet20(g, batch, side, c, blocks):
    def conv_bn(x, a, b, k, stride):
        y = g.op("Conv", [x, g.param(b, a, k, k)], kernel=k, stride=stride, pad=k // 2)
        m, v = y + "_mean", y + "_var"
        g.state.update({m: np.zeros(b, "f4"), v: np.ones(b, "f4")})
        inputs = [y, g.param(b, fill=1), g.param(b, fill=0), m, v]
        return g.op("SpatialBN", inputs, [y + "_bn", m, v, y + "_sm", y + "_sv"], is_test=0)[0]

    h, a = g.op("Relu", [conv_bn(g.randn("x", batch, 3, side, side), 3, c[0], 3, 1)]), c[0]
    for b in c:
        for _ in range(blocks):
            stride = 1 if a == b else 2
            y = conv_bn(g.op("Relu", [conv_bn(h, a, b, 3, stride)]), b, b, 3, 1)
            h, a = g.op("Relu", [g.op("Add", [y, h if a == b else conv_bn(h, a, b, 1, 2)])]), b
    g.classify(g.fc(g.op("AveragePool", [h], global_pooling=1), a, 10), batch, 10)


def lstm(g, batch, steps, dim):
    gates = g.op("Split", [g.fc(g.randn("x", steps * batch, dim), dim, 4 * dim)], steps, axis=0)
    w, b = g.param(4 * dim, dim), g.param(4 * dim, fill=0)
    g.state.update(h0=np.zeros((batch, dim), "f4"), c0=np.zeros((batch, dim), "f4"))
    h, c = "h0", "c0"
    for x in gates:
        i, f, u, o = g.op("Split", [g.op("Add", [x, g.op("FC", [h, w, b])])], 4, axis=1)
        i, f, o = (g.op("Sigmoid", [t]) for t in (i, f, o))
        c = g.op("Add", [g.op("Mul", [f, c]), g.op("Mul", [i, g.op("Tanh", [u])])])
        h = g.op("Mul", [o, g.op("Tanh", [c])])
    g.classify(g.fc(h, dim, 10), batch, 10)


def transformer(g, batch, seq, dim, heads):
    def reshape(x, *shape):
        return g.op("Reshape", [x], 2, shape=list(shape))[0]

    def norm(x):
        inputs = [x, g.param(dim, fill=1), g.param(dim, fill=0)]
        return g.op("LayerNorm", inputs, 3, axis=1, elementwise_affine=1)[0]

    h = g.randn("x", batch * seq, dim)
    for _ in range(2):
        q, k, v = (
            g.op("Transpose", [reshape(t, batch, seq, heads, -1)], axes=[0, 2, 1, 3])
            for t in g.op("Split", [g.fc(norm(h), dim, 3 * dim)], 3, axis=1)
        )
        s = g.op("Scale", [g.op("BatchMatMul", [q, k], trans_b=1)], scale=(dim / heads) ** -0.5)
        a = g.op("BatchMatMul", [g.op("Softmax", [s], axis=3), v])
        a = reshape(g.op("Transpose", [a], axes=[0, 2, 1, 3]), -1, dim)
        h = g.op("Add", [h, g.fc(a, dim, dim)])
        h = g.op("Add", [h, g.fc(g.op("Gelu", [g.fc(norm(h), dim, 4 * dim)]), 4 * dim, dim)])
    g.classify(g.fc(h, dim, 10), batch * seq, 10)


def dlrm(g, batch, tables, rows, dim, hot):
    parts = [g.op("Relu", [g.fc(g.randn("x", batch, 13), 13, dim)])]
    g.feed("lengths", np.full(batch, hot, "i4"))
    for t in range(tables):
        ids = g.feed(f"ids{t}", g.rng.randint(rows, size=batch * hot).astype("i8"))
        parts.append(g.op("SparseLengthsSum", [g.param(rows, dim), ids, "lengths"]))
    h = g.op("Relu", [g.fc(g.op("Concat", parts, 2, axis=1)[0], dim * (tables + 1), 128)])
    g.classify(g.fc(h, 128, 2), batch, 2)


def chain(g, n):
    x = g.randn("x", n)
    y = g.op("Mul", [g.op("Tanh", [g.op("Sin", [x])]), g.op("Sigmoid", [x])])
    y = g.op("Add", [y, g.op("Exp", [g.op("Negative", [g.op("Abs", [x])])])])
    g.op("SumElements", [g.op("Sqr", [y])], ["loss"], average=1)
    g.wrt = [x]


def build(name, sizes):
    g = Graph()
    globals()[name.replace("-small", "")](g, **sizes)
    return g
