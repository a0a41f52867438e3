import pytest

from tests.support.examples import run


def test_lenet_learns(stripes):
    done = run("train_mnist.py", "--data", stripes, "--epochs", 5)
    assert done.stdout.splitlines()[-1] == "test accuracy 1.000", done.stderr


def test_a_damaged_data_file_is_named(stripes):
    labels = stripes / "t10k-labels.idx1-ubyte"
    labels.write_bytes(labels.read_bytes()[:-1])
    done = run("train_mnist.py", "--data", stripes)
    assert done.returncode
    assert done.stderr.startswith(f"{labels} is cut short")


@pytest.mark.parametrize(
    ("script", "line"),
    [("formula_operator.py", "SoftClip + SoftClipGradient"), ("kernel_operator.py", "[ 0.  1.  3.  6. 10.]")],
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


def test_the_oscillator_is_solved(tmp_path):
    assert last_number(run("physics_informed.py", "--plot", tmp_path / "u.png"), "largest error") < 0.01
