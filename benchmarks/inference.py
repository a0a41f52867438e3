"""Batch-1 inference beside ONNX Runtime, on the light models that the onnx package ships."""

import argparse
import functools
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from timing import race

import opgraph as og

LIGHT_MODELS = Path(onnx.__file__).parent / "backend/test/data/light"


def contenders(name, threads):
    path = LIGHT_MODELS / f"light_{name}.onnx"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options)
    (image,) = session.get_inputs()
    feeds = {image.name: np.random.default_rng(0).random(image.shape, np.float32)}
    (net, blobs), ws = og.load(path), og.Workspace(threads=threads)
    ws.update(blobs)
    return {
        "opgraph": functools.partial(ws.compile(net), feeds),
        "onnxruntime": functools.partial(session.run, None, feeds),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet50", "squeezenet", "shufflenet"])
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    print("| Model | opgraph, ms | ONNX Runtime, ms | Ratio |\n|---|---|---|---|")
    for name in args.models:
        runs = contenders(name, args.threads)
        np.testing.assert_allclose(*(run()[0] for run in runs.values()), rtol=1e-3)
        ours, theirs = race(runs, seconds=0.7).values()
        print(f"| {name} | {ours * 1e3:.3g} | {theirs * 1e3:.3g} | **{theirs / ours:.2f}** |", flush=True)


if __name__ == "__main__":
    main()
