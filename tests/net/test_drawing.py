import shutil
from xml.etree import ElementTree

import pytest

import opgraph as og
from opgraph.net import drawing
from tests.support import nets

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="the dot program is not installed")

ODD_NAMES = [
    'say "hi"',
    "ends in \\",
    'a\\"b',
    "\\N\\l",
    "<b>bold</b>",
    "<x>",
    "a:b:n",
    "&lt;",
    "{a|b}",
    "node",
    "模型",
]


def test_roles_and_shapes_are_shown():
    net, _, _ = nets.trainer()
    lines = net.draw().source.splitlines()
    for index, op in enumerate(net.ops):
        (line,) = (line for line in lines if line.startswith(f"\top{index} ["))
        assert op.type in line
        assert drawing.STYLES[op.role]["fillcolor"] in line
    assert "hidden: [batch, 8]" in net.draw().source
    assert "hidden: [5, 8]" in net.draw({"x": (5, 6), "label": (5,)}).source


def test_each_value_of_a_reused_name_has_its_own_shape_and_arrow():
    net = og.Net()
    net.Sin(net.Flatten(net.Tanh(net.input("x", (2, 3, 4)), "x"), "x"), "x")
    source = net.draw().source
    assert all(text in source for text in ["Tanh\\nx: [2, 3, 4]", "Sin\\nx: [2, 12]", "op0 -> op1", "op1 -> op2"])


def test_unknown_shapes_are_left_out():
    net = og.Net()
    net.Sin("x", "y")
    assert 'label="Sin\\ny"' in net.draw().source


@needs_dot
@pytest.mark.parametrize("name", ODD_NAMES)
def test_names_stay_text(name):
    net = og.Net(name)
    net.Sin(name, name, name=name)
    picture = ElementTree.fromstring(net._repr_mimebundle_()["image/svg+xml"])
    assert sorted(text.text for text in picture.findall(".//{*}text")) == sorted([name, name, name, f"Sin {name}"])


def test_control_characters_are_escaped():
    name = "a\x1b[2J\n\x00\u202e"
    net = og.Net(name)
    net.outputs = net.Sin(net.input(name, [name]), name, name=name)
    for text in (str(net), repr(net), net.draw().source, *net._repr_mimebundle_().values()):
        assert not set(text) & set("\x1b\x00\u202e")
    assert len(str(net).splitlines()) == 4


def test_a_notebook_shows_text_without_dot(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    net = nets.mlp()
    assert net._repr_mimebundle_(include=None, exclude=None) == {"text/plain": str(net)}


def test_a_notebook_shows_the_start_of_a_huge_net():
    net = og.Net()
    for _ in range(drawing.MOST_OPERATORS_SHOWN + 1):
        net.Sin("x", "x")
    (text,) = net._repr_mimebundle_().values()
    assert text.endswith("more: print(net)")
