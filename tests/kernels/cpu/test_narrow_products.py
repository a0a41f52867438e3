"""Products of bfloat16s and of bytes, on each micro-kernel that the host has, beside float64 in NumPy."""

import ml_dtypes
import numpy as np
import pytest

import opgraph as og
from opgraph.dtypes import BFLOAT16
from opgraph.kernels.cpu import micro_kernels, register_tile
from opgraph.kernels.cpu.device import Cpu

NARROW = [each for each in micro_kernels.SPECIAL + micro_kernels.PORTABLE if each.operands[0].itemsize < 4]
AVAILABLE = [each for each in NARROW if each.is_available]

PRODUCTS = [
    ("FC", [(37, 64), (70, 64)], {}),
    ("MatMul", [(1, 301), (301, 130)], {}),
    ("MatMul", [(9, 7), (9, 20)], {"trans_a": True}),
    ("BatchMatMul", [(3, 5, 1), (1, 6)], {}),
    ("BatchMatMul", [(2, 5, 12), (2, 12, 3)], {}),
    ("Conv", [(2, 3, 9, 8), (8, 3, 3, 3)], {"pad": 1, "stride": 2}),
    ("Conv", [(3, 16, 7, 7), (20, 16, 3, 3)], {"pad": 1}),
    ("Conv", [(2, 8, 5, 5), (4, 8, 1, 1)], {"stride": 2}),
    ("Conv", [(2, 4, 5, 5), (4, 1, 3, 3)], {"group": 4}),
]


def using(is_wanted):
    @pytest.fixture(params=list(filter(is_wanted, AVAILABLE)), ids=lambda kernel: f"{kernel.name} {kernel.operands[0]}")
    def kernel(request, monkeypatch):
        wanted, used, address_of = request.param, set(), register_tile._address_of

        def recording(kernel, vectors):
            used.add(kernel)
            return address_of(kernel, vectors)

        monkeypatch.setattr(register_tile, "_address_of", recording)
        monkeypatch.setattr(micro_kernels, "SPECIAL", [wanted])
        # A portable one counts as an instruction too, so that every host tests the signed bytes that Arm needs.
        monkeypatch.setattr(micro_kernels, "has_instruction", lambda *operands: operands == wanted.operands)
        micro_kernels.chosen.cache_clear()
        yield
        micro_kernels.chosen.cache_clear()
        for each in used:  # falling back on a portable one would give the right answers too
            if each.operands[0].itemsize < 4:
                assert (each.name, set(each.operands)) == (wanted.name, set(wanted.operands))

    return kernel


bfloat16_kernel = using(lambda kernel: kernel.operands[0] == BFLOAT16)
byte_kernel = using(lambda kernel: kernel.operands[0] != BFLOAT16)


def exactly(net, outputs, feeds):
    return og.Workspace(engine="reference").compile(net, outputs)(feeds)


def assert_rounds_its_operands(name, shapes, args, rng, **stored):
    feeds, net = {blob: rng.standard_normal(shape, "f4") for blob, shape in zip("ab", shapes, strict=True)}, og.Net()
    outputs = [y := net.add(name, ["a", "b"], **args), *net.add_gradient_ops({y: "dy"}, ["a", "b"]).values()]
    feeds["dy"] = rng.standard_normal(net.prune(y).infer(feeds)[y].shape, "f4")
    wanted = exactly(net, outputs, {blob: x.astype(ml_dtypes.bfloat16).astype("f8") for blob, x in feeds.items()})
    ws = og.Workspace(precision="bfloat16", check_memory=True)
    ws.update({blob: feeds.pop(blob) for blob in stored})
    step = ws.compile(net, outputs)
    for got, want in zip(step(feeds), wanted, strict=True):
        assert got.dtype == np.float32
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=3e-5)
    return step.explain()


@pytest.mark.usefixtures("bfloat16_kernel")
@pytest.mark.parametrize(("name", "shapes", "args"), PRODUCTS)
def test_bfloat16_operands_and_float32_sums(name, shapes, args, rng):
    assert ("narrow_gemm" in assert_rounds_its_operands(name, shapes, args, rng)) == ("group" not in args)


