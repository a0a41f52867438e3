"""A small Caffe2 model, as text."""

from google.protobuf import text_format

from opgraph.formats import caffe2

PREDICT = """
name: "small" device_option { device_type: 1 cuda_gpu_id: 3 }
op { type: "Conv" input: ["data", "w", "b"] output: "h" engine: "CUDNN" device_option { device_type: 1 }
     arg { name: "kernel" i: 1 } arg { name: "order" s: "NCHW" } arg { name: "exhaustive_search" i: 1 } }
op { type: "SpatialBN" input: ["h", "scale", "bias", "mean", "var"] output: "h"
     arg { name: "is_test" i: 1 } arg { name: "epsilon" f: 0 } }
op { type: "Relu" input: "h" output: "y" arg { name: "order" s: "NCHW" } }
external_input: ["data", "w", "b", "unread"] external_output: "y"
"""


def given(name, shape, values):
    return f"""op {{ type: "GivenTensorFill" output: "{name}"
                     arg {{ name: "shape" ints: {shape} }} arg {{ name: "values" floats: {values} }} }}\n"""


def filled(name, shape, fill="ConstantFill"):
    return f'op {{ type: "{fill}" output: "{name}" arg {{ name: "shape" ints: {shape} }} }}\n'


W = given("w", [2, 1, 1, 1], [1, -2])
INIT = W + filled("b", [2]) + filled("mean", [2]) + given("var", [2], [4, 4])
INIT += given("scale", [2], [1, 1]) + given("bias", [2], [1, 1])


def binary(text):
    return text_format.Parse(text, caffe2.NetMessage(), allow_unknown_field=True).SerializeToString()
