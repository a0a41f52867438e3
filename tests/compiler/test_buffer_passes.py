"""The passes from a graph to a schedule, one at a time."""

import pytest

from opgraph import ir
from opgraph.compiler import debug
from opgraph.compiler.bufferize import bufferize
from opgraph.compiler.fusion import fuse
from opgraph.compiler.hoist import hoist
from opgraph.compiler.memory import plan_memory
from opgraph.ir import math as m
from opgraph.kernels.backends import open_device
from opgraph.kernels.buffers import ALIGNMENT, View
from opgraph.kernels.reference.device import Reference
from tests.support.graphs import instructions_of, names, product, results_of, trace

CPU = open_device("cpu")


def test_bufferize_makes_views_strides():
    (instruction,), (x,), _ = instructions_of(lambda x: m.exp(x[1:, ::2].transpose(1, 0).reshape(15)), (2, 30))
    assert instruction.inputs == [View(x, (15,), (2,), offset=30)]


def test_bufferize_copies_where_strides_cannot_reshape():
    instructions, _, _ = instructions_of(lambda x: m.exp(x.transpose(1, 0).reshape(6)), (2, 3))
    assert names(instructions) == ["cast", "exp"]


def test_bufferize_gives_each_output_a_buffer_of_its_own():
    _, inputs, outputs = instructions_of(lambda x: [x, y := m.exp(x), y], (4,))
    assert len({*inputs, *outputs}) == 4


def test_bufferize_puts_checks_first():
    instructions, _, _ = instructions_of(lambda x, y: [m.exp(x), ir.checked(y, 0, 1, "y") + 1], (4,), (4,))
    assert names(instructions) == ["check", "exp", "add"]


def test_hoist_takes_only_work_on_weights():
    instructions, (_, w), outputs = instructions_of(lambda x, w: product(m.sin(x), m.exp(w)), (2, 3), (3, 4))
    once, each_run, prepared = hoist(instructions, {w: (1, "w")}, outputs)
    assert (names(once), names(each_run), list(prepared)) == (["exp"], ["sin", "gemm"], [once[0].outputs[0].buffer])
    assert hoist(instructions, {}, outputs) == ([], instructions, {})


@pytest.mark.parametrize(
    ("function", "groups"),
    [
        (lambda x: (m.exp(x) * x).sum(), [["exp", "multiply", "sum"]]),
        (lambda x: [m.sin(x), m.cos(x)], [["sin", "cos"]]),
        (lambda x: x - x.max(1, keepdims=True), [["max"], ["subtract"]]),
        (lambda x: (y := m.exp(x)) + y.transpose(1, 0), [["exp"], ["add"]]),
        (lambda x: m.tanh(product(x, x) + 1), [["gemm", "add", "tanh"]]),
    ],
)
def test_fusion(function, groups):
    instructions, _, outputs = instructions_of(function, (4, 4))
    assert [names(group.instructions) for group in fuse(instructions, outputs, CPU)] == groups


def schedule_of(function, *shapes, destinations=None):
    """Without fusion, so that each instruction's result needs a place."""
    graph, device = trace(function, *shapes), Reference()
    instructions, inputs, outputs = bufferize(graph, results_of(graph, destinations), has_epilogues=False)
    return plan_memory([], fuse(instructions, outputs, device), inputs, {}, outputs, device)


def test_memory_is_reused_along_a_chain():
    def chain(x):
        for _ in range(9):
            x = product(x, x)
        return x

    assert schedule_of(chain, (4, 4)).arena_bytes == 2 * ALIGNMENT


@pytest.mark.parametrize(("function", "groups"), [(lambda x: x + 1, 1), (lambda x: product(x, x), 2)])
def test_memory_writes_state_in_place_unless_it_is_still_being_read(function, groups):
    schedule = schedule_of(function, (4, 4), destinations=[0])
    assert (len(schedule.groups), schedule.arena_bytes, schedule.fresh) == (groups, (groups - 1) * ALIGNMENT, [])


def test_the_verifier_finds_a_stray_view_a_late_writer_and_a_small_arena():
    instructions, _, _ = instructions_of(lambda x: m.sin(m.exp(x)), (4,))
    with pytest.raises(AssertionError, match="comes after a reader"):
        debug.verify(instructions[::-1])
    instructions[0].inputs[0] = instructions[0].inputs[0]._replace(offset=1)
    with pytest.raises(AssertionError, match="leaves its buffer"):
        debug.verify(instructions)
    with pytest.raises(AssertionError, match="leaves the arena"):
        debug.verify(schedule_of(lambda x: m.sin(m.exp(x)), (4,))._replace(arena_bytes=0))
