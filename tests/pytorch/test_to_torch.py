import numpy as np
import pytest

import opgraph as og

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch._dynamo.reset()


@pytest.fixture
def soft_clip():
    @og.function("lab.SoftClip")
    def soft_clip(x, gain, *, limit: float = 1.0):
        return limit * og.math.tanh(x * gain / limit)

    yield og.to_torch("lab.SoftClip")
    og.registry.remove("lab.SoftClip")


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def test_gradients_of_three_orders(soft_clip):
    def derivatives(function, x, gain):
        results = [function(x, gain)]
        for _ in range(3):
            results += torch.autograd.grad(results[-1].square().sum(), [gain, x], create_graph=True)
        return results

    inputs = randn(2, 3), randn(3)
    ours = derivatives(lambda x, gain: soft_clip(x, gain, limit=2), *inputs)
    torch.testing.assert_close(ours, derivatives(lambda x, gain: 2 * (x * gain / 2).tanh(), *inputs))


@pytest.mark.parametrize("backend", ["opgraph", "aot_eager"])
def test_under_torch_compile(soft_clip, backend, caplog):
    pool = og.to_torch("MaxPool")
    ours = torch.compile(
        lambda x: pool(soft_clip(x, 3, limit=2.0), kernel=2, stride=2), backend=backend, fullgraph=True
    )
    for size in (4, 6, 9):
        x = randn(1, 2, size, size)
        results = [ours(x), torch.max_pool2d(2 * (x * 1.5).tanh(), 2)]
        torch.testing.assert_close(*[(y, torch.autograd.grad(y.sum(), x)) for y in results])
    assert "stays with PyTorch" not in caplog.text


def test_several_results_and_integers():
    values, indices = og.to_torch("TopK")(x := randn(3, 5), k=2)
    torch.testing.assert_close((values, indices), tuple(x.topk(2)))
    assert torch.autograd.gradcheck(lambda x: og.to_torch("Gather")(x, indices[0] % 3), x)


def test_a_kernel_of_the_users():
    op = og.operator("lab.Triple", inputs={"x": "A tensor."}, outputs={"y": "Three times x."})
    op.shape(lambda args, x: x)
    op.kernel(device="cpu")(lambda x, y: np.copyto(y, 3 * x))
    op.gradient(lambda g: [g.op("lab.Triple", [g.output_grad(0)])])
    assert torch.autograd.gradgradcheck(lambda x: og.to_torch("lab.Triple")(x.t()) ** 2, randn(2, 3))
    og.registry.remove("lab.Triple")


def test_a_random_operators_gradient_has_the_same_draws():
    y = og.to_torch("Dropout")(x := randn(100), ratio=0.5)
    assert 20 < y.count_nonzero() < 80
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0] * x, y)


def test_inputs_are_never_written():
    scale, bias, mean, var = (torch.ones(3, dtype=torch.float64) for _ in range(4))
    y, new_mean, _ = og.to_torch("SpatialBN")(x := randn(8, 3), scale, bias, mean, var, outputs=3)
    torch.testing.assert_close((new_mean, mean), (0.9 + 0.1 * x.mean(0), scale))
    assert torch.autograd.grad(y[0].sum(), x)[0].any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: og.to_torch("Softmx"), "Softmax"),
        (lambda: og.to_torch("Relu")(torch.ones(2), slope=1), "slope"),
        (lambda: og.to_torch("Add")(torch.ones(2), torch.ones(3)), r"float32\[3\]"),
        (lambda: og.to_torch("Relu")(torch.ones(2) * 1j), "complex64"),
        (lambda: og.to_torch("Relu")("x"), "a str came"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(og.Error, match=message):
        call()
