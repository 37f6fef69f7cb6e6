"""Using a fitted table model: its predictor as data, in NumPy and in SQL, and its metrics."""
