"""The GPU back end against the oracle: on a real GPU, or from `test_without_gpu.py` under the simulator."""

import ctypes
import random
import types

import numba
import numpy as np
import pytest
from numba import cuda

import opgraph as og
from opgraph.ir import PRIMITIVES
from opgraph.ir.primitives.elementwise import Binary, Unary
from opgraph.kernels.cuda import cublas
from opgraph.operators import formulas
from tests.support import families, oracle, random_nets, records
from tests.support.counting import counting_plans
from tests.support.devices import agree
from tests.support.nets import assert_same_blobs, batch, f32, trainer

SIMULATED = bool(numba.config.ENABLE_CUDASIM)

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("needs_device")]


def first_samples(names):
    return [
        pytest.param(name, record.samples[0], id=name) for name, record in records.load_all().items() if name in names
    ]


# Between them, these reach every kernel family.
SLICE = [
    *["Sin", "Tan", "Asin", "Acos", "Atan", "Sinh", "Erf", "Log1p", "Cbrt", "Mish", "Elu", "Pow", "Floor", "Ceil"],
    *["Round", "Not", "Xor", "Mod", "Cast", "Div", "Max", "Min", "Where", "ReduceMax", "ReduceL2", "ArgMin", "TopK"],
    *["Softmax", "LayerNorm", "Dropout", "Transpose", "Concat", "MatMul", "ConvTranspose", "Gather", "ScatterAssign"],
    *["SparseLengthsSum", "SparseAdagradUpdate", "GaussianFill", "Gelu"],
]


@pytest.mark.parametrize(("name", "sample"), first_samples(SLICE if SIMULATED else og.registry))
def test_operators(name, sample):
    agree(name, [x.astype("f4") if x.dtype == "f8" else x for x in sample.inputs], sample.outputs, sample.args)


@pytest.mark.parametrize(
    "primitive", [each for each in PRIMITIVES.values() if isinstance(each, Unary | Binary)], ids=str
)
def test_every_elementwise_primitive(primitive):
    """In the simulator too, which runs only a slice of the operators."""
    on_integers = primitive.name.startswith(("bitwise", "invert", "right_shift"))
    formula = (lambda a, b: primitive(a, b)) if isinstance(primitive, Binary) else (lambda a, b: primitive(a))
    formulas.declare("Primitive", "", formula, dtypes=["int32" if on_integers else "float32"])
    agree("Primitive", np.array([[1, 6, 3], [2, 1, 3]], "i4") if on_integers else f32([0.3, 0.9, 0.5], [2, -0.4, 0.5]))


@pytest.mark.parametrize(
    ("name", "shapes", "args"),
    [
        ("Conv", [(1, 2, 4, 3), (3, 2, 2, 2), (3,)], {"pad": 1, "stride": 2}),
        ("FC", [(2, 70), (9, 70), (9,)], {}),
        ("BatchMatMul", [(2, 9, 3), (2, 3, 2)], {}),
        ("MaxPool", [(2, 3, 4, 3)], {"kernel": 2, "pad": 1}),
        ("AveragePool", [(2, 3, 4, 3)], {"kernel": 2}),
        ("ReduceSum", [(2, 1100)], {"axes": [1]}),
        ("ReduceMax", [(600, 3)], {"axes": [0]}),
        ("Mul", [(3, 2, 8), (2, 1)], {}),
        ("Conv", [(0, 3, 8, 8), (4, 3, 3, 3)], {}),
        *([] if SIMULATED else families.CASES),
    ],
)
@pytest.mark.parametrize("options", [{}, {"bypass": "all"}], ids=["default", "bypassed"])
def test_families(name, shapes, args, options, rng):
    agree(name, [rng.standard_normal(shape, "f8" if options else "f4") for shape in shapes], None, args, **options)


def test_special_values():
    specials = f32(-np.inf, -200, -0.0, 0, 1e10, np.inf, np.nan)
    for name in ("Relu", "Sigmoid", "Softplus", "Tanh", "Signbit", "ReduceMax"):
        agree(name, [specials])
    agree("Cast", [specials], args={"to": "int32"})
    agree("Div", [np.array([7, -7, -(2**31), 5], "i4"), np.array([-2, 2, -1, 0], "i4")])
    agree("ScatterAdd", [np.ones(2, "i1"), np.zeros(70, "i4"), np.ones(70, "i1")])


