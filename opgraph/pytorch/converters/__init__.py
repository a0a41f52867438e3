"""ATen's operators in tensor code, a module for each family."""

from opgraph.pytorch.converters import elementwise, images, indexing, layers, recurrent, reductions, shapes, sources
from opgraph.pytorch.converters.table import CONVERTERS, Result, cast, overloads, wants_result
