import copy

import numpy as np
import pytest

import opgraph as og

torch = pytest.importorskip("torch")
nn, Dim = torch.nn, torch.export.Dim


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def module_of(forward, **attributes):
    module = type("Model", (nn.Module,), {"forward": forward})()
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


def workspace(net, blobs):
    ws = og.Workspace(seed=0)
    ws.update(blobs)
    ws.run(net.init)
    return ws


def assert_close(ours, theirs, tolerance=1e-5):
    np.testing.assert_allclose(ours, theirs.detach().numpy(), rtol=tolerance, atol=tolerance)


def assert_trains_alike(module, batches, dynamic_shapes=None, tolerance=1e-5, **sgd):
    """The module's first result is its loss."""
    sgd = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.01} | sgd
    net, blobs = og.from_torch(module, batches[0], dynamic_shapes)
    og.optim.SGD(**sgd).minimize(net, net.outputs[0])
    ws, ours = workspace(net, blobs), copy.deepcopy(module)
    step, optimizer = ws.compile(net), torch.optim.SGD(module.parameters(), **sgd)
    for batch in batches:
        optimizer.zero_grad()
        loss, *_ = torch.utils._pytree.tree_leaves(module(**batch))
        loss.backward()
        optimizer.step()
        assert_close(step(batch)[0], loss, tolerance)
    ours.load_state_dict({name: torch.from_numpy(ws[name]) for name in blobs}, strict=False)
    torch.testing.assert_close(ours.state_dict(), module.state_dict(), rtol=tolerance, atol=tolerance)
    return net, ws


def test_all_that_onnx_loses_is_kept():
    def forward(self, ids):
        x = self.embedding(ids) * self.temperature + self.offset * self.table
        with torch.no_grad():
            target = self.head(x)
        return (self.head(self.frozen(x) + x.detach()) - target).square().mean()

    embedding, head = nn.Embedding(5, 3, padding_idx=0), nn.Linear(3, 5)
    head.weight, embedding.weight = embedding.weight, embedding.weight
    module = module_of(forward, embedding=embedding, head=head, frozen=nn.Linear(3, 3).requires_grad_(False))
    module.temperature = nn.Parameter(torch.tensor(0.5))
    module.register_buffer("offset", torch.rand(3))
    module.register_buffer("table", torch.rand(3), persistent=False)
    before, _ = og.from_torch(module, torch.zeros(2, 2, dtype=torch.long))
    assert before.params == ["temperature", "embedding.weight", "head.bias"]
    assert before.states == ["frozen.weight", "frozen.bias", "offset"]
    batches = [{"ids": torch.randint(5, (n, 4))} for n in (3, 1, 6)]
    net, _ = assert_trains_alike(module, batches, {"ids": {0: Dim("batch")}})
    assert net.inputs["ids"].shape == ("batch", 4)


def test_batch_norm_and_dropout_follow_for_inference():
    layers = {"conv": nn.Conv2d(2, 3, 3), "norm": nn.BatchNorm2d(3), "dropout": nn.Dropout(0.5)}
    module = module_of(lambda self, input: self.norm(self.dropout(self.norm(self.conv(input)))), **layers)
    x = torch.randn(4, 2, 5, 5)
    net, blobs = og.from_torch(module, x)
    ws = workspace(net, blobs)
    assert len(np.unique(ws.compile(net)({"input": x})[0])) < 80  # of 108, as the dropped ones are equal
    assert ws["norm.num_batches_tracked"] == 2
    module.load_state_dict({name: torch.from_numpy(ws[name]) for name in blobs}, strict=False)
    assert_close(ws.compile(net.for_inference(net.outputs))({"input": x})[0], module.eval()(x))
    assert ws["norm.num_batches_tracked"] == 2


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True, proj_size=2),
        lambda: nn.GRU(3, 4, bias=False),
        lambda: nn.RNN(3, 4, nonlinearity="relu"),
    ],
)
def test_a_recurrent_layer_takes_any_length(make):
    def forward(self, x):
        return sum(y.square().mean() for y in torch.utils._pytree.tree_leaves(self.layer(x)))

    batches = [{"x": torch.randn(*sizes, 3)} for sizes in [(2, 5), (7, 3), (1, 1)]]
    net, _ = assert_trains_alike(module_of(forward, layer=make()), batches, {"x": {0: Dim("a"), 1: Dim("b")}})
    assert "Scan" in {op.type for op in net.ops}


def test_inputs_and_results_have_their_names():
    module = module_of(lambda self, a, count, b: {"total": a + count * b, "size": 3, "parts": (a, b)})
    net, _ = og.from_torch(module, (torch.ones(2), 2, torch.ones(2)))
    assert (list(net.inputs), net.outputs) == (["a", "b"], ["total", "parts_0", "parts_1"])


def test_a_size_that_the_capture_does_not_cover_is_refused():
    module = module_of(lambda self, x: x * 2 if x.shape[0] > 4 else x)
    net, _ = og.from_torch(module, torch.ones(6), [{0: Dim.AUTO}])
    step = og.Workspace().compile(net)
    assert step({"x": np.ones(9)})[0].tolist() == [2] * 9
    with pytest.raises(og.Error, match="x_0 >= 5"):
        step({"x": np.ones(3)})


def test_an_example_that_is_given_twice_makes_two_inputs():
    x = torch.ones(3)
    net, _ = og.from_torch(module_of(lambda self, a, b: a - b), (x, x))
    assert og.Workspace(engine="reference").compile(net)({"a": x * 3, "b": x})[0].tolist() == [2] * 3


def copied_by_tensor(self, x):
    return torch.tensor(x) * x