def test_without_an_instruction_only_weights_stay_narrow(rng, monkeypatch):
    monkeypatch.setattr(Cpu, "multiplies_bfloat16", False)
    assert "narrow_gemm" not in assert_rounds_its_operands(*PRODUCTS[0], rng)
    assert "packed_narrow_gemm" in assert_rounds_its_operands(*PRODUCTS[0], rng, b=True)


@pytest.mark.usefixtures("byte_kernel")
@pytest.mark.parametrize("dtypes", [("u1", "i1"), ("i1", "u1")])
@pytest.mark.parametrize(("name", "shapes", "args"), PRODUCTS)
def test_bytes_are_exact_and_never_saturate(name, shapes, args, dtypes, rng):
    net, feeds = og.Net(), {}
    for blob, shape, dtype in zip("ab", shapes, dtypes, strict=True):
        limits = np.iinfo(dtype)
        feeds[blob] = rng.choice([limits.min, limits.max, limits.max - 1, 1], shape).astype(dtype)
        feeds[f"{blob}_zero"] = np.array(3, dtype)
    y = net.add(name, [net.DequantizeLinear([blob, net.constant(1, "f8"), f"{blob}_zero"]) for blob in "ab"], **args)
    step = og.Workspace(check_memory=True).compile(net, [y])
    np.testing.assert_array_equal(step(feeds), exactly(net, [y], feeds))
    assert ("narrow_gemm" in step.explain()) == ("group" not in args)


@pytest.mark.parametrize("axis", [0, 1])
def test_scales_along_the_depth_are_left_to_floats(axis, rng):
    net = og.Net()
    y = net.FC([net.DequantizeLinear(["x", "scale", "zero"], axis=axis), net.DequantizeLinear(["w", "scale"], axis=0)])
    feeds = {"x": rng.integers(256, size=(6, 6), dtype="u1"), "w": rng.integers(-128, 128, (6, 6), "i1")}
    feeds |= {"scale": rng.random(6), "zero": np.arange(6, dtype="u1")}
    step = og.Workspace().compile(net, [y])
    np.testing.assert_allclose(step(feeds), exactly(net, [y], feeds), rtol=1e-12)
    assert ("narrow_gemm" in step.explain()) == (axis == 0)


def test_sizes_may_change_between_odd_and_even(rng):
    net = og.Net()
    x = net.input("x", ("rows", 6))
    step = og.Workspace(precision="bfloat16", check_memory=True).compile(net, [x.T @ x])
    for rows in (8, 9, 3, 2, 1, 0, 130, 131):
        whole = rng.integers(-9, 9, (rows, 6))
        np.testing.assert_array_equal(step({"x": whole})[0], whole.T @ whole)


@pytest.mark.parametrize("kernel", AVAILABLE, ids=lambda kernel: kernel.name)
def test_each_agrees_with_the_portable_one(kernel):
    assert micro_kernels.agrees_with_portable(kernel)


def test_one_that_disagrees_is_not_used(monkeypatch):
    wrong = micro_kernels.MicroKernel("wrong", (BFLOAT16, BFLOAT16), lambda a, b, sums: sums, has_run_on_hardware=False)
    monkeypatch.setattr(micro_kernels, "SPECIAL", [wrong])
    assert micro_kernels.chosen.__wrapped__(BFLOAT16, BFLOAT16).name == "portable bfloat16"


def test_a_depthwise_convolution_reads_bytes_and_takes_the_padding_before_them(rng):
    net, factors = og.Net(), [np.float32(0.02), np.array(0, "u1")]
    padded = net.QuantizeLinear(
        [og.math.pad(net.input("x", (2, 20, 6, 5)), [(0, 0), (0, 0), (0, 1), (0, 1)]), *factors]
    )
    y = net.Conv([net.DequantizeLinear([padded, *factors]), "w"], group=20, stride=2)
    feeds = {"x": rng.standard_normal((2, 20, 6, 5), "f4"), "w": rng.standard_normal((20, 1, 3, 3), "f4")}
    step = og.Workspace(check_memory=True).compile(net, [y])
    np.testing.assert_allclose(step(feeds), exactly(net, [y], feeds), atol=1e-5)
    assert "uint8 float32 -> float32" in step.explain()
    assert "7x6" not in step.explain()
