import importlib.util
import os
import shutil
import time
from importlib import metadata

import pytest

from opgraph.kernels import cache
from tests.support import ROOT

SINE = """
    import logging, sys
    logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(message)s")
    import opgraph as og
    print("imported")
    print(og.ops.Sin([1.0]))
"""
ANSWER = "[0.84147096]\n"


def test_a_shared_cache(python, tmp_path):
    """Four processes fill it at once. The next compiles nothing, and one more mends a file that was cut short."""
    for finish in [python(SINE, wait=False, OPGRAPH_CACHE=tmp_path) for _ in range(4)]:
        output = finish()
        assert output.startswith("imported")
        assert output.endswith(ANSWER)
    assert python(SINE, OPGRAPH_CACHE=tmp_path) == "imported\n" + ANSWER
    damaged = next(tmp_path.iterdir())
    damaged.write_bytes(damaged.read_bytes()[:100])
    output = python(SINE, OPGRAPH_CACHE=tmp_path)
    assert output.count("compiling") == 1
    assert output.endswith(ANSWER)


def test_an_edited_callee_is_not_stale(python, tmp_path):
    shutil.copytree(ROOT / "opgraph", tmp_path / "opgraph", ignore=shutil.ignore_patterns("__pycache__"))
    assert python(SINE, cwd=tmp_path).endswith(ANSWER)
    source = tmp_path / "opgraph/kernels/cpu/approximations.py"
    source.write_text(source.read_text() + "\ndef sin(x):\n    return abs(x)\nOF_FLOAT32 += (sin,)\n")
    assert python(SINE, cwd=tmp_path).endswith("[1.]\n")


def test_code_for_another_system_is_not_taken(python, tmp_path):
    """Two systems on one processor may share a home folder."""
    python(SINE, OPGRAPH_CACHE=tmp_path)
    elsewhere = """
    from opgraph.kernels.cpu import host
    architecture, _, system = host.TRIPLE.split("-", 2)
    host.TRIPLE = f"{architecture}-other-{system}"
    """
    assert "compiling" in python(elsewhere + SINE, OPGRAPH_CACHE=tmp_path)


@pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs the cuda-compiler extra")
def test_the_gpus_compilers_are_told_by_their_release(python):
    printed = python("from opgraph.kernels.cuda import hardware; print(hardware.compilers())")
    assert f"V{metadata.version('nvidia-nvvm')}" in printed


def test_numba_disable_jit_leaves_only_a_users_kernel_to_python(python, tmp_path):
    code = """
        import inspect, numba, opgraph as og
        print(og.ops.MatMul([[1.0, 2.0]], [[3.0], [4.0]]))
        twice = og.operator("Twice", inputs={"x": ""}, outputs={"y": ""})
        twice.shape(lambda args, x: x)

        @twice.kernel()
        @numba.njit
        def kernel(x, y):
            y[...] = 2 * x

        print(og.ops.Twice([1.0]), inspect.isfunction(kernel))
    """
    assert python(code, NUMBA_DISABLE_JIT=1, OPGRAPH_CACHE=tmp_path) == "[[11.]]\n[2.] True\n"


def test_no_writable_folder(python, tmp_path):
    (tmp_path / "file").touch()
    assert python(SINE, OPGRAPH_CACHE=tmp_path / "file/cache").endswith(ANSWER)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_damage_is_a_miss(monkeypatch, tmp_path, damage):
    monkeypatch.setenv("OPGRAPH_CACHE", str(tmp_path))
    assert [cache.fetch("key", "", code.encode) for code in ("first", "second")] == [b"first", b"first"]
    (tmp_path / "key").write_bytes(damage((tmp_path / "key").read_bytes()))
    assert cache.fetch("key", "", "third".encode) == b"third"


def test_compiling_removes_what_has_long_been_unused(monkeypatch, tmp_path):
    monkeypatch.setenv("OPGRAPH_CACHE", str(tmp_path / "before"))
    days = {"a" * 40: 31, (used_again := "b" * 40): 31, (recent := "c" * 40): 29}
    for key in days:
        cache.fetch(key, "", key.encode)
    (tmp_path / "before" / (users_file := "d" * 40)).write_text("not ours")
    for key, age in {**days, users_file: 400}.items():
        os.utime(tmp_path / "before" / key, (time.time() - age * 86_400,) * 2)

    folder = (tmp_path / "before").rename(tmp_path / "after")  # a process looks through each folder once
    monkeypatch.setenv("OPGRAPH_CACHE", str(folder))
    assert cache.fetch(used_again, "", bytes) == used_again.encode()
    cache.fetch(new := "e" * 40, "", bytes)
    assert {path.name for path in folder.iterdir()} == {used_again, recent, users_file, new}


def test_a_folder_that_may_not_be_listed(monkeypatch, tmp_path):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setenv("OPGRAPH_CACHE", str(tmp_path))
    monkeypatch.setattr(type(tmp_path), "glob", refuse)  # root, as which tests may run, can list any
    assert cache.fetch("key", "", "code".encode) == b"code"


def test_a_warm_cache_needs_no_numba(python):
    code = """
    import sys, numpy as np, opgraph as og
    print(og.ops.Softmax(og.ops.FC(np.ones((1, 2), "f"), np.ones((2, 2), "f"))), "numba" in sys.modules)
    """
    python(code)
    assert python(code) == "[[0.5 0.5]] False\n"
