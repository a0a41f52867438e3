"""The generic tests that every operator's record feeds."""

import numpy as np
import pytest

import opgraph as og
from opgraph.dims import shapes_differ
from tests.support import oracle, records

RECORDS = records.load_all()


def samples(bad):
    return [
        pytest.param(name, each, id=f"{name}-{number}")
        for name, record in RECORDS.items()
        for number, each in enumerate(record.samples)
        if (each.message is not None) == bad
    ]


def in_precision(sample, dtype):
    return [x.astype(dtype) if x.dtype == "f8" else x for x in sample.inputs]


def answer(name, sample, inputs):
    exact = [x.astype("f8") if x.dtype.kind == "f" else x.copy() for x in inputs]
    with np.errstate(all="ignore"):
        return RECORDS[name].answer(*exact, **sample.args)


def test_every_operator_has_a_record():
    builtin = {name for name, schema in og.registry.items() if schema.family and not schema.gradient_of}
    builtin -= {"If", "Scan", "While", "RandomKey", "NextKey"}  # which test_control_flow.py covers
    assert builtin == set(RECORDS)


@pytest.mark.parametrize("name", RECORDS)
def test_schema_is_documented_and_complete(name):
    schema = og.registry[name]
    assert schema.doc
    assert all(port.doc for port in [*schema.inputs.values(), *schema.outputs.values()])
    assert schema.gradient_maker or not schema.differentiable
    assert schema.lowering_rule or {("cpu", "tuned"), ("cpu", "reference")} <= schema.kernels.keys()


@pytest.mark.parametrize(("name", "sample"), samples(bad=False))
def test_shapes_are_inferred_with_a_free_first_dimension(name, sample):
    net, feeds = og.Net(), {f"x{i}": x for i, x in enumerate(in_precision(sample, "f4"))}
    net.add(name, list(feeds), sample.outputs, **sample.args)
    actual = net.infer(feeds)
    free = {
        blob: og.TensorSpec(("n", *x.shape[1:]), x.dtype) for blob, x in feeds.items() if blob == "x0" and x.ndim > 1
    }
    for blob, spec in net.infer(feeds | free).items():
        assert name == "Squeeze" or not shapes_differ(spec.shape, actual[blob].shape)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("name", "sample"), samples(bad=False))
def test_values_shapes_engines_and_gradient(name, sample, dtype):
    inputs = in_precision(sample, dtype)
    expected = answer(name, sample, inputs)
    og.testing.check_operator(
        name, *inputs, expected=expected, outputs=sample.outputs, orders=2 * (dtype == "f8"), **sample.args
    )


@pytest.mark.parametrize("check_memory", [False, True], ids=["plain", "guarded"])
@pytest.mark.parametrize(("name", "sample"), samples(bad=False))
def test_fused_float32_gradients_match_the_oracle(name, sample, check_memory):
    """Between two elementwise operators, with which it may fuse."""
    inputs, net = in_precision(sample, "f4"), og.Net()
    feeds = {f"x{i}": x for i, x in enumerate(inputs)}
    blobs = [net.Negative(net.Negative(blob)) if x.dtype.kind == "f" else blob for blob, x in feeds.items()]
    results = net.add(name, blobs, sample.outputs, **sample.args)
    specs = net.infer(feeds)
    results = [net.Sin(y) if specs[y].dtype.kind == "f" else y for y in np.atleast_1d(results).tolist()]
    specs = net.infer(feeds)
    floats, wrt = ([blob for blob in blobs if specs[blob].dtype.kind == "f"] for blobs in (results, feeds))
    results += net.add_gradient_ops(floats, wrt).values() if floats and wrt else []
    unfused = oracle.run(net, feeds)
    step = og.Workspace(seed=0, check_memory=check_memory).compile(net, results)
    for blob, fused in zip(results, step(feeds), strict=True):
        want = unfused[blob].astype("f8")
        np.testing.assert_allclose(
            fused, want, rtol=2e-4, atol=2e-5 * max(1, np.abs(want).max(initial=0)), err_msg=blob
        )


@pytest.mark.parametrize("engine", ["tuned", "reference"])
@pytest.mark.parametrize(("name", "sample"), samples(bad=True))
def test_bad_input_is_refused(name, sample, engine):
    with pytest.raises(og.Error, match=sample.message) as refusal:
        og.call(name, *in_precision(sample, "f4"), outputs=sample.outputs, engine=engine, **sample.args)
    assert name in str(refusal.value)
