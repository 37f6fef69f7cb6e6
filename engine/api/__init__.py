"""The Python API that `joinfit.connect` gives."""
