"""The GPU back end. Importing this package, or `cublas`, imports no CUDA; its other modules do."""
