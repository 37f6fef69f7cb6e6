"""The benchmarks. Run them from the repository's root, with `python -m benchmarks SUITE`.

- `harness/` times routes in fresh processes, stores the results, checks them and prints them.
- `datasets/` generates or loads each dataset, and holds the queries that are trained on.
- `peers/` does the same work with other tools, and `ours.py` does it with joinfit.
- `suites/` says which routes are compared on which data. `suites/kmeans.py` is a short example.
"""
