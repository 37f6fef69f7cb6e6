"""The Python API: the `Database` that `joinfit.connect` returns, and the types of its options."""
