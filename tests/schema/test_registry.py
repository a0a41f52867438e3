import pytest

import opgraph as og
from tests.support.nets import f32

FORMULA = "og.elementwise('Contested')(lambda x: {} * x)"
KERNEL = "og.registry['Contested'].kernel(engine='fast')(lambda x, y: y.fill({}))"


def run_in(module, code):
    exec(code, {"og": og, "__name__": module})


@pytest.fixture
def step():
    run_in("first", FORMULA.format(2))
    net = og.Net()
    compiled = og.Workspace().compile(net, [net.Contested("x")])
    yield lambda: compiled({"x": f32(1)})[0].item()
    og.registry.remove("Contested")


@pytest.mark.parametrize(
    "code",
    [
        FORMULA.format(3),
        FORMULA.format(3).replace("Contested", "ContestedGradient"),
        "og.operator('Contested', inputs={'x': ''}, outputs={'y': ''})",
        KERNEL.format(3).replace("fast", "tuned"),
    ],
)
def test_another_module_cannot_take_an_operator_over(step, code):
    with pytest.raises(og.DefinitionError, match="module 'first'"):
        run_in("second", code)
    assert step() == 2


def test_its_own_module_can_and_so_can_another_after_a_removal(step):
    run_in("first", FORMULA.format(3))
    assert step() == 3
    og.registry.remove("Contested")
    run_in("second", FORMULA.format(4))
    assert step() == 4


@pytest.mark.usefixtures("step")
def test_an_engines_kernel_belongs_to_its_module():
    run_in("second", KERNEL.format(5))
    run_in("second", KERNEL.format(6))
    with pytest.raises(og.DefinitionError, match="module 'second'"):
        run_in("third", KERNEL.format(7))
    assert og.ops.Contested(f32(1), engine="fast").item() == 6


def test_a_built_in_operator_cannot_be_removed():
    with pytest.raises(og.DefinitionError, match="built in"):
        og.registry.remove("Sin")
