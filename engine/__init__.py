"""The engine: what users call, and the training, scoring and storing of models behind it."""
