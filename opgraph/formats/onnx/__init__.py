"""ONNX, in and out. It needs the `onnx` extra, so import its modules only when they are used."""
