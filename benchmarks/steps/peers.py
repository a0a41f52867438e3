"""The same workloads as each peer's own users write them, on the graph's weights and feeds."""

from workloads import LR


def with_gradient(loss, dx):
    """For the workload that trains nothing, so that a wrong gradient shows in the compared figure."""
    return float(loss) + len(dx) * (abs(float(dx[7])) + abs(float(dx[-1])))


def torch_step(name, g, s, compiled):
    import torch
    import torch.nn.functional as F

    params = [torch.tensor(v, requires_grad=True) for v in g.params.values()]
    feeds = {k: torch.tensor(v) for k, v in g.feeds.items()}
    state = [torch.tensor(v) for v in g.state.values()]
    x = feeds["x"]
    if name == "chain":
        params = [x.requires_grad_()]
    else:
        label = feeds["label"].long()
    if name in ("lenet", "resnet20") and compiled == "channels-last":
        x = x.contiguous(memory_format=torch.channels_last)
    if name == "dlrm":
        offsets = torch.arange(s["batch"]) * s["hot"]

    def forward():
        p, st = iter(params), iter(state)

        def fc(h):
            return F.linear(h, next(p), next(p))

        h = x
        if name == "chain":
            return (torch.tanh(torch.sin(x)) * torch.sigmoid(x) + torch.exp(-x.abs())).square().mean()
        if name.startswith("mlp"):
            for _ in s["widths"][2:]:
                h = (torch.tanh if s["act"] == "Tanh" else F.relu)(fc(h))
        elif name == "lenet":
            for _ in range(2):
                h = F.max_pool2d(F.conv2d(h, next(p), next(p)), 2)
            h = F.relu(fc(h.flatten(1)))
        elif name == "resnet20":

            def conv_bn(h, k, stride):
                h = F.conv2d(h, next(p), None, stride, k // 2)
                return F.batch_norm(h, next(st), next(st), next(p), next(p), True)

            h, a = F.relu(conv_bn(h, 3, 1)), s["c"][0]
            for b in s["c"]:
                for _ in range(s["blocks"]):
                    y = conv_bn(F.relu(conv_bn(h, 3, 1 if a == b else 2)), 3, 1)
                    h, a = F.relu(y + (h if a == b else conv_bn(h, 1, 2))), b
            h = h.mean((2, 3))
        elif name == "lstm":
            wi, bi, wh, bh = (next(p) for _ in range(4))
            seq, hc = x.view(s["steps"], s["batch"], -1), [t[None] for t in state]
            h = torch.lstm(seq, hc, [wi, wh, bi, bh], True, 1, 0.0, True, False, False)[1][0]
        elif name == "transformer":

            def norm(h):
                return F.layer_norm(h, (s["dim"],), next(p), next(p))

            for _ in range(2):
                q, k, v = fc(norm(h)).view(s["batch"], s["seq"], 3, s["heads"], -1).permute(2, 0, 3, 1, 4)
                h = h + fc(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(-1, s["dim"]))
                h = h + fc(F.gelu(fc(norm(h))))
        elif name == "dlrm":
            parts = [F.relu(fc(h))] + [
                F.embedding_bag(feeds[f"ids{t}"], next(p), offsets, mode="sum", sparse=True) for t in range(s["tables"])
            ]
            h = F.relu(fc(torch.cat(parts, 1)))
        return F.cross_entropy(fc(h), label)

    modes = {"compile": "default", "reduce-overhead": "reduce-overhead"}
    loss_of = torch.compile(forward, mode=modes[compiled]) if compiled in modes else forward
    sgd = torch.optim.SGD(params, lr=LR)

    def step():
        sgd.zero_grad()
        loss = loss_of()
        loss.backward()
        if name == "chain":
            return with_gradient(loss.item(), x.grad)
        sgd.step()
        return loss.item()

    return step


def jax_step(g):
    """Traces the operator list; jit removes the cost of interpreting it."""
    import jax
    import jax.numpy as jnp
    from jax import lax

    def norm(x, scale, bias, axes, shape):
        mean, var = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
        return (x - mean) * lax.rsqrt(var + 1e-5) * scale.reshape(shape) + bias.reshape(shape)

    def conv(x, w, b=None, kernel=0, stride=1, pad=0):
        y = lax.conv(x, w, (stride,) * 2, [(pad, pad)] * 2)
        return y if b is None else y + b[:, None, None]

    def loss(z, label):
        return None, -jnp.take_along_axis(jax.nn.log_softmax(z), label[:, None], 1).mean()

    ops = {
        "FC": lambda x, w, b: x.reshape(len(x), -1) @ w.T + b,
        "Conv": conv,
        "SoftmaxWithLoss": loss,
        "Tanh": jnp.tanh,
        "Relu": jax.nn.relu,
        "Sigmoid": jax.nn.sigmoid,
        "Sin": jnp.sin,
        "Exp": jnp.exp,
        "Abs": jnp.abs,
        "Negative": jnp.negative,
        "Sqr": jnp.square,
        "Add": jnp.add,
        "Mul": jnp.multiply,
        "Gelu": lambda x: jax.nn.gelu(x, approximate=False),
        "Scale": lambda x, scale: x * scale,
        "SumElements": lambda x, average: x.mean(),
        "Softmax": jax.nn.softmax,
        "Transpose": jnp.transpose,
        "Reshape": lambda x, shape: (x.reshape(shape),),
        "BatchMatMul": lambda a, b, trans_b=0: a @ (b.swapaxes(-1, -2) if trans_b else b),
        "MaxPool": lambda x, **_: lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID"),
        "AveragePool": lambda x, **_: x.mean((2, 3)),
        "SpatialBN": lambda x, w, b, *_, **__: (norm(x, w, b, (0, 2, 3), (-1, 1, 1)),),
        "LayerNorm": lambda x, w, b, **_: (norm(x, w, b, 1, (-1,)),),
    }

    def forward(wrt, rest):
        env = {**rest, **wrt}
        for type, inputs, outputs, args in g.ops:
            values = [env[i] for i in inputs]
            y = jnp.split(values[0], len(outputs), **args) if type == "Split" else ops[type](*values, **args)
            env.update(zip(outputs, y if isinstance(y, (tuple, list)) else [y]))
        return env["loss"]

    def update(wrt, rest):
        value, grads = jax.value_and_grad(forward)(wrt, rest)
        return value, grads if g.wrt else jax.tree.map(lambda p, d: p - LR * d, wrt, grads)

    update = jax.jit(update, donate_argnums=() if g.wrt else 0)
    rest = jax.device_put({**g.feeds, **g.state})
    held = [jax.device_put(g.feeds if g.wrt else g.params)]

    def step():
        value, new = jax.block_until_ready(update(held[0], rest))
        if not g.wrt:
            held[0] = new
        return float(value)

    return step


def caffe2_step(g):
    import numpy as np
    from caffe2.python import core, workspace

    net = core.Net("step")
    for type, inputs, outputs, args in g.ops:
        net.Proto().op.append(core.CreateOperator(type, inputs, outputs, **args))
    net = core.Net(net.Proto())
    grads = net.AddGradientOperators(["loss"])
    for p in g.params:
        d = grads[p]
        if isinstance(d, core.GradientSlice):
            net.ScatterWeightedSum([p, "one", d.indices, d.values, "lr"], p)
        else:
            net.WeightedSum([p, "one", d, "lr"], p)
    blobs = {**g.params, **g.state, **g.feeds, "one": np.ones(1, "f4"), "lr": np.full(1, -LR, "f4")}
    for k, v in blobs.items():
        workspace.FeedBlob(k, v)
    del net.Proto().external_input[:]
    workspace.CreateNet(net)

    def step():
        workspace.RunNet(net)
        return float(workspace.FetchBlob("loss"))

    return step


def opgraph_step(g, **options):
    import opgraph as og

    net = og.Net("step")
    g.add_to(net)
    outputs = ["loss"]
    if g.wrt:
        outputs += net.add_gradient_ops("loss", wrt=g.wrt).values()
    else:
        og.optim.SGD(lr=LR).minimize(net, "loss", params=list(g.params))
    ws = og.Workspace(**options)
    ws.update({**g.params, **g.state})
    ws.run(net.init)
    run = ws.compile(net, outputs=outputs)
    return lambda: (with_gradient if g.wrt else float)(*run(g.feeds))
