import importlib.util
from pathlib import Path

import pytest

needs_compiler = pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs the cuda-compiler extra")


def simulate(python, file, *selection, **environment):
    arguments = ["-q", "-x", "--tb=short", "-m", "gpu and not slow", str(Path(__file__).parent / file), *selection]
    code = f"import pytest, sys; sys.exit(pytest.main({arguments}))"
    return python(code, NUMBA_ENABLE_CUDASIM=1, **environment)


def test_the_real_kernels_under_the_simulator(python):
    assert "passed, 1 skipped" in simulate(python, "test_on_device.py")


@pytest.mark.parametrize(
    "file", ["test_edges_on_device.py", "test_few_launches.py", "../operators/test_right_by_default.py"]
)
def test_the_edge_cases_under_the_simulator(python, file):
    assert "passed" in simulate(python, file)


def test_whole_warps_and_blocks_under_the_simulator(python):
    selection = ["-k", "default and (ReduceSum or BatchMatMul)"]
    assert "2 passed" in simulate(python, "test_on_device.py", *selection, OPGRAPH_SIMULATE_FULL_BLOCKS=1)


@needs_compiler
@pytest.mark.parametrize("arguments", [[], pytest.param(["--all"], marks=pytest.mark.slow)])
def test_every_kernel_assembles_cleanly(python, arguments):
    code = f"""
        import runpy, sys
        sys.argv[1:] = {arguments}
        runpy.run_module("tests.cuda.assemble", run_name="__main__")
    """
    assert python(code).startswith("assembled")


REFUSAL = """
    import opgraph as og
    try:
        og.Workspace(device="cuda")
    except og.Error as error:
        print(error)
"""


def test_a_missing_extra_is_named(python):
    assert 'pip install "opgraph[cuda]"' in python("\n    import sys; sys.modules['numba_cuda'] = None" + REFUSAL)


@needs_compiler
def test_a_missing_driver_or_gpu_is_named(python):
    assert python(REFUSAL, CUDA_VISIBLE_DEVICES="").startswith(
        ("there is no NVIDIA driver", "the NVIDIA driver finds no GPU")
    )


def test_importing_opgraph_imports_no_cuda(python):
    code = "import sys, opgraph; print([name for name in sys.modules if name.startswith(('numba.cuda', 'cuda.'))])"
    assert python(code) == "[]\n"
