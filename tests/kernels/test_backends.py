import pytest

from opgraph.kernels.backends import BACKENDS

UNCOVERED = """
    from opgraph import ir
    from opgraph.compiler.bufferize import LOWERED_HERE
    from opgraph.dtypes import FLOAT32, FLOAT64, INT64
    from opgraph.ir.primitives.elementwise import Function
    from opgraph.kernels.backends import open_device

    kinds = [kind for kind in ir.PRIMITIVES.values() if kind.__module__.startswith("opgraph.ir.")]
    device = open_device({name!r}, tf32=False, cuda_graph=False)

    def is_covered(kind):
        if not isinstance(kind, Function):
            decomposes = kind.decompose is not ir.Primitive.decompose
            return decomposes or issubclass(kind, LOWERED_HERE) or device.has_kernel(kind, FLOAT32)
        is_bitwise = kind.name.startswith(("bitwise", "invert", "right_shift"))
        dtypes = [INT64] if is_bitwise else [FLOAT32, FLOAT64] if kind.is_real else [FLOAT32, FLOAT64, INT64]
        return all(device.has_kernel(kind, dtype) or decomposes_for(kind, dtype) for dtype in dtypes)

    def decomposes_for(function, dtype):
        count = function.__call__.__code__.co_argcount - 1
        return function.decompose(*[ir.constant(1, dtype)] * count) is not None

    print(len(kinds) > 70, [kind.name for kind in kinds if not is_covered(kind)])
"""


@pytest.mark.parametrize("name", BACKENDS)
def test_each_back_end_covers_each_primitive(name, python):
    assert python(UNCOVERED.format(name=name), NUMBA_ENABLE_CUDASIM=1) == "True []\n"
