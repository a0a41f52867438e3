"""`torch.compile(backend="opgraph")` beside eager PyTorch."""

import copy

import numpy as np
import pytest

torch = pytest.importorskip("torch")
nn, F, forward_ad = torch.nn, torch.nn.functional, torch.autograd.forward_ad


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch._dynamo.reset()


def compiled(function, **options):
    return torch.compile(function, backend="opgraph", **options)


def with_gradients(function, *inputs):
    y = function(*inputs)
    return y, torch.autograd.grad(y.square().sum(), [x for x in inputs if torch.is_tensor(x) and x.requires_grad])


def assert_alike(function, *calls, **options):
    ours = compiled(function, **options)
    for inputs in calls:
        got, wanted = with_gradients(ours, *inputs), with_gradients(function, *inputs)
        torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4)


def randn(*shape):
    return torch.randn(shape, requires_grad=True)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_training_at_changing_sizes(layout, caplog):
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2), nn.AvgPool2d(2)]
    theirs = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)).to(memory_format=layout)
    ours = copy.deepcopy(theirs)
    for module, call in [(theirs, theirs), (ours, compiled(ours))]:
        torch.manual_seed(1)
        optimizer = torch.optim.SGD(module.parameters(), 0.1, fused=True)
        for batch in (2, 3, 5):
            optimizer.zero_grad()
            call(torch.randn(batch, 3, 12, 12).contiguous(memory_format=layout)).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert "stays with PyTorch" not in caplog.text


def test_attention_with_a_mask_and_free_sizes():
    def attend(q, mask):
        return F.layer_norm(F.scaled_dot_product_attention(q, q * 2, q.sin(), mask), (8,)) * q

    assert_alike(attend, *[(randn(2, 3, n, 8), torch.ones(n, n).tril() > 0) for n in (5, 9)], dynamic=True)


@pytest.mark.parametrize("is_causal", [False, True])
def test_pytorchs_attention_module_has_its_gradients(is_causal, caplog):
    module = nn.MultiheadAttention(16, 2, batch_first=True)

    def attend(x, mask):
        masks = (
            {"attn_mask": torch.ones(x.shape[1], x.shape[1]).triu(1) > 0} if is_causal else {"key_padding_mask": mask}
        )
        return module(x, x, x, need_weights=False, is_causal=is_causal, **masks)[0]

    assert_alike(attend, *[(randn(3, n, 16), torch.arange(n) >= torch.tensor([[n], [2], [4]])) for n in (5, 9)])
    assert "stays with PyTorch" not in caplog.text


def test_attention_under_autocast_has_its_gradients():
    def attend(q, k):
        with torch.autocast("cpu"):
            return F.scaled_dot_product_attention(q, k, k * 2, is_causal=True, enable_gqa=True).float()

    inputs = randn(2, 4, 5, 8), randn(2, 2, 5, 8)
    (_, got), (_, wanted) = with_gradients(compiled(attend), *inputs), with_gradients(attend, *inputs)
    assert all((ours - theirs).norm() < 0.02 * theirs.norm() for ours, theirs in zip(got, wanted, strict=True))


def test_the_fused_attention_gives_its_logsumexp():
    def attend(q, k, mask):
        return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, k, 0, True, attn_mask=mask, scale=0.3)

    inputs = torch.randn(2, 2, 5, 8), torch.randn(2, 2, 5, 8), torch.randn(5, 5)
    inputs[2][1] = -torch.inf
    torch.testing.assert_close(compiled(attend)(*inputs), attend(*inputs), rtol=1e-4, atol=1e-4)


def test_attention_has_the_strides_that_a_view_relies_on():
    def attend(x):
        q = x.transpose(1, 2)
        return F.scaled_dot_product_attention(q, q, q).transpose(1, 2).view(2, 5, 24)

    x = torch.randn(2, 5, 3, 8)
    torch.testing.assert_close(compiled(attend)(x), attend(x), rtol=1e-4, atol=1e-4)


def gradient_of_each_row(x, w):
    return torch.vmap(torch.func.grad(lambda w, x: F.linear(x, w).sum()), (None, 0))(w, x[:, None])


def tangent(x, w):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(F.linear(forward_ad.make_dual(x, x * 2), w)).tangent


@pytest.mark.parametrize("function", [gradient_of_each_row, tangent])
def test_a_linear_layer_under_pytorchs_transforms(function):
    x, w = torch.randn(2, 4), torch.randn(3, 4)
    torch.testing.assert_close(compiled(function, fullgraph=True)(x, w), function(x, w))


