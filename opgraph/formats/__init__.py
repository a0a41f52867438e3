"""Models in and out. A format's module is imported when it is first used, which keeps `import opgraph` quick."""

from opgraph.formats.files import load, load_weights, save

__all__ = ["load", "load_weights", "save"]
