"""float16 and bfloat16 between PyTorch and us, beside eager PyTorch."""

import numpy as np
import pytest

import opgraph as og

torch = pytest.importorskip("torch")
nn = torch.nn

halves = pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch._dynamo.reset()


def model():
    images = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.GELU(), nn.AvgPool2d(2), nn.Flatten()]
    return nn.Sequential(*images, nn.Linear(36, 8), nn.LayerNorm(8), nn.Linear(8, 5), nn.LogSoftmax(-1))


def assert_close(got, wanted, half):
    """Within a few roundings of the largest element."""
    largest = max(each.abs().max().item() for each in wanted)
    torch.testing.assert_close(got, wanted, rtol=0, atol=4 * torch.finfo(half).eps * largest)


@halves
def test_from_torch_keeps_the_dtype(half):
    module, x = model().eval().to(half), torch.randn(2, 3, 8, 8, dtype=half)
    (net, blobs), ws = og.from_torch(module, (x,)), og.Workspace()
    ws.update(blobs)
    (y,) = ws.compile(net)(dict.fromkeys(net.inputs, x.float().numpy()))
    assert {f"torch.{each.dtype}" for each in [y, *(blobs[name] for name in net.params)]} == {str(half)}
    assert_close([torch.from_numpy(y.astype(np.float32))], [module(x).float()], half)


@halves
def test_an_operator_in_torch(half):
    x = torch.randn(4, 5, dtype=half, requires_grad=True)
    got, wanted = ((y, *torch.autograd.grad(y.sum(), x)) for y in (og.to_torch("Sin")(x), x.sin()))
    torch.testing.assert_close(got, wanted)


@halves
@pytest.mark.parametrize("autocast", [False, True])
def test_compiled_training(half, autocast, caplog):
    dtype, results = torch.float32 if autocast else half, []
    module, x = model().to(dtype), torch.randn(6, 3, 8, 8, dtype=dtype)
    for call in (torch.compile(module, backend="opgraph"), module):
        with torch.autocast("cpu", half, enabled=autocast):
            y = call(x)
        results.append((y, torch.autograd.grad(y[:, 0].sum(), list(module.parameters()))))
    (y, grads), (wanted, wanted_grads) = results
    assert_close([y], [wanted], half)
    assert_close(grads, wanted_grads, half)
    assert "stays with PyTorch" not in caplog.text


@halves
def test_numbers_and_lookups_are_as_in_torch(half):
    def function(x, ids):
        return x * 0.1, x / 1e5, x == 0.1, x[ids].T, x.masked_fill(x > 1, torch.finfo(half).min)

    x, ids = torch.tensor([[0.1, 3], [700, -9]], dtype=half), torch.tensor([1, 1, 0])
    torch.testing.assert_close(torch.compile(function, backend="opgraph")(x, ids), function(x, ids), rtol=0, atol=0)
