"""Operators that ONNX has and Caffe2 lacks."""
