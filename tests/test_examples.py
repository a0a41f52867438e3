import itertools
import json
import runpy

import numpy as np
import pytest
from safetensors.numpy import save_file

import opgraph as og
from tests.support import ROOT
from tests.support.counting import counting_plans
from tests.support.examples import run


@pytest.mark.parametrize("options", [[], ["--precision", "bfloat16", "--quantize"]], ids=["float32", "narrow"])
def test_lenet_learns(stripes, options):
    done = run("train_mnist.py", "--data", stripes, "--epochs", 5, *options)
    assert done.stdout.splitlines()[-1] == "test accuracy 1.000", done.stderr


def test_a_damaged_data_file_is_named(stripes):
    labels = stripes / "t10k-labels.idx1-ubyte"
    labels.write_bytes(labels.read_bytes()[:-1])
    done = run("train_mnist.py", "--data", stripes)
    assert done.returncode
    assert done.stderr.startswith(f"{labels} is cut short")


@pytest.mark.parametrize(
    ("script", "line"),
    [
        ("function_operator.py", "lab.RMSNormGradient"),
        ("kernel_operator.py", "[ 0.  1.  3.  6. 10.]"),
        ("fit_forces.py", "depth 0.700 and width 1.100"),
        ("scipy_minimize.py", "least energy -44.326801"),
    ],
)
def test_users_operators(script, line):
    done = run(script)
    assert line in done.stdout, done.stderr


def last_number(done, label):
    assert done.returncode == 0, done.stderr
    return float(done.stdout.splitlines()[-1].removeprefix(label).split()[0])


def test_resnet_learns(stripes):
    done = run("train_resnet.py", "--data", stripes, "--epochs", 12, "--plot", stripes / "loss.png")
    assert last_number(done, "test accuracy") > 0.5
    assert (stripes / "loss.png").stat().st_size


def test_the_transformer_learns_a_text_saved_on_windows(tmp_path):
    (tmp_path / "text.txt").write_bytes(("\ufeff" + "zwölf Boxkämpfer jagen Viktor\r\n" * 99).encode())
    done = run("char_transformer.py", tmp_path / "text.txt", "--steps", 100, "--plot", tmp_path / "loss.png")
    assert last_number(done, "held-out loss") < 0.2


def test_the_rates_of_an_ode_are_found():
    assert last_number(run("fit_ode.py"), "largest relative error") < 0.02  # 0.0177 at the exact least squares


def test_the_oscillator_is_solved(tmp_path):
    assert last_number(run("physics_informed.py", "--plot", tmp_path / "u.png"), "largest error") < 0.01


def test_generating_with_a_cache_equals_reading_the_whole_text(tmp_path, rng):
    config = {"n_head": 2, "n_embd": 8, "n_layer": 2, "n_positions": 12, "layer_norm_epsilon": 1e-5}
    shapes = {"wte.weight": (50, 8), "wpe.weight": (12, 8), "ln_f.weight": (8,), "ln_f.bias": (8,)}
    layers = {"ln_1": (8,), "ln_2": (8,), "attn.c_attn": (8, 24), "attn.c_proj": (8, 8)}
    layers |= {"mlp.c_fc": (8, 9), "mlp.c_proj": (9, 8)}
    for layer, (name, shape) in itertools.product(range(2), layers.items()):
        shapes |= {f"h.{layer}.{name}.weight": shape, f"h.{layer}.{name}.bias": shape[-1:]}
    weights = {name: rng.standard_normal(shape, "f4") for name, shape in shapes.items()}
    save_file(weights, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(config))
    generate = runpy.run_path(ROOT / "examples/generate_text.py")["generate"]
    with counting_plans() as plans:
        text = [3, 1, 4, *generate(tmp_path, [3, 1, 4], 0, 0)]
    assert (len(text), len(plans)) == (13, 2)
    assert text[3:] == [next(generate(tmp_path, text[:length], 0, 0)) for length in range(3, 13)]


def test_the_llama_learns_to_count():
    config = {"hidden_size": 16, "intermediate_size": 24, "vocab_size": 11, "num_hidden_layers": 2}
    config |= {"num_attention_heads": 4, "num_key_value_heads": 2, "rope_theta": 100, "rms_norm_eps": 1e-5}
    net, ws = runpy.run_path(ROOT / "examples/llama.py")["llama"](config), og.Workspace(seed=0)
    (scores,), (tokens,) = net.outputs, net.inputs
    og.optim.Adam(0.02).minimize(net, net.SoftmaxWithLoss([scores[:, :-1], tokens[:, 1:]], axis=-1)[1])
    ws.run(net.init)
    step, counting = ws.compile(net, []), (np.arange(11)[:, None] + np.arange(12)) % 11
    for number in range(60):
        step({"tokens": counting[:, : 8 + number % 5]})
    (predicted,) = ws.compile(net.for_inference([scores]))({"tokens": [[7, 8, 9, 10]]})
    assert predicted.argmax(-1).tolist() == [[8, 9, 10, 0]]


def test_lora_changes_a_loaded_model(tmp_path, rng):
    """The first token's features pass through a zero weight, so the head alone could learn nothing."""
    model = og.Net()
    model.outputs = [model.input("x", ("batch", "time", 6)) @ model.param("w", (6, 6))]
    og.save(tmp_path / "model.onnx", model, {"w": np.zeros((6, 6), "f4")})
    x, fine_tune = rng.standard_normal((200, 2, 6), "f4"), runpy.run_path(ROOT / "examples/lora.py")["fine_tune"]
    assert fine_tune(tmp_path / "model.onnx", {"x": x}, (x[:, 0, 0] > 0) * 1, np.arange(200) < 150, 200) > 0.9


def test_a_hugging_face_model_is_fine_tuned_and_handed_back(tmp_path):
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "very"]
    transformers.set_seed(0)
    transformers.BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(tmp_path)
    config = transformers.BertConfig(
        vocab_size=8, hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2
    )
    transformers.BertModel(config).save_pretrained(tmp_path)
    rows = [f"{'very ' * (number % 7)}{word},{word}" for number in range(40) for word in ("good", "bad")]
    (tmp_path / "data.csv").write_text("\n".join(["text,label", *rows]))
    done = run("finetune_huggingface.py", tmp_path, "--data", tmp_path / "data.csv", "--lr", 0.01, "--steps", 150)
    assert last_number(done, "held-out accuracy in PyTorch") == 1