@pytest.mark.parametrize("seed", range(4 if SIMULATED else 30))
def test_random_nets(seed):
    random_nets.check(random.Random(seed), sizes=[1, 2, 3] if SIMULATED else random_nets.SIZES, device="cuda")


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_training_follows_the_cpu_and_a_bad_label_changes_nothing(cuda_graph):
    (_, ws, step), (_, on_cpu, cpu_step) = trainer(device="cuda", cuda_graph=cuda_graph), trainer()
    for seed in range(3):
        assert step(batch(2, seed))[0] == pytest.approx(cpu_step(batch(2, seed))[0], rel=1e-5)
    before, messages = dict(ws), []
    for each in (step, cpu_step):
        with pytest.raises(og.DataError) as refusal:
            each({**batch(2), "label": [7, -1]})
        messages.append(str(refusal.value))
    assert messages[0] == messages[1]
    assert_same_blobs(dict(ws), before)
    assert step(batch(2))[0] == pytest.approx(cpu_step(batch(2))[0], rel=1e-5)
    assert step.profile(batch(2), repeats=1).seconds > 0
    np.testing.assert_allclose(ws["hidden_w"], on_cpu["hidden_w"], atol=1e-5)


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_loops_and_branches_follow_the_cpu(cuda_graph, rng):
    net, m = og.Net(), og.math
    x, w, rows = net.input("x", ("time", 2)), net.input("w", (2, 2)), net.input("rows", ("time",), "int64")

    def body(h, row):
        h = m.tanh(h @ w + x[row])
        return net.cond(row > 0, lambda: h * h, lambda: -h), h

    last, ys = net.scan(body, x[0], rows)
    y = net.while_loop(lambda c: c < 3, lambda c: c * 2 + 1, abs(last.sum() + ys.sum()))
    outputs = [y, *net.add_gradient_ops(y, [x, w]).values()]
    step, on_cpu = (
        og.Workspace("cuda", cuda_graph=cuda_graph).compile(net, outputs),
        og.Workspace().compile(net, outputs),
    )
    for order in ([1, 0], [2, 0, 1], [0, 2, 2]):
        feeds = {"x": rng.standard_normal((len(order), 2)), "w": rng.standard_normal((2, 2)), "rows": order}
        for got, want in zip(step(feeds), on_cpu(feeds), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
    with pytest.raises(og.DataError, match=r"iteration 1: Gather .* is 7"):
        step(feeds | {"rows": [0, 7, 0]})


def test_a_loop_over_the_rows_of_an_outer_loops_row(rng):
    net, x = og.Net(), rng.standard_normal((2, 3, 4), "f4")

    def outer(total, row):
        (a, b), _ = net.scan(lambda pair, cell: ((pair[0] + cell, pair[1] * 2), None), (row[0], row[1, :2]), row)
        return total + a.sum() + b.sum(), a

    total, sums = net.scan(outer, net.constant(np.float32(0)), net.input("x", x.shape))
    got = og.Workspace("cuda").compile(net, [total, sums])({"x": x})
    np.testing.assert_allclose(got[1], x[:, 0] + x.sum(1), atol=1e-5)
    np.testing.assert_allclose(got[0], x[:, 0].sum() + x.sum() + 8 * x[:, 1, :2].sum(), atol=1e-5)


def test_device_arrays_are_taken_and_handed_out_without_a_copy():
    net, ws, other = og.Net(), og.Workspace("cuda"), og.Workspace("cuda")
    other["x"] = np.arange(6, dtype="f4").reshape(2, 3)
    interface = other.storage("x").__cuda_array_interface__
    step = ws.compile(net, [net.Negative("x")])
    whole = types.SimpleNamespace(__cuda_array_interface__=interface)
    transposed = types.SimpleNamespace(__cuda_array_interface__=interface | {"shape": (3, 2), "strides": (4, 12)})
    np.testing.assert_array_equal(step({"x": whole})[0], -other["x"])
    np.testing.assert_array_equal(step({"x": transposed})[0], -other["x"].T)
    ws["x"] = whole
    other["x"] = np.ones((2, 3), "f4")
    assert (step({"x": whole})[0].sum(), step()[0].sum()) == (-6, -15)
    assert other.storage("x").__cuda_array_interface__ == interface


@pytest.mark.skipif(SIMULATED, reason="needs a GPU")
def test_pytorch_shares_memory():
    torch = pytest.importorskip("torch")
    if not torch.backends.cuda.is_built():
        pytest.skip("needs a CUDA build of PyTorch")
    net, ws = og.Net(), og.Workspace("cuda")
    ws["w"] = f32(1, 2)
    torch.as_tensor(ws.storage("w"), device="cuda").mul_(2)
    assert ws.compile(net, [net.Add(["w", "x"])])({"x": torch.ones(2, device="cuda")})[0].tolist() == [3, 5]


def test_users_operators_and_a_shape_that_depends_on_data():
    og.elementwise("Bump")(lambda x, *, by=1.0: og.math.exp(-x * x) * by)
    schemas = [og.operator(name, inputs={"x": "A vector."}, outputs={"y": "Reversed."}) for name in ("OnGpu", "OnCpu")]
    for schema in schemas:
        schema.shape(lambda args, x: x)
    schemas[1].kernel(device="cpu")(lambda x, y: np.copyto(y, x[::-1]))

    @schemas[0].kernel(device="cuda")
    @cuda.jit
    def reverse(x, y):
        i = cuda.grid(1)
        if i < len(x):
            y[i] = x[len(x) - 1 - i]

    net = og.Net()
    y = net.Tile([net.OnCpu(net.Bump(net.OnGpu("x"), by=2)), net.Iter("count")])
    step = og.Workspace("cuda").compile(net, [y])
    np.testing.assert_allclose(
        step({"x": f32(0, 1, 2), "count": [1]})[0], np.tile(2 * np.exp([0, -1, -4]), 2), rtol=1e-6
    )
    assert "OnCpu" in next(line for line in step.explain().splitlines() if "copies" in line)


def test_a_users_kernel_does_not_run_after_a_refusal(monkeypatch):
    schema = og.operator("Trusting", inputs={"x": "A vector."}, outputs={"y": "Never written."})
    schema.shape(lambda args, x: x)
    schema.kernel(device="cuda")(cuda.jit(lambda x, y: None))
    net, ws, launched = og.Net(), og.Workspace("cuda"), []
    ws["table"] = f32(1, 2)
    monkeypatch.setattr(ws.storage("table").stream, "run_users_kernel", lambda *launch: launched.append(launch))
    step = ws.compile(net, [net.Trusting(net.Gather(["table", "ids"]))])
    step({"ids": [1]})
    with pytest.raises(og.DataError, match="is 2"):
        step({"ids": [2]})
    assert len(launched) == 1


@pytest.fixture
def blas_on_the_cpu(monkeypatch):
    """cuBLAS's interface on a column-major BLAS, which checks the leading dimensions as strictly."""
    calls = []

    def gemm(letter, number):
        function = numba.extending.get_cython_function_address("scipy.linalg.cython_blas", f"{letter}gemm")

        def strided_batched(
            handle, op_a, op_b, m, n, k, alpha, a, lda, step_a, b, ldb, step_b, beta, c, ldc, step_c, count
        ):
            assert (lda >= (k if op_a else m), ldb >= (n if op_b else k), ldc >= m) == (True, True, True)
            calls.append((op_a, op_b))
            for i in range(count):
                at = [
                    ctypes.c_void_p(x.value + i * step.value * ctypes.sizeof(number))
                    for x, step in ((a, step_a), (b, step_b), (c, step_c))
                ]
                sizes = [ctypes.byref(ctypes.c_int(size)) for size in (m, n, k, lda, ldb, ldc)]
                flags = [(b"N", b"T")[op] for op in (op_a, op_b)]
                ctypes.CFUNCTYPE(None)(function)(
                    *flags, *sizes[:3], alpha, at[0], sizes[3], at[1], sizes[4], beta, at[2], sizes[5]
                )
            return 0

        return strided_batched

    library = types.SimpleNamespace(
        cublasSgemmStridedBatched=gemm("s", ctypes.c_float),
        cublasDgemmStridedBatched=gemm("d", ctypes.c_double),
        cublasSetMathMode=lambda handle, mode: calls.append(mode),
        **dict.fromkeys(["cublasCreate_v2", "cublasDestroy_v2", "cublasSetStream_v2"], lambda *_: 0),
    )
    if not SIMULATED:
        pytest.skip("a CPU cannot read the GPU's memory")
    monkeypatch.setattr(cublas, "library", lambda: library)
    return calls


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_arguments_of_cublas(blas_on_the_cpu, rng, dtype):
    for name, shapes, args in [
        *(
            ("MatMul", [(3, 5)[:: -1 if a else 1], (5, 2)[:: -1 if b else 1]], {"trans_a": a, "trans_b": b})
            for a in (0, 1)
            for b in (0, 1)
        ),
        ("MatMul", [(1, 4), (4, 1)], {}),
        ("MatMul", [(3, 1), (1, 2)], {}),
        ("BatchMatMul", [(2, 1, 3, 4), (2, 2, 4, 5)], {}),
        ("Conv", [(2, 4, 3, 3), (2, 2, 2, 2)], {"group": 2}),
    ]:
        assert "cublas" in agree(name, [rng.standard_normal(shape, dtype) for shape in shapes], None, args).explain()
    assert set(blas_on_the_cpu) == {0, (0, 0), (0, 1), (1, 0), (1, 1)}  # and 0 is exact math
    agree("MatMul", [np.ones((2, 2), dtype)] * 2, tf32=True)
    assert 3 in blas_on_the_cpu


def test_large_windows_go_to_cublas_in_parts(request, rng, monkeypatch):
    if SIMULATED:
        request.getfixturevalue("blas_on_the_cpu")
    monkeypatch.setattr(cublas, "_LARGEST_COPY_BYTES", 200)
    step = agree("Conv", [rng.standard_normal(shape, "f4") for shape in [(3, 2, 4, 4), (3, 2, 2, 2)]])
    assert {line.split()[1] for line in step.explain().splitlines() if " gemm " in line} == {"cublas"}


def test_cublas_writes_no_state_after_a_refusal(blas_on_the_cpu):
    net, ws = og.Net(), og.Workspace("cuda")
    net.MatMul([net.Gather(["table", "ids"]), "table"], "w")
    ws.update(w=np.ones((2, 2), "f4"), table=np.eye(2, dtype="f4"))
    with pytest.raises(og.DataError, match=r"is 2 at \[1\]"):
        ws.compile(net, [])({"ids": [0, 2]})
    assert blas_on_the_cpu
    assert ws["w"].tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize("engine", ["tuned"] if SIMULATED else [None, "tuned"])  # the simulator has no cuBLAS
def test_one_plan_serves_every_size(engine, rng):
    net = og.Net()
    h = og.layers.conv(net, net.input("x", ("batch", 2, "height", 4)), "conv", 3, kernel=3, pad=1)
    h = net.Softmax(net.AveragePool(net.MaxPool(h, kernel=2), kernel=2, pad=1), axis=2)
    loss = net.SumSqrElements(og.layers.fc(net, h, "fc", 2, axis=-1), average=True)
    outputs = [h, loss, *net.add_gradient_ops(loss).values()]
    ws = og.Workspace("cuda", seed=0, engine=engine)
    ws.run(net.init)
    step, stored = ws.compile(net, outputs), dict(ws)
    with counting_plans() as plans:
        for images, height in [(2, 5), (3, 4), (2, 9), (2, 5)]:
            feeds = {"x": rng.standard_normal((images, 2, height, 4), "f4")}
            for got, want in zip(step(feeds), oracle.evaluate(net, outputs, stored | feeds), strict=True):
                np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-6, strict=True)
    assert len(plans) == 1
