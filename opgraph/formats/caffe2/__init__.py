"""Reads Caffe2's predict and init nets, binary or text."""

from opgraph.formats.caffe2.messages import NetMessage
from opgraph.formats.caffe2.reader import load, recognises

__all__ = ["NetMessage", "load", "recognises"]