def test_as_strided_reads_the_memory_around_a_result():
    def strided(x):
        return x[1:, :3].slice_scatter(x[:1, :3], 0, 0, 1).as_strided((2, 2), (4, 1), 2)

    x = torch.randn(5, 4)
    torch.testing.assert_close(compiled(strided)(x), strided(x))


def test_a_checkpoint_draws_the_same_numbers_again():
    x = randn(4, 5, 2)
    y = compiled(lambda x: torch.utils.checkpoint.checkpoint(F.dropout1d, x, use_reentrant=False))(x)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0] * x, y)


def test_several_calls_are_alive_before_a_backward_pass():
    def unrolled(step, h, w):
        for _ in range(3):
            h = step(h, w)
        loss = h.sum()
        return torch.autograd.grad(loss, w, retain_graph=True), torch.autograd.grad(loss, w)

    h, w, cell = randn(200, 100), randn(100, 100), lambda h, w: (h @ w / 10).tanh()
    torch.testing.assert_close(unrolled(compiled(cell), h, w), unrolled(cell, h, w), rtol=1e-4, atol=1e-4)


def test_what_we_cannot_run_stays_with_pytorch(caplog):
    def mixed(x):
        y = (x * 2).t().exp().lgamma() + torch.fft.rfft(x).abs().sum()
        torch._dynamo.graph_break()
        return y.sort(0).values[1:] * x.shape[0]

    assert_alike(mixed, [randn(3, 4)], [randn(5, 6)])
    assert "aten.lgamma stays with PyTorch: it is not supported" in caplog.text
    assert "aten.abs stays with PyTorch: tensors of torch.complex64" in caplog.text


def test_numbers_that_change():
    x = randn(6, 2)
    assert_alike(lambda x, n, scale: x[:n] * scale + n, *[(x, n, n / 7) for n in (2, 3, 4, -1)], dynamic=True)


def test_gradients_are_pytorchs_own():
    class Reversed(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return x.round()

        @staticmethod
        def backward(_, dy):
            return -dy

    assert_alike(lambda x: Reversed.apply(x).amax(1), [torch.ones(2, 3, requires_grad=True)])


def test_views_and_writes_reach_the_caller():
    def update(x, counter):
        counter.add_(1)
        y = x * 2
        return y, y[1], x.t()

    x, counter = torch.ones(4, 6)[:, ::2], torch.zeros(())
    y, row, transposed = compiled(update)(x, counter)
    row += 1
    assert (counter.item(), y.sum().item(), transposed.data_ptr()) == (1, 27, x.data_ptr())
    counter.resize_(100)


@pytest.mark.parametrize("write", [lambda w: w.mul_(2), lambda w: w.data.mul_(2), lambda w: w.numpy().fill(3)])
def test_a_written_weight_is_noticed(write):
    module, x = nn.Linear(64, 64).requires_grad_(False), torch.randn(40, 64)
    ours = compiled(module)
    ours(x)
    write(module.weight)
    torch.testing.assert_close(ours(x), module(x), rtol=1e-4, atol=1e-4)


def test_dropout_follows_pytorchs_seed_and_its_gradient_follows_it():
    def dropped(x):
        return F.dropout(x, 0.5) + F.scaled_dot_product_attention(x.detach(), x.detach(), x, dropout_p=0.5)

    ours, x = compiled(dropped), randn(1, 2, 6, 8)
    results = [torch.manual_seed(seed) and ours(x) for seed in (1, 1, 2)]
    assert torch.equal(results[0], results[1])
    assert not torch.equal(results[0], results[2])
    (gradient,) = torch.autograd.grad(results[0].sum(), x)
    torch.testing.assert_close((gradient * x).sum(), results[0].sum())  # as it is linear in x


def test_it_runs_on_as_many_of_pytorchs_threads_as_are_set(monkeypatch):
    from opgraph.kernels.cpu.pool import pool

    teams, before, x = [], torch.get_num_threads(), torch.randn(600, 600)
    monkeypatch.setattr(pool, "size", 1)
    monkeypatch.setattr(pool, "grow", teams.append)  # so that none of our helpers is started
    ours = compiled(lambda x: x @ x)
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            torch.testing.assert_close(ours(x), x @ x, rtol=1e-3, atol=1e-3)
    finally:
        torch.set_num_threads(before)
    assert teams == [3]


def test_memory_is_used_again_only_when_no_view_is_left():
    from opgraph.pytorch.recycling import Recycler

    recycler, shape, dtype = Recycler(), (200, 200), np.dtype("f4")
    view = torch.from_numpy(recycler.empty(shape, dtype))[5:]
    address, other = view.untyped_storage().data_ptr(), recycler.empty(shape, dtype)
    assert other.ctypes.data != address
    del view
    assert recycler.empty(shape, dtype).ctypes.data == address