def added_to_a_constant(self, x):
    return torch.tensor(0.0).add_(x.sum())


def added_to_what_is_detached(self, x):
    return x.max(0).values.detach().add_(x[0])


def without_gradients_under_autocast(self, x):
    with torch.autocast("cpu", enabled=False):
        return torch.no_grad()(torch.sin)(x) * x


def without_gradients_in_a_branch(self, x):
    def branch(x):
        with torch.no_grad():
            y = x.sin()
        return y * x

    return torch.cond(x.abs().sum() > 0, branch, torch.cos, (x,))


def a_branch_without_gradients(self, x):
    with torch.no_grad():
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
    return y * x


def with_running_statistics(self, x):
    return self.norm(x) * self.norm.running_mean.clone()


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize(
    "forward",
    [
        copied_by_tensor,
        added_to_a_constant,
        added_to_what_is_detached,
        without_gradients_under_autocast,
        without_gradients_in_a_branch,
        a_branch_without_gradients,
        with_running_statistics,
    ],
)
def test_the_gradient_stops_where_pytorchs_does(forward):
    module = module_of(lambda self, x: forward(self, x * 2).exp().sum(), norm=nn.BatchNorm1d(3))
    x = torch.randn(4, 3, requires_grad=True)
    net, blobs = og.from_torch(module, x)
    net.outputs = [net.add_gradient_ops("output", "x")["x"]]
    ws = og.Workspace(engine="reference")
    ws.update(blobs)
    assert_close(ws.compile(net)({"x": x.detach()})[0], torch.autograd.grad(module(x), x)[0], 1e-4)


class Reversed(torch.autograd.Function):
    forward, backward = staticmethod(lambda _, x: x), staticmethod(lambda _, dy: -dy)


def checkpointed(x):
    return torch.utils.checkpoint.checkpoint(torch.abs, x, use_reentrant=True)


def clipped_under_no_grad(x):
    with torch.no_grad():
        x.clamp_(0)
    return x


def clipped_through_detach(x):
    x.detach().chunk(2)[0].clamp_(0)
    return x


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (Reversed.apply, r"autograd\.Function"),
        (checkpointed, r"autograd\.Function"),
        (clipped_under_no_grad, "overwritten under no_grad"),
        (clipped_through_detach, "overwritten through the result of `detach`"),
    ],
)
def test_a_gradient_that_exporting_loses_is_not_silently_replaced(function, reason):
    net, _ = og.from_torch(module_of(lambda self, x: function(x * 2).sum()), torch.ones(3, requires_grad=True))
    assert og.Workspace(engine="reference").compile(net)({"x": np.ones(3)}) == (6,)
    with pytest.raises(og.GradientError, match=reason):
        net.add_gradient_ops("output", "x")


def test_gradient_hooks_are_refused():
    def forward(self, x):
        y = self.layer(x)
        y.register_hook(torch.neg)
        return y

    module = module_of(forward, layer=nn.Linear(2, 2))
    with pytest.raises(og.DefinitionError, match="hook on a tensor in `forward`"):
        og.from_torch(module, torch.ones(2))
    module.layer.bias.register_hook(torch.neg)
    with pytest.raises(og.DefinitionError, match=r"hook on layer\.bias"):
        og.from_torch(module, torch.ones(2))


def test_the_blobs_are_copies():
    module = nn.Linear(2, 2)
    _, blobs = og.from_torch(module, torch.ones(2))
    nn.init.zeros_(module.weight)
    assert blobs["weight"].all()


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (lambda: module_of(lambda self, x: x.lgamma().erfinv().lgamma()), r"aten.lgamma: .*\n  aten.erfinv: [^\n]*$"),
        (lambda: module_of(lambda self, x: x if x.sum() > 0 else -x), "torch.export cannot capture Model"),
        (lambda: module_of(lambda self, x: x, w=nn.Parameter(torch.ones(1) * 1j)), "'w' of Model: .*complex64"),
        (lambda: torch.sin, "a torch.nn.Module is wanted"),
    ],
)
def test_refusals(module, message):
    with pytest.raises(og.Error, match=message):
        og.from_torch(module(), (torch.ones(3),))


def tokens(length, labels):
    ids, mask = torch.randint(1, 50, (3, length)), torch.ones(3, length, dtype=torch.long)
    mask[1, -2:] = 0
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.clone() if labels is None else torch.tensor(labels)}


def test_fine_tuning_a_resnet():
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], num_labels=3)
    batches = [{"pixel_values": torch.randn(4, 3, 32, 32), "labels": torch.randint(3, (4,))} for _ in range(10)]
    assert_trains_alike(transformers.ResNetForImageClassification(config), batches, tolerance=1e-3, lr=1e-3)


def test_fine_tuning_a_distilbert():
    transformers = pytest.importorskip("transformers")
    config = transformers.DistilBertConfig(vocab_size=50, dim=16, hidden_dim=32, n_layers=2, n_heads=2)
    module, free = transformers.DistilBertForSequenceClassification(config).eval(), {1: Dim("length", max=512)}
    shapes = {"input_ids": free, "attention_mask": free, "labels": None}
    assert_trains_alike(module, [tokens(n, [0, 1, 1]) for n in (5, 6, 14)], shapes, tolerance=1e-4)


def test_fine_tuning_a_llama():
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(
        num_attention_heads=4, num_key_value_heads=2, tie_word_embeddings=True, use_cache=False, **sizes
    )
    shapes = {name: {1: Dim.DYNAMIC} for name in ("input_ids", "attention_mask", "labels")}
    assert_trains_alike(transformers.LlamaForCausalLM(config), [tokens(n, None) for n in (5, 6, 14)], shapes, 1e-4)
