"""Models that tests write as text, and the two ways of running them."""

import numpy as np
import onnx
import onnxruntime

import opgraph as og


def parse(text, opset=17, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "mine": 1]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in initializers.items())
    return model


def written(model, folder):
    path = folder / "source.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def workspace(blobs):
    ws = og.Workspace(seed=0)
    ws.update(blobs)
    return ws


def run(net, blobs, feeds):
    return workspace(blobs).compile(net, net.outputs)(feeds)


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.x64quantprecision", "1")  # without VNNI, its sums of bytes would saturate
    return onnxruntime.InferenceSession(path, options)


def exported(net, blobs, folder):
    """The net in ONNX Runtime, as a function from feeds to a list of outputs."""
    og.save(folder / "exported.onnx", net, blobs)
    loaded = session(folder / "exported.onnx")
    return lambda feeds: loaded.run(None, feeds)
