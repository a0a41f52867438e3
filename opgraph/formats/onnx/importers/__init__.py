"""Turns an ONNX graph into a net. The converters, one module a family, register themselves on import."""

from opgraph.discovery import import_modules_of

import_modules_of(__name__)
