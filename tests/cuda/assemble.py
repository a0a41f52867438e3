"""Compiles kernels to PTX and assembles them for sm_90, with no GPU. Prints what is wrong with any.

`python -m tests.cuda.assemble` takes each kernel in each of its forms; `--all` adds float64, and every operator.
"""

import re
import sys
import types

import numpy as np

vars(np).pop("row_stack", None)  # as in NumPy 2.5

import opgraph as og  # noqa: E402
from opgraph.ir.primitives.elementwise import Unary  # noqa: E402
from opgraph.kernels.cuda import batching, device, driver_stream, launching, loop_code  # noqa: E402
from opgraph.kernels.cuda.launching import Kernel  # noqa: E402
from opgraph.kernels.cuda.stream import Stream  # noqa: E402

CAPABILITY = (9, 0)
LONG_PI = {"sin", "cos", "tan"}  # libdevice reduces a huge argument in a local array, and with one float64 product

kernels = {}


class Collector(Stream):
    handle = 0
    copy = capture = run_users_kernel = wait_for = lambda *_: None

    def allocate(self, nbytes, *, pinned=False):
        memory = np.zeros(nbytes if pinned else 1, np.uint8)
        return memory.ctypes.data, memory

    def prepare(self, kernel, words, blocks, threads):
        kernels[kernel] = len(words)
        for piece, count in kernel.variant if kernel.make is batching._dispatching else ():
            kernels[Kernel(launching._alone, (piece,))] = count + 1
        return lambda: None


def collect(name, *inputs, outputs=None, gradient=False, **args):
    net, feeds = og.Net(), {f"x{i}": np.asarray(x) for i, x in enumerate(inputs)}
    results = np.atleast_1d(net.add(name, list(feeds), outputs, **args)).tolist()
    if gradient:
        results += net.add_gradient_ops({results[0]: results[0]}, ["x0"]).values()
    og.Workspace("cuda", engine="tuned").compile(net, results)(feeds)


@og.elementwise("EveryFunction")
def every_function(x, y):
    m = og.math
    unary = [each(x) for name, each in vars(m).items() if isinstance(each, Unary) and name not in LONG_PI]
    return (
        *unary,
        x**y,
        m.fmod(x, y),
        x / y - x * y,
        m.where((x < y) ^ ~(x <= 0) | (x == y) & (x != 1), -x, m.clip(x, 0, y)),
    )


def collect_each_form(floats):
    ids = np.zeros(4, "i4")
    for dtype in floats:
        x, image = np.ones((64, 64), dtype), np.ones((1, 4, 4, 4), dtype)
        collect("EveryFunction", x, x, outputs=len(og.registry["EveryFunction"].outputs))
        for name in ("Sin", "Tan", "Softmax", "LayerNorm"):
            collect(name, x, gradient=name != "Tan")
        collect("FC", x, x, x[0], gradient=True)
        collect("MaxPool", image, kernel=2, gradient=True)
        collect("AveragePool", image, kernel=2, gradient=True)
        collect("Gather", x, ids, gradient=True)
        collect("ScatterAssign", x, ids, x[:4])
        collect("TopK", x, k=2)
        collect("ArgMin", x, axis=0)
        collect("Dropout", x)
        collect("Cast", x, to="int16")
        net = og.Net()
        og.Workspace("cuda", check_finite=True).compile(net, [net.Transpose("x")])({"x": x})
    for dtype in ("i1", "u2", "i4", "i8"):
        x = np.ones((8, 8), dtype)
        for name in ("Div", "LT"):
            collect(name, x, x[0])
        collect("Mod", x, divisor=3)
        collect("ReduceL1", x, axes=[1])
        collect("ScatterAdd", x, ids.astype(dtype), x[:4])
    for half in ("float16", "bfloat16"):
        collect("Add", np.ones(8, half), np.ones(1, half))
        collect("Cast", np.ones(8), to=half)
        collect("ConstantFill", shape=[8], value=1.0, dtype=half)
    collect("LengthsSum", np.ones(4, "f4"), ids)
    collect("Not", np.ones(9, bool))
    collect("Attention", *[np.ones((2, 8, 64), "f4")] * 3, np.ones((8, 8), bool), gradient=True, causal=True)
    for kernel, words in list(kernels.items()):  # the first plain map and the first reduction, at 64-bit indices
        if (loop := lone_loop(kernel)) and loop.inner_ndim + loop.kept_ndim > 1:
            wide = kernel.variant[0]._replace(variant=(loop._replace(wide=True),))
            kernels[kernel._replace(variant=(wide,))] = words
            if loop.kept_ndim:
                break


def lone_loop(kernel):
    is_loop = kernel.make is launching._alone and kernel.variant[0].make is loop_code.make_function
    return kernel.variant[0].variant[0] if is_loop else None


def collect_records():
    from tests.support import records

    for name, record in records.load_all().items():
        sample = record.samples[0]
        inputs = [x.astype("f4") if x.dtype == "f8" else x for x in sample.inputs]
        gradient = og.registry[name].differentiable and name != "Cast" and inputs and inputs[0].dtype.kind == "f"
        if og.registry[name].lowering_rule:
            collect(name, *inputs, outputs=sample.outputs, gradient=gradient, **sample.args)


def assembler_report(ptx):
    from cuda.bindings import nvjitlink

    options = ["-arch=sm_90", "-Xptxas=-v", "-verbose", "-no-cache"]
    linker = nvjitlink.create(len(options), options)
    nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx, len(ptx), "kernel.ptx")
    nvjitlink.complete(linker)
    report = bytearray(nvjitlink.get_info_log_size(linker))
    nvjitlink.get_info_log(linker, report)
    nvjitlink.destroy(linker)
    return report.decode()


def faults(kernel, words):
    ptx = driver_stream.ptx_of(kernel, words, CAPABILITY)
    text, report = ptx.decode(), assembler_report(ptx)
    loop, long_pi = lone_loop(kernel), any(f"primitive={name}," in repr(kernel) for name in LONG_PI)
    stack, *spills = map(int, re.search(r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+)", report).groups())
    parameters = re.search(r"\.entry\s+[\w$]+\(([^)]*)\)", text)[1]
    problems = {
        "spills": any(spills),
        "a stack frame": stack and not long_pi,
        "float64": ".f64" in text and "float64" not in str(kernel.variant) and not long_pi,
        "other parameters than its words": not parameters.count(".param") == parameters.count(".u64") == words,
        "no 16-byte load": loop
        and loop.pack == 4
        and loop.body.input_dtypes[0] == "float32"
        and loop.accesses[0] == "dense"
        and not loop.kept_ndim
        and "ld.global.v4" not in text,
        "no shuffle": loop and loop.kept_ndim and "shfl.sync" not in text,
    }
    return [problem for problem, present in problems.items() if present]


if __name__ == "__main__":
    device.open_stream = lambda tf32, gpu: Collector(tf32)
    sys.modules["numba.cuda.dispatcher"].get_current_device = lambda: types.SimpleNamespace(
        compute_capability=CAPABILITY
    )
    if "--all" in sys.argv:
        collect_each_form(["f4", "f8"])
        collect_records()
    else:
        collect_each_form(["f4"])
    for kernel, words in kernels.items():
        if found := faults(kernel, words):
            print(f"{kernel} has {' and '.join(found)}", flush=True)
    families = {getattr(next(iter(kernel.variant), None), "make", kernel.make) for kernel in kernels}
    print(f"assembled {len(kernels)} kernels from {len(families)} families, under NumPy {np.__version__}")
