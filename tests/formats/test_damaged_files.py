"""A quick slice of `mutations`, and the limits that keep deeply nested files quick to refuse."""

import pytest

import opgraph as og
from tests.formats import nested_files
from tests.support.onnx_models import parse, written

RUN = "from tests.formats.mutations import mutated, nested, run; run({}, summaries=False)"


def test_mutated_files_load_or_are_refused(python):
    assert python(RUN.format("mutated, 40")) == ""


def test_nested_files_load_or_are_refused(python):
    assert python(RUN.format("nested, [3, 30, 100, 1000]")) == ""


@pytest.mark.parametrize(
    ("name", "loads", "refused", "message"),
    [
        ("branches.safetensors", 48, 49, "nest at most 48 deep|recursion limit"),
        ("scans.onnx", 31, 40, "too deeply nested"),
        ("functions.onnx", 31, 32, "nest more than 32 deep"),
        ("functions that call twice.onnx", 10, 11, "expands to more than 5,000 nodes"),
        ("loops that stack.onnx", 3, 9, "converted more than 256 times"),
        ("branches of two ranks.onnx", 3, 9, "converted more than 256 times"),
        ("a row of branches of two ranks.onnx", 3, 9, "converted more than 256 times"),
        ("If.pb", 24, 25, "nested more than 24 deep"),
    ],
)
def test_a_file_past_a_limit_is_refused(tmp_path, name, loads, refused, message):
    net, _ = nested_files.write(tmp_path, name, loads)()
    assert net.ops
    with pytest.raises(og.Error, match=message):
        nested_files.write(tmp_path, name, refused)()


def test_an_empty_tensor_does_not_become_lists(tmp_path):
    with pytest.raises(og.FormatError, match=r"damaged: the tensor for .* is empty"):
        nested_files.write(tmp_path, "empty rows.safetensors", 3)()


def test_a_body_that_leaves_out_an_output_is_refused(tmp_path):
    model = parse("g (float[3] x) => (y) { y = Scan (x) <num_scan_inputs = 1, body = b (row) => (row) {}> }")
    model.graph.node[0].attribute[1].g.output[0].name = ""
    with pytest.raises(og.FormatError, match="leaves out an output"):
        og.load(written(model, tmp_path))


def test_onnx_holds_branches_31_deep(tmp_path):
    def export(depth):
        net, _ = nested_files.write(tmp_path, "branches.safetensors", depth)()
        og.save(tmp_path / "model.onnx", net, {})

    export(31)
    assert "If" in [op.type for op in og.load(tmp_path / "model.onnx")[0].ops]
    with pytest.raises(og.FormatError, match="nest more than 31 deep"):
        export(32)
