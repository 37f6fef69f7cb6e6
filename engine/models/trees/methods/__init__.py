"""The ways of combining trees: what each tree is fitted to, and what its leaves then add."""
