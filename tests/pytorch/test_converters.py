"""Each converter beside PyTorch itself: values at the captured size and another, and gradients."""

import numpy as np
import pytest

import opgraph as og

torch = pytest.importorskip("torch")
F = torch.nn.functional

# Expressions in x, of shape (batch, 4, 6, 5), and in i, integers from 0 to 3 of shape (batch, 3).
EXPRESSIONS = [
    "x.sin() + 2 * x.exp() - x.abs().log1p() / 3",
    "torch.add(x, i[:, :1, None, None], alpha=2) * (x > 0) + True",
    "i / 2 + i // 2 - i % 3 + torch.div(-i, 2, rounding_mode='trunc') + (i & 1) + (i << 1)",
    "x.clamp(-0.5, 0.5) + F.hardtanh(x) + x.trunc() + x.round(decimals=1) + x.sign() + x.copysign(-x)",
    "x.hypot(x[:, :1]) + x.detach().hypot(torch.tensor(torch.inf)).isinf()",
    "F.gelu(x) + F.gelu(x, approximate='tanh') + F.silu(x) + F.elu(x) + F.softplus(x, 2) + F.leaky_relu(x) + x.relu()",
    "torch.where(x > 0, x, 0.5).masked_fill(x > 1, -1) + (x == torch.tensor(0.1, dtype=torch.float64))",
    "x.sum((1, 3)) + x.mean(1).amax(-1) + x.var((1, 3)) + x.prod(1).min(-1).values + x.norm(3, (1, 3))",
    "x.cumsum(1).softmax(1) + x.log_softmax(-1) + x.logsumexp(2, keepdim=True)",
    "x.sort(2, True).values[:, :, :2] + x.topk(2, 2, largest=False).values + x.median(2, True).values",
    "(x > 0).sort(1).values + (x > 0).argsort(dim=1, stable=True)",
    "x.argmax(1) + (x > 1).any(1) + torch.bucketize(x[:, 0].contiguous(), torch.tensor([-1.0, 0.0, 1.0]))",
    "x.flatten(1)[:, 3::7].t().flip(0).repeat(2, 1) + torch.arange(x.shape[0])",
    "torch.cat(x.split([1, 3], 1)[::-1], 1).transpose(1, 3).reshape(-1, 4).tril()",
    "x.diagonal(1, 1, 3).sum(-1) + x.unfold(3, 2, 2).sum((1, 3, 4))",
    "x.slice_scatter(x[:, :2] * 2, 1, 0, 4, 2).select_scatter(x[:, :, 0], 2, -1)",
    "F.pad(x, (1, -1, 0, 2), value=3).sum(2) + F.pad(x, (0, 0, 2, 1), 'reflect').sum(2)",
    "F.pad(x, (-3, 3, 1, -1), 'reflect') + F.pad(x, (-5, 5, 0, 0), 'replicate')",
    "x[:, :, 0, 0].gather(1, i) + x[torch.arange(x.shape[0])[:, None], i, 0, 1] + x[0, :, 0, 0][i]",
    "x[:, :, 0, 0].scatter_add(1, i, x[:, :3, 1, 1]).scatter_reduce(1, i, x[:, 1:, 2, 2], 'mean', include_self=False)",
    "torch.ops.aten.index_put(x, [None, i[0], None, i[0]], x[0, 0, :, 0], True)",
    "x[x > 0].sum() + x.masked_scatter(x > 0, x * 2)",
    "F.embedding(i, x[0, :, 0], padding_idx=1)",
    "F.embedding_bag(i, x[0, :, 0], padding_idx=1) + F.embedding_bag(i, x[0, :, 1], mode='max')",
    "x @ x.mT + torch.einsum('bcij,bckj->bcik', x, x) + F.linear(x, x[0, 0], x[0, 0, :, 0])",
    "F.conv2d(x, x[0, :, :2, :3, None].expand(4, 2, 3, 2), x[0, :, 0, 0], (2, 1), 1, groups=2)",
    "F.conv_transpose1d(x[..., 0], x[0, :, :2, :3], stride=2, padding=1, output_padding=1)",
    "sum(F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True))",
    "F.avg_pool2d(x, 2, ceil_mode=True) + F.avg_pool2d(x, 2, ceil_mode=True, divisor_override=3)",
    "F.adaptive_avg_pool2d(x, (4, 3)) + sum(F.adaptive_max_pool2d(x, (4, 3), return_indices=True))",
    "F.interpolate(x, (7, 9)) + F.interpolate(x, (7, 9), mode='bilinear')",
    "F.grid_sample(x, x[..., :2], align_corners=False)",
    "F.layer_norm(x, (6, 5)) + F.rms_norm(x, (5,), x[0, 0, 0]) + F.group_norm(x, 2) + F.instance_norm(x)",
    "F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], is_causal=True, enable_gqa=True)",
    "F.cross_entropy(x[:, :, 0, 0], i[:, 0], label_smoothing=0.1) + F.cross_entropy(x[:, :, 0, :3], i, ignore_index=1)",
    "x[0, 0, 0, 0].sum(0).softmax(0) * x.shape[0] ** -0.5 + i.max().item()",
    "torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 2, (x,))",
]


class Expression(torch.nn.Module):
    def __init__(self, text):
        super().__init__()
        self.function = eval(f"lambda x, i: {text}")

    def forward(self, x, i):
        return self.function(x, i)


def inputs(batch):
    generator = torch.Generator().manual_seed(batch)
    x = torch.randn(batch, 4, 6, 5, generator=generator, dtype=torch.float64)
    return x, torch.randint(4, (batch, 3), generator=generator)


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_values_and_gradients(text):
    module, free = Expression(text), {0: torch.export.Dim.DYNAMIC}
    net, blobs = og.from_torch(module, inputs(3), (free, free))
    assert not blobs
    x, i = inputs(7)
    wanted = [module(x.requires_grad_(), i)]
    if wanted[0].requires_grad:
        wanted += torch.autograd.grad(wanted[0].square().sum(), x)
        net.outputs += [net.add_gradient_ops(net.SumSqrElements("output"), "x")["x"]]
    got = og.Workspace(engine="reference").compile(net)({"x": x.detach(), "i": i})
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs.detach().numpy(), rtol=1e-6, atol=1e-9, strict=True)
