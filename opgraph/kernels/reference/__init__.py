"""The simplest back end: NumPy arrays, and each instruction by its primitive's meaning. The others build on it."""
