"""Reads Caffe's `.prototxt` and `.caffemodel` files."""

from opgraph.formats.caffe import elementwise, forks, losses, rearranging, recurrent, sources, ssd, vision, weighted
from opgraph.formats.caffe.layer import Layer, converter
from opgraph.formats.caffe.reader import declared_shapes, load

__all__ = ["Layer", "converter", "declared_shapes", "load"]
