"""Damages small model files at random. Each must load or raise `og.Error`, within a cap on time and memory.

`python -m tests.formats.mutations COUNT [FORMAT...]` prints the ones that do not.
"""

import faulthandler
import random
import re
import resource
import sys
import tempfile
import warnings
from pathlib import Path

from google.protobuf import text_format

import opgraph as og
from opgraph.formats.caffe.messages import NetMessage
from tests.support import caffe2_models as caffe2

SECONDS, BYTES = 20, 4 * 2**30
NUMBERS = [b"0", b"-1", b"1", b"7", b"65536", b"2147483647", b"99999999999999999999", b"0.5", b"1e30"]
CAFFE = """
input: "data" input_shape { dim: [1, 1, 6, 6] }
layer { name: "conv" type: "Convolution" bottom: "data" top: "h"
        convolution_param { num_output: 2 kernel_size: 3 stride: 1 pad: 0 group: 1 } }
layer { name: "relu" type: "ReLU" bottom: "h" top: "h" }
layer { name: "pool" type: "Pooling" bottom: "h" top: "pool" pooling_param { pool: MAX kernel_size: 2 stride: 2 } }
layer { name: "fc" type: "InnerProduct" bottom: "pool" top: "fc" inner_product_param { num_output: 3 } }
layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }
"""


def write_models(folder):
    """For each format, the file to damage and then the arguments of `og.load`."""
    prototxt, weights, checkpoint, onnx, text, predict, init = (
        folder / name
        for name in ["a.prototxt", "a.caffemodel", "a.safetensors", "a.onnx", "a.pbtxt", "a.pb", "init.pb"]
    )
    prototxt.write_text(CAFFE)
    net, ws = og.load(prototxt)[0], og.Workspace(seed=0)
    ws.run(net.init)
    og.save(checkpoint, net, ws)
    og.save(onnx, net, ws)
    trained = text_format.Parse(CAFFE, NetMessage())
    for layer in trained.layer:
        for array in (ws[name] for name in net.params if name.startswith(layer.name)):
            layer.blobs.add(data=array.ravel().tolist()).shape.dim.extend(array.shape)
    weights.write_bytes(trained.SerializeToString())
    text.write_text(caffe2.PREDICT)
    predict.write_bytes(caffe2.binary(caffe2.PREDICT))
    init.write_bytes(caffe2.binary(caffe2.INIT))
    return {
        "checkpoint": (checkpoint, checkpoint),
        "onnx": (onnx, onnx),
        "prototxt": (prototxt, prototxt),
        "caffemodel": (weights, prototxt, weights),
        "caffe2-text": (text, text, init),
        "caffe2-predict": (predict, predict, init),
        "caffe2-init": (init, predict, init),
    }


def mutate(original, choices):
    data = bytearray(original)
    for _ in range(choices.choice([1, 1, 2, 4])):
        at, length = choices.randrange(len(data)), choices.randint(1, 16)
        match choices.randrange(5):
            case 0:
                data[at] ^= 1 << choices.randrange(8)
            case 1:
                data[at] = choices.choice([0, 1, 127, 128, 255, choices.randrange(256)])
            case 2:
                del data[at : at + length]
            case 3:
                data[at:at] = data[at : at + length]
            case _ if numbers := [found.span() for found in re.finditer(rb"\d+", data)]:
                data[slice(*choices.choice(numbers))] = choices.choice(NUMBERS)
    return data


def main(count, formats):
    resource.setrlimit(resource.RLIMIT_DATA, (BYTES, BYTES))
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        models = write_models(Path(folder))
        for format in formats or models:
            damaged, *arguments = models[format]
            original = damaged.read_bytes()
            og.load(*arguments)
            for seed in range(count):
                damaged.write_bytes(mutate(original, random.Random(seed)))
                faulthandler.dump_traceback_later(SECONDS, exit=True)
                try:
                    og.load(*arguments)
                except og.Error:
                    pass
                except Exception as error:
                    print(format, seed, type(error).__name__, str(error)[:200], flush=True)
            damaged.write_bytes(original)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
